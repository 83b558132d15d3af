//! An immutable file of items in order of key: zstd blocks, in groups that each index themselves.
//!
//! ```text
//! header | group: blocks, index … | trailer: counts, groups and blobs, in an envelope | its length
//! ```

use std::borrow::Cow;
use std::cell::RefCell;
use std::ops::{Bound, Range};
use std::sync::{Arc, OnceLock};

use bytes::{Buf, Bytes};
use emberkv_api::{Error, Result};

use super::blob::{Blob, BlobRecord};
use super::item::{Item, joined};
use crate::budget::Charge;
use crate::cold::envelope::Magic;
use crate::cold::files::{Files, StoredFile};
use crate::cold::{Probe, RunFile, RunRecord, Stacked};

pub(super) const MAGIC: &Magic = b"emberKEY";
/// Before an item's key and value: their lengths, its kind and its time.
pub(super) const ITEM_HEADER: usize = 13;
pub(super) const LARGEST_BLOCK: usize = 1 << 20;
/// The share of the budget, in percent, up to which the indexes of groups are kept in memory.
const INDEX_SHARE: usize = 30;

pub(super) mod kind {
    pub const TOMBSTONE: u8 = 0;
    pub const INLINE: u8 = 1;
    /// The value is a number in the run's list of blobs.
    pub const BLOB: u8 = 2;
}

pub(super) struct Group {
    /// No key of this group is below it, and every key of the one before is.
    pub floor: Box<[u8]>,
    pub index_bytes: Range<u64>,
    pub index: OnceLock<(Index, Charge)>,
}

/// A group's blocks and filter.
#[derive(Clone, Default)]
pub(super) struct Index {
    /// For each block, where its floor ends in `floors` and where it starts in the file.
    pub blocks: Vec<[u64; 2]>,
    pub floors: Vec<u8>,
    pub filter: Vec<crate::cold::Block>,
}

impl Index {
    fn floor(&self, block: usize) -> &[u8] {
        let start = block.checked_sub(1).map_or(0, |before| self.blocks[before][0]);
        &self.floors[start as usize..self.blocks[block][0] as usize]
    }

    /// The block that holds `key` if any does.
    fn block_of(&self, key: &[u8]) -> usize {
        let (mut low, mut high) = (0, self.blocks.len());
        while high - low > 1 {
            let middle = low.midpoint(high);
            *(if self.floor(middle) <= key { &mut low } else { &mut high }) = middle;
        }
        low
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let count = (self.blocks.len() as u32).to_le_bytes();
        [
            &count,
            bytemuck::cast_slice(&self.blocks),
            &self.floors[..],
            bytemuck::cast_slice(&self.filter),
        ]
        .concat()
    }

    fn parse(mut bytes: &[u8], end: u64) -> Option<Self> {
        let count = bytes.try_get_u32_le().ok()? as usize;
        let blocks: Vec<[u64; 2]> = bytemuck::pod_collect_to_vec(bytes.split_off(..16 * count)?);
        let floors = bytes.split_off(..blocks.last()?[0] as usize)?.to_vec();
        let filter: Vec<_> = bytemuck::try_cast_slice(bytes).ok()?.to_vec();
        let offsets = blocks.iter().map(|block| block[1]).chain([end]);
        (blocks.is_sorted_by_key(|block| block[0]) && offsets.is_sorted() && !filter.is_empty())
            .then_some(Self { blocks, floors, filter })
    }
}

pub(crate) struct ValueRun {
    pub file: RunFile,
    pub items: u64,
    pub tombstones: u64,
    pub blobs: Vec<Arc<Blob>>,
    pub blob_bytes: u64,
    groups: Vec<Group>,
    _directory: Charge,
}

impl Stacked for ValueRun {
    fn file(&self) -> &RunFile {
        &self.file
    }

    fn bytes(&self) -> u64 {
        self.file.record.bytes + self.blob_bytes
    }

    fn records(&self) -> u64 {
        self.items
    }
}

