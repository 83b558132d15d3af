//! Frames as Parquet and as Arrow IPC.

use std::fs::File;
use std::io::{self, BufWriter};
use std::ops::Range;
use std::path::Path;

use arrow_array::{RecordBatch, RecordBatchOptions, RecordBatchReader};
use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::FileWriter;
use arrow_schema::{DataType, Field, Schema};
use emberkv_api::{AtPath, Error, Result, parallel};
use emberkv_matrix::files::{Format, Source, Target};

use super::{ipc, parquet};
use crate::arrow::guarded;
use crate::input::PIECE_CELLS;
use crate::{Frame, Reader};

/// A block with no rows, and then the others.
fn blocks(
    path: &Path,
    format: Format,
) -> Result<impl Iterator<Item = Result<Frame>> + Send + use<>> {
    let (file, name) = (File::open(path).at(path)?, path.display().to_string());
    let blame = move |cause| Error::bad_input(format!("{name}: {cause}"));
    let batches: Result<Box<dyn RecordBatchReader + Send>> = match format {
        Format::Parquet => guarded(|| parquet::in_pieces(file).map(|reader| Box::new(reader) as _)),
        _ if ipc::has_footer(&file) => {
            guarded(|| ipc::in_pieces(file).map(|reader| Box::new(reader) as _))
        }
        _ => guarded(|| {
            StreamReader::try_new_buffered(file, None).map(|reader| Box::new(reader) as _)
        }),
    };
    let mut batches = batches.map_err(&blame)?;
    let head = [Ok(RecordBatch::new_empty(batches.schema()))].into_iter();
    let all =
        head.chain(std::iter::from_fn(move || guarded(|| batches.next().transpose()).transpose()));
    Ok(all.map(move |batch| batch.and_then(|batch| Frame::from_arrow(&batch)).map_err(&blame)))
}

pub(super) fn open(source: &Source) -> Result<Reader> {
    let head = blocks(&source.parts[0], source.format)?.next().expect("a block with no rows")?;
    let (like, file, format) = (head.clone(), source.clone(), source.format);
    let parts = source.parts.clone().into_iter().flat_map(move |part| {
        let (blocks, error) = blocks(&part, format)
            .map_or_else(|error| (None, Some(Err(error))), |blocks| (Some(blocks), None));
        blocks.into_iter().flatten().chain(error)
    });
    let blocks = parts.map(move |block| alike(block?, &like, &file));
    Ok(Reader::of_frames(head, blocks, Some(source.clone())))
}

fn alike(block: Frame, head: &Frame, source: &Source) -> Result<Frame> {
    let is_alike = block.fields == head.fields && block.types() == head.types();
    if is_alike { Ok(block) } else { Err(source.error("its parts differ in their columns")) }
}

/// Puts side by side what threads `read` of so many columns, a `share` at a time.
pub(super) fn by_columns(
    cols: usize,
    share: usize,
    threads: usize,
    read: impl Fn(Range<usize>) -> Result<Frame> + Sync,
) -> Result<Frame> {
    let shares = (0..cols).step_by(share).map(|left| left..cols.min(left + share));
    let parts = parallel::map(threads, shares, read)?;
    let fields = Vec::from_iter(parts.iter().flat_map(|part| part.fields.iter().cloned()));
    Frame::new(fields, parts.into_iter().flat_map(|part| part.columns).collect())
}

/// All of a file, without cutting its batches into pieces.
pub(crate) fn read_whole(source: &Source, threads: usize) -> Result<Frame> {
    let mut all: Vec<Frame> = Vec::new();
    for part in &source.parts {
        let blame = |cause| Error::bad_input(format!("{}: {cause}", part.display()));
        let blocks = match source.format {
            Format::Parquet => vec![parquet::read_whole(part, threads).map_err(blame)?],
            _ if ipc::has_footer(&File::open(part).at(part)?) => {
                vec![ipc::read_whole(part, threads).map_err(blame)?]
            }
            _ => blocks(part, source.format)?.collect::<Result<_>>()?,
        };
        for block in blocks {
            all.push(all.first().map_or(Ok(block.clone()), |head| alike(block, head, source))?);
        }
    }
    let head = all[0].clone();
    all.retain(|block| block.rows > 0);
    let frame = Frame::stack(&head, &all, threads)?;
    source.check_shape((frame.rows, frame.columns.len())).map(|()| frame)
}

/// Many readers cannot yet work on string views.
fn portable(frame: &Frame) -> Result<RecordBatch> {
    let batch = frame.to_arrow();
    let plain = |data: &DataType| {
        if *data == DataType::Utf8View { DataType::LargeUtf8 } else { data.clone() }
    };
    let fields = batch
        .schema_ref()
        .fields()
        .iter()
        .map(|field| Field::clone(field).with_data_type(plain(field.data_type())));
    let columns: Result<_, _> = batch
        .columns()
        .iter()
        .map(|array| arrow_cast::cast(array, &plain(array.data_type())))
        .collect();
    let rows = RecordBatchOptions::new().with_row_count(Some(frame.rows));
    columns
        .and_then(|columns| {
            RecordBatch::try_new_with_options(
                Schema::new(Vec::from_iter(fields)).into(),
                columns,
                &rows,
            )
        })
        .map_err(Error::bad_input)
}

pub(super) enum Writer {
    Parquet(Box<parquet::Writer>),
    Arrow(Box<FileWriter<BufWriter<File>>>),
}

impl Writer {
    pub fn new(head: &Frame, target: &Target) -> Result<Self> {
        let (schema, file) = (portable(head)?.schema(), target.file()?);
        match target.format {
            Format::Parquet => parquet::Writer::new(file, schema)
                .map(|writer| Self::Parquet(writer.into()))
                .map_err(io::Error::other),
            _ => FileWriter::try_new_buffered(file, &schema)
                .map(|writer| Self::Arrow(writer.into()))
                .map_err(io::Error::other),
        }
        .at(target.path())
    }

    pub fn add(&mut self, frame: &Frame, target: &Target) -> Result<()> {
        let (mut pieces, path) = (frame.clone().pieces(8 * PIECE_CELLS), target.path());
        match self {
            Self::Parquet(writer) => {
                pieces.try_for_each(|piece| writer.add(&piece.to_arrow(), target.threads, path))
            }
            Self::Arrow(writer) => parallel::stream(
                target.threads,
                pieces,
                |piece| portable(&piece),
                |batch| writer.write(&batch).map_err(io::Error::other).at(path),
            ),
        }
    }

    pub fn finish(self, target: &Target) -> Result<()> {
        match self {
            Self::Parquet(writer) => writer.finish(target.threads, target.path()),
            Self::Arrow(mut writer) => writer.finish().map_err(io::Error::other).at(target.path()),
        }
    }
}
