//! Cutting a matrix, or a frame, into rectangles and putting it together again.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use emberkv_api::{Error, Result, Value};
use serde::{Deserialize, Serialize};

use crate::files::{Reading, Source};
use crate::{Cell, Cells, Matrix};

/// A block of 2 MiB is large enough to read at full speed.
const BLOCK_CELLS: usize = 1 << 18;
const BLOCK_COLS: usize = 512;

/// A rectangle of cells, counted from 0.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Area {
    pub rows: Range<usize>,
    pub cols: Range<usize>,
}

impl Area {
    /// All of a shape.
    pub fn whole((rows, cols): (usize, usize)) -> Self {
        Self { rows: 0..rows, cols: 0..cols }
    }

    /// Rows and columns.
    pub fn shape(&self) -> (usize, usize) {
        (self.rows.len(), self.cols.len())
    }

    /// Fails unless it lies within `shape`.
    pub fn check(&self, shape: (usize, usize)) -> Result<()> {
        for (name, range, len) in [("rows", &self.rows, shape.0), ("columns", &self.cols, shape.1)]
        {
            if range.start > range.end || range.end > len {
                let (first, last) = (range.start.saturating_add(1), range.end);
                return Err(Error::bad_input(format!(
                    "{name} {first} to {last} (from 1) are not within the {len} that there are"
                )));
            }
        }
        Ok(())
    }

    /// What it shares with `other`, counted from its own corner.
    pub fn overlap(&self, other: &Self) -> Option<Self> {
        let shared = |own: &Range<usize>, other: &Range<usize>| {
            let (start, end) = (own.start.max(other.start), own.end.min(other.end));
            (start < end).then(|| start - own.start..end - own.start)
        };
        Some(Self {
            rows: shared(&self.rows, &other.rows)?,
            cols: shared(&self.cols, &other.cols)?,
        })
    }
}

/// What can be cut into rectangles and put together again.
pub trait Block: Value + Clone + Send + Sync + 'static {
    /// Rows and columns.
    fn shape(&self) -> (usize, usize);

    /// A copy of some of it.
    fn slice(&self, area: &Area) -> Result<Self>;

    /// Gives `store` each block that is worth storing, with its place.
    fn split(&self, store: &mut dyn FnMut(Area, Self) -> Result<()>) -> Result<()>;

    /// Undoes [`Self::split`].
    fn join(shape: (usize, usize), blocks: Vec<(Area, Self)>) -> Result<Self>;

    /// Reads a file, or a directory of parts.
    fn read(path: &Path, how: &Reading) -> Result<Self>;

    /// Gives `store` the blocks of a file, and returns its shape.
    fn read_blocks(
        path: &Path,
        how: &Reading,
        store: &mut dyn FnMut(Area, Self) -> Result<()>,
    ) -> Result<(usize, usize)>;

    /// Writes a file whole or not at all, in `format` or else as its extension says.
    fn write(&self, path: &Path, format: Option<&str>) -> Result<()>;
}

impl Block for Matrix {
    fn shape(&self) -> (usize, usize) {
        self.shape()
    }

    fn slice(&self, area: &Area) -> Result<Self> {
        area.check(self.shape())?;
        let ((rows, cols), (top, left)) = (area.shape(), (area.rows.start, area.cols.start));
        let Cells::Dense(values) = self.cells() else {
            let cells = self.non_zeros_in(area.rows.clone());
            let inside = cells.filter(|cell| area.cols.contains(&(cell.col as usize)));
            let moved = |cell: Cell| {
                Cell::new(cell.row as usize - top, cell.col as usize - left, cell.value)
            };
            return Self::sparse(rows, cols, inside.map(moved));
        };
        Self::dense_with(rows, cols, |out| {
            for (out, row) in out.chunks_mut(cols.max(1)).zip(top..) {
                out.copy_from_slice(&values[row * self.shape().1..][area.cols.clone()]);
            }
            Ok(())
        })
    }

