//! Operations on matrices, under SystemDS's opcodes.
//!
//! A result does not depend on the thread count, nor on whether an input is dense or sparse,
//! apart from rounding and the sign of zeros.

mod aggregate;
mod cellwise;
mod products;
mod sparse;

pub use aggregate::Aggregate;
pub use cellwise::Arithmetic;
use emberkv_api::{Error, Result, Value};

use crate::matrix::check_shape;
use crate::{Area, Block, Cell, Cells, Matrix};

type Shape = (usize, usize);

/// Which way matrices are joined, or which sums are taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Axis {
    /// One below the other, or the sum of each row.
    Rows,
    /// Side by side, or the sum of each column.
    Cols,
}

/// An operation with its scalar arguments.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Op {
    /// A matrix of this shape and one value, from no inputs.
    Fill(Shape, f64),
    /// The matrix product.
    Product,
    /// The product of the first input's transpose and the second.
    CrossProduct,
    /// The product of a matrix's transpose and itself.
    Gram,
    /// Rows for columns.
    Transpose,
    /// The diagonal matrix of a column, or the diagonal of a square.
    Diagonal,
    /// The `x` for which the first input times `x` is the second, by least squares if that is tall.
    Solve,
    /// Cell by cell. An input with one row or column is repeated to fit the other.
    Cellwise(Arithmetic),
    /// Two matrices joined.
    Bind(Axis),
    /// Part of a matrix.
    Slice(Area),
    /// The sum of all cells, or along an axis.
    Sum(Option<Axis>),
    /// The mean of all cells.
    Mean,
    /// A row for each of so many groups. The second input is a column of group numbers, from 1.
    Grouped(Aggregate, usize),
    /// The second value in place of the first, which may be NaN.
    Replace(f64, f64),
}

