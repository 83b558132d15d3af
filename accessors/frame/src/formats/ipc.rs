//! Reading Arrow IPC files. Most of the time goes on checking strings, which threads share.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use arrow_array::{RecordBatchIterator, RecordBatchReader};
use arrow_buffer::Buffer;
use arrow_ipc::reader::{FileDecoder, FileReader, read_footer_length};
use arrow_ipc::{Block, convert, root_as_footer};
use arrow_schema::{ArrowError, SchemaRef};
use emberkv_api::{AtPath, Bytes, Error, Result, parallel};

use super::columnar::by_columns;
use crate::Frame;
use crate::arrow::guarded;

/// What one thread reads at a time, and the least that is worth another thread.
const STRETCH: usize = 4 << 20;
/// Picking columns takes Arrow a time that goes with the square of their number.
const MOST_COLUMNS_TO_PICK_FROM: usize = 1000;

/// Whether it is in Arrow's file format, and not a stream.
pub(super) fn has_footer(file: &File) -> bool {
    let mut magic = [0; 6];
    file.read_exact_at(&mut magic, 0).is_ok() && &magic == b"ARROW1"
}

/// Arrow takes a damaged batch for the end, though the footer lists it.
fn listed<T>(batch: Option<Result<T, ArrowError>>) -> Result<T, ArrowError> {
    batch.unwrap_or_else(|| Err(ArrowError::IpcError("a batch is damaged".to_owned())))
}

pub(super) fn in_pieces(file: File) -> Result<impl RecordBatchReader, ArrowError> {
    let mut reader = FileReader::try_new_buffered(file, None)?;
    let (count, schema) = (reader.num_batches(), reader.schema());
    Ok(RecordBatchIterator::new((0..count).map(move |_| listed(reader.next())), schema))
}

fn contents(path: &Path, threads: usize) -> Result<Buffer> {
    let file = File::open(path).at(path)?;
    let mut bytes = emberkv_api::Buffer::new(file.metadata().at(path)?.len() as usize)?;
    parallel::map(threads, bytes.chunks_mut(STRETCH).enumerate(), |(at, stretch)| {
        file.read_exact_at(stretch, (at * STRETCH) as u64).at(path)
    })?;
    Ok(Bytes::from(bytes).into())
}

pub(super) fn read_whole(path: &Path, threads: usize) -> Result<Frame> {
    let (bytes, damaged) = (contents(path, threads)?, || Error::bad_input("it is damaged"));
    let (body, trailer) = bytes.split_last_chunk().ok_or_else(damaged)?;
    let start = body.len().checked_sub(guarded(|| read_footer_length(*trailer))?);
    let footer = guarded(|| root_as_footer(&body[start.unwrap_or(body.len())..]))?;
    let schema = footer.schema().filter(|schema| schema.endianness().equals_to_target_endianness());
    let (schema, blocks) = schema.zip(footer.recordBatches()).ok_or_else(damaged)?;
    let schema: SchemaRef = guarded(|| convert::try_fb_to_schema(schema))?.into();
    let data = |block: &Block| {
        let len = block.metaDataLength() as usize + block.bodyLength() as usize;
        bytes.slice_with_length(block.offset() as usize, len)
    };

    let cols = schema.fields().len();
    // A decoder reads every dictionary, whatever columns it is for.
    let has_dictionaries = footer.dictionaries().is_some_and(|blocks| !blocks.is_empty());
    let is_shared = bytes.len() > STRETCH && cols <= MOST_COLUMNS_TO_PICK_FROM && !has_dictionaries;
    let share = if is_shared { cols / (8 * threads.max(1)) } else { cols };
    by_columns(cols, share.max(1), threads, |picked| {
        let (mut decoder, mut own) =
            (FileDecoder::new(Arc::clone(&schema), footer.version()), Arc::clone(&schema));
        if is_shared {
            let picked = Vec::from_iter(picked);
            own = guarded(|| schema.project(&picked))?.into();
            decoder = decoder.with_projection(picked);
        }
        for block in footer.dictionaries().into_iter().flatten() {
            guarded(|| decoder.read_dictionary(block, &data(block)))?;
        }
        let batch = |block| listed(decoder.read_record_batch(block, &data(block)).transpose());
        Frame::from_batches(RecordBatchIterator::new(blocks.iter().map(batch), own))
    })
}
