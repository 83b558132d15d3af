//! Arithmetic cell by cell.

use emberkv_api::{Result, Value};

use super::Shape;
use crate::{Cell, Cells, Matrix};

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

    pub(super) fn apply(self, left: &Matrix, right: &Matrix, shape: Shape) -> Result<Matrix> {
        match self {
            Self::Add => zip(left, right, shape, |a, b| a + b),
            Self::Subtract => zip(left, right, shape, |a, b| a - b),
            Self::Multiply => zip(left, right, shape, |a, b| a * b),
            Self::Divide => zip(left, right, shape, |a, b| a / b),
            Self::Power => zip(left, right, shape, |a, b| if b == 2.0 { a * a } else { a.powf(b) }),
        }
    }
}

pub(super) fn map(matrix: &Matrix, change: impl Fn(f64) -> f64) -> Result<Matrix> {
    zip(matrix, &Matrix::dense(1, 1, &[0.0])?, matrix.shape(), |value, _| change(value))
}

fn zip(
    left: &Matrix,
    right: &Matrix,
    shape: Shape,
    of: impl Fn(f64, f64) -> f64,
) -> Result<Matrix> {
    let is_whole_and_sparse = |side: &Matrix| side.is_sparse() && side.shape() == shape;
    let stays_sparse = match (is_whole_and_sparse(left), is_whole_and_sparse(right)) {
        (true, true) if of(0.0, 0.0) == 0.0 => Some(merge(left, right, &of)),
        (true, false) => beside_dense(left, right, &of)?,
        (false, true) => beside_dense(right, left, &|a, b| of(b, a))?,
        _ => None,
    };
    if let Some(cells) = stays_sparse {
        return Matrix::of_cells(shape.0, shape.1, cells);
    }
    let (left, right) = (left.to_dense()?, right.to_dense()?);
    Matrix::dense_with(shape.0, shape.1, |out| {
        let (a, b) = (left.values()?, right.values()?);
        // Inputs that need no repeating along one axis only are a single long row.
        let is_flat = [&a, &b].iter().all(|side| side.len() == out.len() || side.len() == 1);
        let width = if is_flat { out.len() } else { shape.1 };
        for (at, out) in out.chunks_mut(width.max(1)).enumerate() {
            let (a, b) = match is_flat {
                true => (&a[..], &b[..]),
                false => (row(&a, left.shape(), at), row(&b, right.shape(), at)),
            };
            match (a, b) {
                (&[a], b) => out.iter_mut().zip(b).for_each(|(out, &b)| *out = of(a, b)),
                (a, &[b]) => out.iter_mut().zip(a).for_each(|(out, &a)| *out = of(a, b)),
                _ => out.iter_mut().zip(a).zip(b).for_each(|((out, &a), &b)| *out = of(a, b)),
            }
        }
        Ok(())
    })
}

fn row(values: &[f64], (rows, cols): Shape, at: usize) -> &[f64] {
    &values[at.min(rows - 1) * cols..][..cols]
}

/// The result's cells, if every zero of `sparse` stays one.
fn beside_dense(
    sparse: &Matrix,
    other: &Matrix,
    of: &impl Fn(f64, f64) -> f64,
) -> Result<Option<Vec<Cell>>> {
    let (values, shape) = (other.values()?, other.shape());
    let combine = |cell: Cell| {
        let other = row(&values, shape, cell.row as usize)[(cell.col as usize).min(shape.1 - 1)];
        Cell { value: of(cell.value, other), ..cell }
    };
    let keeps_zeros = values.iter().all(|&other| of(0.0, other) == 0.0);
    Ok(keeps_zeros.then(|| sparse.non_zeros().map(combine).collect()))
}

fn merge(left: &Matrix, right: &Matrix, of: &impl Fn(f64, f64) -> f64) -> Vec<Cell> {
    let (Cells::Sparse(mut left), Cells::Sparse(mut right)) = (left.cells(), right.cells()) else {
        unreachable!("both are sparse")
    };
    let mut cells = Vec::with_capacity(left.len().max(right.len()));
    while let Some(&next) =
        left.first().into_iter().chain(right.first()).min_by_key(|cell| cell.place())
    {
        let [a, b] = [&mut left, &mut right].map(|side| match side.first() {
            Some(cell) if cell.place() == next.place() => {
                side.split_off_first().map_or(0.0, |cell| cell.value)
            }
            _ => 0.0,
        });
        cells.push(Cell { value: of(a, b), ..next });
    }
    cells
}
