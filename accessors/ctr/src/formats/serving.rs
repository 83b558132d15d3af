//! The columns of the formats for serving, which hold keys, counts and weights but no state.

use std::sync::Arc;

use arrow_array::{
    Array, ArrayRef, BooleanArray, FixedSizeListArray, Float16Array, Float32Array, Int8Array,
    RecordBatch, UInt64Array,
};
use arrow_schema::Field;
use emberkv_api::{Clock, Result, Rows, SaveTarget, choose};
use half::f16;

use crate::Save;
use crate::filed::{Columns, Filed};

/// The entry in a file's metadata that names its table.
pub(super) const ORIGIN: &str = "emberkv.table_id";

/// How the weights are stored. Every other column is `f32`.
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
    table: &'a dyn Filed,
    kind: Save,
    clock: Clock,
    precision: Precision,
}

impl<'a> Encoder<'a> {
    pub fn new(
        table: &'a dyn Filed,
        kind: Save,
        precision: Precision,
        to: &SaveTarget<'_>,
    ) -> Self {
        Self { table, kind, clock: to.clock, precision }
    }

    pub fn encode(&self, rows: &Rows) -> RecordBatch {
        let shape @ Columns { dim, weights_at, .. } = self.table.columns();
        let (mut numbers, mut values) = (vec![Vec::new(); shape.numbers.len()], Vec::new());
        let (mut weights, mut extended) = (vec![0.0; rows.len() * dim], Vec::new());
        for (at, (_, row)) in rows.iter().enumerate() {
            self.table.view(self.kind, row, self.clock, &mut values);
            for (column, &(_, place)) in numbers.iter_mut().zip(&shape.numbers) {
                column.push(values[place]);
            }
            extended.push(values.len() > weights_at);
            if values.len() > weights_at {
                weights[at * dim..][..dim].copy_from_slice(&values[weights_at..][..dim]);
            }
        }
        let floats = |values: Vec<f32>| -> ArrayRef { Arc::new(Float32Array::from(values)) };
        let keys: ArrayRef =
            Arc::new(UInt64Array::from_iter_values(rows.iter().map(|(key, _)| key)));
        let mut columns = vec![("key", keys)];
        columns.extend(
            shape.numbers.iter().map(|number| number.0).zip(numbers.into_iter().map(floats)),
        );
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
                    columns.push((shape.scales, floats(scales)));
                    steps
                }
            };
            let item = Arc::new(Field::new_list_field(items.data_type().clone(), false));
            columns.push((
                shape.weights,
                Arc::new(FixedSizeListArray::new(item, dim as i32, items, None)),
            ));
        }
        if shape.may_be_short() {
            columns.push(("extended", Arc::new(BooleanArray::from(extended))));
        }
        RecordBatch::try_from_iter_with_nullable(
            columns.into_iter().map(|(name, column)| (name, column, false)),
        )
        .expect("columns of one length")
    }
}
