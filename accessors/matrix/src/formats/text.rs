//! Matrices as a cell to a line: SystemDS's text cells, and Matrix Market.

use emberkv_api::{Line, Result};

use super::CELLS_PER_PIECE;
use crate::files::{Source, Target, cells, numbers, quote};
use crate::growing::Growing;
use crate::{Cell, Cells, Matrix};

fn number(line: &Line<'_>, text: &[u8]) -> Result<f64> {
    numbers::value(text)
        .ok_or_else(|| line.error(format_args!("the value is {}, not a number", quote(text))))
}

pub(super) fn read_cells(source: &Source) -> Result<Matrix> {
    let (stated, mut found, mut reach) = (source.stated_shape(), Growing::new()?, (0, 0));
    cells::for_each_line(source, |line| {
        let (row, col, value) = cells::split(line)?;
        let value = number(line, value)?;
        if (row, col, value) != (0, 0, 0.0) {
            let (row, col) = cells::place(line, (row, col), stated)?;
            reach = (reach.0.max(row + 1), reach.1.max(col + 1));
            found.append(&[Cell::new(row, col, value)]).map_err(|cause| line.error(cause))?;
        }
        Ok(())
    })?;
    let matrix = found.into_sparse(stated.0.unwrap_or(reach.0), stated.1.unwrap_or(reach.1));
    matrix.and_then(Matrix::held_as_suits).map_err(|cause| source.error(cause))
}

/// What the first line of a Matrix Market file says.
struct Banner {
    is_array: bool,
    is_pattern: bool,
    /// What a cell is multiplied by on the other side of the diagonal.
    mirror: Option<f64>,
}

impl Banner {
    fn parse(line: &Line<'_>) -> Result<Self> {
        let text = String::from_utf8_lossy(line.text).to_lowercase();
        match *Vec::from_iter(text.split_whitespace()) {
            [
                "%%matrixmarket",
                "matrix",
                layout @ ("coordinate" | "array"),
                field @ ("real" | "double" | "integer" | "pattern"),
                symmetry @ ("general" | "symmetric" | "skew-symmetric"),
            ] => {
                let mirror = (symmetry != "general").then_some(if symmetry == "symmetric" {
                    1.0
                } else {
                    -1.0
                });
                Ok(Self { is_array: layout == "array", is_pattern: field == "pattern", mirror })
            }
            _ => Err(line.error(format_args!(
                "{} is not the banner of a real Matrix Market matrix",
                quote(line.text)
            ))),
        }
    }
}

pub(super) fn read_market(source: &Source) -> Result<Matrix> {
    let (mut banner, mut size, mut found, mut count) = (None, None, Growing::new()?, 0);
    // An array lists its cells column by column, and only those below the diagonal if it is mirrored.
    let mut next = (0, 0);
    cells::for_each_line(source, |line| {
        let Some(Banner { is_array, is_pattern, mirror }) = banner else {
            return Banner::parse(line).map(|parsed| banner = Some(parsed));
        };
        let top = |col: i64| mirror.map_or(1, |mirror| col + i64::from(mirror < 0.0));
        if line.text.trim_ascii_start().starts_with(b"%") {
            return Ok(());
        }
        let Some((rows, cols, _)) = size else {
            let (rows, cols, entries) = cells::split(line)?;
            let (Ok(rows), Ok(cols)) = (u32::try_from(rows), u32::try_from(cols)) else {
                return Err(line.error(format_args!("a matrix cannot be {rows} × {cols}")));
            };
            let (rows, cols) = (rows as usize, cols as usize);
            let entries = match mirror {
                _ if !is_array => number(line, entries)? as usize,
                None => rows * cols,
                Some(mirror) => rows * (rows + 1) / 2 - if mirror < 0.0 { rows } else { 0 },
            };
            (size, next) = (Some((rows, cols, entries)), (top(1), 1));
            return Ok(());
        };
        let (row, col, value) =
            if is_array { (next.0, next.1, line.text.trim_ascii()) } else { cells::split(line)? };
        next =
            if next.0 < rows as i64 { (next.0 + 1, next.1) } else { (top(next.1 + 1), next.1 + 1) };
        let value = if is_pattern { 1.0 } else { number(line, value)? };
        if (row, col, value) != (0, 0, 0.0) {
            let (row, col) = cells::place(line, (row, col), (Some(rows), Some(cols)))?;
            let both =
                [Cell::new(row, col, value), Cell::new(col, row, mirror.unwrap_or(0.0) * value)];
            let given = if mirror.is_some() && row != col { &both[..] } else { &both[..1] };
            found.append(given).map_err(|cause| line.error(cause))?;
            count += 1;
        }
        Ok(())
    })?;
    let (rows, cols, entries) = size.ok_or_else(|| source.error("it has no line with its size"))?;
    if count != entries {
        return Err(
            source.error(format_args!("it has {count} entries, and its size line says {entries}"))
        );
    }
    found
        .into_sparse(rows, cols)
        .and_then(Matrix::held_as_suits)
        .map_err(|cause| source.error(cause))
}

pub(super) fn write_cells(matrix: &Matrix, top: usize, target: &mut Target) -> Result<()> {
    let print = |cell: Cell, text: &mut Vec<u8>| {
        cells::write_place(top + cell.row as usize, cell.col as usize, text);
        numbers::write(cell.value, text);
        text.push(b'\n');
    };
    let (rows, cols) = matrix.shape();
    let height = CELLS_PER_PIECE.div_ceil(cols.max(1));
    match matrix.cells() {
        Cells::Sparse(cells) => target.print(cells.chunks(CELLS_PER_PIECE), |piece, text| {
            piece.iter().for_each(|&cell| print(cell, text));
            Ok(())
        }),
        Cells::Dense(_) => target.print((0..rows).step_by(height), |first, text| {
            matrix.non_zeros_in(first..rows.min(first + height)).for_each(|cell| print(cell, text));
            Ok(())
        }),
    }
}
