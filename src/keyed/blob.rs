//! A large value in a file of its own, so that merges do not copy it.

use std::fs::File;
use std::io::Read;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use emberkv_api::{AtPath, Bytes, Error, Result};

use super::item::{room_after, without_padding};
use crate::cold::envelope::{self, Magic};
use crate::cold::files::{BLOB, Files, StoredFile, open_listed, start_sync};

const MAGIC: &Magic = b"emberBLB";

/// What a run knows of a blob.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub(crate) struct BlobRecord {
    pub id: u64,
    pub len: u64,
    crc: u32,
}

pub(crate) struct Blob {
    pub file: Arc<StoredFile>,
    pub record: BlobRecord,
}

impl Blob {
    pub fn write(value: &[u8], files: &Arc<Files>) -> Result<Arc<Self>> {
        let mut file = files.create(BLOB)?;
        file.append(&envelope::header(MAGIC)).and_then(|()| file.append(value))?;
        let (stored, file) = file.finish();
        start_sync(&file);
        let record =
            BlobRecord { id: stored.id, len: value.len() as u64, crc: crc32fast::hash(value) };
        Ok(Arc::new(Self { file: Arc::new(stored), record }))
    }

    pub fn listed(record: BlobRecord, files: &Arc<Files>) -> Arc<Self> {
        Arc::new(Self { file: Arc::new(files.listed(record.id, BLOB)), record })
    }

    /// The file, after its header.
    fn open(&self) -> Result<File> {
        let (path, mut header) = (&self.file.path, [0; 12]);
        let mut file = open_listed(path)?;
        if file.metadata().at(path)?.len() != header.len() as u64 + self.record.len {
            return Err(Error::corrupt(path, "it has the wrong size"));
        }
        file.read_exact(&mut header).at(path)?;
        if header[..] == envelope::header(MAGIC) {
            Ok(file)
        } else {
            Err(Error::corrupt(path, "its header is wrong"))
        }
    }

    fn check(&self, crc: u32) -> Result<()> {
        if crc == self.record.crc {
            Ok(())
        } else {
            Err(Error::corrupt(&self.file.path, "its checksum is wrong"))
        }
    }

    /// `key`, and then the value.
    pub fn read(&self, key: &[u8]) -> Result<Bytes> {
        let (mut file, mut bytes) = (self.open()?, room_after(key, self.record.len as usize));
        let start = bytes.len();
        file.read_to_end(&mut bytes).at(&self.file.path)?;
        self.check(crc32fast::hash(&bytes[start..])).map(|()| without_padding(bytes, key))
    }

    /// Reads it through without holding it.
    pub fn verify(&self) -> Result<()> {
        let (mut file, mut hasher, mut piece) =
            (self.open()?, crc32fast::Hasher::new(), vec![0; 128 << 10]);
        while let len @ 1.. = file.read(&mut piece).at(&self.file.path)? {
            hasher.update(&piece[..len]);
        }
        self.check(hasher.finalize())
    }
}
