//! From a matrix back to a frame.

use std::ops::Range;

use arrow_array::{Float64Array, UInt32Array};
use emberkv_api::{Buffer, Bytes, Error, Result, parallel};
use emberkv_matrix::{Area, Block, Cells, Matrix};

use super::Encoder;
use super::encoder::Learnt;
use super::spec::Coding;
use crate::input::PIECE_CELLS;
use crate::{Column, Field, Frame, Type};

/// Each thread gets about so many values of a block.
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
        let height = (PIECE_CELLS / cols.len().max(1)).max(16);
        let mut codes: Vec<_> =
            cols.clone().map(|_| Buffer::new(8 * rows)).collect::<Result<_>>()?;
        let mut columns: Vec<_> = codes
            .iter_mut()
            .map(|codes| bytemuck::cast_slice_mut(codes).chunks_mut(height))
            .collect();
        let bands = (0..rows)
            .step_by(height)
            .map(|top| (top, Vec::from_iter(columns.iter_mut().flat_map(Iterator::next))));
        parallel::map(threads, bands, |(top, mut codes)| {
            self.fill_codes(matrix, top..rows.min(top + height), cols.clone(), &mut codes);
            Ok(())
        })?;
        Frame::new(
            fields,
            parallel::map(threads, cols.zip(codes), |(col, codes)| self.column(col, codes))?,
        )
    }

    /// Each column's value or code, which is NaN for a dummy group of zeros.
    fn fill_codes(
        &self,
        matrix: &Matrix,
        rows: Range<usize>,
        cols: Range<usize>,
        codes: &mut [&mut [f64]],
    ) {
        let (starts, steps, width) =
            (&self.starts[cols.start..=cols.end], &self.plan.steps[cols], matrix.shape().1);
        if let (Cells::Dense(values), false) =
            (matrix.cells(), steps.iter().any(|step| step.dummycode))
        {
            for (col, codes) in codes.iter_mut().enumerate() {
                let values = values[rows.start * width + col..].iter().step_by(width);
                codes.iter_mut().zip(values).for_each(|(code, &value)| *code = value);
            }
            return;
        }
        codes
            .iter_mut()
            .zip(steps)
            .filter(|(_, step)| step.dummycode)
            .for_each(|(codes, _)| codes.fill(f64::NAN));
        for cell in matrix.non_zeros_in(rows.clone()) {
            let place = starts[0] + cell.col as usize;
            let col = starts.partition_point(|&start| start <= place) - 1;
            let code = &mut codes[col][cell.row as usize - rows.start];
            match steps[col].dummycode {
                true if code.is_nan() && !cell.value.is_nan() => {
                    *code = (place - starts[col] + 1) as f64
                }
                true => {}
                false => *code = cell.value,
            }
        }
    }

    fn column(&self, col: usize, mut buffer: Buffer) -> Result<Column> {
        let (Learnt { tokens, edges, .. }, codes) =
            (&self.learnt[col], bytemuck::cast_slice_mut::<_, f64>(&mut buffer));
        let place = |code: f64| {
            (code as u32)
                .checked_sub(1)
                .filter(|&at| f64::from(at + 1) == code)
                .map(|at| at as usize)
        };
        match self.plan.steps[col].coding {
            Coding::Recode => {
                let (texts, unknown) = (tokens.texts(), tokens.ids.len());
                let places =
                    codes.iter().map(|&code| place(code).unwrap_or(unknown).min(unknown) as u32);
                let array = arrow_select::take::take(
                    &texts.array,
                    &UInt32Array::from_iter_values(places),
                    None,
                );
                return Ok(Column { array: array.map_err(Error::bad_input)?, ..*texts });
            }
            Coding::EquiWidth(_) | Coding::EquiHeight(_) => {
                let bin = |code| place(code).and_then(|at| edges.get(at..)?.first_chunk());
                codes.iter_mut().for_each(|code| {
                    *code = bin(*code).map_or(f64::NAN, |[low, high]| low + (high - low) / 2.0)
                });
            }
            Coding::Number | Coding::Hash(_) => {}
        }
        Ok(Column::new(
            Type::Fp64,
            Float64Array::new(arrow_buffer::Buffer::from(Bytes::from(buffer)).into(), None),
        ))
    }
}
