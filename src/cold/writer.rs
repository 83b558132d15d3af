//! Writes a run from records that arrive in order of hash.

use std::sync::Arc;

use emberkv_api::Result;

use super::files::Files;
use super::group::{Block, Fence, Group, build_filter, floor, prefix};
use super::record::{Record, Shape, TOMBSTONE};
use super::run::{MAGIC, Run};
use super::run_file::RunOutput;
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
    output: RunOutput<'a>,
    shape: &'a Shape,
    /// For a buffer of [`HUGE_PAGE`] bytes.
    loan: Option<Loan<'a>>,
    /// Where the buffer came from, and goes back to.
    lender: Option<&'a mut Vec<u8>>,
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
        let output = RunOutput::new(files, MAGIC);
        Self {
            shape,
            group_start: output.buffer.len(),
            page_start: output.buffer.len(),
            page_limit: 0,
            output,
            loan: None,
            lender: None,
            previous: 0,
            records: 0,
            hashes: Vec::new(),
            fences: Vec::new(),
            filter: Vec::new(),
            groups: Vec::new(),
        }
    }

    /// Uses the room that `buffer` has, and leaves it what it gains.
    pub fn through(mut self, buffer: &'a mut Vec<u8>) -> Self {
        buffer.clone_from(&self.output.buffer);
        std::mem::swap(buffer, &mut self.output.buffer);
        Self { lender: Some(buffer), ..self }
    }

    #[inline(always)]
    pub fn copy(&mut self, record: Record<'_>) -> Result<()> {
        self.begin(record.hash, record.kind)?;
        self.output.buffer.extend_from_slice(record.body);
        Ok(())
    }

    #[inline(always)]
    pub fn row(&mut self, hash: u64, kind: usize, row: &[f32]) -> Result<()> {
        self.begin(hash, kind)?;
        self.shape.pack(row, &mut self.output.buffer);
        Ok(())
    }

    #[inline(always)]
    pub fn tombstone(&mut self, hash: u64) -> Result<()> {
        self.begin(hash, TOMBSTONE)
    }

    #[inline(always)]
    fn begin(&mut self, hash: u64, kind: usize) -> Result<()> {
        assert!(hash > self.previous || self.records == 0, "records arrive in order of hash");
        if self.output.buffer.len() >= self.page_limit
            && (floor(hash) > self.previous || self.records == 0)
        {
            self.start_page(floor(hash))?;
        }
        Shape::begin(kind, hash - self.previous, &mut self.output.buffer);
        self.previous = hash;
        self.records += 1;
        self.hashes.push(hash);
        Ok(())
    }

    fn start_page(&mut self, floor: u64) -> Result<()> {
        self.end_page();
        if self.output.buffer.len() - self.group_start >= GROUP_BYTES {
            self.end_group();
            if let Some(files) = self.output.files.filter(|_| self.groups.len() == 1) {
                self.loan = files.budget.borrow(HUGE_PAGE);
            }
            let step = if self.loan.is_some() { HUGE_PAGE } else { SMALL_WRITE };
            if self.output.buffer.len() >= step {
                self.output.write(step)?;
            }
            self.output
                .buffer
                .reserve_exact((step + 2 * GROUP_BYTES).saturating_sub(self.output.buffer.len()));
            self.group_start = self.output.buffer.len();
        }
        (self.previous, self.page_start) = (floor, self.output.buffer.len());
        self.fences.push(Fence {
            prefix: prefix(floor),
            start: (self.page_start - self.group_start) as u16,
        });
        self.page_limit = self.page_start + PAGE_BYTES;
        Ok(())
    }

    fn end_page(&mut self) {
        if !self.fences.is_empty() {
            self.output.end_page(self.page_start);
        }
    }

    fn end_group(&mut self) {
        crate::simd::dispatch(
            #[inline(always)]
            || build_filter(&self.hashes, &mut self.filter),
        );
        let index_start = self.output.buffer.len();
        self.output.buffer.extend_from_slice(bytemuck::cast_slice(&self.fences));
        self.output.buffer.extend_from_slice(bytemuck::cast_slice(&self.filter));
        self.groups.push(Group {
            floor: floor(self.hashes[0]),
            offset: self.output.written + self.group_start as u64,
            pages_before: self.groups.last().map_or(0, |last| last.fence_range().end as u32),
            blocks_before: self.groups.last().map_or(0, |last| last.filter_range().end as u32),
            data_bytes: (index_start - self.group_start) as u32,
            index_crc: crc32fast::hash(&self.output.buffer[index_start..]),
            pages: self.fences.len() as u32,
            blocks: self.filter.len() as u32,
        });
        self.hashes.clear();
        self.fences.clear();
    }

    /// The run, unless it is empty or dry, and its size. The file is not yet synced.
    pub fn finish(mut self) -> Result<(Option<Arc<Run>>, u64)> {
        let (mut file, mut bytes) = (None, 0);
        if self.records > 0 {
            self.end_page();
            self.end_group();
            self.groups.shrink_to_fit();
            (file, bytes) = self.output.finish(&Run::directory(self.records, &self.groups))?;
        }
        if let Some(lender) = self.lender {
            *lender = self.output.buffer;
        }
        Ok((file.map(|file| Run::new(file, self.records, self.groups)), bytes))
    }
}
