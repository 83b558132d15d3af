//! Sums, and figures for groups of rows.

use emberkv_api::{Error, Result};

use super::{Axis, Shape};
use crate::{Cells, Matrix};

/// What [`Op::Grouped`](crate::Op::Grouped) gives for each group and column. A group with no rows gets 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Aggregate {
    Sum,
    Count,
    Mean,
    Min,
    Max,
}

impl Aggregate {
    /// Every aggregate.
    pub const ALL: [Self; 5] = [Self::Sum, Self::Count, Self::Mean, Self::Min, Self::Max];

    /// Its name in a lineage log.
    pub fn name(self) -> &'static str {
        ["sum", "count", "mean", "min", "max"][self as usize]
    }

    pub(super) fn by_group(self, matrix: &Matrix, groups: &Matrix, count: usize) -> Result<Matrix> {
        let cols = matrix.shape().1;
        Matrix::dense_with(count, cols, |out| {
            let (mut sizes, mut zeros) = (vec![0.0; count], vec![0.0; cols]);
            for (row, &group) in groups.values()?.iter().enumerate() {
                if group.fract() != 0.0 || !(1.0..=count as f64).contains(&group) {
                    return Err(Error::bad_input(format!(
                        "row {} (from 1) is in group {group}, and the groups are 1 to {count}",
                        row + 1
                    )));
                }
                let values = match matrix.cells() {
                    Cells::Dense(values) => &values[row * cols..][..cols],
                    Cells::Sparse(_) => {
                        zeros.fill(0.0);
                        matrix
                            .non_zeros_in(row..row + 1)
                            .for_each(|cell| zeros[cell.col as usize] = cell.value);
                        &zeros
                    }
                };
                let group = group as usize - 1;
                sizes[group] += 1.0;
                for (so_far, &value) in out[group * cols..].iter_mut().zip(values) {
                    *so_far = self.add(*so_far, value, sizes[group]);
                }
            }
            if self == Self::Mean {
                for (sums, size) in out.chunks_mut(cols.max(1)).zip(sizes) {
                    sums.iter_mut().for_each(|sum| *sum /= f64::max(size, 1.0));
                }
            }
            Ok(())
        })
    }

    #[inline]
    fn add(self, so_far: f64, value: f64, size: f64) -> f64 {
        match self {
            Self::Sum | Self::Mean => so_far + value,
            Self::Count => size,
            _ if size == 1.0 || value.is_nan() => value,
            Self::Min if value < so_far => value,
            Self::Max if value > so_far => value,
            _ => so_far,
        }
    }
}

/// Adds by halves, which keeps rounding small, and in lanes, which is fast.
fn sum(values: &[f64]) -> f64 {
    if values.len() > 1024 {
        let (first, second) = values.split_at(values.len() / 2);
        return sum(first) + sum(second);
    }
    let ((blocks, rest), mut lanes) = (values.as_chunks::<8>(), [0.0; 8]);
    for block in blocks {
        lanes.iter_mut().zip(block).for_each(|(lane, value)| *lane += value);
    }
    lanes.iter().chain(rest).sum()
}

pub(super) fn total(matrix: &Matrix) -> f64 {
    match matrix.cells() {
        Cells::Dense(values) => sum(values),
        Cells::Sparse(cells) => sum(&Vec::from_iter(cells.iter().map(|cell| cell.value))),
    }
}

pub(super) fn sums(matrix: &Matrix, axis: Option<Axis>, shape: Shape) -> Result<Matrix> {
    let width = matrix.shape().1.max(1);
    Matrix::dense_with(shape.0, shape.1, |out| {
        match (axis, matrix.cells()) {
            (None, _) => out[0] = total(matrix),
            (Some(Axis::Rows), Cells::Dense(values)) => {
                out.iter_mut().zip(values.chunks(width)).for_each(|(out, row)| *out = sum(row));
            }
            (Some(Axis::Cols), Cells::Dense(values)) => {
                for row in values.chunks(width) {
                    out.iter_mut().zip(row).for_each(|(out, value)| *out += value);
                }
            }
            (Some(axis), Cells::Sparse(cells)) => {
                for cell in cells {
                    out[if axis == Axis::Rows { cell.row } else { cell.col } as usize] +=
                        cell.value;
                }
            }
        }
        Ok(())
    })
}