impl ValueRun {
    pub(super) fn new(
        file: RunFile,
        [items, tombstones]: [u64; 2],
        groups: Vec<Group>,
        blobs: Vec<Arc<Blob>>,
    ) -> Arc<Self> {
        let charge = Charge::new(&file.stored.files.budget);
        let blob_memory =
            size_of::<Blob>() + size_of::<StoredFile>() + file.stored.path.as_os_str().len() + 64;
        charge.set(
            groups.iter().map(|group| size_of::<Group>() + group.floor.len()).sum::<usize>()
                + blobs.len() * blob_memory,
        );
        let blob_bytes = blobs.iter().map(|blob| blob.record.len).sum();
        Arc::new(Self { file, items, tombstones, blobs, blob_bytes, groups, _directory: charge })
    }

    pub(super) fn directory(counts: [u64; 2], groups: &[Group], blobs: &[Arc<Blob>]) -> Vec<u8> {
        let mut bytes = bytemuck::bytes_of(&[counts[0], counts[1], groups.len() as u64]).to_vec();
        for Group { floor, index_bytes, .. } in groups {
            bytes.extend(bytemuck::bytes_of(&[
                index_bytes.start,
                index_bytes.end,
                floor.len() as u64,
            ]));
            bytes.extend(floor);
        }
        blobs.iter().for_each(|blob| bytes.extend(bytemuck::bytes_of(&blob.record)));
        bytes
    }

    pub fn open(record: RunRecord, files: &Arc<Files>) -> Result<Arc<Self>> {
        let (file, directory, _) = RunFile::open(files.open(record.id)?, record, MAGIC)?;
        let parse = |mut bytes: &[u8]| {
            let three = |bytes: &mut &[u8]| {
                bytes.split_off(..24).map(bytemuck::pod_read_unaligned::<[u64; 3]>)
            };
            let [items, tombstones, groups] = three(&mut bytes)?;
            let group = |_| {
                let [start, end, len] = three(&mut bytes)
                    .filter(|[start, end, _]| start < end && *end < record.bytes)?;
                Some(Group {
                    floor: bytes.split_off(..len as usize)?.into(),
                    index_bytes: start..end,
                    index: OnceLock::new(),
                })
            };
            let groups: Vec<_> = (0..groups).map(group).collect::<Option<_>>()?;
            let blobs = bytemuck::try_cast_slice::<_, BlobRecord>(bytes)
                .ok()
                .filter(|_| !groups.is_empty())?;
            Some((
                [items, tombstones],
                groups,
                blobs.iter().map(|&blob| Blob::listed(blob, files)).collect(),
            ))
        };
        let (counts, groups, blobs) = parse(&directory)
            .ok_or_else(|| Error::corrupt(&file.stored.path, "its directory is malformed"))?;
        Ok(Self::new(file, counts, groups, blobs))
    }

    fn group_of(&self, key: &[u8]) -> usize {
        self.groups.partition_point(|group| *group.floor <= *key).saturating_sub(1)
    }

    /// Where the block after that of `key` starts, or else the group after its group.
    pub fn floor_after(&self, key: &[u8]) -> Option<Vec<u8>> {
        let group = self.group_of(key);
        let in_group = self.index(&self.groups[group], false).ok().and_then(|index| {
            let next = index.block_of(key) + 1;
            (next < index.blocks.len()).then(|| index.floor(next).to_vec())
        });
        in_group.or_else(|| self.groups.get(group + 1).map(|group| group.floor.to_vec()))
    }