    fn split(&self, store: &mut dyn FnMut(Area, Self) -> Result<()>) -> Result<()> {
        let (rows, cols) = self.shape();
        // A sparse matrix gets larger blocks, with about as many cells held.
        let stretch = ((rows * cols) as f64 / self.held().max(1) as f64).sqrt().max(1.0) as usize;
        let width = cols.clamp(1, BLOCK_COLS * stretch);
        let height = (BLOCK_CELLS.saturating_mul(stretch * stretch) / width).clamp(1, rows.max(1));
        self.grid(rows, (height, width), false, store)
    }

    fn join((rows, cols): (usize, usize), blocks: Vec<(Area, Self)>) -> Result<Self> {
        for (area, block) in &blocks {
            area.check((rows, cols))?;
            if area.shape() != block.shape() {
                return Err(Error::bad_input("a block does not have the shape of its place"));
            }
        }
        if Self::suits_sparse(rows, cols, blocks.iter().map(|(_, block)| block.held()).sum()) {
            let cells = blocks.iter().flat_map(|(area, block)| {
                let (top, left) = (area.rows.start as u32, area.cols.start as u32);
                block.non_zeros().map(move |cell| Cell {
                    row: cell.row + top,
                    col: cell.col + left,
                    ..cell
                })
            });
            return Self::sparse(rows, cols, cells);
        }
        Self::dense_with(rows, cols, |out| {
            for (area, block) in blocks.into_iter().filter(|(_, block)| block.held() > 0) {
                block.copy_into(&mut out[area.rows.start * cols + area.cols.start..], cols);
            }
            Ok(())
        })
    }

    fn read(path: &Path, how: &Reading) -> Result<Self> {
        Self::read_from(&Source::open(path, how)?)
    }

    fn read_blocks(
        path: &Path,
        how: &Reading,
        store: &mut dyn FnMut(Area, Self) -> Result<()>,
    ) -> Result<(usize, usize)> {
        let mut top = 0;
        Self::read_bands(&Source::open(path, how)?, BLOCK_CELLS, |band| {
            band.split(&mut |area, block| {
                store(Area { rows: top + area.rows.start..top + area.rows.end, ..area }, block)
            })?;
            top += band.shape().0;
            Ok(())
        })
    }

    fn write(&self, path: &Path, format: Option<&str>) -> Result<()> {
        let mut writer = crate::Writer::create(path, format, self.shape().1)?;
        writer.add(self).and_then(|()| writer.finish()).map(drop)
    }
}

impl Matrix {
    /// Gives `each` the first `rows` in blocks of this size. Blank sparse ones only `with_blanks`.
    pub(crate) fn grid(
        &self,
        rows: usize,
        (height, width): (usize, usize),
        with_blanks: bool,
        each: &mut dyn FnMut(Area, Self) -> Result<()>,
    ) -> Result<()> {
        let cols = self.shape().1;
        for top in (0..rows).step_by(height) {
            let band = top..rows.min(top + height);
            let area = |left| Area { rows: band.clone(), cols: left..cols.min(left + width) };
            if !self.is_sparse() {
                let mut areas = (0..cols).step_by(width).map(area);
                areas.try_for_each(|area| each(area.clone(), self.slice(&area)?))?;
                continue;
            }
            let blanks = (0..if with_blanks { cols } else { 0 }).step_by(width);
            let mut blocks: BTreeMap<_, _> = blanks.map(|left| (left, Vec::new())).collect();
            for Cell { row, col, value } in self.non_zeros_in(band.clone()) {
                let cell = Cell::new(row as usize - top, col as usize % width, value);
                blocks.entry(col as usize / width * width).or_default().push(cell);
            }
            for (area, cells) in blocks.into_iter().map(|(left, cells)| (area(left), cells)) {
                each(area.clone(), Self::sparse(area.rows.len(), area.cols.len(), cells)?)?;
            }
        }
        Ok(())
    }
}
