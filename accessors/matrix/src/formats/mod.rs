//! The files of matrices.

mod binary;
mod npy;
mod text;

use std::path::Path;

use emberkv_api::{Error, Result};

use crate::Matrix;
use crate::files::{Description, Format, Reading, Source, Target};

pub(crate) fn read(path: &Path, how: &Reading) -> Result<Matrix> {
    let source = Source::open(path, how)?;
    let matrix = match source.format {
        Format::Csv | Format::Tsv => text::read_csv(&source),
        Format::TextCell => text::read_cells(&source),
        Format::MatrixMarket => text::read_market(&source),
        Format::Binary => binary::read(&source),
        Format::Npy => npy::read(&source),
        other => Err(source.error(format_args!("{} holds frames, not matrices", other.name()))),
    }?;
    source.check_shape(matrix.shape())?;
    if let Some(stated) = source.stated(|mtd| mtd.nnz) {
        source.check_count("cells that are not 0", Some(stated), matrix.non_zeros().count())?;
    }
    Ok(matrix)
}

pub(crate) fn write(matrix: &Matrix, path: &Path, format: Option<&str>) -> Result<()> {
    let (mut target, (rows, cols)) = (Target::create(path, format)?, matrix.shape());
    let non_zeros = matrix.non_zeros().count();
    if matches!(target.format, Format::Csv | Format::Tsv | Format::Npy) {
        let refuse =
            |cause| target.error(format_args!("this format holds every zero, and {cause}"));
        crate::matrix::check_size(rows, cols, rows * cols, 8).map_err(refuse)?;
    }
    match target.format {
        Format::Csv | Format::Tsv => text::write_csv(matrix, &mut target),
        Format::TextCell | Format::MatrixMarket => {
            text::write_cells(matrix, non_zeros, &mut target)
        }
        Format::Binary => binary::write(matrix, &mut target),
        Format::Npy => npy::write(matrix, &mut target),
        other => Err(Error::bad_input(format!("{} holds frames, not matrices", other.name()))),
    }?;
    let side = (target.format == Format::Binary).then_some(binary::SIDE as i64);
    target.finish(Description {
        data_type: Some("matrix".to_owned()),
        value_type: Some("double".to_owned()),
        rows: Some(rows as i64),
        cols: Some(cols as i64),
        rows_in_block: side,
        cols_in_block: side,
        nnz: Some(non_zeros as i64),
        header: Some(false),
        ..Description::default()
    })
}

impl Matrix {
    /// Gives `each` every row in full.
    fn for_each_row(&self, mut each: impl FnMut(&[f64]) -> Result<()>) -> Result<()> {
        let (rows, cols) = self.shape();
        if let crate::Cells::Dense(values) = self.cells() {
            return values.chunks(cols.max(1)).try_for_each(each);
        }
        let mut values = vec![0.0; cols];
        (0..rows).try_for_each(|row| {
            values.fill(0.0);
            self.non_zeros_in(row..row + 1).for_each(|cell| values[cell.col as usize] = cell.value);
            each(&values)
        })
    }
}