    fn index<'a>(&self, group: &'a Group, keep: bool) -> Result<Cow<'a, Index>> {
        if let Some((index, _)) = group.index.get() {
            return Ok(Cow::Borrowed(index));
        }
        let (range, bytes) =
            (&group.index_bytes, self.file.read_checked(group.index_bytes.clone())?);
        let index = Index::parse(&bytes, range.start)
            .ok_or_else(|| self.file.damaged("index", range.start))?;
        match keep
            .then(|| self.file.stored.files.budget.charge_run_index(bytes.len(), INDEX_SHARE))
            .flatten()
        {
            Some(charge) => Ok(Cow::Borrowed(&group.index.get_or_init(|| (index, charge)).0)),
            None => Ok(Cow::Owned(index)),
        }
    }

    /// The items of one block. It ends with the size that it inflates to, or 0 if it is plain.
    fn block(&self, group: &Group, index: &Index, block: usize) -> Result<Vec<u8>> {
        thread_local! {
            static INFLATER: RefCell<zstd::bulk::Decompressor<'static>> = RefCell::default();
        }
        let start = index.blocks[block][1];
        let end = index.blocks.get(block + 1).map_or(group.index_bytes.start, |next| next[1]);
        let mut bytes = self.file.read_checked(start..end)?;
        let items = match bytes
            .split_last_chunk()
            .map(|(body, size)| (body, u32::from_le_bytes(*size) as usize))
        {
            Some((body, 0)) => {
                bytes.truncate(body.len());
                Some(bytes)
            }
            Some((body, size @ ..=LARGEST_BLOCK)) => {
                INFLATER.with_borrow_mut(|inflater| inflater.decompress(body, size).ok())
            }
            _ => None,
        };
        items.ok_or_else(|| self.file.damaged("block", start))
    }

    /// The item at the start of `bytes`, with its bytes from `keep`, and its length.
    #[inline]
    fn item(
        &self,
        bytes: &[u8],
        keep: impl FnOnce(Range<usize>) -> Bytes,
    ) -> Result<(Item, usize)> {
        let parse = || {
            let (key, len) = key_and_len(bytes)?;
            let (kind, key_end) = (bytes[6], ITEM_HEADER + key.len());
            let blob = match kind {
                kind::BLOB => Some(Arc::clone(
                    self.blobs.get((&bytes[key_end..len]).try_get_u32_le().ok()? as usize)?,
                )),
                _ => None,
            };
            let (written, kept) = (
                (&bytes[7..]).get_uint_le(6),
                keep(ITEM_HEADER..if blob.is_some() { key_end } else { len }),
            );
            Some((
                Item {
                    bytes: kept,
                    key_len: key.len() as u16,
                    is_tombstone: kind == kind::TOMBSTONE,
                    written,
                    blob,
                },
                len,
            ))
        };
        parse().ok_or_else(|| self.malformed())
    }

    fn malformed(&self) -> Error {
        Error::corrupt(&self.file.stored.path, "one of its items is malformed")
    }

    /// The item or tombstone of `key`, whose hash is in `probe`.
    pub fn get(&self, key: &[u8], probe: &Probe) -> Result<Option<Item>> {
        let group = &self.groups[self.group_of(key)];
        let index = self.index(group, true)?;
        if !probe.passes(&index.filter) {
            return Ok(None);
        }
        let block = self.block(group, &index, index.block_of(key))?;
        let mut rest = &block[..];
        while !rest.is_empty() {
            let (found, len) = key_and_len(rest).ok_or_else(|| self.malformed())?;
            if found == key {
                return Ok(Some(self.item(rest, |range| joined(&rest[range], &[]))?.0));
            }
            rest = &rest[len..];
        }
        Ok(None)
    }

    /// The items from the block that `start` is in, on.
    pub fn items_near(
        self: Arc<Self>,
        start: Bound<&[u8]>,
    ) -> impl Iterator<Item = Result<Item>> + Send + use<> {
        let mut seek = match start {
            Bound::Included(key) | Bound::Excluded(key) => Some(key.to_vec()),
            Bound::Unbounded => None,
        };
        let mut next_group = seek.as_ref().map_or(0, |key| self.group_of(key));
        let (mut index, mut next_block, mut rest) = (Index::default(), 0, Bytes::new());
        let mut advance = move || {
            while rest.is_empty() {
                if next_block == index.blocks.len() {
                    let Some(group) = self.groups.get(next_group) else { return Ok(None) };
                    index = self.index(group, seek.is_some())?.into_owned();
                    (next_group, next_block) =
                        (next_group + 1, seek.take().map_or(0, |key| index.block_of(&key)));
                }
                rest = self.block(&self.groups[next_group - 1], &index, next_block)?.into();
                next_block += 1;
            }
            let (item, len) = self.item(&rest, |range| rest.slice(range))?;
            rest.advance(len);
            Ok(Some(item))
        };
        std::iter::from_fn(move || advance().transpose())
    }
}

/// The key and whole length of the item at the start of `bytes`.
#[inline]
fn key_and_len(bytes: &[u8]) -> Option<(&[u8], usize)> {
    let mut header = bytes.get(..ITEM_HEADER)?;
    let (key_len, value_len) = (usize::from(header.get_u16_le()), header.get_u32_le() as usize);
    let len = ITEM_HEADER + key_len + value_len;
    Some((&bytes.get(ITEM_HEADER..len)?[..key_len], len))
}
