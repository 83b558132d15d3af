//! Rows from the columns of a file for serving, which may come from another program.

use std::path::PathBuf;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Int64Type, UInt64Type};
use arrow_array::{
    Array, ArrayRef, BooleanArray, FixedSizeListArray, Float32Array, RecordBatch, UInt64Array,
};
use arrow_cast::cast;
use arrow_schema::{ArrowError, DataType};
use emberkv_api::{Clock, Error, ImportSource, Result, RowSink};

use crate::filed::{Columns, Filed};

/// A reader takes about this many floats at a time.
const FLOATS_AT_ONCE: usize = 1 << 16;

pub(super) struct Decoder<'a> {
    table: &'a dyn Filed,
    clock: Clock,
    skip_non_finite: bool,
    pub path: PathBuf,
}

/// The columns that an import uses, in the types that it needs.
struct Found {
    keys: Option<UInt64Array>,
    numbers: Vec<Option<Float32Array>>,
    weights: Option<FixedSizeListArray>,
    extended: Option<BooleanArray>,
}

impl<'a> Decoder<'a> {
    pub fn new(table: &'a dyn Filed, from: &ImportSource<'_>, path: PathBuf) -> Self {
        Self { table, clock: from.clock, skip_non_finite: from.skip_non_finite, path }
    }

    pub fn rows_at_once(&self) -> usize {
        FLOATS_AT_ONCE / (8 + self.table.columns().dim)
    }

    pub fn error(&self, cause: impl std::fmt::Display) -> Error {
        Error::bad_input(format!("{}: {cause}", self.path.display()))
    }

    /// Gives `sink` the rows of `batches`, which follow `number` others, and returns how many it skipped.
    pub fn decode(
        &self,
        mut number: u64,
        batches: impl Iterator<Item = Result<RecordBatch>>,
        sink: &mut RowSink<'_>,
    ) -> Result<u64> {
        let mut skipped = 0;
        let (mut values, mut row, blank) = (Vec::new(), Vec::new(), self.table.untrained());
        let Columns { dim, weights_at, numbers, .. } = self.table.columns();
        for batch in batches {
            let batch = batch?;
            let columns = self.columns(&batch).map_err(|cause| self.error(cause))?;
            let weights =
                columns.weights.as_ref().map(|lists| lists.values().as_primitive::<Float32Type>());
            for at in 0..batch.num_rows() {
                let key = columns.keys.as_ref().map_or(number, |keys| keys.value(at));
                number = number.wrapping_add(1);
                let extended = columns.extended.as_ref().is_none_or(|flags| flags.value(at));
                blank.clone_into(&mut values);
                match weights.filter(|_| extended) {
                    Some(weights) => values[weights_at..][..dim]
                        .copy_from_slice(&weights.values()[at * dim..][..dim]),
                    None => values.truncate(weights_at),
                }
                for (&(_, place), column) in numbers.iter().zip(&columns.numbers) {
                    values[place] = column.as_ref().map_or(0.0, |column| column.value(at));
                }
                if self.skip_non_finite && !values.iter().all(|value| value.is_finite()) {
                    skipped += 1;
                    continue;
                }
                let encoded = self.table.store(&values, true, self.clock, &mut row);
                encoded.map_err(|cause| self.error(format!("row {number}, key {key}: {cause}")))?;
                sink(key, &row)?;
            }
        }
        Ok(skipped)
    }

    fn columns(&self, batch: &RecordBatch) -> Result<Found, String> {
        let shape @ Columns { dim, dim_option, .. } = self.table.columns();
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
                    "column `{name}` does not have {dim_option} = {dim} values in each row"
                )),
                _ => Err(format!("column `{name}` has missing or unreadable values")),
            }
        };

        let is_number = |name: &str| {
            let mut known = shape.numbers.iter().map(|number| number.0).chain(["extended"]);
            known.any(|known| known.eq_ignore_ascii_case(name))
        };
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
            pick(shape.weights, &|_, kind| item_type(kind).is_some())?.map(|(name, column)| {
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
                    .filter(|lists| lists.value_length() as usize != dim)
                {
                    return Err(format!(
                        "column `{name}` has {} values in a row, and {dim_option} is {dim}",
                        lists.value_length()
                    ));
                }
                let lists = DataType::new_fixed_size_list(DataType::Float32, dim as i32, true);
                Ok(convert((name, column), lists)?.as_fixed_size_list().clone())
            });
        if weights.is_none() && (dim > 0 || named("embed_w").is_none()) {
            return Err("it has no column of embeddings".to_owned());
        }
        let numbers = shape.numbers.iter().map(|(name, _)| {
            named(name)
                .map(|column| {
                    convert(column, DataType::Float32).map(|floats| floats.as_primitive().clone())
                })
                .transpose()
        });
        let extended = named("extended")
            .filter(|_| shape.may_be_short())
            .map(|column| convert(column, DataType::Boolean))
            .transpose()?;
        Ok(Found {
            keys: keys.transpose()?,
            numbers: numbers.collect::<Result<_, _>>()?,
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
