//! Matrices as CSV, text cells and Matrix Market.

use emberkv_api::{Line, Result};

use super::Bands;
use crate::files::csv::Csv;
use crate::files::{Source, Target, cells, numbers, quote};
use crate::{Cell, Matrix};

pub(super) fn read_csv(source: &Source, band_cells: usize, take: Bands<'_>) -> Result<()> {
    let csv = Csv::open(source)?;
    let (cols, mut values) = (csv.cols(), Vec::new());
    for piece in csv {
        if values.len() >= band_cells {
            take(Matrix::dense(values.len() / cols, cols, &values)?)?;
            values.clear();
        }
        let rows = piece?.split()?;
        let cells = values.len() + rows.len() * cols;
        crate::matrix::check_size(cells / cols.max(1), cols, cells, 8)
            .map_err(|cause| source.error(cause))?;
        for (row, col) in (0..rows.len()).flat_map(|row| (0..cols).map(move |col| (row, col))) {
            let cell = rows.cell(row, col);
            let refuse = || {
                rows.error(row, format_args!("cell {} is {}, not a number", col + 1, quote(cell)))
            };
            values.push(if cell.is_empty() {
                0.0
            } else {
                numbers::value(cell).ok_or_else(refuse)?
            });
        }
    }
    let rows = values.len().checked_div(cols).or(source.stated_shape().0).unwrap_or(0);
    take(Matrix::dense(rows, cols, &values).map_err(|cause| source.error(cause))?)
}

pub(super) fn write_csv(matrix: &Matrix, target: &mut Target) -> Result<()> {
    let separator = target.separator();
    matrix.for_each_row(|row| {
        for (col, &value) in row.iter().enumerate() {
            target.buffer.extend((col > 0).then_some(separator));
            if value == 0.0 {
                target.buffer.push(b'0')
            } else {
                numbers::write(value, &mut target.buffer)
            }
        }
        target.buffer.push(b'\n');
        target.drain()
    })
}

fn number(line: &Line<'_>, text: &[u8]) -> Result<f64> {
    numbers::value(text)
        .ok_or_else(|| line.error(format_args!("the value is {}, not a number", quote(text))))
}

pub(super) fn read_cells(source: &Source) -> Result<Matrix> {
    let (stated, mut found, mut reach) = (source.stated_shape(), Vec::new(), (0, 0));
    cells::for_each_line(source, |line| {
        let (row, col, value) = cells::split(line)?;
        let value = number(line, value)?;
        if (row, col, value) != (0, 0, 0.0) {
            let (row, col) = cells::place(line, (row, col), stated)?;
            reach = (reach.0.max(row + 1), reach.1.max(col + 1));
            found.push(Cell::new(row, col, value));
        }
        Ok(())
    })?;
    Matrix::of_cells(stated.0.unwrap_or(reach.0), stated.1.unwrap_or(reach.1), found)
        .map_err(|cause| source.error(cause))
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
    let (mut banner, mut size, mut found, mut count) = (None, None, Vec::new(), 0);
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
            found.push(Cell::new(row, col, value));
            found.extend(
                mirror.filter(|_| row != col).map(|mirror| Cell::new(col, row, mirror * value)),
            );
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
    Matrix::of_cells(rows, cols, found).map_err(|cause| source.error(cause))
}

pub(super) fn write_cells(matrix: &Matrix, top: usize, target: &mut Target) -> Result<()> {
    matrix.non_zeros().try_for_each(|cell| {
        cells::write_place(top + cell.row as usize, cell.col as usize, &mut target.buffer);
        numbers::write(cell.value, &mut target.buffer);
        target.buffer.push(b'\n');
        target.drain()
    })
}
