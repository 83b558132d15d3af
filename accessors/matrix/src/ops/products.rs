//! Products, transposes and solving. Dense work is faer's, in pieces that the shapes alone decide.

use emberkv_api::{Error, Result, Value, parallel};
use faer::linalg::matmul::triangular::BlockStructure::{Rectangular, TriangularLower};
use faer::linalg::matmul::{matmul, triangular};
use faer::linalg::solvers::{Solve, SolveLstsq};
use faer::{Accum, MatMut, MatRef, Par};

use super::sparse;
use crate::{Cells, Matrix};

/// A piece has about this many multiplications, which take a millisecond, or more.
const WORK_PER_PIECE: usize = 1 << 25;
/// Reading a cell from memory takes about as long as this many multiplications.
const WORK_PER_READ: usize = 32;
const FEWEST_ROWS: usize = 256;
/// A sum over pieces keeps a result for each, of this many cells in all.
const MOST_PARTIAL_CELLS: usize = 1 << 21;

fn view(matrix: &Matrix) -> MatRef<'_, f64> {
    let Cells::Dense(values) = matrix.cells() else { unreachable!("it was made dense") };
    MatRef::from_row_major_slice(values, matrix.shape().0, matrix.shape().1)
}

fn copy_of(source: MatRef<'_, f64>) -> Result<Matrix> {
    const TILE: usize = 32;
    let (rows, cols) = source.shape();
    Matrix::dense_with(rows, cols, |out| {
        let mut out = MatMut::from_row_major_slice_mut(out, rows, cols);
        for left in (0..cols).step_by(TILE) {
            let width = TILE.min(cols - left);
            out.as_mut().subcols_mut(left, width).copy_from(source.subcols(left, width));
        }
        Ok(())
    })
}

pub(super) fn transpose(matrix: &Matrix) -> Result<Matrix> {
    if matrix.is_sparse() { sparse::transpose(matrix) } else { copy_of(view(matrix).transpose()) }
}

fn rows_per_piece(inner: usize, cols: usize) -> usize {
    (WORK_PER_PIECE / (inner * (cols + WORK_PER_READ)).max(1)).max(FEWEST_ROWS)
}

fn dense_product(left: MatRef<'_, f64>, right: MatRef<'_, f64>, threads: usize) -> Result<Matrix> {
    let (cols, height) = (right.ncols(), rows_per_piece(right.nrows(), right.ncols()));
    Matrix::dense_with(left.nrows(), cols, |out| {
        let pieces = out.chunks_mut(height * cols.max(1)).enumerate();
        let piece = |(at, out): (usize, &mut [f64])| {
            let left = left.subrows(at * height, out.len() / cols);
            let out = MatMut::from_row_major_slice_mut(out, left.nrows(), cols);
            matmul(out, Accum::Replace, left, right, 1.0, Par::Seq);
            Ok(())
        };
        parallel::map(threads, pieces, piece).map(drop)
    })
}

pub(super) fn product(left: &Matrix, right: &Matrix, threads: usize) -> Result<Matrix> {
    match (left.skips_zeros_with(right), right.skips_zeros_with(left)) {
        (true, true) => sparse::times_sparse(left, right, threads),
        (false, true) => transpose(&product(&transpose(right)?, &transpose(left)?, threads)?),
        (true, false) => sparse::times_dense(left, right, threads),
        _ => dense_product(view(&left.to_dense()?), view(&right.to_dense()?), threads),
    }
}

/// The transpose of `left` times `right`, or times itself. Both are usually tall.
pub(super) fn cross(left: &Matrix, right: Option<&Matrix>, threads: usize) -> Result<Matrix> {
    let (is_gram, right) = (right.is_none(), right.unwrap_or(left));
    if left.is_sparse() || right.is_sparse() {
        return product(&transpose(left)?, right, threads);
    }
    let (left, right) = (view(left), view(right));
    let ((inner, rows), cols) = (left.shape(), right.ncols());
    if rows * cols > MOST_PARTIAL_CELLS / 2 {
        return dense_product(left.transpose(), right, threads);
    }
    let most_pieces = (MOST_PARTIAL_CELLS / (rows * cols).max(1)).min(64);
    let height = rows_per_piece(rows, cols).max(inner.div_ceil(most_pieces));
    let partials = parallel::map(threads, (0..inner).step_by(height), |top| {
        let [left, right] = [left, right].map(|side| side.subrows(top, height.min(inner - top)));
        let (mut sum, left) = (faer::Mat::zeros(rows, cols), left.transpose());
        let part = if is_gram { TriangularLower } else { Rectangular };
        triangular::matmul(
            &mut sum,
            part,
            Accum::Replace,
            left,
            Rectangular,
            right,
            Rectangular,
            1.0,
            Par::Seq,
        );
        Ok(sum)
    })?;
    let sum =
        partials.into_iter().reduce(|a, b| a + b).unwrap_or_else(|| faer::Mat::zeros(rows, cols));
    Matrix::dense_with(rows, cols, |out| {
        for (row, out) in out.chunks_mut(cols.max(1)).enumerate() {
            let cell = |col| if is_gram && col > row { sum[(col, row)] } else { sum[(row, col)] };
            out.iter_mut().enumerate().for_each(|(col, out)| *out = cell(col));
        }
        Ok(())
    })
}

pub(super) fn solve(matrix: &Matrix, wanted: &Matrix) -> Result<Matrix> {
    let (matrix, wanted) = (matrix.to_dense()?, wanted.to_dense()?);
    let (a, b) = (view(&matrix), view(&wanted));
    let refuse = || Error::bad_input("solve was given a singular matrix");
    let pivots = |triangle: MatRef<'_, f64>| {
        Vec::from_iter((0..a.ncols()).map(|at| triangle[(at, at)].abs()))
    };
    if a.nrows() == a.ncols() {
        let factors = a.partial_piv_lu();
        return if pivots(factors.U()).contains(&0.0) {
            Err(refuse())
        } else {
            copy_of(factors.solve(b).as_ref())
        };
    }
    let factors = a.qr();
    // A column that the earlier ones explain leaves only rounding on the diagonal.
    let is_noise = |(at, pivot): (usize, f64)| pivot <= a.col(at).norm_l2() * f64::EPSILON * 64.0;
    if pivots(factors.thin_R()).into_iter().enumerate().any(is_noise) {
        return Err(refuse());
    }
    copy_of(factors.solve_lstsq(b).as_ref())
}
