//! Matrices as CSV.

use emberkv_api::{Result, parallel};

use super::{Bands, CELLS_PER_PIECE};
use crate::Matrix;
use crate::files::csv::{Csv, Rows};
use crate::files::{self, Source, Target, numbers, quote};
use crate::growing::Growing;

fn values_of(rows: &Rows, cols: usize) -> Result<Vec<f64>> {
    let mut values = Vec::with_capacity(rows.len() * cols);
    for row in 0..rows.len() {
        for col in 0..cols {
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
    Ok(values)
}

pub(super) fn read(source: &Source, band_cells: usize, take: Bands<'_>) -> Result<()> {
    let (csv, blame) = (Csv::open(source)?, |cause| source.error(cause));
    let (cols, mut band) = (csv.cols(), Growing::new()?);
    let finish = |band: Growing<f64>| {
        let rows = band.len().checked_div(cols).or(source.stated_shape().0).unwrap_or(0);
        band.into_dense(rows, cols).map_err(blame)
    };
    let add = |values: Vec<f64>| {
        if band.len() >= band_cells {
            take(finish(std::mem::replace(&mut band, Growing::new()?))?)?;
        }
        band.append(&values).map_err(blame)
    };
    let threads = files::threads(source.how.threads);
    parallel::stream(threads, csv, |piece| values_of(&piece?.split()?, cols), add)?;
    take(finish(band)?)
}

pub(super) fn write(matrix: &Matrix, target: &mut Target) -> Result<()> {
    let ((rows, cols), separator) = (matrix.shape(), target.separator());
    let height = CELLS_PER_PIECE.div_ceil(cols.max(1));
    target.print((0..rows).step_by(height), |top, text| {
        matrix.for_each_row(top..rows.min(top + height), |row| {
            for (col, &value) in row.iter().enumerate() {
                text.extend((col > 0).then_some(separator));
                if value == 0.0 { text.push(b'0') } else { numbers::write(value, text) }
            }
            text.push(b'\n');
            Ok(())
        })
    })
}
