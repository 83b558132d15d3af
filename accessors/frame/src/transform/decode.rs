//! From a matrix back to a frame.

use std::ops::Range;

use arrow_array::Float64Array;
use emberkv_api::{Error, Result, parallel};
use emberkv_matrix::{Area, Block, Cells, Matrix};

use super::Encoder;
use super::encoder::Learnt;
use super::spec::Coding;
use crate::{Column, Field, Frame, Type};

/// Rows are decoded in bands of about so many values.
const BAND_CELLS: usize = 1 << 18;

impl Encoder {
    /// The frame that `matrix` stands for: tokens, the middles of bins, buckets and numbers.
    pub fn decode(&self, matrix: &Matrix, threads: usize) -> Result<Frame> {
        self.decode_part(matrix, 0..self.plan.cols(), threads)
    }

    /// The same, a block at a time. There is at least one.
    pub fn decode_blocks(
        &self,
        matrix: &Matrix,
        threads: usize,
        mut take: impl FnMut(Frame) -> Result<()>,
    ) -> Result<()> {
        let ((rows, width), height) =
            (matrix.shape(), (threads * BAND_CELLS / self.plan.cols().max(1)).max(16));
        let block =
            |top: usize| matrix.slice(&Area { rows: top..rows.min(top + height), cols: 0..width });
        (0..rows.max(1))
            .step_by(height)
            .try_for_each(|top| take(self.decode(&block(top)?, threads)?))
    }

    /// The same for the part of a matrix that has just the frame's columns `cols`.
    pub fn decode_part(
        &self,
        matrix: &Matrix,
        cols: Range<usize>,
        threads: usize,
    ) -> Result<Frame> {
        Area { rows: 0..0, cols: cols.clone() }.check((0, self.plan.cols()))?;
        let (starts, (rows, width)) = (&self.starts[cols.start..=cols.end], matrix.shape());
        let wanted = starts[cols.len()] - starts[0];
        if width != wanted {
            return Err(Error::bad_input(format!(
                "the matrix has {width} columns, and this spec and metadata make {wanted}"
            )));
        }
        let fields: Vec<_> =
            self.plan.fields[cols.clone()].iter().map(|field| Field::new(&field.name)).collect();
        let height = (BAND_CELLS / cols.len().max(1)).max(16);
        let band = |top: usize| {
            let codes = self.codes(
                &matrix.slice(&Area { rows: top..rows.min(top + height), cols: 0..width })?,
                cols.clone(),
            );
            Frame::new(
                fields.clone(),
                cols.clone().zip(codes).map(|(col, codes)| self.column(col, codes)).collect(),
            )
        };
        let bands = parallel::map(threads, (0..rows.max(1)).step_by(height), band)?;
        Frame::stack(&bands[0], &bands)
    }

    /// Each column's value or code, which is NaN for a dummy group of zeros.
    fn codes(&self, matrix: &Matrix, cols: Range<usize>) -> Vec<Vec<f64>> {
        let (starts, steps, (rows, width)) =
            (&self.starts[cols.start..=cols.end], &self.plan.steps[cols], matrix.shape());
        let mut codes: Vec<_> = steps
            .iter()
            .map(|step| vec![if step.dummycode { f64::NAN } else { 0.0 }; rows])
            .collect();
        if let (Cells::Dense(values), false) =
            (matrix.cells(), steps.iter().any(|step| step.dummycode))
        {
            for (col, codes) in codes.iter_mut().enumerate() {
                codes
                    .iter_mut()
                    .zip(values.iter().skip(col).step_by(width))
                    .for_each(|(code, &value)| *code = value);
            }
            return codes;
        }
        for cell in matrix.non_zeros() {
            let place = starts[0] + cell.col as usize;
            let col = starts.partition_point(|&start| start <= place) - 1;
            let code = &mut codes[col][cell.row as usize];
            match steps[col].dummycode {
                true if code.is_nan() && !cell.value.is_nan() => {
                    *code = (place - starts[col] + 1) as f64
                }
                true => {}
                false => *code = cell.value,
            }
        }
        codes
    }

    fn column(&self, col: usize, codes: Vec<f64>) -> Column {
        let Learnt { tokens, edges, .. } = &self.learnt[col];
        let place =
            |code: f64| (code as usize).checked_sub(1).filter(|&at| (at + 1) as f64 == code);
        let numbers = match self.plan.steps[col].coding {
            Coding::Recode => {
                let token = |&code: &f64| {
                    place(code)
                        .and_then(|at| tokens.ids.get(at))
                        .map_or(&[][..], |&id| tokens.dictionary.token(id as usize))
                };
                return Column::parse(Type::String, codes.iter().map(token))
                    .expect("tokens are text");
            }
            Coding::EquiWidth(_) | Coding::EquiHeight(_) => {
                let bin = |code| place(code).and_then(|at| edges.get(at..)?.first_chunk());
                codes
                    .into_iter()
                    .map(|code| bin(code).map_or(f64::NAN, |[low, high]| low + (high - low) / 2.0))
                    .collect()
            }
            Coding::Number | Coding::Hash(_) => codes,
        };
        Column::new(Type::Fp64, Float64Array::from(numbers))
    }
}
