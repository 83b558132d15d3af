//! Choosing what leaves the hot tier, and packing what stays.
//!
//! An entry's score is its decayed hits × the cost of a miss ÷ its bytes. Hits take 16 values and
//! kinds a few, so a histogram gives the exact cut-off without sorting or sampling. The lowest
//! third or more goes at once: the dirty ones make one sorted run, and the index is rebuilt in one sweep.

use super::index::{ENTRY_BYTES, MOST_HITS};
use super::{Entry, Handle, Hot, KINDS, Sizes};
use crate::budget::Policy;

/// What it costs to fetch a row again, in nanoseconds: a page read from the OS cache.
const ROW_MISS_COST: u64 = 500;
/// What it costs to learn again that a key has no row: a probe of each run's filter.
const ABSENT_MISS_COST: u64 = 50;
/// Hit counters halve once in so many evictions, which is about one turnover of the tier.
const EVICTIONS_PER_DECAY: u64 = 4;

const CELLS: usize = KINDS * (MOST_HITS as usize + 1);
const ALL: u32 = 1 << 16;

fn cell(entry: &Entry) -> usize {
    (entry.hits as usize * KINDS + entry.handle.kind()) % CELLS
}

/// A decision on which entries go. It holds until the hot tier next changes.
pub(crate) struct Eviction<'a> {
    survivors: &'a mut [Entry],
    bytes: usize,
    room: usize,
}

impl Hot {
    /// What `rows` fetched rows and `absent` fruitless lookups cost, in nanoseconds.
    pub fn miss_cost(rows: usize, absent: usize) -> u64 {
        rows as u64 * ROW_MISS_COST + absent as u64 * ABSENT_MISS_COST
    }

