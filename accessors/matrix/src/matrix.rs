//! A matrix that is a view of its stored bytes, so that a cache hit copies nothing.
//!
//! ```text
//! u64 × 3   0 (dense) or 1 (sparse), rows, columns
//! dense     f64 × rows × columns, row by row
//! sparse    u32 row, u32 column, f64 value for each cell that is not 0, row by row
//! ```
//!
//! A sparse matrix has no index of rows, so its size depends on its cells and not on its shape.

use std::borrow::Cow;
use std::ops::Range;

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};
use emberkv_api::{Buffer, Bytes, Error, Result, Value};

use crate::growing::Growing;

pub(crate) const HEADER: usize = 24;
pub(crate) const LARGEST_VALUE: usize = 16 << 30;
/// SystemDS's limit.
const LONGEST_SIDE: usize = i32::MAX as usize;
/// Below this share of cells that are not 0, a matrix is held sparse.
const SPARSE_BELOW: f64 = 0.4;

/// An immutable matrix. Clones share it. Rows and columns count from 0.
#[derive(Clone)]
pub struct Matrix {
    bytes: Bytes,
    rows: usize,
    cols: usize,
    is_sparse: bool,
}

/// One cell of a sparse matrix.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
#[allow(missing_docs)]
pub struct Cell {
    pub row: u32,
    pub col: u32,
    pub value: f64,
}

impl Cell {
    /// A cell within the largest shape.
    #[inline]
    pub fn new(row: usize, col: usize, value: f64) -> Self {
        Self { row: row as u32, col: col as u32, value }
    }

    #[inline]
    pub(crate) fn place(&self) -> u64 {
        u64::from(self.row) << 32 | u64::from(self.col)
    }
}

/// A matrix's cells as it holds them, row by row.
#[derive(Clone, Copy)]
pub enum Cells<'a> {
    /// All of them.
    Dense(&'a [f64]),
    /// Those that are not 0.
    Sparse(&'a [Cell]),
}

pub(crate) fn check_shape(rows: usize, cols: usize) -> Result<()> {
    if rows.max(cols) > LONGEST_SIDE {
        return Err(Error::bad_input(format!(
            "a matrix of {rows} × {cols} is over the limit of {LONGEST_SIDE} a side"
        )));
    }
    Ok(())
}

/// Fails if so many items of `size` bytes are more than one value may have.
pub(crate) fn check_size(rows: usize, cols: usize, items: usize, size: usize) -> Result<()> {
    check_shape(rows, cols)?;
    if items > LARGEST_VALUE / size {
        return Err(Error::bad_input(format!(
            "a matrix of {rows} × {cols} with {items} cells held is over the limit of 16 GiB"
        )));
    }
    Ok(())
}

impl Matrix {
    /// The matrix of the items in `buffer`, which has room for the header before them.
    pub(crate) fn of_buffer<T>(mut buffer: Buffer, (rows, cols): (usize, usize)) -> Self {
        let is_sparse = size_of::<T>() == size_of::<Cell>();
        buffer[..HEADER].copy_from_slice(cast_slice(&[is_sparse.into(), rows as u64, cols as u64]));
        Self { bytes: buffer.into(), rows, cols, is_sparse }
    }

    /// A dense matrix whose cells, row by row, start as zeros and are then set by `fill`.
    pub fn dense_with(
        rows: usize,
        cols: usize,
        fill: impl FnOnce(&mut [f64]) -> Result<()>,
    ) -> Result<Self> {
        check_size(rows, cols, rows.saturating_mul(cols), size_of::<f64>())?;
        let mut buffer = Buffer::new(HEADER + rows * cols * size_of::<f64>())?;
        fill(cast_slice_mut(&mut buffer[HEADER..]))?;
        Ok(Self::of_buffer::<f64>(buffer, (rows, cols)))
    }

    /// A dense matrix of `values`, row by row.
    pub fn dense(rows: usize, cols: usize, values: &[f64]) -> Result<Self> {
        if rows.checked_mul(cols) != Some(values.len()) {
            let len = values.len();
            return Err(Error::bad_input(format!("{len} values do not fill {rows} × {cols}")));
        }
        Self::dense_with(rows, cols, |cells| {
            cells.copy_from_slice(values);
            Ok(())
        })
    }

    /// A sparse matrix of `cells`, in any order. No place may be given twice.
    pub fn sparse(rows: usize, cols: usize, cells: impl IntoIterator<Item = Cell>) -> Result<Self> {
        let mut matrix = Growing::new()?;
        matrix.extend(cells)?;
        matrix.into_sparse(rows, cols)
    }

    /// A sparse matrix as it is, or dense if it has enough cells.
    pub(crate) fn held_as_suits(self) -> Result<Self> {
        if Self::suits_sparse(self.rows, self.cols, self.held()) {
            Ok(self)
        } else {
            self.to_dense()
        }
    }

    /// Whether a matrix with so many cells that are not 0 is better held sparse.
    pub fn suits_sparse(rows: usize, cols: usize, non_zeros: usize) -> bool {
        (non_zeros as f64) < SPARSE_BELOW * rows as f64 * cols as f64
    }

    /// Rows and columns.
    pub fn shape(&self) -> (usize, usize) {
        (self.rows, self.cols)
    }

    /// The cells, without a copy.
    #[inline]
    pub fn cells(&self) -> Cells<'_> {
        let body = &self.bytes[HEADER..];
        if self.is_sparse {
            Cells::Sparse(cast_slice(body))
        } else {
            Cells::Dense(cast_slice(body))
        }
    }

    /// How many cells take room.
    pub(crate) fn held(&self) -> usize {
        (self.bytes.len() - HEADER) / if self.is_sparse { size_of::<Cell>() } else { 8 }
    }

    /// Every cell, row by row. Only a sparse matrix is copied.
    pub fn values(&self) -> Result<Cow<'_, [f64]>> {
        match self.cells() {
            Cells::Dense(values) => Ok(Cow::Borrowed(values)),
            Cells::Sparse(_) => Ok(Cow::Owned(self.to_dense()?.values()?.into_owned())),
        }
    }

    /// The same matrix, held dense.
    pub fn to_dense(&self) -> Result<Self> {
        if !self.is_sparse {
            return Ok(self.clone());
        }
        Self::dense_with(self.rows, self.cols, |values| {
            self.copy_into(values, self.cols);
            Ok(())
        })
    }

    /// Writes the cells into zeros whose rows start `stride` apart.
    pub fn copy_into(&self, out: &mut [f64], stride: usize) {
        match self.cells() {
            _ if self.cols == 0 => {}
            Cells::Dense(values) => {
                let rows = out.chunks_mut(stride).zip(values.chunks(self.cols));
                rows.for_each(|(out, row)| out[..row.len()].copy_from_slice(row));
            }
            Cells::Sparse(cells) => {
                for cell in cells {
                    out[cell.row as usize * stride + cell.col as usize] = cell.value;
                }
            }
        }
    }

    /// The cells that are not 0, row by row.
    pub fn non_zeros(&self) -> impl Iterator<Item = Cell> {
        self.non_zeros_in(0..self.rows)
    }

    /// The same for some rows.
    pub fn non_zeros_in(&self, rows: Range<usize>) -> impl Iterator<Item = Cell> {
        let (dense, sparse): (&[f64], &[Cell]) = match self.cells() {
            Cells::Dense(values) => (&values[rows.start * self.cols..rows.end * self.cols], &[]),
            Cells::Sparse(cells) => (&[], within(cells, rows.clone())),
        };
        let dense = dense.chunks(self.cols.max(1)).zip(rows).flat_map(|(values, row)| {
            values.iter().enumerate().map(move |(col, &value)| Cell::new(row, col, value))
        });
        dense.filter(|cell| cell.value != 0.0).chain(sparse.iter().copied())
    }
}

