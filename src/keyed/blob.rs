//! A large value in a file of its own, so that merges do not copy it.

use std::io::{Read, Write};
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use emberkv_api::{AtPath, Error, Result};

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
        let (stored, mut file) = files.create(BLOB)?;
        file.write_all(&envelope::header(MAGIC))
            .and_then(|()| file.write_all(value))
            .at(&stored.path)?;
        start_sync(&file);
        let record =
            BlobRecord { id: stored.id, len: value.len() as u64, crc: crc32fast::hash(value) };
        Ok(Arc::new(Self { file: Arc::new(stored), record }))
    }

    pub fn listed(record: BlobRecord, files: &Arc<Files>) -> Arc<Self> {
        Arc::new(Self { file: Arc::new(files.listed(record.id, BLOB)), record })
    }

    /// `prefix`, and then the value.
    pub fn read(&self, prefix: &[u8]) -> Result<Vec<u8>> {
        let (path, BlobRecord { len, crc, .. }) = (&self.file.path, self.record);
        let (mut file, mut header) = (open_listed(path)?, [0; 12]);
        if file.metadata().at(path)?.len() != header.len() as u64 + len {
            return Err(Error::corrupt(path, "it has the wrong size"));
        }
        let mut bytes = Vec::with_capacity(prefix.len() + len as usize);
        bytes.extend_from_slice(prefix);
        file.read_exact(&mut header).and_then(|()| file.read_to_end(&mut bytes)).at(path)?;
        if header[..] != envelope::header(MAGIC) || crc32fast::hash(&bytes[prefix.len()..]) != crc {
            return Err(Error::corrupt(path, "its checksum is wrong"));
        }
        Ok(bytes)
    }
}