impl Op {
    /// The name in a lineage log.
    pub fn opcode(&self) -> &'static str {
        match self {
            Self::Fill(..) => "rand",
            Self::Product | Self::CrossProduct => "ba+*",
            Self::Gram => "tsmm",
            Self::Transpose => "r'",
            Self::Diagonal => "rdiag",
            Self::Solve => "solve",
            Self::Cellwise(arithmetic) => arithmetic.symbol(),
            Self::Bind(Axis::Rows) => "rbind",
            Self::Bind(Axis::Cols) => "cbind",
            Self::Slice(_) => "rightIndex",
            Self::Sum(None) => "uak+",
            Self::Sum(Some(Axis::Rows)) => "uark+",
            Self::Sum(Some(Axis::Cols)) => "uack+",
            Self::Mean => "uamean",
            Self::Grouped(..) => "groupedagg",
            Self::Replace(..) => "replace",
        }
    }

    /// The shape of the result, or why inputs of these shapes do not fit.
    pub fn shape(&self, inputs: &[Shape]) -> Result<Shape> {
        let spread = |a: usize, b: usize| (a == b || b == 1).then_some(a).or((a == 1).then_some(b));
        let shape = match (self, inputs) {
            (Self::Fill(shape, _), []) => Some(*shape),
            (Self::Product, &[a, b]) => (a.1 == b.0).then_some((a.0, b.1)),
            (Self::CrossProduct, &[a, b]) => (a.0 == b.0).then_some((a.1, b.1)),
            (Self::Gram, &[a]) => Some((a.1, a.1)),
            (Self::Transpose, &[a]) => Some((a.1, a.0)),
            (Self::Diagonal, &[(rows, 1)]) => Some((rows, rows)),
            (Self::Diagonal, &[a]) => (a.0 == a.1).then_some((a.0, 1)),
            (Self::Solve, &[a, b]) => (a.0 == b.0 && a.0 >= a.1).then_some((a.1, b.1)),
            (Self::Cellwise(_), &[a, b]) => spread(a.0, b.0).zip(spread(a.1, b.1)),
            (Self::Bind(Axis::Rows), &[a, b]) => (a.1 == b.1).then_some((a.0 + b.0, a.1)),
            (Self::Bind(Axis::Cols), &[a, b]) => (a.0 == b.0).then_some((a.0, a.1 + b.1)),
            (Self::Slice(area), &[a]) => Some(area.check(a).map(|()| area.shape())?),
            (Self::Sum(None) | Self::Mean, [_]) => Some((1, 1)),
            (Self::Sum(Some(Axis::Rows)), &[a]) => Some((a.0, 1)),
            (Self::Sum(Some(Axis::Cols)), &[a]) => Some((1, a.1)),
            (Self::Grouped(_, groups), &[a, b]) => (b == (a.0, 1)).then_some((*groups, a.1)),
            (Self::Replace(..), &[a]) => Some(a),
            _ => None,
        };
        let shape = shape.ok_or_else(|| {
            let shapes: Vec<_> =
                inputs.iter().map(|(rows, cols)| format!("{rows} × {cols}")).collect();
            let name = if self.opcode() == "ba+*" { "a matrix product" } else { self.opcode() };
            Error::bad_input(format!("{name} cannot take matrices of {}", shapes.join(" and ")))
        })?;
        check_shape(shape.0, shape.1).map(|()| shape)
    }

    /// Runs the operation on up to `threads` threads.
    pub fn apply(&self, inputs: &[Matrix], threads: usize) -> Result<Matrix> {
        let shape = self.shape(&Vec::from_iter(inputs.iter().map(Matrix::shape)))?;
        let input = |at: usize| &inputs[at];
        match *self {
            Self::Fill(_, value) => Matrix::dense_with(shape.0, shape.1, |cells| {
                cells.fill(value);
                Ok(())
            }),
            Self::Product => products::product(input(0), input(1), threads),
            Self::CrossProduct => products::cross(input(0), Some(input(1)), threads),
            Self::Gram => products::cross(input(0), None, threads),
            Self::Transpose => products::transpose(input(0)),
            Self::Diagonal => diagonal(input(0), shape),
            Self::Solve => products::solve(input(0), input(1)),
            Self::Cellwise(arithmetic) => arithmetic.apply([input(0), input(1)], shape, threads),
            Self::Bind(_) => {
                let (rows, cols) = input(1).shape();
                let second = Area { rows: shape.0 - rows..shape.0, cols: shape.1 - cols..shape.1 };
                let areas = [Area::whole(input(0).shape()), second];
                Matrix::join(shape, areas.into_iter().zip(inputs.iter().cloned()).collect())
            }
            Self::Slice(ref area) => input(0).slice(area),
            Self::Sum(axis) => aggregate::sums(input(0), axis, shape),
            Self::Mean => {
                let (rows, cols) = input(0).shape();
                Matrix::dense(1, 1, &[aggregate::total(input(0)) / (rows * cols) as f64])
            }
            Self::Grouped(aggregate, groups) => aggregate.by_group(input(0), input(1), groups),
            Self::Replace(old, new) => cellwise::map(input(0), threads, |value| {
                if value == old || value.is_nan() && old.is_nan() { new } else { value }
            }),
        }
    }
}

fn diagonal(matrix: &Matrix, (rows, cols): Shape) -> Result<Matrix> {
    let place = |cell: Cell| match matrix.shape().1 {
        1 => Some(Cell { col: cell.row, ..cell }),
        _ => (cell.row == cell.col).then_some(Cell { col: 0, ..cell }),
    };
    Matrix::sparse(rows, cols, matrix.non_zeros().filter_map(place))?.held_as_suits()
}

impl Matrix {
    /// Zero times any cell is zero only if this holds.
    fn is_finite(&self) -> bool {
        match self.cells() {
            Cells::Dense(values) => values.iter().fold(true, |all, value| all & value.is_finite()),
            Cells::Sparse(cells) => cells.iter().all(|cell| cell.value.is_finite()),
        }
    }

    /// Whether the zeros that it leaves out can be skipped in a product with `other`.
    fn skips_zeros_with(&self, other: &Self) -> bool {
        self.is_sparse() && other.is_finite()
    }
}
