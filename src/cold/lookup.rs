//! Finds many hashes at once in a stack of runs.
//!
//! Each step runs over all the hashes before the next begins, so cache misses overlap, each page
//! is read once, and reads that have to go to the disk are issued together.

use std::sync::Arc;

use emberkv_api::Result;

use super::group::{Block, Fence, Probe};
use super::pages::{self, Request, at_least};
use super::record::{Record, Shape};
use super::run::Run;

#[derive(Clone, Copy)]
struct Wanted {
    hash: u64,
    probe: Probe,
    /// The caller's number for the hash, or [`FOUND`].
    tag: u32,
}

const FOUND: u32 = u32::MAX;

/// The hashes to look for, and buffers that last from one lookup to the next.
#[derive(Default)]
pub(crate) struct Lookup {
    wanted: Vec<Wanted>,
    /// For each hash that passed a filter: its place in `wanted`, its group and a guess of a page.
    passed: Vec<[u32; 3]>,
    pages: Vec<Request>,
    buffer: Vec<u8>,
}

impl Lookup {
    pub fn clear(&mut self) {
        self.wanted.clear();
    }

    /// Adds a hash above all the earlier ones.
    #[inline(always)]
    pub fn want(&mut self, hash: u64, tag: u32) {
        self.wanted.push(Wanted { hash, probe: Probe::new(hash), tag });
    }

    /// The hash and tag of each that no run has a record of.
    pub fn not_found(&self) -> impl Iterator<Item = (u64, u32)> {
        self.wanted.iter().map(|wanted| (wanted.hash, wanted.tag))
    }

    /// Gives `found` the tag and newest record, which may be a tombstone, of each wanted hash. The rest
    /// stay wanted, for any runs that lie `under` these.
    #[inline(always)]
    pub fn search(
        &mut self,
        runs: &[Arc<Run>],
        under: &[Arc<Run>],
        shape: &Shape,
        mut found: impl FnMut(u32, Record<'_>),
    ) -> Result<()> {
        for (age, run) in runs.iter().enumerate() {
            if self.wanted.is_empty() {
                break;
            }
            let oldest = age + 1 == runs.len() + under.len();
            self.pages.clear();
            match run.resident_index(oldest)? {
                Some((fences, filters)) => self.locate_in_memory(run, fences, filters),
                None => self.locate_on_disk(run)?,
            }
            let count = self.read_pages(run, shape, &mut found)?;
            run.index.record_reads(self.pages.len(), count);
            if count > 0 {
                self.wanted.retain(|wanted| wanted.tag != FOUND);
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn locate_in_memory(&mut self, run: &Run, fences: &[Fence], filters: Option<&[Block]>) {
        self.passed.resize(self.wanted.len(), [0; 3]);
        let mut count = 0;
        for (at, wanted) in self.wanted.iter().enumerate() {
            let group = run.group_of(wanted.hash);
            self.passed[count] = [at as u32, group as u32, 0];
            let filter = filters.map(|all| &all[run.groups[group].filter_range()]);
            count += usize::from(filter.is_none_or(|filter| wanted.probe.passes(filter)));
        }
        for [at, group, guess] in &mut self.passed[..count] {
            let (end, group) = (run.end_prefix(*group as usize), &run.groups[*group as usize]);
            let hash = self.wanted[*at as usize].hash;
            *guess = group.guess_page(&fences[group.fence_range()], hash, end) as u32;
        }
        for &[at, group, guess] in &self.passed[..count] {
            let (group, hash) = (&run.groups[group as usize], self.wanted[at as usize].hash);
            self.pages.push((at, group.page(&fences[group.fence_range()], hash, guess as usize)));
        }
    }

    fn locate_on_disk(&mut self, run: &Run) -> Result<()> {
        let mut loaded = None;
        for (at, wanted) in self.wanted.iter().enumerate() {
            let number = run.group_of(wanted.hash);
            let group = &run.groups[number];
            let index = at_least(&mut self.buffer, group.index_bytes());
            if loaded.replace(number) != Some(number) {
                run.read_index(group, index)?;
            }
            let (fences, filter) = group.parts(index);
            if wanted.probe.passes(filter) {
                let guess = group.guess_page(fences, wanted.hash, run.end_prefix(number));
                self.pages.push((at as u32, group.page(fences, wanted.hash, guess)));
            }
        }
        Ok(())
    }

    /// Returns how many hashes it found.
    #[inline(always)]
    fn read_pages(
        &mut self,
        run: &Run,
        shape: &Shape,
        found: &mut impl FnMut(u32, Record<'_>),
    ) -> Result<usize> {
        let mut count = 0;
        pages::for_each(
            run,
            &self.pages,
            &mut self.buffer,
            #[inline(always)]
            |requests, bytes| {
                let page = &requests[0].1;
                let (records_end, mut at) = (run.check_page(page, bytes)?, 0);
                let malformed = || run.file.damaged("page", page.offset);
                let mut record = shape.read(bytes, &mut at, page.floor).ok_or_else(malformed)?;
                for &(wanted, _) in requests {
                    let wanted = &mut self.wanted[wanted as usize];
                    while record.hash < wanted.hash && at < records_end {
                        record = shape.read(bytes, &mut at, record.hash).ok_or_else(malformed)?;
                    }
                    if record.hash == wanted.hash {
                        found(std::mem::replace(&mut wanted.tag, FOUND), record);
                        count += 1;
                    }
                }
                Ok(())
            },
        )?;
        Ok(count)
    }
}
