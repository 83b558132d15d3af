//! The flat map from a key's hash to its row's slot and hit counter.
//!
//! A bucket is one cache line of five entries, and a full one spills into the next. An entry
//! never moves except in [`Index::refill`], so its [`Place`] can be kept for a batch. Buckets are
//! chosen by the low half of the hash, because runs, and so scans, are ordered by the high half.

use bytemuck::{Pod, Zeroable};

use crate::region::{Region, prefetch};

const LANES: usize = 5;
/// Entries per bucket in a full index, which makes 16 bytes an entry.
const FILL: usize = 4;
pub(super) const ENTRY_BYTES: usize = size_of::<Bucket>() / FILL;
pub(super) const MOST_HITS: u32 = 15;

const LEN_SHIFT: u32 = 24;
const SPILLED: u32 = 1 << 31;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct Bucket {
    hashes: [u64; LANES],
    handles: [Handle; LANES],
    /// Four bits of hits per lane, then the number of lanes in use, then [`SPILLED`].
    state: u32,
}

impl Bucket {
    #[inline(always)]
    fn len(&self) -> usize {
        (self.state >> LEN_SHIFT & 7) as usize
    }

    #[inline(always)]
    fn hits(&self, lane: usize) -> u32 {
        self.state >> (4 * lane) & MOST_HITS
    }

    #[inline(always)]
    fn entry(&self, lane: usize) -> Entry {
        Entry { hash: self.hashes[lane], handle: self.handles[lane], hits: self.hits(lane) }
    }
}

/// Where a row is: a slot of the slab for its kind. Kind 0 is a key known to have no row, and
/// kind `k` is the table's `k`-th width.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct Handle(u32);

impl Handle {
    pub const ABSENT: Self = Self(0);
    pub const SLOTS: usize = 1 << 28;

    #[inline(always)]
    pub fn new(kind: usize, slot: usize) -> Self {
        Self((slot << 4 | kind << 1) as u32)
    }

    #[inline(always)]
    pub fn kind(self) -> usize {
        (self.0 >> 1 & 7) as usize
    }

    #[inline(always)]
    pub fn slot(self) -> usize {
        (self.0 >> 4) as usize
    }

    /// Whether the cold tier has yet to hear of the entry's last change.
    #[inline(always)]
    pub fn is_dirty(self) -> bool {
        self.0 & 1 != 0
    }

    #[inline(always)]
    pub fn dirty(self, dirty: bool) -> Self {
        Self(self.0 & !1 | u32::from(dirty))
    }
}

#[derive(Clone, Copy, Zeroable)]
pub(crate) struct Entry {
    pub hash: u64,
    pub handle: Handle,
    pub hits: u32,
}

/// A bucket and a lane in it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Place(u32);

pub(crate) struct Index {
    buckets: Region<Bucket>,
    len: usize,
}

impl Index {
    pub fn new(capacity: usize) -> Self {
        Self { buckets: Region::new(capacity.div_ceil(FILL).max(1)), len: 0 }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn capacity(&self) -> usize {
        self.buckets.len() * FILL
    }

    #[inline(always)]
    fn home(&self, hash: u64) -> usize {
        ((u64::from(hash as u32) * self.buckets.len() as u64) >> 32) as usize
    }

    #[inline(always)]
    fn after(&self, bucket: usize) -> usize {
        if bucket + 1 == self.buckets.len() { 0 } else { bucket + 1 }
    }

    #[inline(always)]
    pub fn prefetch(&self, hash: u64) {
        prefetch(&self.buckets, self.home(hash));
    }

    /// Finds an entry and counts a hit on it.
    #[inline(always)]
    pub fn hit(&mut self, hash: u64) -> Option<Place> {
        let mut at = self.home(hash);
        loop {
            let bucket = &mut self.buckets[at];
            let equal = (0..LANES)
                .fold(0u32, |lanes, lane| lanes | u32::from(bucket.hashes[lane] == hash) << lane);
            let lane = equal.trailing_zeros() as usize;
            if lane < bucket.len() {
                bucket.state += u32::from(bucket.hits(lane) < MOST_HITS) << (4 * lane);
                return Some(Place((at << 3 | lane) as u32));
            }
            if bucket.state & SPILLED == 0 {
                return None;
            }
            at = self.after(at);
        }
    }

    /// Adds an entry that is not there. The index must be below its capacity.
    #[inline(always)]
    pub fn insert(&mut self, entry: Entry) -> Place {
        let mut at = self.home(entry.hash);
        loop {
            let bucket = &mut self.buckets[at];
            let lane = bucket.len();
            if lane < LANES {
                (bucket.hashes[lane], bucket.handles[lane]) = (entry.hash, entry.handle);
                bucket.state += 1 << LEN_SHIFT | entry.hits << (4 * lane);
                self.len += 1;
                return Place((at << 3 | lane) as u32);
            }
            bucket.state |= SPILLED;
            at = self.after(at);
        }
    }

    #[inline(always)]
    pub fn handle(&mut self, place: Place) -> &mut Handle {
        &mut self.buckets[(place.0 >> 3) as usize].handles[(place.0 & 7) as usize]
    }

    /// Calls `visit` for every lane, with whether it holds an entry or just stale bits.
    #[inline(always)]
    pub fn for_each_lane(&self, mut visit: impl FnMut(Entry, bool)) {
        for bucket in self.buckets.iter() {
            (0..LANES).for_each(|lane| visit(bucket.entry(lane), lane < bucket.len()));
        }
    }

    pub fn for_each_handle(&mut self, mut visit: impl FnMut(&mut Handle)) {
        for bucket in self.buckets.iter_mut() {
            let len = bucket.len();
            bucket.handles[..len].iter_mut().for_each(&mut visit);
        }
    }

    /// Halves every hit counter.
    pub fn decay(&mut self) {
        const COUNTERS: u32 = (1 << (4 * LANES)) - 1;
        for bucket in self.buckets.iter_mut() {
            bucket.state = bucket.state & !COUNTERS | bucket.state >> 1 & 0x77777;
        }
    }

    /// Makes the lists hold the entries that `picks` says. That is unpredictable, so no branch
    /// depends on it.
    #[inline(always)]
    pub fn split(&self, mut lists: [&mut Vec<Entry>; 2], picks: impl Fn(&Entry) -> [bool; 2]) {
        const CHUNK: usize = 64;
        lists.iter_mut().for_each(|list| list.clear());
        let mut staged = [[Entry::zeroed(); 512]; 2];
        for buckets in self.buckets.chunks(CHUNK) {
            let mut lens = [0; 2];
            for bucket in buckets {
                for lane in 0..LANES {
                    let (entry, used) = (bucket.entry(lane), lane < bucket.len());
                    let picked = picks(&entry);
                    for list in 0..2 {
                        staged[list][lens[list] % 512] = entry;
                        lens[list] += usize::from(used & picked[list]);
                    }
                }
            }
            (0..2).for_each(|list| lists[list].extend_from_slice(&staged[list][..lens[list]]));
        }
    }

    /// Makes the index hold just `entries`, with room for `capacity`.
    #[inline(always)]
    pub fn refill(&mut self, capacity: usize, entries: &[Entry]) {
        self.buckets.resize(capacity.div_ceil(FILL).max(1));
        self.buckets.iter_mut().for_each(|bucket| bucket.state = 0);
        self.len = 0;
        for &entry in entries {
            self.insert(entry);
        }
    }
}
