//! Matrices as a cell to a line: SystemDS's text cells, and Matrix Market.

use emberkv_api::{Line, Lines, Result, parallel};

use super::CELLS_PER_PIECE;
use crate::files::{Source, Target, cells, numbers, quote, threads};
use crate::growing::Growing;
use crate::{Cell, Cells, Matrix};

fn number(line: &Line<'_>, text: &[u8]) -> Result<f64> {
    numbers::value(text)
        .ok_or_else(|| line.error(format_args!("the value is {}, not a number", quote(text))))
}

/// The cells that `cell_on` finds on the lines of `parts`, in their order.
fn gather(
    source: &Source,
    parts: impl Iterator<Item = Result<Lines>>,
    cell_on: impl Fn(&Line<'_>) -> Result<Option<Cell>> + Sync,
) -> Result<Growing<Cell>> {
    let parse = |piece: Result<Lines>| {
        let (mut lines, mut cells) = (piece?, Vec::new());
        while let Some(line) = lines.next_line()? {
            cells.extend(cell_on(&line)?);
        }
        Ok(cells)
    };
    let mut found = Growing::new()?;
    for part in parts {
        parallel::stream(threads(source.how.threads), part?.pieces(), parse, |cells| {
            found.append(&cells).map_err(|cause| source.error(cause))
        })?;
    }
    Ok(found)
}

/// The cell at a place that is counted from 1. SystemDS writes an empty matrix as three zeros.
fn cell_at(
    line: &Line<'_>,
    (row, col, value): (i64, i64, f64),
    shape: (Option<usize>, Option<usize>),
) -> Result<Option<Cell>> {
    let cell =
        || cells::place(line, (row, col), shape).map(|(row, col)| Cell::new(row, col, value));
    ((row, col, value) != (0, 0, 0.0)).then(cell).transpose()
}

pub(super) fn read_cells(source: &Source) -> Result<Matrix> {
    let stated = source.stated_shape();
    let mut found = gather(source, cells::parts(source), |line| {
        let (row, col, value) = cells::split(line)?;
        cell_at(line, (row, col, number(line, value)?), stated)
    })?;
    let reach = found.items().iter().fold((0, 0), |(rows, cols), cell| {
        (rows.max(cell.row as usize + 1), cols.max(cell.col as usize + 1))
    });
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

    /// The rows, columns and entries that the line after the banner gives.
    fn size(&self, line: &Line<'_>) -> Result<(usize, usize, usize)> {
        let (rows, cols, entries) = cells::split(line)?;
        let (Ok(rows), Ok(cols)) = (u32::try_from(rows), u32::try_from(cols)) else {
            return Err(line.error(format_args!("a matrix cannot be {rows} × {cols}")));
        };
        let (rows, cols) = (rows as usize, cols as usize);
        let entries = match self.mirror {
            Some(_) if rows != cols => {
                return Err(line.error(format_args!("{rows} × {cols} cannot be symmetric")));
            }
            _ if !self.is_array => number(line, entries)? as usize,
            None => rows * cols,
            Some(mirror) => rows * (rows + 1) / 2 - if mirror < 0.0 { rows } else { 0 },
        };
        Ok((rows, cols, entries))
    }

    /// An array lists its cells column by column, and if it is mirrored only from the diagonal down.
    fn places(&self, rows: usize, cols: usize) -> impl Iterator<Item = (usize, usize)> {
        let top = move |col| self.mirror.map_or(0, |mirror| col + usize::from(mirror < 0.0));
        (0..cols).flat_map(move |col| (top(col)..rows).map(move |row| (row, col)))
    }
}

fn is_comment(line: &Line<'_>) -> bool {
    line.text.trim_ascii_start().starts_with(b"%")
}

pub(super) fn read_market(source: &Source) -> Result<Matrix> {
    let (mut parts, no_size) =
        (cells::parts(source), || source.error("it has no line with its size"));
    let mut first = parts.next().ok_or_else(no_size)??;
    let banner = Banner::parse(&first.next_line()?.ok_or_else(no_size)?)?;
    let (rows, cols, entries) = loop {
        let line = first.next_line()?.ok_or_else(no_size)?;
        if !is_comment(&line) {
            break banner.size(&line)?;
        }
    };
    let mut found = gather(source, [Ok(first)].into_iter().chain(parts), |line| {
        let value = |text| if banner.is_pattern { Ok(1.0) } else { number(line, text) };
        if is_comment(line) {
            Ok(None)
        } else if banner.is_array {
            Ok(Some(Cell::new(0, 0, value(line.text.trim_ascii())?)))
        } else {
            let (row, col, text) = cells::split(line)?;
            cell_at(line, (row, col, value(text)?), (Some(rows), Some(cols)))
        }
    })?;
    let count = found.len();
    if count != entries {
        return Err(
            source.error(format_args!("it has {count} entries, and its size line says {entries}"))
        );
    }
    if banner.is_array {
        for (cell, (row, col)) in found.items().iter_mut().zip(banner.places(rows, cols)) {
            *cell = Cell::new(row, col, cell.value);
        }
    }
    if let Some(mirror) = banner.mirror {
        for at in 0..count {
            let Cell { row, col, value } = found.items()[at];
            let other = (row != col).then_some(Cell { row: col, col: row, value: mirror * value });
            found.append(other.as_slice()).map_err(|cause| source.error(cause))?;
        }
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
