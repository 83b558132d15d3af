//! The columns for serving, as the tensors of a safetensors file.
//!
//! The header comes first and holds the row count, so room is left for it. One tensor goes straight
//! after that room, and each other is gathered in a file of its own until the end. The safetensors
//! crate checks headers; its own files have to fit in memory.

use std::cmp::Reverse;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, FixedSizeListArray, RecordBatch, make_array};
use arrow_buffer::MutableBuffer;
use arrow_data::ArrayData;
use arrow_schema::{DataType, Field, FieldRef};
use emberkv_api::{AtPath, Result, RowReader, RowSink, Rows, SaveTarget};
use parking_lot::Mutex;
use safetensors::tensor::{Dtype, Metadata, TensorInfo};

use super::Body;
use super::decoder::Decoder;
use super::serving::{Encoder, ORIGIN};

const LARGEST_HEADER: u64 = 16 << 20;
/// No header is longer than that of so many rows.
const MOST_ROWS: usize = 1 << 44;
const BATCHES_PER_PART: usize = 16;

/// A boolean takes a byte here, and a bit in Arrow.
const TYPES: [(Dtype, DataType); 9] = [
    (Dtype::BOOL, DataType::UInt8),
    (Dtype::I8, DataType::Int8),
    (Dtype::I32, DataType::Int32),
    (Dtype::U32, DataType::UInt32),
    (Dtype::I64, DataType::Int64),
    (Dtype::U64, DataType::UInt64),
    (Dtype::F16, DataType::Float16),
    (Dtype::F32, DataType::Float32),
    (Dtype::F64, DataType::Float64),
];

pub(super) struct Writer<'a> {
    encoder: Encoder<'a>,
    path: PathBuf,
    origin: String,
    tensors: Vec<Tensor>,
    /// The rows so far, and a file for each tensor. The first is the one at `path`.
    spools: Mutex<(usize, Vec<File>)>,
}

struct Tensor {
    name: String,
    dtype: Dtype,
    width: Option<usize>,
}

impl Tensor {
    fn row_bytes(&self) -> usize {
        self.width.unwrap_or(1) * self.dtype.bitsize() / 8
    }
}

/// A column's items in one flat array, and the length of a row if it is a list.
fn flatten(column: &ArrayRef) -> (ArrayRef, Option<usize>) {
    match column.as_fixed_size_list_opt() {
        Some(lists) => (Arc::clone(lists.values()), Some(lists.value_length() as usize)),
        None if column.data_type() == &DataType::Boolean => {
            (arrow_cast::cast(column, &DataType::UInt8).expect("0 or 1"), None)
        }
        None => (Arc::clone(column), None),
    }
}

impl<'a> Writer<'a> {
    pub fn new(encoder: Encoder<'a>, to: &SaveTarget<'_>) -> Result<Self> {
        let tensor = |(field, column): (&FieldRef, _)| {
            let (items, width) = flatten(column);
            let known = TYPES.into_iter().find(|(_, kind)| kind == items.data_type());
            Tensor { name: field.name().clone(), dtype: known.expect("one of ours").0, width }
        };
        let empty = encoder.encode(&Rows::default());
        let mut tensors =
            Vec::from_iter(empty.schema_ref().fields().iter().zip(empty.columns()).map(tensor));
        // The columns come widest type first, so each is aligned. Whole words may go before them.
        let words = |bytes: usize| if bytes.is_multiple_of(8) { bytes } else { 0 };
        tensors.sort_by_key(|tensor| Reverse(words(tensor.row_bytes())));

        let path = to.dir.join(super::file_name("safetensors"));
        let others = tensors[1..].iter().map(|_| tempfile::tempfile_in(to.dir).at(to.dir));
        let spools = [File::create(&path).at(&path)].into_iter().chain(others);
        let spools = Mutex::new((0, spools.collect::<Result<_>>()?));
        let writer = Self { encoder, path, origin: to.origin.to_owned(), tensors, spools };
        writer.spools.lock().1[0].write_all(&writer.header(MOST_ROWS, 0)).at(&writer.path)?;
        Ok(writer)
    }

    /// Its length and then its text, in at least `room` bytes.
    fn header(&self, rows: usize, room: usize) -> Vec<u8> {
        let mut end = 0;
        let tensors = self.tensors.iter().map(|tensor| {
            let (start, shape) = (end, [rows].into_iter().chain(tensor.width).collect());
            end += rows * tensor.row_bytes();
            let info = TensorInfo { dtype: tensor.dtype, shape, data_offsets: (start, end) };
            (tensor.name.clone(), info)
        });
        let notes = Some([(ORIGIN.to_owned(), self.origin.clone())].into());
        let metadata = Metadata::new(notes, tensors.collect()).expect("the offsets fit the shapes");
        let mut text = serde_json::to_vec(&metadata).expect("a header is plain data");
        text.resize(text.len().next_multiple_of(8).max(room.saturating_sub(8)), b' ');
        [&(text.len() as u64).to_le_bytes(), &text[..]].concat()
    }

    fn assemble(&self) -> io::Result<()> {
        let (rows, mut spools) = std::mem::take(&mut *self.spools.lock());
        let mut file = spools.remove(0);
        file.write_all_at(&self.header(rows, self.header(MOST_ROWS, 0).len()), 0)?;
        spools.into_iter().try_for_each(|mut spool| {
            spool.rewind().and_then(|()| io::copy(&mut spool, &mut file)).map(drop)
        })
    }
}

