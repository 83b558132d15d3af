//! An immutable file of records sorted by hash, and the checked reads of its parts.
//!
//! ```text
//! header | group … | trailer: record count, nonce and directory, in an envelope | trailer length
//! ```

use std::os::unix::fs::FileExt;
use std::sync::Arc;

use emberkv_api::{AtPath, Error, Result};
use serde::{Deserialize, Serialize};

use super::envelope::{self, Magic};
use super::files::{Files, StoredFile, file_name};
use super::group::{Group, Page};
use super::index::RunIndex;
use super::pages::Mapping;
use crate::budget::Charge;

pub(super) const MAGIC: &Magic = b"emberRUN";

/// What the catalog knows of a run.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct RunRecord {
    pub id: u64,
    pub bytes: u64,
    /// A random number that ties the file, and each page in it, to this entry.
    pub nonce: u32,
}

pub(crate) struct Run {
    pub file: Arc<StoredFile>,
    pub record: RunRecord,
    pub records: u64,
    pub(super) groups: Vec<Group>,
    pub(super) index: RunIndex,
    pub(super) mapping: Mapping,
    _directory: Charge,
}

/// The checksum of a page. It depends on the page's place, so a page from elsewhere fails it.
#[inline(always)]
pub(super) fn page_crc(nonce: u32, offset: u64, records: &[u8]) -> u32 {
    crc32fast::hash(records) ^ nonce ^ offset as u32
}

impl Run {
    pub(super) fn new(
        file: StoredFile,
        record: RunRecord,
        records: u64,
        groups: Vec<Group>,
    ) -> Self {
        let charge = Charge::new(&file.files.budget);
        charge.set(size_of_val(&*groups) + RunIndex::bytes_for(&groups));
        let (file, index) = (Arc::new(file), RunIndex::new(&groups));
        Self {
            file,
            record,
            records,
            groups,
            index,
            mapping: Mapping::default(),
            _directory: charge,
        }
    }

    pub(super) fn trailer(records: u64, nonce: u32, groups: &[Group]) -> Vec<u8> {
        let payload =
            [&records.to_le_bytes(), &nonce.to_le_bytes()[..], bytemuck::cast_slice(groups)];
        let mut trailer = envelope::seal(MAGIC, &payload.concat());
        trailer.extend_from_slice(&(trailer.len() as u64).to_le_bytes());
        trailer
    }

    pub fn open(file: StoredFile, record: RunRecord) -> Result<Self> {
        let damaged = |cause: &str| Error::corrupt(&file.path, cause);
        let bytes = file.file.metadata().at(&file.path)?.len();
        if bytes != record.bytes || bytes < 20 {
            return Err(damaged(&format!("it has {bytes} bytes instead of {}", record.bytes)));
        }
        let (mut header, mut length) = ([0; 12], [0; 8]);
        read(&file, &mut header, 0)?;
        read(&file, &mut length, bytes - 8)?;
        // A directory is far smaller than its groups, so a wrong length cannot ask for much.
        let length = u64::from_le_bytes(length);
        if length > (bytes / 512 + 256).min(bytes - 20) {
            return Err(damaged("its trailer has an impossible length"));
        }
        let mut trailer = vec![0; length as usize];
        read(&file, &mut trailer, bytes - 8 - length)?;
        let payload = envelope::unseal(&file.path, MAGIC, &trailer)?;
        if header[..] != envelope::header(MAGIC) {
            return Err(damaged("its header is wrong"));
        }
        let (records, groups) = parse_trailer(payload, record.nonce, bytes - 8 - length)
            .ok_or_else(|| damaged("it is not the run that the catalog lists"))?;
        Ok(Self::new(file, record, records, groups))
    }

    pub(super) fn read(&self, into: &mut [u8], offset: u64) -> Result<()> {
        read(&self.file, into, offset)
    }

    pub(super) fn read_index(&self, group: &Group, into: &mut [u8]) -> Result<()> {
        self.read(into, group.index_offset())?;
        self.check_index(group, into)
    }

    pub(super) fn check_index(&self, group: &Group, index: &[u8]) -> Result<()> {
        let starts = group.parts(index).0.iter().map(|fence| u32::from(fence.start));
        if crc32fast::hash(index) == group.index_crc && starts.chain([group.data_bytes]).is_sorted()
        {
            return Ok(());
        }
        Err(self.damaged("index", group.index_offset()))
    }

    /// Checks the page at the start of `bytes`, and returns the length of its records.
    #[inline(always)]
    pub(super) fn check_page(&self, page: &Page, bytes: &[u8]) -> Result<usize> {
        match bytes[..page.bytes as usize].split_last_chunk() {
            Some((records, crc))
                if page_crc(self.record.nonce, page.offset, records)
                    == u32::from_le_bytes(*crc) =>
            {
                Ok(records.len())
            }
            _ => Err(self.damaged("page", page.offset)),
        }
    }

    #[cold]
    pub(super) fn damaged(&self, part: &str, offset: u64) -> Error {
        Error::corrupt(&self.file.path, format!("the {part} at byte {offset} fails its check"))
    }
}

impl RunRecord {
    /// Opens the run that a tag has in `dir`, as a new run of the store.
    pub fn link(self, dir: &std::path::Path, files: &Arc<Files>) -> Result<Arc<Run>> {
        let file = files.link(&dir.join(file_name(self.id)))?;
        let record = Self { id: file.id, ..self };
        Run::open(file, record).map(Arc::new)
    }

    pub fn open(self, files: &Arc<Files>) -> Result<Arc<Run>> {
        Run::open(files.open(self.id)?, self).map(Arc::new)
    }
}

#[inline(always)]
fn read(file: &StoredFile, into: &mut [u8], offset: u64) -> Result<()> {
    match file.file.read_exact_at(into, offset) {
        Err(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => {
            Err(Error::corrupt(&file.path, "it has been cut short"))
        }
        outcome => outcome.at(&file.path),
    }
}

/// The record count and directory, if they belong to `nonce` and tile the file up to `end`.
fn parse_trailer(payload: &[u8], nonce: u32, end: u64) -> Option<(u64, Vec<Group>)> {
    let (records, rest) = payload.split_first_chunk()?;
    let directory = rest.strip_prefix(&nonce.to_le_bytes())?;
    let groups: Vec<Group> =
        directory.chunks_exact(size_of::<Group>()).map(bytemuck::pod_read_unaligned).collect();
    let tiled = groups.iter().try_fold((12, 0, 0), |expected, group| {
        let sound =
            (group.offset, group.fence_range().start, group.filter_range().start) == expected;
        let end = group.index_offset() + group.index_bytes() as u64;
        (sound && group.pages > 0 && group.blocks > 0)
            .then(|| (end, group.fence_range().end, group.filter_range().end))
    })?;
    (tiled.0 == end && !groups.is_empty()).then_some((u64::from_le_bytes(*records), groups))
}
