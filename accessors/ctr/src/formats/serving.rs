//! The columns of the formats for serving, which hold keys, counts and weights but no state.

use std::path::PathBuf;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Int64Type, UInt64Type};
use arrow_array::{
    Array, ArrayRef, BooleanArray, FixedSizeListArray, Float16Array, Float32Array, Int8Array,
    RecordBatch, UInt64Array,
};
use arrow_cast::cast;
use arrow_schema::{ArrowError, DataType, Field};
use emberkv_api::{Clock, Error, ImportSource, Result, RowSink, Rows, SaveTarget, choose};
use half::f16;

use crate::layout::decoded;
use crate::{Ctr, Save};

/// The entry in a file's metadata that names its table.
pub(super) const ORIGIN: &str = "emberkv.table_id";
/// A reader takes about this many floats at a time.
const FLOATS_AT_ONCE: usize = 1 << 16;

/// How `embedx_w` is stored. Every other column is `f32`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Precision {
    F32,
    F16,
    /// Each row is scaled so that its largest weight is ±127.
    Int8,
}

impl Precision {
    pub fn parse(name: Option<&str>) -> Result<Self> {
        let names = [("f32", Self::F32), ("fp16", Self::F16), ("int8", Self::Int8)];
        choose("precision", name.unwrap_or("f32"), names)
    }
}

pub(super) struct Encoder<'a> {
    ctr: &'a Ctr,
    kind: Save,
    clock: Clock,
    precision: Precision,
}

impl<'a> Encoder<'a> {
    pub fn new(ctr: &'a Ctr, kind: Save, precision: Precision, to: &SaveTarget<'_>) -> Self {
        Self { ctr, kind, clock: to.clock, precision }
    }

    pub fn encode(&self, rows: &Rows) -> RecordBatch {
        let (dim, short) = (self.ctr.dim(), self.ctr.short - 1);
        let [mut show, mut click, mut embed_w, mut values] = [const { Vec::new() }; 4];
        let (mut weights, mut extended) = (vec![0.0; rows.len() * dim], Vec::new());
        for (at, (_, row)) in rows.iter().enumerate() {
            self.kind.view(self.ctr, row, self.clock, &mut values);
            show.push(values[decoded::SHOW]);
            click.push(values[decoded::CLICK]);
            embed_w.push(values[decoded::EMBED_W]);
            extended.push(values.len() > short);
            if values.len() > short {
                weights[at * dim..][..dim].copy_from_slice(&values[short..][..dim]);
            }
        }
        let floats = |values: Vec<f32>| -> ArrayRef { Arc::new(Float32Array::from(values)) };
        let keys: ArrayRef =
            Arc::new(UInt64Array::from_iter_values(rows.iter().map(|(key, _)| key)));
        let mut columns = vec![
            ("key", keys),
            ("show", floats(show)),
            ("click", floats(click)),
            ("embed_w", floats(embed_w)),
        ];
        if dim > 0 {
            let items: ArrayRef = match self.precision {
                Precision::F32 => floats(weights),
                Precision::F16 => {
                    let limit = f16::MAX.to_f32();
                    Arc::new(Float16Array::from_iter_values(
                        weights.iter().map(|weight| f16::from_f32(weight.clamp(-limit, limit))),
                    ))
                }
                Precision::Int8 => {
                    let largest =
                        |row: &[f32]| row.iter().fold(0f32, |most, weight| most.max(weight.abs()));
                    let scales: Vec<_> =
                        weights.chunks(dim).map(|row| largest(row) / 127.0).collect();
                    // A row of zeros divides to NaN, which converts to 0.
                    let steps = weights.chunks(dim).zip(&scales).flat_map(|(row, scale)| {
                        row.iter().map(move |weight| (weight / scale).round() as i8)
                    });
                    let steps = Arc::new(Int8Array::from(steps.collect::<Vec<_>>()));
                    columns.push(("embedx_scale", floats(scales)));
                    steps
                }
            };
            let item = Arc::new(Field::new_list_field(items.data_type().clone(), false));
            columns.push((
                "embedx_w",
                Arc::new(FixedSizeListArray::new(item, dim as i32, items, None)),
            ));
        }
        columns.push(("extended", Arc::new(BooleanArray::from(extended))));
        RecordBatch::try_from_iter_with_nullable(
            columns.into_iter().map(|(name, column)| (name, column, false)),
        )
        .expect("columns of one length")
    }
}

pub(super) struct Decoder<'a> {
    ctr: &'a Ctr,
    clock: Clock,
    skip_non_finite: bool,
    pub path: PathBuf,
}

/// The columns that an import uses, in the types that it needs.
struct Columns {
    keys: Option<UInt64Array>,
    /// Show, click and `embed_w`.
    numbers: [Option<Float32Array>; 3],
    weights: Option<FixedSizeListArray>,
    extended: Option<BooleanArray>,
}

impl<'a> Decoder<'a> {
    pub fn new(ctr: &'a Ctr, from: &ImportSource<'_>, path: PathBuf) -> Self {
        Self { ctr, clock: from.clock, skip_non_finite: from.skip_non_finite, path }
    }

    pub fn rows_at_once(&self) -> usize {
        FLOATS_AT_ONCE / (8 + self.ctr.dim())
    }

    pub fn error(&self, cause: impl std::fmt::Display) -> Error {
        Error::bad_input(format!("{}: {cause}", self.path.display()))
    }

