//! What a run keeps in memory so that a miss is one page read: its fences and its filters.
//!
//! Both are loaded on first use, if the budget has room. A stack's oldest run has most of the
//! keys, and its filters help only with keys that are new, so they wait until those are common.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::AtomicIsize;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::Pod;
use emberkv_api::Result;

use super::group::{Block, Fence, Group, prefix};
use super::run::Run;
use crate::budget::Charge;
use crate::region::Region;

/// The share of the budget, in percent, up to which a stack's oldest run may load its index.
/// Younger runs are asked more often for their size, so they may go further.
const OLDEST_SHARE: usize = 50;
const YOUNG_SHARE: usize = 65;
/// The oldest run's filters are loaded when over one read in so many finds nothing.
const TOLERATED_WASTE: isize = 16;
/// Each range of this many to a group names the group that it starts in.
const RANGES_PER_GROUP: usize = 4;

type Resident<T> = OnceLock<(Region<T>, Charge)>;

type Loaded<'a> = (&'a [Fence], Option<&'a [Block]>);

pub(super) struct RunIndex {
    ranges: Vec<u32>,
    fences: Resident<Fence>,
    filters: Resident<Block>,
    /// Rises with each read that finds nothing, and falls slowly with the others.
    waste: AtomicIsize,
}

impl RunIndex {
    pub fn new(groups: &[Group]) -> Self {
        let count = (groups.len() * RANGES_PER_GROUP) as u64;
        let group_at = |range: u64| last_reached(groups, ((range << 32) / count) as u32) as u32;
        let (fences, filters, waste) = Default::default();
        Self { ranges: (0..count).map(group_at).collect(), fences, filters, waste }
    }

    pub fn bytes_for(groups: &[Group]) -> usize {
        groups.len() * RANGES_PER_GROUP * size_of::<u32>()
    }

    pub fn record_reads(&self, reads: usize, found: usize) {
        let change = (reads - found) as isize * TOLERATED_WASTE - reads as isize;
        self.waste.store((self.waste.load(Relaxed) + change).max(0), Relaxed);
    }
}

fn last_reached(groups: &[Group], hash_prefix: u32) -> usize {
    groups.partition_point(|group| prefix(group.floor) <= hash_prefix).saturating_sub(1)
}

impl Run {
    /// The group that holds `hash` if any does.
    #[inline(always)]
    pub(super) fn group_of(&self, hash: u64) -> usize {
        let ranges = &self.index.ranges;
        let mut at =
            ranges[((u64::from(prefix(hash)) * ranges.len() as u64) >> 32) as usize] as usize;
        let last = self.groups.len() - 1;
        let is_later = |at: usize| (at < last) & (self.groups[last.min(at + 1)].floor <= hash);
        at += usize::from(is_later(at));
        if is_later(at) { last_reached(&self.groups, prefix(hash)) } else { at }
    }

    /// Where a group's hashes end. The last group is taken to reach to the end of its shard.
    #[inline(always)]
    pub(super) fn end_prefix(&self, group: usize) -> u32 {
        self.groups.get(group + 1).map_or(u32::MAX, |next| prefix(next.floor))
    }

    /// All fences, and all filters if they are needed. `None` if the budget lacks room for that.
    pub(super) fn resident_index(&self, oldest: bool) -> Result<Option<Loaded<'_>>> {
        let share = if oldest { OLDEST_SHARE } else { YOUNG_SHARE };
        let fences = self.load(&self.index.fences, share, Group::fence_range, |group, index| {
            group.parts(index).0
        })?;
        let Some(fences) = fences else { return Ok(None) };
        let wasteful =
            self.index.waste.load(Relaxed) > TOLERATED_WASTE * (16 + self.groups.len() as isize);
        let needed = !oldest || wasteful || self.index.filters.get().is_some();
        let filters = needed.then(|| {
            self.load(&self.index.filters, share, Group::filter_range, |group, index| {
                group.parts(index).1
            })
        });
        // Without its filters, reading the page is still no dearer than reading a group's index.
        Ok(Some((fences, filters.transpose()?.flatten())))
    }

    fn load<'a, T: Pod>(
        &self,
        resident: &'a Resident<T>,
        share: usize,
        range: fn(&Group) -> Range<usize>,
        part: for<'i> fn(&Group, &'i [u8]) -> &'i [T],
    ) -> Result<Option<&'a [T]>> {
        if resident.get().is_none() {
            let len = self.groups.last().map_or(0, |last| range(last).end);
            let charge =
                self.file.stored.files.budget.charge_run_index(len * size_of::<T>(), share);
            let Some(charge) = charge else { return Ok(None) };
            let (mut all, mut index) = (Region::new(len), Vec::new());
            for group in &self.groups {
                index.resize(group.index_bytes(), 0);
                self.read_index(group, &mut index)?;
                all[range(group)].copy_from_slice(part(group, &index));
            }
            let _ = resident.set((all, charge));
        }
        Ok(resident.get().map(|(all, _)| &all[..]))
    }
}
