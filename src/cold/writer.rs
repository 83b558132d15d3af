//! Writes a run from records that arrive in order of hash.

use std::io::Write;
use std::sync::Arc;

use emberkv_api::{AtPath, Result};

use super::envelope;
use super::files::{Files, StoredFile};
use super::group::{Block, Fence, Group, build_filter, floor, prefix};
use super::record::{Record, Shape, TOMBSTONE};
use super::run::{MAGIC, Run, RunRecord, page_crc};
use crate::budget::Loan;
use crate::region::HUGE_PAGE;

/// A page ends with the record that takes it to this size. A miss reads and checks one page, and
/// each page costs 6 bytes of memory.
const PAGE_BYTES: usize = 384;
/// No page starts this far into a group, so that a fence can say where it does in 16 bits.
const GROUP_BYTES: usize = 64 << 10;
/// Linux caches a file in pieces as large as its writes, and huge ones are the cheapest to map.
/// This is the size of a write when there is no memory for a huge one.
const SMALL_WRITE: usize = 256 << 10;

pub(crate) struct RunWriter<'a> {
    /// `None` in a dry run, which only counts bytes.
    files: Option<&'a Arc<Files>>,
    shape: &'a Shape,
    file: Option<StoredFile>,
    nonce: u32,
    /// The bytes before those in `buffer`.
    written: u64,
    buffer: Vec<u8>,
    /// For a buffer of [`HUGE_PAGE`] bytes.
    loan: Option<Loan<'a>>,
    group_start: usize,
    page_start: usize,
    /// The length of `buffer` at which the next record starts a page.
    page_limit: usize,
    previous: u64,
    records: u64,
    hashes: Vec<u64>,
    fences: Vec<Fence>,
    filter: Vec<Block>,
    groups: Vec<Group>,
}

impl<'a> RunWriter<'a> {
    pub fn new(files: Option<&'a Arc<Files>>, shape: &'a Shape) -> Self {
        let buffer = envelope::header(MAGIC);
        Self {
            files,
            shape,
            file: None,
            nonce: fastrand::u32(..),
            written: 0,
            group_start: buffer.len(),
            page_start: buffer.len(),
            page_limit: 0,
            buffer,
            loan: None,
            previous: 0,
            records: 0,
            hashes: Vec::new(),
            fences: Vec::new(),
            filter: Vec::new(),
            groups: Vec::new(),
        }
    }

    #[inline(always)]
    pub fn copy(&mut self, record: Record<'_>) -> Result<()> {
        self.begin(record.hash, record.kind)?;
        self.buffer.extend_from_slice(record.body);
        Ok(())
    }

    #[inline(always)]
    pub fn row(&mut self, hash: u64, kind: usize, row: &[f32]) -> Result<()> {
        self.begin(hash, kind)?;
        self.shape.pack(row, &mut self.buffer);
        Ok(())
    }

    #[inline(always)]
    pub fn tombstone(&mut self, hash: u64) -> Result<()> {
        self.begin(hash, TOMBSTONE)
    }

    #[inline(always)]
    fn begin(&mut self, hash: u64, kind: usize) -> Result<()> {
        assert!(hash > self.previous || self.records == 0, "records arrive in order of hash");
        if self.buffer.len() >= self.page_limit
            && (floor(hash) > self.previous || self.records == 0)
        {
            self.start_page(floor(hash))?;
        }
        Shape::begin(kind, hash - self.previous, &mut self.buffer);
        self.previous = hash;
        self.records += 1;
        self.hashes.push(hash);
        Ok(())
    }

    fn start_page(&mut self, floor: u64) -> Result<()> {
        self.end_page();
        if self.buffer.len() - self.group_start >= GROUP_BYTES {
            self.end_group();
            if let Some(files) = self.files.filter(|_| self.groups.len() == 1) {
                self.loan = files.budget.borrow(HUGE_PAGE);
            }
            let step = if self.loan.is_some() { HUGE_PAGE } else { SMALL_WRITE };
            if self.buffer.len() >= step {
                self.write(step)?;
            }
            self.buffer.reserve_exact((step + 2 * GROUP_BYTES).saturating_sub(self.buffer.len()));
            self.group_start = self.buffer.len();
        }
        (self.previous, self.page_start) = (floor, self.buffer.len());
        self.fences.push(Fence {
            prefix: prefix(floor),
            start: (self.page_start - self.group_start) as u16,
        });
        self.page_limit = self.page_start + PAGE_BYTES;
        Ok(())
    }

    fn end_page(&mut self) {
        if !self.fences.is_empty() {
            let offset = self.written + self.page_start as u64;
            let crc = page_crc(self.nonce, offset, &self.buffer[self.page_start..]);
            self.buffer.extend_from_slice(&crc.to_le_bytes());
        }
    }

    fn end_group(&mut self) {
        crate::simd::dispatch(
            #[inline(always)]
            || build_filter(&self.hashes, &mut self.filter),
        );
        let index_start = self.buffer.len();
        self.buffer.extend_from_slice(bytemuck::cast_slice(&self.fences));
        self.buffer.extend_from_slice(bytemuck::cast_slice(&self.filter));
        self.groups.push(Group {
            floor: floor(self.hashes[0]),
            offset: self.written + self.group_start as u64,
            pages_before: self.groups.last().map_or(0, |last| last.fence_range().end as u32),
            blocks_before: self.groups.last().map_or(0, |last| last.filter_range().end as u32),
            data_bytes: (index_start - self.group_start) as u32,
            index_crc: crc32fast::hash(&self.buffer[index_start..]),
            pages: self.fences.len() as u32,
            blocks: self.filter.len() as u32,
        });
        self.hashes.clear();
        self.fences.clear();
    }

    fn write(&mut self, len: usize) -> Result<()> {
        if let Some(files) = self.files {
            let stored = match &mut self.file {
                Some(stored) => stored,
                none => none.insert(files.create()?),
            };
            stored.file.write_all(&self.buffer[..len]).at(&stored.path)?;
        }
        self.written += len as u64;
        self.buffer.drain(..len);
        Ok(())
    }

    /// The run, unless it is empty or dry, and its size. The file is not yet synced.
    pub fn finish(mut self) -> Result<(Option<Arc<Run>>, u64)> {
        if self.records == 0 {
            return Ok((None, 0));
        }
        self.end_page();
        self.end_group();
        self.buffer.extend(Run::trailer(self.records, self.nonce, &self.groups));
        self.write(self.buffer.len())?;
        self.groups.shrink_to_fit();
        let run = self.file.map(|file| {
            let record = RunRecord { id: file.id, bytes: self.written, nonce: self.nonce };
            Arc::new(Run::new(file, record, self.records, self.groups))
        });
        Ok((run, self.written))
    }
}