/// Those of the sorted `cells` that are in `rows`.
pub(crate) fn within(cells: &[Cell], rows: Range<usize>) -> &[Cell] {
    let start = |row| cells.partition_point(|cell| (cell.row as usize) < row);
    &cells[start(rows.start)..start(rows.end)]
}

pub(crate) fn check_cells(rows: usize, cols: usize, cells: &[Cell]) -> Result<()> {
    let outside = cells.iter().find(|cell| cell.row as usize >= rows || cell.col as usize >= cols);
    let repeated = || cells.windows(2).find(|pair| pair[0].place() >= pair[1].place());
    let (cell, fault) = match (outside, repeated()) {
        (Some(cell), _) => (cell, format!("is outside {rows} × {cols}")),
        (_, Some(pair)) => (&pair[1], "is given twice".to_owned()),
        _ => return Ok(()),
    };
    let [row, col] = [cell.row, cell.col].map(|index| u64::from(index) + 1);
    Err(Error::bad_input(format!("the cell in row {row}, column {col} (from 1) {fault}")))
}

impl Value for Matrix {
    const KIND: &'static str = "matrix";

    fn to_bytes(&self) -> Result<Bytes> {
        Ok(self.bytes.clone())
    }

    fn from_bytes(bytes: Bytes) -> Result<Self> {
        let (bytes, refuse) = (Buffer::aligned(bytes)?, || Error::bad_input("it is not a matrix"));
        let (header, body) = bytes.split_at_checked(HEADER).ok_or_else(refuse)?;
        let [kind, rows, cols] = bytemuck::from_bytes::<[u64; 3]>(header).map(|word| word as usize);
        check_shape(rows, cols)?;
        match kind {
            0 if (rows * cols).checked_mul(8) == Some(body.len()) => {}
            1 => check_cells(rows, cols, bytemuck::try_cast_slice(body).map_err(|_| refuse())?)?,
            _ => return Err(refuse()),
        }
        Ok(Self { rows, cols, is_sparse: kind == 1, bytes })
    }

    fn is_sparse(&self) -> bool {
        self.is_sparse
    }
}

/// Equal in shape and cells, however they are held. NaN equals NaN.
impl PartialEq for Matrix {
    fn eq(&self, other: &Self) -> bool {
        let plain = |cell: Cell| (cell.place(), (!cell.value.is_nan()).then_some(cell.value));
        self.shape() == other.shape()
            && self.non_zeros().map(plain).eq(other.non_zeros().map(plain))
    }
}

impl std::fmt::Debug for Matrix {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "Matrix {} × {} ", self.rows, self.cols)?;
        let first = self.non_zeros().take(20).map(|cell| ((cell.row, cell.col), cell.value));
        formatter.debug_map().entries(first).finish()
    }
}
