//! Frames to and from Arrow's record batches. What Arrow has no type for goes in a field's metadata.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow_array::{Array, RecordBatch, RecordBatchOptions, RecordBatchReader};
use arrow_cast::{CastOptions, cast_with_options};
use arrow_row::{RowConverter, SortField};
use arrow_schema::{DataType, Schema};
use emberkv_api::{Bytes, Error, Result, Value};
use xxhash_rust::xxh3::Xxh3Default;

use crate::{Column, Field, Frame, Type};

const TYPE: &str = "emberkv.type";
const DISTINCT: &str = "emberkv.distinct";
const IMPUTE: &str = "emberkv.impute";

/// The nearest type that changes no value. Dates, times and decimals become their text.
fn type_of(data: &DataType) -> Type {
    use DataType::*;
    match data {
        Float16 | Float32 => Type::Fp32,
        Float64 => Type::Fp64,
        Int8 | Int16 | Int32 | UInt8 | UInt16 => Type::Int32,
        Int64 | UInt32 | UInt64 => Type::Int64,
        Boolean => Type::Boolean,
        Dictionary(_, values) => type_of(values),
        _ => Type::String,
    }
}

/// Arrow's and Parquet's readers panic on some damaged files.
pub(crate) fn guarded<T, E: std::fmt::Display>(read: impl FnOnce() -> Result<T, E>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(read))
        .map_err(|_| Error::bad_input("it is damaged"))?
        .map_err(Error::bad_input)
}

impl Frame {
    /// The frame of a record batch, without a copy of the columns that have a frame's own types.
    pub fn from_arrow(batch: &RecordBatch) -> Result<Self> {
        let (mut fields, mut columns) = (Vec::new(), Vec::new());
        for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            let (note, name) = (|key: &str| field.metadata().get(key), field.name().clone());
            let noted = note(TYPE)
                .and_then(|name| Type::parse(name).ok())
                .filter(|kind| kind.arrow() == *array.data_type());
            let kind = noted.unwrap_or_else(|| type_of(array.data_type()));
            let strictly = CastOptions { safe: false, ..CastOptions::default() };
            let array = match array.data_type().is_nested() {
                true => Err(format!("a frame has no type for {}", array.data_type())),
                false => cast_with_options(array, &kind.arrow(), &strictly)
                    .map_err(|cause| cause.to_string()),
            };
            columns.push(Column {
                kind,
                array: array
                    .map_err(|cause| Error::bad_input(format!("column `{name}`: {cause}")))?,
            });
            fields.push(Field {
                name,
                distinct: note(DISTINCT).and_then(|count| count.parse().ok()),
                impute: note(IMPUTE).cloned(),
            });
        }
        Self::new(fields, columns)
    }

    /// The frame of all that `batches` has.
    pub fn from_batches(mut batches: impl RecordBatchReader) -> Result<Self> {
        let head = Self::from_arrow(&RecordBatch::new_empty(batches.schema()))?;
        let next = || guarded(|| batches.next().transpose()).transpose();
        let pieces: Vec<_> = std::iter::from_fn(next)
            .map(|batch| Self::from_arrow(&batch?))
            .collect::<Result<_>>()?;
        Self::stack(&head, &pieces, 1)
    }

    /// A record batch to write. Its strings have no bytes but their own.
    pub(crate) fn to_stored(&self) -> RecordBatch {
        let columns =
            self.columns.iter().map(|column| Column { array: column.compacted(), ..*column });
        Self { columns: columns.collect(), ..self.clone() }.to_arrow()
    }

    /// The same cells as a record batch.
    pub fn to_arrow(&self) -> RecordBatch {
        let field = |(field, column): (&Field, &Column)| {
            let kind = (type_of(&column.kind.arrow()) != column.kind)
                .then(|| column.kind.name().to_owned());
            let notes = [
                (TYPE, kind),
                (DISTINCT, field.distinct.map(|count| count.to_string())),
                (IMPUTE, field.impute.clone()),
            ];
            let notes: HashMap<_, _> =
                notes.into_iter().filter_map(|(key, note)| Some((key.to_owned(), note?))).collect();
            arrow_schema::Field::new(&field.name, column.kind.arrow(), true).with_metadata(notes)
        };
        let schema = Schema::new(Vec::from_iter(self.fields.iter().zip(&self.columns).map(field)));
        let (arrays, rows) = (
            self.columns.iter().map(|column| Arc::clone(&column.array)),
            RecordBatchOptions::new().with_row_count(Some(self.rows)),
        );
        RecordBatch::try_new_with_options(schema.into(), arrays.collect(), &rows)
            .expect("the columns fit their schema")
    }
}

/// As an Arrow IPC stream.
impl Value for Frame {
    const KIND: &'static str = "frame";

    fn to_bytes(&self) -> Result<Bytes> {
        let batch = self.to_stored();
        let written = arrow_ipc::writer::StreamWriter::try_new(Vec::new(), batch.schema_ref())
            .and_then(|mut writer| writer.write(&batch).and_then(|()| writer.into_inner()));
        written.map(Bytes::from).map_err(Error::bad_input)
    }

    fn from_bytes(bytes: Bytes) -> Result<Self> {
        let batch = guarded(|| arrow_ipc::reader::StreamDecoder::new().decode(&mut bytes.into()))?;
        Self::from_arrow(&batch.ok_or_else(|| Error::bad_input("it is not a frame"))?)
    }
}

/// A digest of the values in the chunks of one Arrow column, however they lie in memory.
pub fn content_digest<'a>(
    chunks: impl IntoIterator<Item = &'a Arc<dyn Array>>,
) -> Result<[u8; 16]> {
    const ROWS_AT_ONCE: usize = 8192;
    let mut hasher = Xxh3Default::new();
    for chunk in chunks {
        let converter = RowConverter::new(vec![SortField::new(chunk.data_type().clone())])
            .map_err(Error::bad_input)?;
        for top in (0..chunk.len()).step_by(ROWS_AT_ONCE) {
            let rows =
                converter.convert_columns(&[chunk.slice(top, ROWS_AT_ONCE.min(chunk.len() - top))]);
            hasher.update(
                rows.and_then(arrow_row::Rows::try_into_binary)
                    .map_err(Error::bad_input)?
                    .value_data(),
            );
        }
    }
    Ok(hasher.digest128().to_be_bytes())
}