    /// Plans to live in `bytes`, a third of them free, with room for `room` more keys. It fills
    /// `dirty` with the entries that go and are dirty.
    #[inline(always)]
    pub fn plan_eviction<'a>(
        &self,
        (bytes, room): (usize, usize),
        policy: Policy,
        dirty: &mut Vec<Entry>,
        survivors: &'a mut Vec<Entry>,
    ) -> Eviction<'a> {
        let mut counts = [0usize; CELLS];
        self.index.for_each_lane(|entry, used| counts[cell(&entry)] += usize::from(used));
        let size = |cell: usize| ENTRY_BYTES + self.slabs[cell % KINDS].row_bytes();
        let score = |cell: usize| {
            if policy == Policy::Lru {
                return u64::from(cell >= KINDS);
            }
            let cost = if cell.is_multiple_of(KINDS) { ABSENT_MISS_COST } else { ROW_MISS_COST };
            (2 * (cell / KINDS) as u64 + 1) * (cost << 20) / size(cell) as u64
        };
        let mut cells: Vec<_> = (0..CELLS).filter(|&cell| counts[cell] > 0).collect();
        cells.sort_by_key(|&cell| std::cmp::Reverse(score(cell)));

        let headroom = self.bytes_of(self.with_room(Sizes::default(), room));
        let usable = bytes.saturating_sub(headroom).min(self.bytes_of(self.lens()) * 9 / 8);
        // Where rows only stream through, more of them go at once, which makes fewer runs.
        let reused: usize = (2 * KINDS..CELLS).map(|cell| counts[cell] * size(cell)).sum();
        let mut left = reused.clamp(usable / 4, usable * 2 / 3);
        // For each kind and hit count, the share of `ALL` that goes.
        let mut shares = [ALL; CELLS];
        for cell in cells {
            let held = counts[cell] * size(cell);
            shares[cell] =
                ((held.saturating_sub(left) as f64 / held as f64) * f64::from(ALL)) as u32;
            left = left.saturating_sub(held);
        }
        // The share is a different set of keys each time.
        let multiplier = (2 * self.evictions + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        self.index.split(
            [dirty, survivors],
            #[inline(always)]
            |entry| {
                let goes =
                    ((entry.hash.wrapping_mul(multiplier) >> 48) as u32) < shares[cell(entry)];
                [goes & entry.handle.is_dirty(), !goes]
            },
        );
        if policy == Policy::Lru {
            survivors.iter_mut().for_each(|entry| entry.hits = 0);
        }
        Eviction { survivors, bytes, room }
    }

    /// Keeps only the survivors of `eviction`.
    #[inline(always)]
    pub fn evict(&mut self, eviction: Eviction<'_>) {
        let mut survivors = Sizes::default();
        let mut kept: [Vec<u64>; KINDS] =
            std::array::from_fn(|kind| vec![0; self.slabs[kind].capacity() / 64 + 1]);
        for Entry { handle, .. } in &*eviction.survivors {
            survivors[handle.kind()] += 1;
            kept[handle.kind()][handle.slot() / 64] |= 1 << (handle.slot() % 64);
        }
        survivors[0] = eviction.survivors.len();
        let capacities = self.next_capacities(survivors, &eviction);

        // A survivor beyond the new end of its slab moves into the next hole before it.
        let mut next_word = [0; KINDS];
        for Entry { handle, .. } in &mut *eviction.survivors {
            let kind = handle.kind();
            if handle.slot() >= survivors[kind] {
                let (words, word) = (&mut kept[kind], &mut next_word[kind]);
                while words[*word] == u64::MAX {
                    *word += 1;
                }
                let hole = *word * 64 + words[*word].trailing_ones() as usize;
                words[*word] |= 1 << (hole % 64);
                self.slabs[kind].copy(handle.slot(), hole);
                *handle = Handle::new(kind, hole).dirty(handle.is_dirty());
            }
        }
        self.index.refill(capacities[0], eviction.survivors);
        for kind in 1..KINDS {
            self.slabs[kind].packed(survivors[kind]);
            self.slabs[kind].resize(capacities[kind]);
        }
        self.survivors = survivors;
        self.evictions += 1;
        if self.evictions.is_multiple_of(EVICTIONS_PER_DECAY) {
            self.index.decay();
        }
    }

    /// Shares out the free bytes as the index and the slabs have lately been filling.
    fn next_capacities(&self, survivors: Sizes, eviction: &Eviction<'_>) -> Sizes {
        let (lens, held) = (self.lens(), self.capacities());
        let needed = self.with_room(survivors, eviction.room);
        let inflow: Sizes =
            std::array::from_fn(|kind| lens[kind].saturating_sub(self.survivors[kind]));
        let free = eviction.bytes.saturating_sub(self.bytes_of(needed));
        let scale = free as f64 / self.bytes_of(inflow).max(1) as f64;
        let planned: Sizes = std::array::from_fn(|kind| {
            (needed[kind] + (inflow[kind] as f64 * scale) as usize)
                .min(Handle::SLOTS / 2)
                .max(needed[kind])
        });
        // Pages that are given back must be faulted in again, so a near miss is left alone.
        let near = |kind: usize| {
            held[kind] >= needed[kind]
                && planned[kind].abs_diff(held[kind]) * self.unit_bytes(kind) <= eviction.bytes / 32
        };
        if self.bytes() <= eviction.bytes + eviction.bytes / 64 && (0..KINDS).all(near) {
            held
        } else {
            planned
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_entries_with_the_fewest_hits_per_byte_go() {
        let mut hot = Hot::new(&[4, 60]);
        let [mut dirty, mut others] = [Vec::new(), Vec::new()];
        hot.grow(3000, &mut others);
        // Small rows with few hits are worth more than large ones with a few more.
        let groups = [(1, 2), (2, 3), (2, 15)];
        for n in 0..3000u64 {
            let (kind, hits) = groups[n as usize % 3];
            let handle = hot.take(kind).dirty(true);
            hot.row_mut(handle).fill(n as f32);
            hot.index.insert(Entry { hash: n.wrapping_mul(0x2545_f491_4f6c_dd1d), handle, hits });
        }
        hot.evict(hot.plan_eviction(
            (hot.bytes_of(hot.lens()), 0),
            Policy::Cost,
            &mut dirty,
            &mut others,
        ));

        let mut left = [0; 3];
        hot.list_dirty(&mut dirty);
        for entry in dirty {
            let n = hot.row(entry.handle)[3] as u64;
            assert_eq!(entry.hash, n.wrapping_mul(0x2545_f491_4f6c_dd1d));
            left[n as usize % 3] += 1;
        }
        std::assert_matches!(left, [1000, 200..400, 1000]);
    }
}
