//! The hot tier of a keyed table or a lineage cache: a hash map that knows what each of its entries is worth.
//!
//! A hit only bumps a counter. When memory is short, one scan scores every entry and the lowest
//! thirty-second goes. The hits of an evicted key are remembered for a while, so that a key which
//! keeps coming back gets to stay.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU32};

use emberkv_api::Cost;
use hashbrown::HashTable;

use crate::budget::Policy;

/// What a hit adds to a counter, which leaves four bits for halving.
const HIT: u8 = 16;
/// Counters halve each time this many times the cache's size has been put into it.
const TURNOVERS_PER_DECAY: usize = 8;
const GHOSTS_PER_ENTRY: usize = 4;
/// What reading a block costs, and what each byte adds, in nanoseconds.
const READ_NANOS: f32 = 4000.0;
const READ_NANOS_PER_BYTE: f32 = 0.01;

struct Slot<T> {
    value: T,
    hash: u64,
    bytes: u32,
    /// What a miss costs, in nanoseconds.
    cost: f32,
    /// The cache's clock at the last use.
    used: AtomicU32,
    height: u16,
    hits: AtomicU8,
}

/// Part of an evicted key's hash, its hits, and how often counters had been halved by then.
#[derive(Clone, Copy, Default)]
struct Ghost(u16, u8, u8);

pub(crate) struct Cache<T> {
    policy: Policy,
    slots: HashTable<Slot<T>>,
    ghosts: Vec<Ghost>,
    /// The bytes of the values.
    bytes: usize,
    since_decay: usize,
    decays: u8,
    /// Counts insertions.
    clock: u32,
}

/// What it costs to fetch a value of `bytes` again, in nanoseconds.
pub(super) fn miss_nanos(bytes: usize, cost: Cost) -> f32 {
    READ_NANOS + READ_NANOS_PER_BYTE * bytes as f32 + cost.miss.as_secs_f32() * 1e9
}

impl<T> Cache<T> {
    pub fn new(policy: Policy) -> Self {
        Self {
            policy,
            slots: HashTable::new(),
            ghosts: Vec::new(),
            bytes: 0,
            since_decay: 0,
            decays: 0,
            clock: 0,
        }
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }

    pub fn bytes(&self) -> usize {
        self.bytes + self.slots.allocation_size() + size_of_val(&*self.ghosts)
    }

    pub fn values_bytes(&self) -> usize {
        self.bytes
    }

    /// The memory that the next new key would take, beyond its value.
    pub fn growth(&self) -> usize {
        if self.slots.len() == self.slots.capacity() { 2 * self.slots.allocation_size() } else { 0 }
    }

    fn touch(slot: &Slot<T>, clock: u32) {
        slot.hits.store(slot.hits.load(Relaxed).saturating_add(HIT), Relaxed);
        slot.used.store(clock, Relaxed);
    }

    /// Finds a value, and counts a hit on it.
    #[inline]
    pub fn get(&self, hash: u64, is: impl Fn(&T) -> bool) -> Option<&T> {
        let slot = self.slots.find(hash, |slot| slot.hash == hash && is(&slot.value))?;
        Self::touch(slot, self.clock);
        Some(&slot.value)
    }

    /// Finds a value without counting a hit.
    pub fn peek(&self, hash: u64, is: impl Fn(&T) -> bool) -> Option<&T> {
        self.slots.find(hash, |slot| slot.hash == hash && is(&slot.value)).map(|slot| &slot.value)
    }

