//! A group of a run's pages, and the index that follows them: a fence per page, then a filter.
//!
//! Each group indexes itself, so a writer needs constant memory, and a run whose index does not
//! fit in the budget costs one more small read per miss.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use crate::region::prefetch;

/// With six bits set in one 128-bit block, this lets about 1 absent key in 130 through.
const FILTER_BITS_PER_KEY: usize = 12;

/// A group's entry in the run's directory.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Group {
    pub first_hash: u64,
    pub offset: u64,
    /// The bytes of index in the groups before this one.
    pub index_before: u64,
    pub data_bytes: u32,
    pub index_crc: u32,
    pub pages: u32,
    pub blocks: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub(super) struct Fence {
    pub first_hash: u64,
    /// Where the page ends, counted from the start of the group.
    pub end: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub(super) struct Block([u64; 2]);

/// What a hash sets in, or asks of, any filter.
#[derive(Clone, Copy)]
pub(super) struct Probe {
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
    fn block(&self, blocks: u32) -> usize {
        ((u64::from(self.spread) * u64::from(blocks)) >> 32) as usize
    }
}

#[inline(always)]
pub(super) fn build_filter(hashes: &[u64], filter: &mut Vec<Block>) {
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
    pub first_hash: u64,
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

    /// Where this group's index lies among those of the whole run.
    pub fn index_range(&self) -> Range<usize> {
        self.index_before as usize..self.index_before as usize + self.index_bytes()
    }

    #[inline(always)]
    pub fn fences<'a>(&self, index: &'a [u8]) -> &'a [Fence] {
        bytemuck::cast_slice(&index[..self.fence_bytes()])
    }

    #[inline(always)]
    pub fn may_hold(&self, index: &[u8], probe: &Probe) -> bool {
        let at = self.fence_bytes() + probe.block(self.blocks) * size_of::<Block>();
        let [low, high]: [u64; 2] = bytemuck::pod_read_unaligned(&index[at..at + 16]);
        (probe.bits[0] & !low) | (probe.bits[1] & !high) == 0
    }

    /// The page that `hash` would be in if the hashes up to `end_hash` were evenly spread.
    #[inline(always)]
    pub fn guess_page(&self, index: &[u8], hash: u64, end_hash: u64) -> usize {
        let from_first = |hash: u64| (hash.saturating_sub(self.first_hash) >> 1) as i64 as f32;
        let share = from_first(hash) / (from_first(end_hash) + 1.0);
        let guess = ((share * self.pages as f32) as u32).min(self.pages - 1) as usize;
        prefetch(index, guess * size_of::<Fence>());
        guess
    }

    /// The page that holds `hash` if any does, found by walking from page `at`.
    #[inline(always)]
    pub fn page(&self, index: &[u8], hash: u64, mut at: usize) -> Page {
        let fences = self.fences(index);
        while at > 0 && fences[at].first_hash > hash {
            at -= 1;
        }
        while fences.get(at + 1).is_some_and(|next| next.first_hash <= hash) {
            at += 1;
        }
        self.page_at(fences, at)
    }

    #[inline(always)]
    pub fn page_at(&self, fences: &[Fence], at: usize) -> Page {
        let start = at.checked_sub(1).map_or(0, |before| fences[before].end);
        Page {
            first_hash: fences[at].first_hash,
            offset: self.offset + u64::from(start),
            bytes: fences[at].end.saturating_sub(start),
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
        let group = Group { blocks: filter.len() as u32, ..Group::zeroed() };
        let passes = |hash| group.may_hold(bytemuck::cast_slice(&filter), &Probe::new(hash));
        assert!(hashes.into_iter().all(passes));
        assert!((0..100_000).filter(|_| passes(in_group())).count() < 1000);
    }
}
