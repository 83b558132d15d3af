//! SystemDS's binary blocks.

use std::collections::HashSet;

use bytes::BufMut;
use emberkv_api::{Error, Result};

use crate::files::sequence::{self, Fields, Reader};
use crate::files::{Source, Target};
use crate::{Area, Block, Cell, Matrix};

pub(super) const SIDE: usize = 1000;
pub(super) const CLASSES: [&str; 2] = [
    "org.apache.sysds.runtime.matrix.data.MatrixIndexes",
    "org.apache.sysds.runtime.matrix.data.MatrixBlock",
];
/// Blank blocks are written too, and so many of them make half a gigabyte.
const MOST_BLOCKS: usize = 1 << 24;

const EMPTY: u8 = 0;
const ULTRA_SPARSE: u8 = 1;
const SPARSE: u8 = 2;
const DENSE: u8 = 3;

pub(super) fn read(source: &Source) -> Result<Matrix> {
    let height = source.stated(|mtd| mtd.rows_in_block).unwrap_or(SIDE);
    let width = source.stated(|mtd| mtd.cols_in_block).unwrap_or(SIDE);
    let (stated, mut reach, mut blocks, mut seen) =
        (source.stated_shape(), (0, 0), Vec::new(), HashSet::new());
    let mut placed = |fields: &mut Fields<'_>| {
        let (index, block) = ((fields.long_count()?, fields.long_count()?), read_block(fields)?);
        let span = |index: usize, side: usize, len: usize| {
            let start = index.checked_sub(1)?.checked_mul(side)?;
            (len <= side).then_some(start..start.checked_add(len)?)
        };
        let area =
            span(index.0, height, block.shape().0).zip(span(index.1, width, block.shape().1));
        let refuse = || {
            Error::bad_input(format!(
                "block {index:?} is repeated, or does not fit a grid of {height} × {width}"
            ))
        };
        let (rows, cols) = area.filter(|_| seen.insert(index)).ok_or_else(refuse)?;
        reach = (rows.end.max(reach.0), cols.end.max(reach.1));
        let area = Area { rows, cols };
        area.check((stated.0.unwrap_or(reach.0), stated.1.unwrap_or(reach.1)))
            .map(|()| (area, block))
    };
    for part in &source.parts {
        let mut reader = Reader::open(part)?.expect(CLASSES[1])?;
        while let Some(block) = reader.next(&mut placed)? {
            blocks.push(block);
        }
    }
    let shape = (stated.0.unwrap_or(reach.0), stated.1.unwrap_or(reach.1));
    let is_short = |span: &std::ops::Range<usize>, side, len| span.len() < side && span.end < len;
    if blocks.iter().any(|(area, _)| {
        is_short(&area.rows, height, shape.0) || is_short(&area.cols, width, shape.1)
    }) {
        return Err(source.error(format_args!(
            "its blocks do not fill {} × {} in a grid of {height} × {width}",
            shape.0, shape.1
        )));
    }
    crate::matrix::check_shape(shape.0, shape.1)
        .and_then(|()| Matrix::join(shape, blocks))
        .map_err(|cause| source.error(cause))
}

fn read_block(fields: &mut Fields<'_>) -> Result<Matrix> {
    let (rows, cols, mut cells) = (fields.count()?, fields.count()?, Vec::new());
    let float = |fields: &mut Fields<'_>| fields.take().map(f64::from_be_bytes);
    match fields.byte()? {
        EMPTY => {}
        ULTRA_SPARSE => {
            for _ in 0..fields.count()? {
                let (row, col) = (fields.count()?, if cols == 1 { 0 } else { fields.count()? });
                cells.push(Cell::new(row, col, float(fields)?));
            }
        }
        SPARSE => {
            if rows * cols >= 1 << 31 { fields.long_count() } else { fields.count() }?;
            for row in 0..rows {
                for _ in 0..fields.count()? {
                    cells.push(Cell::new(row, fields.count()?, float(fields)?));
                }
            }
        }
        DENSE => {
            let values = fields.items(rows * cols)?;
            return Matrix::dense_with(rows, cols, |out| {
                out.iter_mut()
                    .zip(values)
                    .for_each(|(out, &bytes)| *out = f64::from_be_bytes(bytes));
                Ok(())
            });
        }
        4 => return Err(Error::bad_input("deduplicated blocks (kind 4) cannot be read")),
        kind => return Err(Error::bad_input(format!("a block has the unknown kind {kind}"))),
    }
    Matrix::sparse(rows, cols, cells)
}

/// Writes the first `height` rows of `matrix`, below the `top` rows that the file has.
pub(super) fn write(matrix: &Matrix, height: usize, top: usize, target: &mut Target) -> Result<()> {
    let (rows, cols) = (top + height, matrix.shape().1);
    if rows.div_ceil(SIDE) * cols.div_ceil(SIDE) > MOST_BLOCKS {
        return Err(target.error(format_args!(
            "{rows} × {cols} is over {MOST_BLOCKS} blocks; write .mtx or .ijv"
        )));
    }
    matrix.grid(height, (SIDE, SIDE), true, &mut |area, block| {
        let index = [top + area.rows.start, area.cols.start].map(|start| start / SIDE + 1);
        sequence::write_record(&index, target, |out| write_block(&block, out))
    })
}

fn write_block(block: &Matrix, out: &mut Vec<u8>) -> Result<()> {
    let ((rows, cols), count) = (block.shape(), block.non_zeros().count());
    let smallest_sparse = 4 + (4 * rows + 12 * count).min(count * if cols == 1 { 12 } else { 16 });
    let kind = match count {
        0 => EMPTY,
        _ if !Matrix::suits_sparse(rows, cols, count) || smallest_sparse >= 8 * rows * cols => {
            DENSE
        }
        _ if count < rows => ULTRA_SPARSE,
        _ => SPARSE,
    };
    out.put_u32(rows as u32);
    out.put_u32(cols as u32);
    out.put_u8(kind);
    match kind {
        EMPTY => {}
        DENSE => out.extend(block.values()?.iter().flat_map(|value| value.to_be_bytes())),
        _ => {
            out.put_u32(count as u32);
            for row in 0..rows {
                if kind == SPARSE {
                    out.put_u32(block.non_zeros_in(row..row + 1).count() as u32);
                }
                for cell in block.non_zeros_in(row..row + 1) {
                    let indexes =
                        [(cell.row, kind != SPARSE), (cell.col, kind == SPARSE || cols > 1)];
                    indexes
                        .iter()
                        .filter(|(_, wanted)| *wanted)
                        .for_each(|(index, _)| out.put_u32(*index));
                    out.put_f64(cell.value);
                }
            }
        }
    }
    Ok(())
}
