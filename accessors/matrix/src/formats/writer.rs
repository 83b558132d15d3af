//! Writes a matrix of any height, some rows at a time.

use std::path::Path;

use emberkv_api::Result;

use super::binary::SIDE;
use super::{binary, csv, npy, text};
use crate::files::{self, Description, Format, Target, sequence};
use crate::{Area, Axis, Block, Matrix, Op};

/// A matrix file in the making. Dropping it leaves nothing behind.
pub struct Writer {
    target: Target,
    /// What has been written.
    shape: (usize, usize),
    non_zeros: usize,
    /// Rows that do not yet fill a band of binary blocks.
    waiting: Option<Matrix>,
}

impl Writer {
    /// Starts a file in `format`, or else as its extension says.
    pub fn create(path: &Path, format: Option<&str>, cols: usize) -> Result<Self> {
        let mut writer = Self {
            target: Target::create(path, format)?,
            shape: (0, cols),
            non_zeros: 0,
            waiting: None,
        };
        match writer.target.format {
            Format::Binary => sequence::write_header(binary::CLASSES, &mut writer.target),
            other @ (Format::Parquet | Format::Arrow) => {
                return Err(writer
                    .target
                    .error(format_args!("{} holds frames, not matrices", other.name())));
            }
            _ => writer.target.buffer = writer.header(),
        }
        Ok(writer)
    }

    /// Its length does not depend on the counts, so that it can be written again at the end.
    fn header(&self) -> Vec<u8> {
        let size = format!("\n{} {} {}\n", self.shape.0, self.shape.1, self.non_zeros);
        match self.target.format {
            Format::Npy => npy::header(self.shape),
            Format::MatrixMarket => {
                format!("%%MatrixMarket matrix coordinate real general\n%{size:>44}").into()
            }
            _ => Vec::new(),
        }
    }

    /// Encodes on no more than so many threads, and at most 8. The default is one for each core.
    #[must_use]
    pub fn threads(mut self, threads: usize) -> Self {
        self.target.threads = files::threads(Some(threads));
        self
    }

    /// Adds rows below the others.
    pub fn add(&mut self, rows: &Matrix) -> Result<()> {
        assert_eq!(rows.shape().1, self.shape.1, "rows have one width");
        let rows = match self.waiting.take() {
            Some(waiting) => Op::Bind(Axis::Rows).apply(&[waiting, rows.clone()], 1)?,
            None => rows.clone(),
        };
        let (height, cols) = rows.shape();
        let ready =
            if self.target.format == Format::Binary { height / SIDE * SIDE } else { height };
        self.waiting = (ready < height)
            .then(|| rows.slice(&Area { rows: ready..height, cols: 0..cols }))
            .transpose()?;
        self.write(&rows, ready)
    }

    /// Only a binary file takes less than all of `rows`.
    fn write(&mut self, rows: &Matrix, height: usize) -> Result<()> {
        let (target, (top, cols)) = (&mut self.target, self.shape);
        crate::matrix::check_shape(top + height, cols)?;
        if matches!(target.format, Format::Csv | Format::Tsv | Format::Npy) {
            let refuse =
                |cause| target.error(format_args!("this format holds every zero, and {cause}"));
            crate::matrix::check_size(height, cols, height * cols, 8).map_err(refuse)?;
        }
        self.shape.0 += height;
        if target.format != Format::Npy {
            self.non_zeros += rows.non_zeros_in(0..height).count();
        }
        match target.format {
            Format::Csv | Format::Tsv => csv::write(rows, target),
            Format::Binary => binary::write(rows, height, top, target),
            Format::Npy => npy::write(rows, target),
            _ => text::write_cells(rows, top, target),
        }
    }

    /// Puts the file in place, and returns its shape.
    pub fn finish(mut self) -> Result<(usize, usize)> {
        self.waiting.take().map(|rows| self.write(&rows, rows.shape().0)).transpose()?;
        if self.target.format == Format::TextCell && self.non_zeros == 0 {
            self.target.buffer.extend(b"0 0 0\n");
        }
        self.target.rewrite_start(&self.header())?;
        let side = (self.target.format == Format::Binary).then_some(SIDE as i64);
        self.target.finish(Description {
            data_type: Some("matrix".to_owned()),
            value_type: Some("double".to_owned()),
            rows: Some(self.shape.0 as i64),
            cols: Some(self.shape.1 as i64),
            rows_in_block: side,
            cols_in_block: side,
            nnz: Some(self.non_zeros as i64),
            header: Some(false),
            ..Description::default()
        })?;
        Ok(self.shape)
    }
}
