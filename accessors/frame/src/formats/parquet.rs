//! Parquet files. Their columns are independent, so threads share those out.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use emberkv_api::{AtPath, Result, parallel};
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader,
    ParquetRecordBatchReaderBuilder,
};
use parquet::arrow::arrow_writer::{ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::arrow::{ArrowWriter, ProjectionMask};
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;

use super::columnar::by_columns;
use crate::Frame;
use crate::arrow::guarded;
use crate::input::PIECE_CELLS;

/// A writer holds a row group in memory, beside what each column needs to begin with.
const ROW_GROUP_BYTES: usize = 16 << 20;
const COLUMN_BYTES: usize = 96 << 10;
/// A reader makes room for a whole batch, whatever a damaged file claims to have.
const LARGEST_BATCH: usize = 1 << 20;

/// The footer of a file whose strings are to be read as views, which spares a copy.
pub(super) fn footer(file: &File) -> Result<ArrowReaderMetadata, ParquetError> {
    let footer = ArrowReaderMetadata::load(file, ArrowReaderOptions::new())?;
    let viewed = |field: &Arc<Field>| match field.data_type() {
        DataType::Utf8 | DataType::LargeUtf8 => {
            Field::clone(field).with_data_type(DataType::Utf8View)
        }
        _ => Field::clone(field),
    };
    let schema = Schema::new(Vec::from_iter(footer.schema().fields().iter().map(viewed)));
    let options = ArrowReaderOptions::new().with_schema(schema.into());
    ArrowReaderMetadata::try_new(Arc::clone(footer.metadata()), options)
}

pub(super) fn in_pieces(file: File) -> Result<ParquetRecordBatchReader, ParquetError> {
    let footer = footer(&file)?;
    let height = (PIECE_CELLS / footer.schema().fields().len().max(1)).max(16);
    ParquetRecordBatchReaderBuilder::new_with_metadata(file, footer).with_batch_size(height).build()
}

pub(super) fn read_whole(path: &Path, threads: usize) -> Result<Frame> {
    let footer = File::open(path).at(path).and_then(|file| guarded(|| footer(&file)))?;
    let (cols, rows) =
        (footer.schema().fields().len(), footer.metadata().file_metadata().num_rows());
    let share = (PIECE_CELLS / rows.max(1) as usize).max(cols / (8 * threads.max(1))).max(1);
    by_columns(cols, share, threads, |picked| {
        let mask = ProjectionMask::roots(footer.parquet_schema(), picked);
        // Readers of one open file would share its position.
        let file = File::open(path).at(path)?;
        let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(file, footer.clone());
        Frame::from_batches(guarded(|| {
            reader.with_projection(mask).with_batch_size(LARGEST_BATCH).build()
        })?)
    })
}

pub(super) struct Writer {
    file: SerializedFileWriter<File>,
    schema: SchemaRef,
    factory: ArrowRowGroupWriterFactory,
    /// Those of the row group that is being made, if one is.
    columns: Vec<ArrowColumnWriter>,
}

impl Writer {
    pub fn new(file: File, schema: SchemaRef) -> Result<Self, ParquetError> {
        let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
        let writer = ArrowWriter::try_new(file, Arc::clone(&schema), Some(properties))?;
        let (file, factory) = writer.into_serialized_writer()?;
        Ok(Self { file, schema, factory, columns: Vec::new() })
    }

    pub fn add(&mut self, batch: &RecordBatch, threads: usize, path: &Path) -> Result<()> {
        if self.columns.is_empty() {
            let number = self.file.flushed_row_groups().len();
            self.columns = at(self.factory.create_column_writers(number), path)?;
        }
        let threads = threads.min(2 * batch.num_rows() * batch.num_columns() / PIECE_CELLS + 1);
        let columns = self.columns.iter_mut().zip(self.schema.fields()).zip(batch.columns());
        parallel::map(threads, columns, |((column, field), array)| {
            at(compute_leaves(field, array).and_then(|leaves| column.write(&leaves[0])), path)
        })?;
        let held =
            self.columns.iter().map(|column| column.memory_size().saturating_sub(COLUMN_BYTES));
        let encoded = self.columns.iter().map(ArrowColumnWriter::get_estimated_total_bytes);
        if held.sum::<usize>().max(encoded.sum()) < ROW_GROUP_BYTES {
            Ok(())
        } else {
            self.end_group(threads, path)
        }
    }

    fn end_group(&mut self, threads: usize, path: &Path) -> Result<()> {
        let chunks = parallel::map(threads, std::mem::take(&mut self.columns), |column| {
            at(column.close(), path)
        })?;
        let mut group = at(self.file.next_row_group(), path)?;
        let appended =
            chunks.into_iter().try_for_each(|chunk| chunk.append_to_row_group(&mut group));
        at(appended.and_then(|()| group.close()).map(drop), path)
    }

    pub fn finish(mut self, threads: usize, path: &Path) -> Result<()> {
        if !self.columns.is_empty() {
            self.end_group(threads, path)?;
        }
        at(self.file.finish().map(drop), path)
    }
}

fn at<T>(outcome: Result<T, ParquetError>, path: &Path) -> Result<T> {
    outcome.map_err(std::io::Error::other).at(path)
}
