//! Transposes and products of sparse matrices.

use emberkv_api::{Result, parallel};

use crate::growing::Growing;
use crate::matrix::within;
use crate::{Cell, Cells, Matrix};

/// A piece has about this many multiplications, so that its cells stay in a core's own cache.
const WORK_PER_PIECE: usize = 1 << 15;
/// The same for a dense result, which is written in place.
const WORK_PER_DENSE_PIECE: usize = 1 << 21;

pub(super) fn cells(matrix: &Matrix) -> &[Cell] {
    let Cells::Sparse(cells) = matrix.cells() else { unreachable!("it is sparse") };
    cells
}

/// For each number up to `len`, how many of `numbers` are below it.
fn starts(numbers: impl Iterator<Item = u32>, len: usize) -> Vec<u32> {
    let mut starts = vec![0; len + 1];
    numbers.for_each(|number| starts[number as usize + 1] += 1);
    (0..len).for_each(|at| starts[at + 1] += starts[at]);
    starts
}

pub(super) fn transpose(matrix: &Matrix) -> Result<Matrix> {
    let ((rows, cols), cells) = (matrix.shape(), cells(matrix));
    let turn = |cell: &Cell| Cell { row: cell.col, col: cell.row, ..*cell };
    // Counting pays unless there are far more columns than cells.
    if cols > 8 * cells.len() {
        return Matrix::sparse(cols, rows, cells.iter().map(turn));
    }
    let (mut next, mut turned) = (starts(cells.iter().map(|cell| cell.col), cols), Growing::new()?);
    let places = turned.grow(cells.len())?;
    for cell in cells {
        let next = &mut next[cell.col as usize];
        (places[*next as usize], *next) = (turn(cell), *next + 1);
    }
    turned.into_sparse(cols, rows)
}

pub(super) fn times_dense(left: &Matrix, right: &Matrix, threads: usize) -> Result<Matrix> {
    let (rows, cols, lefts, right) =
        (left.shape().0, right.shape().1, cells(left), right.values()?);
    let height = rows.div_ceil(lefts.len() * cols / WORK_PER_DENSE_PIECE + 1).max(1);
    let piece = |(top, out): (usize, &mut [f64])| {
        for cell in within(lefts, top..top + height) {
            let out = &mut out[(cell.row as usize - top) * cols..][..cols];
            let row = &right[cell.col as usize * cols..];
            out.iter_mut().zip(row).for_each(|(out, value)| *out += cell.value * value);
        }
        Ok(())
    };
    Matrix::dense_with(rows, cols, |out| {
        let pieces = (0..rows).step_by(height).zip(out.chunks_mut(height * cols.max(1)));
        parallel::map(threads, pieces, piece).map(drop)
    })
}

/// Gustavson's method: each row of the result is a sum of rows of `right`.
pub(super) fn times_sparse(left: &Matrix, right: &Matrix, threads: usize) -> Result<Matrix> {
    let ((rows, inner), cols) = (left.shape(), right.shape().1);
    let (mut lefts, rights) = (cells(left), cells(right));
    // An index of rows pays unless there are far more of them than cells.
    let index = (inner <= 8 * (lefts.len() + rights.len()))
        .then(|| starts(rights.iter().map(|cell| cell.row), inner));
    let row_of = |at: usize| match &index {
        Some(starts) => &rights[starts[at] as usize..starts[at + 1] as usize],
        None => within(rights, at..at + 1),
    };
    let pieces = std::iter::from_fn(|| {
        let mut work = 0;
        let is_enough = |cell: &&Cell| {
            work += 1 + row_of(cell.col as usize).len();
            work > WORK_PER_PIECE
        };
        let last = lefts.iter().find(is_enough).or(lefts.last())?.row;
        lefts.split_off(..lefts.partition_point(|cell| cell.row <= last))
    });
    let (idle, mut product) = (parking_lot::Mutex::new(Vec::new()), Growing::new()?);
    let multiply = |piece: &[Cell]| {
        let mut sums = idle.lock().pop().unwrap_or_else(|| RowOfSums::new(cols));
        let mut cells = Vec::with_capacity(2 * WORK_PER_PIECE);
        for row in piece.chunk_by(|a, b| a.row == b.row) {
            row.iter().for_each(|left| sums.add(left.value, row_of(left.col as usize)));
            sums.drain(row[0].row, &mut cells);
        }
        idle.lock().push(sums);
        Ok(cells)
    };
    parallel::stream(threads, pieces, multiply, |cells| product.append(&cells))?;
    product.into_sparse(rows, cols)?.held_as_suits()
}

struct RowOfSums {
    sums: Vec<f64>,
    /// A bit for each column that has been added to.
    touched: Vec<u64>,
    /// The words of `touched` that have a bit set.
    words: Vec<u32>,
}

impl RowOfSums {
    fn new(cols: usize) -> Self {
        Self { sums: vec![0.0; cols], touched: vec![0; cols.div_ceil(64)], words: Vec::new() }
    }

    fn add(&mut self, factor: f64, row: &[Cell]) {
        for &Cell { col, value, .. } in row {
            self.sums[col as usize] += factor * value;
            let word = &mut self.touched[col as usize / 64];
            if *word == 0 {
                self.words.push(col / 64);
            }
            *word |= 1 << (col % 64);
        }
    }

    /// Moves the sums that are not 0 to `cells`, in order.
    fn drain(&mut self, row: u32, cells: &mut Vec<Cell>) {
        if 8 * self.words.len() > self.touched.len() {
            self.words.clear();
            self.words.extend(0..self.touched.len() as u32);
        }
        self.words.sort_unstable();
        for word in self.words.drain(..) {
            let mut bits = std::mem::take(&mut self.touched[word as usize]);
            while bits != 0 {
                let col = 64 * word + bits.trailing_zeros();
                let value = std::mem::take(&mut self.sums[col as usize]);
                cells.extend((value != 0.0).then_some(Cell { row, col, value }));
                bits &= bits - 1;
            }
        }
    }
}