    /// Adds the value that `make` builds from the one it replaces, which `is` picks out.
    pub fn put(
        &mut self,
        hash: u64,
        is: impl Fn(&T) -> bool,
        bytes: usize,
        cost: Cost,
        make: impl FnOnce(Option<&T>) -> T,
    ) {
        let (miss, clock) = (miss_nanos(bytes, cost), self.clock.wrapping_add(1));
        (self.bytes, self.clock) = (self.bytes + bytes, clock);
        if let Some(slot) = self.slots.find_mut(hash, |slot| slot.hash == hash && is(&slot.value)) {
            self.bytes -= slot.bytes as usize;
            (slot.value, slot.bytes, slot.cost, slot.height) =
                (make(Some(&slot.value)), bytes as u32, miss, cost.height);
            return Self::touch(slot, clock);
        }
        let remembered = match self.ghosts.get(ghost_of(hash, self.ghosts.len())) {
            Some(&Ghost(tag, hits, decays)) if tag == hash as u16 => {
                hits.unbounded_shr(self.decays.wrapping_sub(decays).into())
            }
            _ => 0,
        };
        let (hits, used) = (remembered.saturating_add(HIT).into(), clock.into());
        let slot = Slot {
            value: make(None),
            hash,
            bytes: bytes as u32,
            cost: miss,
            used,
            height: cost.height,
            hits,
        };
        self.slots.insert_unique(hash, slot, |slot| slot.hash);
        self.since_decay += bytes;
        if self.since_decay > TURNOVERS_PER_DECAY * self.bytes {
            (self.since_decay, self.decays) = (0, self.decays.wrapping_add(1));
            self.slots.iter_mut().for_each(|slot| *slot.hits.get_mut() /= 2);
        }
    }

    /// The lower, the sooner it goes.
    fn rank(&self, slot: &Slot<T>) -> u64 {
        let per_byte = slot.cost / (slot.bytes as usize + size_of::<Slot<T>>()) as f32;
        // Scores within a factor of about 1.4 count as equal, and then the older entry goes.
        let rounded = |score: f32| u64::from(score.to_bits() >> 22);
        let recency = u64::from(!self.clock.wrapping_sub(slot.used.load(Relaxed)));
        match self.policy {
            Policy::Cost => rounded(f32::from(slot.hits.load(Relaxed)) * per_byte) << 32 | recency,
            Policy::Lru => recency << 32 | rounded(per_byte),
            Policy::DagHeight => u64::from(!slot.height) << 42 | rounded(per_byte) << 32 | recency,
        }
    }

    /// Evicts at least `bytes` and a thirty-second of the values, of those that `may_go`.
    pub fn evict(&mut self, bytes: usize, may_go: impl Fn(&T) -> bool, mut gone: impl FnMut(&T)) {
        // The cut-off comes from an even sample, so that this needs little memory of its own.
        let stride = self.slots.len() / (1 << 15) + 1;
        let sample = self.slots.iter().step_by(stride).filter(|slot| may_go(&slot.value));
        let mut sample: Vec<_> = sample.map(|slot| (self.rank(slot), slot.bytes)).collect();
        sample.sort_unstable();
        let mut wanted = bytes.max(self.bytes / 32).div_ceil(stride);
        let enough = |&&(_, bytes): &&(u64, u32)| {
            wanted = wanted.saturating_sub(bytes as usize);
            wanted == 0
        };
        let cut_off = sample.iter().find(enough).map_or(u64::MAX, |&(rank, _)| rank);

        let ghosts = GHOSTS_PER_ENTRY * self.slots.len();
        if !(ghosts / 2..=ghosts * 4).contains(&self.ghosts.len()) {
            self.ghosts = vec![Ghost::default(); ghosts];
        }
        let mut slots = std::mem::take(&mut self.slots);
        slots.retain(|slot| {
            let stays = self.rank(slot) > cut_off || !may_go(&slot.value);
            if !stays {
                gone(&slot.value);
                self.bytes -= slot.bytes as usize;
                let at = ghost_of(slot.hash, self.ghosts.len());
                self.ghosts[at] = Ghost(slot.hash as u16, *slot.hits.get_mut(), self.decays);
            }
            stays
        });
        if slots.allocation_size() > 5 * size_of::<Slot<T>>() * slots.len() {
            slots.shrink_to(slots.len() * 3 / 2, |slot| slot.hash);
        }
        self.slots = slots;
    }
}

