//! Arithmetic cell by cell.

use emberkv_api::{Result, Value, parallel};

use super::Shape;
use crate::{Cell, Matrix};

/// A thread takes this many cells at a time, which fill a huge page.
const CELLS_PER_PIECE: usize = 1 << 18;

/// An operator of [`Op::Cellwise`](crate::Op::Cellwise).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Power,
}

impl Arithmetic {
    /// Every operator.
    pub const ALL: [Self; 5] =
        [Self::Add, Self::Subtract, Self::Multiply, Self::Divide, Self::Power];

    /// Its opcode.
    pub fn symbol(self) -> &'static str {
        ["+", "-", "*", "/", "^"][self as usize]
    }

    pub(super) fn apply(self, sides: [&Matrix; 2], shape: Shape, threads: usize) -> Result<Matrix> {
        match self {
            Self::Add => zip(sides, shape, threads, |a, b| a + b),
            Self::Subtract => zip(sides, shape, threads, |a, b| a - b),
            Self::Multiply => zip(sides, shape, threads, |a, b| a * b),
            Self::Divide => zip(sides, shape, threads, |a, b| a / b),
            Self::Power => {
                zip(sides, shape, threads, |a, b| if b == 2.0 { a * a } else { a.powf(b) })
            }
        }
    }
}

pub(super) fn map(
    matrix: &Matrix,
    threads: usize,
    change: impl Fn(f64) -> f64 + Sync,
) -> Result<Matrix> {
    zip([matrix, &Matrix::dense(1, 1, &[0.0])?], matrix.shape(), threads, |value, _| change(value))
}

fn zip(
    [left, right]: [&Matrix; 2],
    shape: Shape,
    threads: usize,
    of: impl Fn(f64, f64) -> f64 + Sync,
) -> Result<Matrix> {
    let is_whole_and_sparse = |side: &Matrix| side.is_sparse() && side.shape() == shape;
    let stays_sparse = match (is_whole_and_sparse(left), is_whole_and_sparse(right)) {
        (true, true) if of(0.0, 0.0) == 0.0 => Some(merge(left, right, &of)?),
        (true, false) => beside_dense(left, right, &of)?,
        (false, true) => beside_dense(right, left, &|a, b| of(b, a))?,
        _ => None,
    };
    if let Some(matrix) = stays_sparse {
        return matrix.held_as_suits();
    }
    let (left, right) = (left.to_dense()?, right.to_dense()?);
    let (a, b) = (left.values()?, right.values()?);
    let fill = |out: &mut [f64], a: &[f64], b: &[f64]| match (a, b) {
        (&[a], &[b]) => out.fill(of(a, b)),
        (&[a], b) => out.iter_mut().zip(b).for_each(|(out, &b)| *out = of(a, b)),
        (a, &[b]) => out.iter_mut().zip(a).for_each(|(out, &a)| *out = of(a, b)),
        _ => out.iter_mut().zip(a).zip(b).for_each(|((out, &a), &b)| *out = of(a, b)),
    };
    Matrix::dense_with(shape.0, shape.1, |out| {
        // Inputs that need no repeating along one axis only are a single long row.
        let is_flat = [&a, &b].iter().all(|side| side.len() == out.len() || side.len() == 1);
        let width = shape.1.max(1);
        let height = CELLS_PER_PIECE.div_ceil(width);
        let piece = |(top, out): (usize, &mut [f64])| {
            if is_flat {
                let [a, b] = [&a, &b].map(|side| &side[(top * width).min(side.len() - 1)..]);
                fill(out, a, b);
            } else {
                for (at, out) in (top..).zip(out.chunks_mut(width)) {
                    fill(out, row(&a, left.shape(), at), row(&b, right.shape(), at));
                }
            }
            Ok(())
        };
        let pieces = (0..shape.0).step_by(height).zip(out.chunks_mut(height * width));
        parallel::map(threads, pieces, piece).map(drop)
    })
}

fn row(values: &[f64], (rows, cols): Shape, at: usize) -> &[f64] {
    &values[at.min(rows - 1) * cols..][..cols]
}

/// The result, if every zero of `sparse` stays one.
fn beside_dense(
    sparse: &Matrix,
    other: &Matrix,
    of: &impl Fn(f64, f64) -> f64,
) -> Result<Option<Matrix>> {
    let (values, shape) = (other.values()?, other.shape());
    let combine = |cell: Cell| {
        let other = row(&values, shape, cell.row as usize)[(cell.col as usize).min(shape.1 - 1)];
        Cell { value: of(cell.value, other), ..cell }
    };
    let keeps_zeros = values.iter().all(|&other| of(0.0, other) == 0.0);
    let (rows, cols) = sparse.shape();
    keeps_zeros.then(|| Matrix::sparse(rows, cols, sparse.non_zeros().map(combine))).transpose()
}

fn merge(left: &Matrix, right: &Matrix, of: &impl Fn(f64, f64) -> f64) -> Result<Matrix> {
    let ((rows, cols), mut sides) = (left.shape(), [left, right].map(super::sparse::cells));
    let cells = std::iter::from_fn(|| {
        let places = sides.map(|side| side.first().map_or(u64::MAX, Cell::place));
        let place = Some(places[0].min(places[1])).filter(|&place| place != u64::MAX)?;
        let [a, b] = [0, 1].map(|at| match places[at] == place {
            true => sides[at].split_off_first().map_or(0.0, |cell| cell.value),
            false => 0.0,
        });
        Some(Cell { row: (place >> 32) as u32, col: place as u32, value: of(a, b) })
    });
    Matrix::sparse(rows, cols, cells.filter(|cell| cell.value != 0.0))
}
