//! The columns for serving, as a Parquet file.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use emberkv_api::{AtPath, Result, RowReader, RowSink, Rows, SaveTarget};
use parking_lot::Mutex;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};

use super::Body;
use super::decoder::Decoder;
use super::serving::{Encoder, ORIGIN};

const LARGEST_ROW_GROUP: usize = 128 << 20;

pub(super) struct Writer<'a> {
    encoder: Encoder<'a>,
    path: PathBuf,
    file: Mutex<ArrowWriter<File>>,
    row_group_bytes: usize,
}

impl<'a> Writer<'a> {
    pub fn new(encoder: Encoder<'a>, to: &SaveTarget<'_>) -> Result<Self> {
        let path = to.dir.join(super::file_name("parquet"));
        // Keys are hashes and weights are noise, so dictionaries and statistics only cost time.
        let properties = WriterProperties::builder()
            .set_dictionary_enabled(false)
            .set_statistics_enabled(EnabledStatistics::None)
            .set_key_value_metadata(Some(vec![KeyValue::new(
                ORIGIN.to_owned(),
                to.origin.to_owned(),
            )]));
        let schema = encoder.encode(&Rows::default()).schema();
        let file =
            ArrowWriter::try_new(File::create(&path).at(&path)?, schema, Some(properties.build()));
        let file = Mutex::new(file.map_err(io::Error::other).at(&path)?);
        Ok(Self { encoder, path, file, row_group_bytes: (to.memory / 2).min(LARGEST_ROW_GROUP) })
    }
}

impl Body for Writer<'_> {
    fn write(&self, rows: &Rows) -> Result<()> {
        let batch = self.encoder.encode(rows);
        let mut file = self.file.lock();
        let written = file.write(&batch).and_then(|()| {
            if file.memory_size() < self.row_group_bytes { Ok(()) } else { file.flush() }
        });
        written.map_err(io::Error::other).at(&self.path)
    }

    fn finish(&self) -> Result<()> {
        self.file.lock().finish().map(drop).map_err(io::Error::other).at(&self.path)
    }
}

/// Each row group is a part.
pub(super) struct Reader<'a> {
    decoder: Decoder<'a>,
    footer: ArrowReaderMetadata,
    /// How many rows come before each part.
    starts: Vec<u64>,
}

impl<'a> Reader<'a> {
    pub fn new(decoder: Decoder<'a>) -> Result<Self> {
        let file = File::open(&decoder.path).at(&decoder.path)?;
        let footer = ArrowReaderMetadata::load(&file, Default::default());
        let footer = footer.map_err(|cause| decoder.error(cause))?;
        let starts = footer.metadata().row_groups().iter().scan(0u64, |rows, group| {
            Some(std::mem::replace(rows, rows.saturating_add_signed(group.num_rows())))
        });
        Ok(Self { decoder, starts: starts.collect(), footer })
    }
}

impl RowReader for Reader<'_> {
    fn parts(&self) -> usize {
        self.starts.len()
    }

    fn read(&self, part: usize, sink: &mut RowSink<'_>) -> Result<u64> {
        let Self { decoder, footer, starts } = self;
        let file = File::open(&decoder.path).at(&decoder.path)?;
        let batches = ParquetRecordBatchReaderBuilder::new_with_metadata(file, footer.clone())
            .with_row_groups(vec![part])
            .with_batch_size(decoder.rows_at_once())
            .build()
            .map_err(|cause| decoder.error(cause))?;
        decoder.decode(
            starts[part],
            batches.map(|batch| batch.map_err(|cause| decoder.error(cause))),
            sink,
        )
    }
}

pub(super) fn origin(path: &Path) -> Option<String> {
    let file = ParquetRecordBatchReaderBuilder::try_new(File::open(path).ok()?).ok()?;
    let entries = file.metadata().file_metadata().key_value_metadata()?;
    entries.iter().find(|entry| entry.key == ORIGIN)?.value.clone()
}
