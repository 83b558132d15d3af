//! An immutable file of rows sorted by hash: groups of pages, and a directory of the groups.

use std::fs::File;
use std::sync::Arc;

use emberkv_api::{Error, Result};

use super::envelope::Magic;
use super::files::StoredFile;
use super::group::{Group, Page};
use super::index::RunIndex;
use super::pages::Mapping;
use super::run_file::{RunFile, RunRecord};
use super::stack::Stacked;
use crate::budget::Charge;

pub(super) const MAGIC: &Magic = b"emberRUN";

pub(crate) struct Run {
    pub file: RunFile,
    pub records: u64,
    pub(super) groups: Vec<Group>,
    pub(super) index: RunIndex,
    pub(super) mapping: Mapping,
    _directory: Charge,
}

impl Stacked for Run {
    fn file(&self) -> &RunFile {
        &self.file
    }

    fn records(&self) -> u64 {
        self.records
    }
}

impl Run {
    pub(super) fn new(file: RunFile, records: u64, groups: Vec<Group>) -> Arc<Self> {
        let (charge, index) = (Charge::new(&file.stored.files.budget), RunIndex::new(&groups));
        charge.set(size_of_val(&*groups) + RunIndex::bytes_for(&groups));
        Arc::new(Self {
            file,
            records,
            groups,
            index,
            mapping: Mapping::default(),
            _directory: charge,
        })
    }

    pub(super) fn directory(records: u64, groups: &[Group]) -> Vec<u8> {
        [&records.to_le_bytes(), bytemuck::cast_slice(groups)].concat()
    }

    pub fn open(opened: (StoredFile, File), record: RunRecord) -> Result<Arc<Self>> {
        let (file, directory, end) = RunFile::open(opened, record, MAGIC)?;
        let malformed = || Error::corrupt(&file.stored.path, "its directory is malformed");
        let (records, groups) = parse_directory(&directory, end).ok_or_else(malformed)?;
        Ok(Self::new(file, records, groups))
    }

    /// The hashes that each group may hold.
    pub fn hash_ranges(&self) -> impl Iterator<Item = std::ops::RangeInclusive<u64>> {
        let lasts = self.groups[1..].iter().map(|next| next.floor - 1).chain([u64::MAX]);
        self.groups.iter().zip(lasts).map(|(group, last)| group.floor..=last)
    }

    pub(super) fn read_index(&self, group: &Group, into: &mut [u8]) -> Result<()> {
        self.file.read(into, group.index_offset())?;
        self.check_index(group, into)
    }

    pub(super) fn check_index(&self, group: &Group, index: &[u8]) -> Result<()> {
        let starts = group.parts(index).0.iter().map(|fence| u32::from(fence.start));
        if crc32fast::hash(index) == group.index_crc && starts.chain([group.data_bytes]).is_sorted()
        {
            return Ok(());
        }
        Err(self.file.damaged("index", group.index_offset()))
    }

    /// Checks the page at the start of `bytes`, and returns the length of its records.
    #[inline(always)]
    pub(super) fn check_page(&self, page: &Page, bytes: &[u8]) -> Result<usize> {
        self.file.check_page(&bytes[..page.bytes as usize], page.offset)
    }
}

/// The record count and groups, if they tile the file up to `end`.
fn parse_directory(directory: &[u8], end: u64) -> Option<(u64, Vec<Group>)> {
    let (records, groups) = directory.split_first_chunk()?;
    let (groups, _) = groups.as_chunks::<{ size_of::<Group>() }>();
    let groups: Vec<Group> =
        groups.iter().map(|group| bytemuck::pod_read_unaligned(group)).collect();
    let tiled = groups.iter().try_fold((12, 0, 0), |expected, group| {
        let sound =
            (group.offset, group.fence_range().start, group.filter_range().start) == expected;
        let end = group.index_offset() + group.index_bytes() as u64;
        (sound && group.pages > 0 && group.blocks > 0)
            .then(|| (end, group.fence_range().end, group.filter_range().end))
    })?;
    (tiled.0 == end && !groups.is_empty()).then_some((u64::from_le_bytes(*records), groups))
}
