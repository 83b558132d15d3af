//! A group of a run's pages, and the index that follows them: a fence per page, then a filter.
//!
//! Each group indexes itself, so a writer needs constant memory, and a run whose index does not
//! fit in the budget costs one more small read per miss.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::SHARD_BITS;
use crate::region::prefetch;

/// With six bits set in one 128-bit block, this lets about 1 absent key in 130 through.
const FILTER_BITS_PER_KEY: usize = 12;
/// A guess of a page is nearly always within half this many of the truth.
const NEARBY: usize = 12;

/// A group's entry in the run's directory.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Group {
    /// The floor of its first page.
    pub floor: u64,
    pub offset: u64,
    /// The pages and filter blocks in the groups before this one.
    pub pages_before: u32,
    pub blocks_before: u32,
    pub data_bytes: u32,
    pub index_crc: u32,
    pub pages: u32,
    pub blocks: u32,
}

/// The low bits of a hash that a fence leaves out.
const FLOOR_BITS: u32 = 32 - SHARD_BITS;

/// `hash`, rounded down to what a fence can hold. A page has the hashes from its floor up to the
/// next page's.
#[inline(always)]
pub(super) fn floor(hash: u64) -> u64 {
    hash >> FLOOR_BITS << FLOOR_BITS
}

/// The bits of a floor that its shard does not imply.
#[inline(always)]
pub(super) fn prefix(hash: u64) -> u32 {
    (hash >> FLOOR_BITS) as u32
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub(super) struct Fence {
    pub prefix: u32,
    /// Where the page starts in its group.
    pub start: u16,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub(crate) struct Block([u64; 2]);

/// What a hash sets in, or asks of, any filter.
#[derive(Clone, Copy)]
pub(crate) struct Probe {
    bits: [u64; 2],
    spread: u32,
}

impl Probe {
    /// The hashes of a group share their top bits, so this draws on the low ones.
    #[inline(always)]
    pub fn new(hash: u64) -> Self {
        let three = |from: u32| (0..3).fold(0, |bits, n| bits | 1 << (hash >> (from + 6 * n) & 63));
        let spread = (hash.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32;
        Self { bits: [three(0), three(18)], spread }
    }

    #[inline(always)]
    pub fn passes(&self, filter: &[Block]) -> bool {
        let [low, high] = filter[self.block(filter.len() as u32)].0;
        (self.bits[0] & !low) | (self.bits[1] & !high) == 0
    }

    #[inline(always)]
    fn block(&self, blocks: u32) -> usize {
        ((u64::from(self.spread) * u64::from(blocks)) >> 32) as usize
    }
}

#[inline(always)]
pub(crate) fn build_filter(hashes: &[u64], filter: &mut Vec<Block>) {
    let blocks = (hashes.len() * FILTER_BITS_PER_KEY).div_ceil(128);
    filter.clear();
    filter.resize(blocks, Block::zeroed());
    for probe in hashes.iter().map(|&hash| Probe::new(hash)) {
        let block = &mut filter[probe.block(blocks as u32)];
        let [low, high] = block.0;
        block.0 = [low | probe.bits[0], high | probe.bits[1]];
    }
}

/// A page's place in its run.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Page {
    pub floor: u64,
    pub offset: u64,
    pub bytes: u32,
}

impl Group {
    #[inline(always)]
    fn fence_bytes(&self) -> usize {
        self.pages as usize * size_of::<Fence>()
    }

    #[inline(always)]
    pub fn index_bytes(&self) -> usize {
        self.fence_bytes() + self.blocks as usize * size_of::<Block>()
    }

    pub fn index_offset(&self) -> u64 {
        self.offset + u64::from(self.data_bytes)
    }

    /// The fences and the filter in the bytes of this group's index.
    pub fn parts<'a>(&self, index: &'a [u8]) -> (&'a [Fence], &'a [Block]) {
        let (fences, filter) = index[..self.index_bytes()].split_at(self.fence_bytes());
        (bytemuck::cast_slice(fences), bytemuck::cast_slice(filter))
    }

    /// Where this group's fences lie among those of the whole run.
    #[inline(always)]
    pub fn fence_range(&self) -> Range<usize> {
        self.pages_before as usize..self.pages_before as usize + self.pages as usize
    }

    /// Where this group's filter lies among those of the whole run.
    #[inline(always)]
    pub fn filter_range(&self) -> Range<usize> {
        self.blocks_before as usize..self.blocks_before as usize + self.blocks as usize
    }

    /// The page that `hash` would be in if the hashes up to `end_prefix` were evenly spread.
    #[inline(always)]
    pub fn guess_page(&self, fences: &[Fence], hash: u64, end_prefix: u32) -> usize {
        let from_floor = |to: u32| to.saturating_sub(prefix(self.floor)) as f32;
        let share = from_floor(prefix(hash)) / (from_floor(end_prefix) + 1.0);
        let guess = ((share * self.pages as f32) as u32).min(self.pages - 1) as usize;
        prefetch(fences, guess.saturating_sub(NEARBY / 2));
        prefetch(fences, guess + NEARBY / 2);
        guess
    }

    /// The page that holds `hash` if any does.
    #[inline(always)]
    pub fn page(&self, fences: &[Fence], hash: u64, guess: usize) -> Page {
        let reached = |fence: &Fence| fence.prefix <= prefix(hash);
        let start = guess.saturating_sub(NEARBY / 2).min(fences.len().saturating_sub(NEARBY));
        let nearby = fences[start..].first_chunk::<NEARBY>();
        let count =
            match nearby.map(|near| near.iter().map(|fence| usize::from(reached(fence))).sum()) {
                Some(count @ 1..NEARBY) => start + count,
                _ => fences.partition_point(reached),
            };
        self.page_at(fences, count.saturating_sub(1))
    }

    #[inline(always)]
    pub fn page_at(&self, fences: &[Fence], at: usize) -> Page {
        let Fence { prefix, start } = fences[at];
        let end = fences.get(at + 1).map_or(self.data_bytes, |next| next.start.into());
        Page {
            floor: self.floor & !(u64::MAX >> SHARD_BITS) | u64::from(prefix) << FLOOR_BITS,
            offset: self.offset + u64::from(start),
            bytes: end.saturating_sub(start.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filter_passes_its_keys_and_few_others() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut in_group = || random.u64(..) >> 20;
        let hashes: Vec<_> = (0..2000).map(|_| in_group()).collect();
        let mut filter = Vec::new();
        build_filter(&hashes, &mut filter);
        let passes = |hash| Probe::new(hash).passes(&filter);
        assert!(hashes.into_iter().all(passes));
        assert!((0..100_000).filter(|_| passes(in_group())).count() < 1000);
    }
}