fn ghost_of(hash: u64, ghosts: usize) -> usize {
    (((hash >> 32) * ghosts as u64) >> 32) as usize
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// The misses and the seconds lost to them, with room for `capacity` bytes of values.
    fn replay(requests: &[(u64, usize, Cost)], policy: Policy, capacity: usize) -> (u64, f64) {
        let (mut cache, mut misses, mut lost) = (Cache::new(policy), 0, 0.0);
        for &(id, bytes, cost) in requests {
            let hash = xxhash_rust::xxh3::xxh3_64(&id.to_le_bytes());
            if cache.get(hash, |()| true).is_none() {
                (misses, lost) = (misses + 1, lost + cost.miss.as_secs_f64());
                cache.put(hash, |()| true, bytes, cost, |_| ());
                if cache.bytes > capacity {
                    cache.evict(cache.bytes - capacity, |()| true, |()| ());
                }
                assert!(cache.bytes <= capacity);
            }
        }
        (misses, lost)
    }

    /// For the table in `docs/performance.md`.
    fn record(work: &str, unit: &str, ours: f64, (peer, theirs): (&str, f64), target: f64) {
        let peers = serde_json::json!({peer: theirs});
        println!(
            "{}",
            serde_json::json!({"work": work, "unit": unit, "ours": ours, "peers": peers, "target": target})
        );
    }

    #[test]
    fn mixed_costs_lose_under_half_the_time_that_lru_does() {
        // Popularity follows a power law. Costs span 1 ms to 1 s and sizes 1 to 100 KB, unrelated.
        let mut random = fastrand::Rng::with_seed(1);
        let request = |_| {
            let id = 20_000f64.powf(random.f64()) as u64;
            let mut own = fastrand::Rng::with_seed(id);
            let miss = Duration::from_secs_f64(1000f64.powf(own.f64()) / 1000.0);
            (id, (1000.0 * 100f64.powf(own.f64())) as usize, Cost::new(miss, 0))
        };
        let requests: Vec<_> = (0..500_000).map(request).collect();
        let [cost, lru] =
            [Policy::Cost, Policy::Lru].map(|policy| replay(&requests, policy, 40 << 20).1);
        record("Time lost on mixed costs", "s", cost, ("LRU", lru), 2.0);
        assert!(cost < lru / 2.0);
    }

    #[test]
    fn lru_drops_the_stalest_and_dag_height_the_deepest() {
        let request = |id: u64| (id, 100, Cost::new(Duration::ZERO, [1, 9, 5, 2][id as usize]));
        let misses = |policy, last| replay(&[0, 1, 2, 1, 3, last].map(request), policy, 300).0;
        assert_eq!([0, 1, 2].map(|last| misses(Policy::Lru, last)), [5, 4, 4]);
        assert_eq!([0, 1, 2].map(|last| misses(Policy::DagHeight, last)), [4, 5, 4]);
    }

    /// The trace is from CloudPhysics (Waldspurger et al., FAST 2015), and the misses of GDSF
    /// and of the best other policy are as libCacheSim gives them.
    #[test]
    #[ignore = "needs EMBERKV_TRACES"]
    fn real_data_misses_less_than_gdsf() {
        let path = std::path::Path::new(&std::env::var_os("EMBERKV_TRACES").unwrap())
            .join("cloudphysics.bin.zst");
        let trace = zstd::decode_all(std::fs::File::open(path).unwrap()).unwrap();
        let request = |record: &[u8]| {
            let (id, bytes) = (
                bytemuck::pod_read_unaligned(&record[4..12]),
                bytemuck::pod_read_unaligned::<u32>(&record[12..16]),
            );
            (id, bytes as usize, Cost::default())
        };
        let requests: Vec<_> = trace.chunks(24).map(request).collect();
        let peers = [
            (128, 89_068, ("GDSF", 89_068.0)),
            (256, 84_750, ("LIRS", 79_237.0)),
            (512, 70_488, ("LIRS", 70_363.0)),
            (1024, 58_721, ("LIRS", 53_924.0)),
        ];
        for (mib, gdsf, best) in peers {
            let (work, misses) = (
                format!("CloudPhysics in {mib} MiB"),
                replay(&requests, Policy::Cost, mib << 20).0,
            );
            record(&work, "misses", misses as f64, ("GDSF", gdsf as f64), 1.0);
            if best.0 != "GDSF" {
                record(&work, "misses", misses as f64, best, 1.0);
            }
            assert!(misses < gdsf, "{misses} in {mib} MiB");
        }
    }
}
