//! Hadoop's sequence files, version 6 and uncompressed, which hold SystemDS's binary blocks.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use bytes::BufMut;
use emberkv_api::{AtPath, Error, Result};

use super::Target;

/// Readers never need it to be random, since we write no marker that they could seek to.
const SYNC: &[u8; 16] = b"emberkv sequence";

/// Big-endian fields that are taken from the front, with an error if they run out.
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    /// The next `count` items of `N` bytes.
    pub fn items<const N: usize>(&mut self, count: usize) -> Result<&'a [[u8; N]]> {
        let bytes = self.0.split_off(..count.saturating_mul(N));
        Ok(bytes.ok_or_else(|| Error::bad_input("the record ends too soon"))?.as_chunks().0)
    }

    /// The next `N` bytes.
    pub fn take<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.items(1).map(|items| items[0])
    }

    /// The next byte.
    pub fn byte(&mut self) -> Result<u8> {
        self.take().map(u8::from_be_bytes)
    }

    /// An `i32` that may not be negative.
    pub fn count(&mut self) -> Result<usize> {
        natural(i32::from_be_bytes(self.take()?).into())
    }

    /// An `i64` that may not be negative.
    pub fn long_count(&mut self) -> Result<usize> {
        natural(i64::from_be_bytes(self.take()?))
    }

    /// Fails if any bytes are left.
    pub fn finish(&self) -> Result<()> {
        match self.0.len() {
            0 => Ok(()),
            left => Err(Error::bad_input(format!("the record has {left} bytes too many"))),
        }
    }
}

fn natural(number: i64) -> Result<usize> {
    number.try_into().map_err(|_| Error::bad_input(format!("a count is {number}")))
}

/// Reads one file's records.
pub struct Reader {
    /// The Java class of the values.
    pub class: String,
    path: PathBuf,
    file: BufReader<File>,
    offset: u64,
    sync: Vec<u8>,
    record: Vec<u8>,
}

impl Reader {
    /// Reads the header.
    pub fn open(path: &Path) -> Result<Self> {
        let file = BufReader::new(File::open(path).at(path)?);
        let (class, sync, record) = Default::default();
        let mut reader = Self { class, path: path.to_owned(), file, offset: 0, sync, record };
        if reader.bytes(4)? != b"SEQ\x06" {
            return Err(reader.error(0, "it is not a Hadoop sequence file of version 6"));
        }
        for _ in ["key", "value"] {
            let len = reader.bytes(1)?[0];
            reader.class = String::from_utf8_lossy(reader.bytes(len.into())?).into_owned();
        }
        if reader.bytes(6)? != [0; 6] {
            return Err(reader.error(reader.offset - 6, "it is compressed or has metadata"));
        }
        reader.sync = reader.bytes(16)?.to_vec();
        Ok(reader)
    }

    /// Fails unless the values are of `class`.
    pub fn expect(self, class: &str) -> Result<Self> {
        if self.class == class {
            Ok(self)
        } else {
            Err(self.error(0, format_args!("it holds {:?}, not {class}", self.class)))
        }
    }

    fn error(&self, offset: u64, cause: impl std::fmt::Display) -> Error {
        Error::bad_input(format!("{}, offset {offset}: {cause}", self.path.display()))
    }

    /// Memory grows with what is really there, whatever `len` claims.
    fn bytes(&mut self, len: u64) -> Result<&[u8]> {
        self.record.clear();
        if ((&mut self.file).take(len).read_to_end(&mut self.record).at(&self.path)? as u64) < len {
            return Err(self.error(self.offset, "the file is cut short"));
        }
        self.offset += len;
        Ok(&self.record)
    }

    /// What `decode` makes of the next key and value, which it must take all of.
    pub fn next<T>(
        &mut self,
        decode: impl FnOnce(&mut Fields<'_>) -> Result<T>,
    ) -> Result<Option<T>> {
        while !self.file.fill_buf().at(&self.path)?.is_empty() {
            let start = self.offset;
            let len = u32::from_be_bytes(Fields(self.bytes(4)?).take()?);
            if len == u32::MAX {
                self.bytes(16)?;
                if self.record != self.sync {
                    return Err(self.error(start, "a sync marker is wrong"));
                }
                continue;
            }
            let mut fields = Fields(&self.bytes(4 + u64::from(len))?[4..]);
            let decoded =
                decode(&mut fields).and_then(|value| fields.finish().map(|()| Some(value)));
            return decoded.map_err(|cause| self.error(start, cause));
        }
        Ok(None)
    }
}

/// Starts a file with keys and values of these classes.
pub fn write_header(classes: [&str; 2], target: &mut Target) {
    target.buffer.put_slice(b"SEQ\x06");
    for class in classes {
        target.buffer.put_u8(class.len() as u8);
        target.buffer.put_slice(class.as_bytes());
    }
    target.buffer.put_bytes(0, 6);
    target.buffer.put_slice(SYNC);
}

/// Adds a record, whose key is `key` and whose value `value` appends.
pub fn write_record(
    key: &[usize],
    target: &mut Target,
    value: impl FnOnce(&mut Vec<u8>) -> Result<()>,
) -> Result<()> {
    let start = target.buffer.len();
    target.buffer.put_u64(8 * key.len() as u64);
    key.iter().for_each(|&index| target.buffer.put_u64(index as u64));
    value(&mut target.buffer).map_err(|cause| target.error(cause))?;
    let len = i32::try_from(target.buffer.len() - start - 8);
    let len = len.map_err(|_| target.error("a block is over the format's limit of 2 GiB"))?;
    target.buffer[start..][..4].copy_from_slice(&len.to_be_bytes());
    target.drain()
}
