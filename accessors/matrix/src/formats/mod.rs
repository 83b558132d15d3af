//! The files of matrices.

mod binary;
mod csv;
mod npy;
mod text;
mod writer;

use emberkv_api::Result;

use crate::Matrix;
use crate::files::{Format, Source};
pub use writer::Writer;

/// The text of this many cells stays in a core's own cache.
const CELLS_PER_PIECE: usize = 1 << 13;

/// Takes the next rows of a matrix.
type Bands<'a> = &'a mut dyn FnMut(Matrix) -> Result<()>;

impl Matrix {
    /// Reads a file that has been looked at.
    pub fn read_from(source: &Source) -> Result<Self> {
        let mut whole = None;
        Self::read_bands(source, usize::MAX, |band| {
            whole = Some(band);
            Ok(())
        })?;
        Ok(whole.expect("there is at least one band"))
    }

    /// The same in one or more bands of rows, and returns the shape. CSV, and `.npy` in row order, come in
    /// bands of about so many `cells`. Other formats give their cells in any order, and so come whole.
    pub fn read_bands(
        source: &Source,
        cells: usize,
        mut take: impl FnMut(Self) -> Result<()>,
    ) -> Result<(usize, usize)> {
        let (stated, mut shape, mut non_zeros) = (source.stated(|mtd| mtd.nnz), (0, 0), 0);
        let take = &mut |band: Self| {
            shape = (shape.0 + band.shape().0, band.shape().1);
            non_zeros += stated.map_or(0, |_| band.non_zeros().count());
            crate::matrix::check_shape(shape.0, shape.1).and_then(|()| take(band))
        };
        match source.format {
            Format::Csv | Format::Tsv => csv::read(source, cells, take),
            Format::Npy => npy::read(source, cells, take),
            Format::TextCell => take(text::read_cells(source)?),
            Format::MatrixMarket => take(text::read_market(source)?),
            Format::Binary => take(binary::read(source)?),
            other => Err(source.error(format_args!("{} holds frames, not matrices", other.name()))),
        }?;
        source.check_shape(shape)?;
        source.check_count("cells that are not 0", stated, non_zeros).map(|()| shape)
    }

    /// Gives `each` some rows in full.
    fn for_each_row(
        &self,
        mut rows: std::ops::Range<usize>,
        mut each: impl FnMut(&[f64]) -> Result<()>,
    ) -> Result<()> {
        let cols = self.shape().1;
        if let crate::Cells::Dense(values) = self.cells() {
            return values[rows.start * cols..rows.end * cols]
                .chunks(cols.max(1))
                .try_for_each(each);
        }
        let mut values = vec![0.0; cols];
        rows.try_for_each(|row| {
            values.fill(0.0);
            self.non_zeros_in(row..row + 1).for_each(|cell| values[cell.col as usize] = cell.value);
            each(&values)
        })
    }
}
