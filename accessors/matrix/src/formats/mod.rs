//! The files of matrices.

mod binary;
mod npy;
mod text;
mod writer;

use emberkv_api::Result;

use crate::Matrix;
use crate::files::{Format, Source};
pub use writer::Writer;

fn read(source: &Source) -> Result<Matrix> {
    let matrix = match source.format {
        Format::Csv | Format::Tsv => text::read_csv(source),
        Format::TextCell => text::read_cells(source),
        Format::MatrixMarket => text::read_market(source),
        Format::Binary => binary::read(source),
        Format::Npy => npy::read(source),
        other => Err(source.error(format_args!("{} holds frames, not matrices", other.name()))),
    }?;
    source.check_shape(matrix.shape())?;
    if let Some(stated) = source.stated(|mtd| mtd.nnz) {
        source.check_count("cells that are not 0", Some(stated), matrix.non_zeros().count())?;
    }
    Ok(matrix)
}

impl Matrix {
    /// Reads a file that has been looked at.
    pub fn read_from(source: &Source) -> Result<Self> {
        read(source)
    }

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
