//! The files of frames.

mod binary;
mod cells;
pub(crate) mod columnar;
pub(crate) mod csv;
mod ipc;
mod parquet;

use std::path::Path;

use emberkv_api::Result;
use emberkv_matrix::files::{self, Description, Format, Source, Target};

use crate::{Field, Frame, Reader, Type};

pub(crate) fn open(source: &Source) -> Result<Reader> {
    let reader = match source.format {
        Format::Csv | Format::Tsv => csv::open(source),
        Format::TextCell => cells::open(source),
        Format::Binary => binary::open(source),
        Format::Parquet | Format::Arrow => columnar::open(source),
        other => Err(source.error(format_args!("{} holds matrices, not frames", other.name()))),
    }?;
    source
        .check_count("columns", source.stated_shape().1, reader.head.columns.len())
        .map(|()| reader)
}

/// The types that the `.mtd` file declares for so many columns.
fn declared_types(source: &Source, cols: usize) -> Result<Option<Vec<Type>>> {
    let Some(schema) = source.description.as_ref().and_then(|mtd| mtd.schema.as_deref()) else {
        return Ok(None);
    };
    let types: Result<Vec<_>> = schema.split_terminator(',').map(Type::parse).collect();
    let types =
        types.map_err(|cause| source.error(format_args!("its .mtd file has an {cause}")))?;
    source.check_count("columns", Some(types.len()), cols).map(|()| Some(types))
}

impl Field {
    /// Takes in the notes as text files have them.
    fn note(&mut self, is_count: bool, text: &str) {
        match is_count {
            true => self.distinct = text.parse().ok(),
            false => self.impute = (!["", "null"].contains(&text)).then(|| text.to_owned()),
        }
    }

    fn noted(&self, is_count: bool) -> String {
        match is_count {
            true => self.distinct.map_or("-1".to_owned(), |count| count.to_string()),
            false => self.impute.clone().unwrap_or("null".to_owned()),
        }
    }
}

/// A frame file in the making. Dropping it leaves nothing behind.
pub struct Writer {
    target: Target,
    head: Frame,
    rows: usize,
    columnar: Option<columnar::Writer>,
    /// Rows that do not yet fill a binary block.
    waiting: Vec<Frame>,
}

impl Writer {
    /// Starts a file with the names, notes and types of `head`, in `format` or else as its extension says.
    pub fn create(path: &Path, format: Option<&str>, head: &Frame) -> Result<Self> {
        let (mut target, head, mut columnar) =
            (Target::create(path, format)?, head.rows(0..0), None);
        match target.format {
            Format::Csv | Format::Tsv => csv::write_head(&head, &mut target),
            Format::TextCell => cells::write_head(&head, &mut target)?,
            Format::Binary => {
                emberkv_matrix::files::sequence::write_header(binary::CLASSES, &mut target)
            }
            Format::Parquet | Format::Arrow => {
                columnar = Some(columnar::Writer::new(&head, &target)?)
            }
            other => {
                return Err(
                    target.error(format_args!("{} holds matrices, not frames", other.name()))
                );
            }
        }
        Ok(Self { target, head, rows: 0, columnar, waiting: Vec::new() })
    }

    /// Encodes on no more than so many threads, and at most 8. The default is one for each core.
    #[must_use]
    pub fn threads(mut self, threads: usize) -> Self {
        self.target.threads = files::threads(Some(threads));
        self
    }

    /// Adds rows below the others.
    pub fn add(&mut self, block: &Frame) -> Result<()> {
        assert_eq!(block.types(), self.head.types(), "blocks have the same columns");
        match (&mut self.columnar, self.target.format) {
            (Some(columnar), _) => columnar.add(block, &self.target)?,
            (_, Format::TextCell) => cells::write(block, self.rows, &mut self.target)?,
            (_, Format::Binary) => {
                self.waiting.push(block.clone());
                let all = Frame::stack(&self.head, &std::mem::take(&mut self.waiting), 1)?;
                let (ready, top) =
                    (all.rows / binary::HEIGHT * binary::HEIGHT, self.rows + block.rows - all.rows);
                for start in (0..ready).step_by(binary::HEIGHT) {
                    binary::write(
                        &all.rows(start..start + binary::HEIGHT),
                        top + start,
                        &mut self.target,
                    )?;
                }
                self.waiting.extend((ready < all.rows).then(|| all.rows(ready..all.rows)));
            }
            _ => csv::write(block, &mut self.target)?,
        }
        self.rows += block.rows;
        Ok(())
    }

    /// Puts the file in place, and returns its shape.
    pub fn finish(mut self) -> Result<(usize, usize)> {
        let empty =
            (self.rows == 0 && self.target.format == Format::Binary).then(|| self.head.clone());
        if let Some(last) = self.waiting.pop().or(empty) {
            binary::write(&last, self.rows - last.rows, &mut self.target)?;
        }
        self.columnar.map(|columnar| columnar.finish(&self.target)).transpose()?;
        let cols = self.head.columns.len();
        self.target.finish(Description {
            data_type: Some("frame".to_owned()),
            schema: Some(
                self.head.columns.iter().flat_map(|column| [column.kind.name(), ","]).collect(),
            ),
            rows: Some(self.rows as i64),
            cols: Some(cols as i64),
            header: Some(csv::has_header(&self.head)),
            ..Description::default()
        })?;
        Ok((self.rows, cols))
    }
}