    /// Gives `sink` the rows of `batches`, and returns how many it skipped.
    pub fn decode(
        &self,
        batches: impl Iterator<Item = Result<RecordBatch>>,
        sink: &mut RowSink<'_>,
    ) -> Result<u64> {
        let (mut number, mut skipped) = (0, 0);
        let (mut values, mut row, blank) = (Vec::new(), Vec::new(), self.ctr.untrained());
        let (dim, short) = (self.ctr.dim(), self.ctr.short - 1);
        for batch in batches {
            let batch = batch?;
            let columns = self.columns(&batch).map_err(|cause| self.error(cause))?;
            let weights =
                columns.weights.as_ref().map(|lists| lists.values().as_primitive::<Float32Type>());
            for at in 0..batch.num_rows() {
                let key = columns.keys.as_ref().map_or(number, |keys| keys.value(at));
                number += 1;
                let extended = columns.extended.as_ref().is_none_or(|flags| flags.value(at));
                blank.clone_into(&mut values);
                match weights.filter(|_| extended) {
                    Some(weights) => {
                        values[short..][..dim].copy_from_slice(&weights.values()[at * dim..][..dim])
                    }
                    None => values.truncate(short),
                }
                for (place, column) in [decoded::SHOW, decoded::CLICK, decoded::EMBED_W]
                    .into_iter()
                    .zip(&columns.numbers)
                {
                    values[place] = column.as_ref().map_or(0.0, |column| column.value(at));
                }
                if self.skip_non_finite && !values.iter().all(|value| value.is_finite()) {
                    skipped += 1;
                    continue;
                }
                let encoded = self.ctr.encode(&values, true, self.clock, &mut row);
                encoded.map_err(|cause| self.error(format!("row {number}, key {key}: {cause}")))?;
                sink(key, &row)?;
            }
        }
        Ok(skipped)
    }

    fn columns(&self, batch: &RecordBatch) -> Result<Columns, String> {
        let all = || {
            batch
                .schema_ref()
                .fields()
                .iter()
                .map(|field| field.name().as_str())
                .zip(batch.columns())
        };
        let named = |wanted: &str| all().find(|(name, _)| name.eq_ignore_ascii_case(wanted));
        // A file from elsewhere has its own names, so a column is also known by its type.
        let pick = |wanted: &str, fits: &dyn Fn(&str, &DataType) -> bool| {
            let fitting: Vec<_> =
                all().filter(|(name, column)| fits(name, column.data_type())).collect();
            match (named(wanted), &fitting[..]) {
                (Some(found), _) | (None, &[found]) => Ok(Some(found)),
                (None, []) => Ok(None),
                (None, [(first, _), (second, _), ..]) => Err(format!(
                    "`{first}` or `{second}` could be `{wanted}`; give one of them that name"
                )),
            }
        };
        let convert = |(name, column): (&str, &ArrayRef), to: DataType| {
            let converted = cast(column, &to)
                .map_err(|cause: ArrowError| format!("column `{name}`: {cause}"))?;
            let items =
                converted.as_fixed_size_list_opt().map_or(0, |lists| lists.values().null_count());
            match (converted.null_count() + items, column.null_count()) {
                (0, _) => Ok(converted),
                (_, 0) if items == 0 && to.is_nested() => Err(format!(
                    "column `{name}` does not have embedx_dim = {} values in each row",
                    self.ctr.dim()
                )),
                _ => Err(format!("column `{name}` has missing or unreadable values")),
            }
        };

        let is_number =
            |name: &str| ["show", "click", "embed_w", "extended"].contains(&&*name.to_lowercase());
        let keys = pick("key", &|name, kind| !kind.is_nested() && !is_number(name))?.map(
            |(name, column)| match column.data_type() {
                kind if kind.is_signed_integer() => {
                    let signed = convert((name, column), DataType::Int64)?;
                    Ok(signed.as_primitive::<Int64Type>().unary(i64::cast_unsigned))
                }
                kind if kind.is_integer() => Ok(convert((name, column), DataType::UInt64)?
                    .as_primitive::<UInt64Type>()
                    .clone()),
                kind => Err(format!(
                    "the keys in `{name}` are {kind}; hash them to 64-bit integers first"
                )),
            },
        );
        let weights =
            pick("embedx_w", &|_, kind| item_type(kind).is_some())?.map(|(name, column)| {
                if !matches!(
                    item_type(column.data_type()),
                    Some(DataType::Float32 | DataType::Float64)
                ) {
                    return Err(format!(
                        "column `{name}` is {}; only f32 weights can be imported",
                        column.data_type()
                    ));
                } else if let Some(lists) = column
                    .as_fixed_size_list_opt()
                    .filter(|lists| lists.value_length() as usize != self.ctr.dim())
                {
                    return Err(format!(
                        "column `{name}` has {} values in a row, and embedx_dim is {}",
                        lists.value_length(),
                        self.ctr.dim()
                    ));
                }
                let lists =
                    DataType::new_fixed_size_list(DataType::Float32, self.ctr.dim() as i32, true);
                Ok(convert((name, column), lists)?.as_fixed_size_list().clone())
            });
        if weights.is_none() && (self.ctr.dim() > 0 || named("embed_w").is_none()) {
            return Err("it has no column of embeddings".to_owned());
        }
        let [show, click, embed_w] = ["show", "click", "embed_w"].map(|name| {
            named(name)
                .map(|column| {
                    convert(column, DataType::Float32).map(|floats| floats.as_primitive().clone())
                })
                .transpose()
        });
        let extended =
            named("extended").map(|column| convert(column, DataType::Boolean)).transpose()?;
        Ok(Columns {
            keys: keys.transpose()?,
            numbers: [show?, click?, embed_w?],
            weights: weights.transpose()?,
            extended: extended.map(|flags| flags.as_boolean().clone()),
        })
    }
}

fn item_type(list: &DataType) -> Option<&DataType> {
    match list {
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            Some(item.data_type())
        }
        _ => None,
    }
}
