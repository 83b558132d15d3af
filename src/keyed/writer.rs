//! Writes a keyed run from items that arrive in order of key.

use std::sync::{Arc, OnceLock};

use bytes::BufMut;
use emberkv_api::Result;
use xxhash_rust::xxh3::xxh3_64;
use zstd::bulk::Compressor;

use super::blob::Blob;
use super::item::Item;
use super::run::{Group, Index, MAGIC, ValueRun, kind};
use crate::cold::files::Files;
use crate::cold::{RunOutput, build_filter};

/// A block ends with the item that takes it to this size. A miss inflates one block.
const BLOCK_BYTES: usize = 2 << 10;
const BLOCKS_PER_GROUP: usize = 128;
const WRITE_BYTES: usize = 256 << 10;
/// Above this a value is a blob. Below it, a file and a sync of its own would cost more than
/// copying it in merges.
pub(super) const LARGEST_INLINE: usize = 128 << 10;
const ZSTD_LEVEL: i32 = 1;
/// After a block that zstd could not shrink by an eighth, up to so many are left plain untried.
const LONGEST_PAUSE: u32 = 32;

pub(crate) struct ValueWriter<'a> {
    /// `None` in a dry run.
    files: Option<&'a Arc<Files>>,
    output: RunOutput<'a>,
    block: Vec<u8>,
    last_key: Vec<u8>,
    hashes: Vec<u64>,
    index: Index,
    groups: Vec<Group>,
    blobs: Vec<Arc<Blob>>,
    blob_bytes: u64,
    /// Items, and tombstones among them.
    counts: [u64; 2],
    compressor: Compressor<'static>,
    packed: Vec<u8>,
    /// The length of the last pause, and the blocks left in it.
    pause: (u32, u32),
}

impl<'a> ValueWriter<'a> {
    pub fn new(files: Option<&'a Arc<Files>>) -> Self {
        Self {
            files,
            output: RunOutput::new(files, MAGIC),
            block: Vec::new(),
            last_key: Vec::new(),
            hashes: Vec::new(),
            index: Index::default(),
            groups: Vec::new(),
            blobs: Vec::new(),
            blob_bytes: 0,
            counts: [0; 2],
            compressor: Compressor::new(ZSTD_LEVEL).expect("a level that zstd has"),
            packed: Vec::new(),
            pause: (0, 0),
        }
    }

    pub fn add(&mut self, item: &Item) -> Result<()> {
        let (key, mut value) = (item.key(), item.inline_value());
        assert!(self.counts[0] == 0 || *self.last_key < *key, "items arrive in order of key");
        if self.block.is_empty() {
            // The shortest start of the key that is above the one before.
            let shared = key.iter().zip(&self.last_key).take_while(|(a, b)| a == b).count();
            self.index.floors.extend(&key[..key.len().min(shared + 1)]);
            self.index.blocks.push([self.index.floors.len() as u64, self.output.position()]);
        }
        let (number, mut kind) = ((self.blobs.len() as u32).to_le_bytes(), kind::INLINE);
        if item.blob.is_some() || value.len() > LARGEST_INLINE {
            self.blob_bytes +=
                item.blob.as_ref().map_or(value.len() as u64, |blob| blob.record.len);
            let write = || self.files.map(|files| Blob::write(value, files));
            self.blobs.extend(item.blob.clone().map(Ok).or_else(write).transpose()?);
            (value, kind) = (&number, kind::BLOB);
        }
        self.block.put_u16_le(item.key_len);
        self.block.put_u32_le(value.len() as u32);
        self.block.put_u8(if item.is_tombstone { kind::TOMBSTONE } else { kind });
        self.block.put_uint_le(item.written & ((1 << 48) - 1), 6);
        self.block.extend_from_slice(key);
        self.block.extend_from_slice(value);
        self.hashes.push(xxh3_64(key));
        key.clone_into(&mut self.last_key);
        self.counts = [self.counts[0] + 1, self.counts[1] + u64::from(item.is_tombstone)];
        if self.block.len() >= BLOCK_BYTES {
            self.end_block()?;
        }
        Ok(())
    }

    fn end_block(&mut self) -> Result<()> {
        let (len, mut shrunk) = (self.block.len(), false);
        if let Some(left) = self.pause.1.checked_sub(1) {
            self.pause.1 = left;
        } else {
            self.packed.clear();
            self.packed.reserve(len + 512);
            let packed = self.compressor.compress_to_buffer(&self.block, &mut self.packed);
            shrunk = packed.is_ok_and(|packed| packed < len - len / 8);
            let pause = if shrunk { 0 } else { (2 * self.pause.0 + 1).min(LONGEST_PAUSE) };
            self.pause = (pause, pause);
        }
        let stored = if shrunk { &mut self.packed } else { &mut self.block };
        stored.put_u32_le(if shrunk { len as u32 } else { 0 });
        self.output.append_checked(stored);
        self.block.clear();
        if self.index.blocks.len() == BLOCKS_PER_GROUP {
            self.end_group();
        }
        if self.output.buffer.len() >= WRITE_BYTES {
            self.output.write(WRITE_BYTES)
        } else {
            Ok(())
        }
    }

    fn end_group(&mut self) {
        let mut index = std::mem::take(&mut self.index);
        build_filter(&self.hashes, &mut index.filter);
        self.hashes.clear();
        let (floor, start) =
            (index.floors[..index.blocks[0][0] as usize].into(), self.output.position());
        self.output.append_checked(&index.to_bytes());
        self.groups.push(Group {
            floor,
            index_bytes: start..self.output.position(),
            index: OnceLock::new(),
        });
    }

    /// The run, unless it is empty or dry, and its size with its blobs.
    pub fn finish(mut self) -> Result<(Option<Arc<ValueRun>>, u64)> {
        if self.counts[0] == 0 {
            return Ok((None, 0));
        }
        if !self.block.is_empty() {
            self.end_block()?;
        }
        if !self.hashes.is_empty() {
            self.end_group();
        }
        let (file, bytes) =
            self.output.finish(&ValueRun::directory(self.counts, &self.groups, &self.blobs))?;
        Ok((
            file.map(|file| ValueRun::new(file, self.counts, self.groups, self.blobs)),
            bytes + self.blob_bytes,
        ))
    }
}