impl Body for Writer<'_> {
    fn write(&self, rows: &Rows) -> Result<()> {
        let batch = self.encoder.encode(rows);
        let (count, spools) = &mut *self.spools.lock();
        *count += rows.len();
        let append = |(tensor, spool): (&Tensor, &mut File)| {
            spool.write_all(&flatten(&batch[&tensor.name[..]]).0.to_data().buffers()[0])
        };
        self.tensors.iter().zip(spools).try_for_each(append).at(&self.path)
    }

    fn finish(&self) -> Result<()> {
        self.assemble().at(&self.path)
    }
}

/// The header, and where the data starts.
fn read_header(mut file: &File) -> Result<(Metadata, u64), Box<dyn std::error::Error>> {
    let mut length = [0; 8];
    file.read_exact(&mut length)?;
    let length = Some(u64::from_le_bytes(length))
        .filter(|&length| length <= LARGEST_HEADER)
        .ok_or("its header is too long")?;
    let metadata: Metadata = serde_json::from_reader(io::BufReader::new(file.take(length)))?;
    if file.metadata()?.len().checked_sub(8 + length) != Some(metadata.data_len() as u64) {
        return Err("its size is not what its header says".into());
    }
    Ok((metadata, 8 + length))
}

pub(super) struct Reader<'a> {
    decoder: Decoder<'a>,
    file: File,
    /// Where the data starts in the file.
    start: u64,
    tensors: Vec<(String, TensorInfo)>,
    rows: usize,
}

impl<'a> Reader<'a> {
    pub fn new(decoder: Decoder<'a>) -> Result<Self> {
        let file = File::open(&decoder.path).at(&decoder.path)?;
        let (metadata, start) = read_header(&file).map_err(|cause| {
            decoder.error(format!("it is not a whole safetensors file: {cause}"))
        })?;
        let mut tensors = Vec::from_iter(
            metadata.tensors().into_iter().map(|(name, tensor)| (name, tensor.clone())),
        );
        tensors.sort_by_key(|(_, tensor)| tensor.data_offsets);
        let rows =
            tensors.first().and_then(|(_, tensor)| tensor.shape.first().copied()).unwrap_or(0);
        let fits = |tensor: &TensorInfo| matches!(tensor.shape[..], [len] | [len, 1..=4096] if len == rows);
        if let Some((name, tensor)) = tensors.iter().find(|(_, tensor)| !fits(tensor)) {
            return Err(decoder.error(format!("tensor `{name}` has shape {:?}, not [{rows}] or [{rows}, D]; keep only the table's tensors", tensor.shape)));
        }
        Ok(Self { decoder, file, start, tensors, rows })
    }

    fn rows_per_part(&self) -> usize {
        BATCHES_PER_PART * self.decoder.rows_at_once()
    }

    /// Some rows of one tensor.
    fn column(
        &self,
        (name, tensor): (&str, &TensorInfo),
        rows: std::ops::Range<usize>,
    ) -> Result<ArrayRef> {
        let unusable = || {
            self.decoder.error(format!(
                "tensor `{name}` is {}; only f32 weights can be imported",
                tensor.dtype
            ))
        };
        let (_, kind) =
            TYPES.into_iter().find(|(dtype, _)| *dtype == tensor.dtype).ok_or_else(unusable)?;
        let width = tensor.shape.get(1).copied();
        let row_bytes = width.unwrap_or(1) * tensor.dtype.bitsize() / 8;
        let mut bytes = MutableBuffer::from_len_zeroed(rows.len() * row_bytes);
        self.file
            .read_exact_at(
                &mut bytes,
                self.start + (tensor.data_offsets.0 + rows.start * row_bytes) as u64,
            )
            .at(&self.decoder.path)?;
        let items = ArrayData::builder(kind.clone())
            .len(rows.len() * width.unwrap_or(1))
            .add_buffer(bytes.into());
        let items = make_array(items.build().map_err(|cause| self.decoder.error(cause))?);
        Ok(match width {
            Some(width) => Arc::new(FixedSizeListArray::new(
                Arc::new(Field::new_list_field(kind, false)),
                width as i32,
                items,
                None,
            )),
            None => items,
        })
    }
}

impl RowReader for Reader<'_> {
    fn parts(&self) -> usize {
        self.rows.div_ceil(self.rows_per_part())
    }

    fn read(&self, part: usize, sink: &mut RowSink<'_>) -> Result<u64> {
        let (decoder, top) = (&self.decoder, part * self.rows_per_part());
        let end = self.rows.min(top + self.rows_per_part());
        let batches = (top..end).step_by(decoder.rows_at_once()).map(|first| {
            let range = first..end.min(first + decoder.rows_at_once());
            let columns = self
                .tensors
                .iter()
                .map(|(name, tensor)| Ok((name, self.column((name, tensor), range.clone())?)));
            RecordBatch::try_from_iter(columns.collect::<Result<Vec<_>>>()?)
                .map_err(|cause| decoder.error(cause))
        });
        decoder.decode(top as u64, batches, sink)
    }
}

pub(super) fn origin(path: &Path) -> Option<String> {
    read_header(&File::open(path).ok()?).ok()?.0.metadata().as_ref()?.get(ORIGIN).cloned()
}
