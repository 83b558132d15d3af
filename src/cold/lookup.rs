//! Finds many hashes at once in a stack of runs.
//!
//! Each step runs over all the hashes before the next begins, so cache misses overlap, each page
//! is read once, and reads that have to go to the disk are issued together.

use std::sync::Arc;

use emberkv_api::Result;

use super::group::Probe;
use super::pages::{self, Request, at_least};
use super::record::{Record, Shape};
use super::run::Run;

/// The share of the budget, in percent, up to which a stack's oldest run may load its index.
/// Younger runs are asked more often for their size, so they may go further.
const OLDEST_INDEX_SHARE: usize = 50;
const YOUNG_INDEX_SHARE: usize = 65;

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

    /// Gives `found` the tag and newest record, which may be a tombstone, of each wanted hash.
    #[inline(always)]
    pub fn search(
        &mut self,
        runs: &[Arc<Run>],
        shape: &Shape,
        mut found: impl FnMut(u32, Record<'_>),
    ) -> Result<()> {
        for (age, run) in runs.iter().enumerate() {
            if self.wanted.is_empty() {
                break;
            }
            let share = if age + 1 == runs.len() { OLDEST_INDEX_SHARE } else { YOUNG_INDEX_SHARE };
            self.pages.clear();
            match run.resident_index(share)? {
                Some(index) => self.locate_in_memory(run, index),
                None => self.locate_on_disk(run)?,
            }
            if self.read_pages(run, shape, &mut found)? > 0 {
                self.wanted.retain(|wanted| wanted.tag != FOUND);
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn locate_in_memory(&mut self, run: &Run, index: &[u8]) {
        self.passed.resize(self.wanted.len(), [0; 3]);
        let (mut group_at, mut count) = (0, 0);
        for (at, wanted) in self.wanted.iter().enumerate() {
            group_at = group_of(run, wanted.hash, group_at);
            let group = &run.groups[group_at];
            self.passed[count] = [at as u32, group_at as u32, 0];
            count +=
                usize::from(group.may_hold(&index[group.index_before as usize..], &wanted.probe));
        }
        for [at, group_at, guess] in &mut self.passed[..count] {
            let (group, hash) = (&run.groups[*group_at as usize], self.wanted[*at as usize].hash);
            let end = end_hash(run, *group_at as usize);
            *guess = group.guess_page(&index[group.index_before as usize..], hash, end) as u32;
        }
        self.pages.extend(self.passed[..count].iter().map(|&[at, group_at, guess]| {
            let (group, hash) = (&run.groups[group_at as usize], self.wanted[at as usize].hash);
            (at, group.page(&index[group.index_before as usize..], hash, guess as usize))
        }));
    }

    fn locate_on_disk(&mut self, run: &Run) -> Result<()> {
        let (mut group_at, mut loaded) = (0, None);
        for (at, wanted) in self.wanted.iter().enumerate() {
            group_at = group_of(run, wanted.hash, group_at);
            let group = &run.groups[group_at];
            let index = at_least(&mut self.buffer, group.index_bytes());
            if loaded.replace(group_at) != Some(group_at) {
                run.read_index(group, index)?;
            }
            if group.may_hold(index, &wanted.probe) {
                let guess = group.guess_page(index, wanted.hash, end_hash(run, group_at));
                self.pages.push((at as u32, group.page(index, wanted.hash, guess)));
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
                let malformed = || run.damaged("page", page.offset);
                let mut record =
                    shape.read(bytes, &mut at, page.first_hash).ok_or_else(malformed)?;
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

/// The group that could hold `hash`, which is `from` or a later one.
#[inline(always)]
fn group_of(run: &Run, hash: u64, from: usize) -> usize {
    let reached = |at: usize| run.groups.get(at).is_some_and(|group| group.first_hash <= hash);
    let (mut at, mut stride) = (from, 4);
    while reached(at + stride) {
        at += stride;
        stride *= 2;
    }
    while stride > 1 {
        stride /= 2;
        at += usize::from(reached(at + stride)) * stride;
    }
    at
}

/// Where a group's hashes end. The last group is taken to reach to the end of its shard.
#[inline(always)]
fn end_hash(run: &Run, group: usize) -> u64 {
    let shard_end = run.groups[group].first_hash | u64::MAX >> super::SHARD_BITS;
    run.groups.get(group + 1).map_or(shard_end, |next| next.first_hash)
}
