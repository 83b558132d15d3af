//! The two tiers of a keyed table, and how items move between them.
//!
//! A write goes into the cache and the log. A scan or a flush sorts the log into a layer, and a
//! flush writes the layers as a run. An item stays in the cache until then, so a get needs only
//! the cache and the runs.

use std::hash::BuildHasher;
use std::ops::Bound;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use emberkv_api::{Cost, Result};
use hashbrown::DefaultHashBuilder;
use xxhash_rust::xxh3::xxh3_64;

use super::cache::{Cache, miss_nanos};
use super::item::Item;
use super::merge::{Layer, Merge, merge_runs};
use super::run::ValueRun;
use crate::budget::{Charge, Tenant};
use crate::cold::files::Files;
use crate::cold::{Merger, Probe, Stack};
use crate::sync::{Mutex, RwLock};
use crate::table::Merged;

/// What the allocator and the reference count add to an item's bytes.
const ITEM_OVERHEAD: usize = 56;
/// A table may always hold this much, and others make way for it.
const LEAST_MEMORY: usize = 256 << 10;
/// Unwritten items are flushed at this size even if memory is plentiful, to keep commits short.
const MOST_UNWRITTEN: usize = 256 << 20;

struct Cached {
    item: Item,
    /// The log that it was written to, and its place there. Generation 0 is what was read.
    generation: u64,
    logged_at: u32,
}

struct State {
    cache: Cache<Cached>,
    log: Vec<Item>,
    /// The number of the current log, and of the first that is not yet in a run.
    generation: u64,
    unwritten_from: u64,
    /// Newest first.
    layers: Vec<Layer>,
    /// The bytes in the log and the layers, and those of them that the cache no longer has.
    unwritten: usize,
    superseded: usize,
    runs: Stack<ValueRun>,
    /// How many of the oldest runs a pass is to replace.
    frozen: usize,
    /// Rises when runs gain or change items, so that a slow read knows that it may be stale.
    epoch: u64,
}

pub(crate) struct Values {
    state: RwLock<State>,
    /// Held by a write from start to end, so that a read-modify-write is atomic.
    pub writing: Mutex<()>,
    /// Held while a matrix or frame replaces the blocks of another.
    #[cfg(feature = "matrix")]
    pub series: Mutex<()>,
    /// Exclusive for a shrink, and shared by an update whose value a shrink might change.
    pub revising: RwLock<()>,
    /// Held by whoever changes the layers.
    flushing: Mutex<()>,
    pub files: Arc<Files>,
    hasher: DefaultHashBuilder,
    charge: Charge,
    pub hits: AtomicU64,
    pub misses: AtomicU64,
}

fn memory(item: &Item) -> usize {
    item.bytes.len() + ITEM_OVERHEAD
}

impl State {
    fn new(runs: Stack<ValueRun>, files: &Files, epoch: u64) -> Self {
        let (cache, log, layers) = (Cache::new(files.budget.policy), Vec::new(), Vec::new());
        Self {
            cache,
            log,
            generation: 1,
            unwritten_from: 1,
            layers,
            unwritten: 0,
            superseded: 0,
            runs,
            frozen: 0,
            epoch,
        }
    }

    fn unfrozen(&self) -> Stack<ValueRun> {
        self.runs[..self.runs.len() - self.frozen].iter().cloned().collect()
    }

    fn bytes(&self) -> usize {
        let listed =
            self.log.capacity() + self.layers.iter().map(|layer| layer.len()).sum::<usize>();
        self.cache.bytes() + self.superseded + listed * size_of::<Item>()
    }
}

impl Values {
    pub fn new(runs: Stack<ValueRun>, files: &Arc<Files>) -> Arc<Self> {
        let (writing, revising, flushing, hasher, hits, misses) = Default::default();
        let (state, charge) = (RwLock::new(State::new(runs, files, 0)), Charge::new(&files.budget));
        let values = Arc::new(Self {
            state,
            writing,
            #[cfg(feature = "matrix")]
            series: Mutex::default(),
            revising,
            flushing,
            files: Arc::clone(files),
            hasher,
            charge,
            hits,
            misses,
        });
        files.budget.enrol(Arc::<Self>::downgrade(&values));
        values
    }

    /// The newest item or tombstone of `key`, and whether the disk was asked.
    #[inline]
    pub fn get(
        &self,
        key: &[u8],
        largest_blob: usize,
        cost: impl FnOnce(&[u8]) -> Cost,
    ) -> Result<(Option<Item>, bool)> {
        let (hash, is) = (self.hasher.hash_one(key), |cached: &Cached| cached.item.key() == key);
        let state = self.state.read();
        if let Some(cached) = state.cache.get(hash, is) {
            self.hits.fetch_add(1, Relaxed);
            return Ok((Some(cached.item.clone()), false));
        }
        let (runs, epoch, probe) = (state.runs.clone(), state.epoch, Probe::new(xxh3_64(key)));
        drop(state);
        self.misses.fetch_add(1, Relaxed);
        let found = runs.iter().find_map(|run| run.get(key, &probe).transpose()).transpose()?;
        let Some(mut item) = found.filter(|item| !item.is_tombstone) else {
            return Ok((None, true));
        };
        if let Some(blob) = item.blob.take_if(|blob| {
            blob.record.len <= self.files.budget.largest_hot_value().min(largest_blob) as u64
        }) {
            item.bytes = blob.read(key)?;
        }
        if item.blob.is_none() {
            let (cost, state) = (cost(item.inline_value()), &mut *self.state.write());
            if state.epoch == epoch && state.cache.get(hash, is).is_none() {
                self.charge.record_misses(miss_nanos(memory(&item), cost) as u64);
                state.cache.put(hash, is, memory(&item), cost, |_| Cached {
                    item: item.clone(),
                    generation: 0,
                    logged_at: 0,
                });
                self.charge.set(state.bytes());
            }
        }
        Ok((Some(item), true))
    }

    /// Makes `items` visible, all at once.
    pub fn write(&self, items: impl IntoIterator<Item = (Item, Cost)>) {
        let state = &mut *self.state.write();
        for (item, cost) in items {
            let (key, generation) = (item.key(), state.generation);
            state.unwritten += memory(&item);
            let is = |cached: &Cached| cached.item.key() == key;
            state.cache.put(self.hasher.hash_one(key), is, memory(&item), cost, |old| {
                let logged_at = match old {
                    Some(old) if old.generation == generation => {
                        state.unwritten -= memory(&old.item);
                        state.log[old.logged_at as usize] = item.clone();
                        old.logged_at
                    }
                    _ => {
                        let layered = old.filter(|old| old.generation >= state.unwritten_from);
                        state.superseded += layered.map_or(0, |old| memory(&old.item));
                        // Room for writes makes for fewer, larger runs.
                        self.charge.record_misses(if old.is_none() { 200 } else { 0 });
                        state.log.push(item.clone());
                        state.log.len() as u32 - 1
                    }
                };
                Cached { item: item.clone(), generation, logged_at }
            });
        }
        self.charge.set(state.bytes());
    }

    /// Gets back within the budget. If it had to, returns when it began. The caller holds no lock of `self`.
    #[inline]
    pub fn make_room(&self) -> Result<Option<Instant>> {
        let (budget, state) = (&self.files.budget, self.state.read());
        let (growth, unwritten) = (state.cache.growth(), state.unwritten);
        drop(state);
        let is_small = || self.charge.bytes() < LEAST_MEMORY;
        let is_short = budget.overdraft() > 0 || budget.free() <= growth && !is_small();
        let start = (is_short || unwritten > MOST_UNWRITTEN).then(Instant::now);
        if unwritten > MOST_UNWRITTEN {
            self.flush()?;
        }
        if is_short {
            // A batch may have been many times the budget.
            let mut held = usize::MAX;
            while !is_small() && self.charge.bytes() < held {
                held = self.charge.bytes();
                self.evict(budget.overdraft().min(held / 2))?;
                if budget.overdraft() == 0 {
                    break;
                }
            }
            budget.rebalance(Some(&self.charge))?;
        }
        Ok(start)
    }

    fn evict(&self, bytes: usize) -> Result<()> {
        let state = self.state.read();
        let is_clogged = 2 * (state.unwritten + bytes) > state.cache.values_bytes();
        drop(state);
        if is_clogged {
            self.flush()?;
        }
        let state = &mut *self.state.write();
        state.cache.evict(bytes, |cached| cached.generation < state.unwritten_from, |_| ());
        self.charge.set(state.bytes());
        Ok(())
    }

    /// Sorts the log into a layer. The caller holds `flushing`. Returns the bytes in all layers.
    fn freeze(&self) -> Result<(Vec<Layer>, usize, usize)> {
        let mut state = self.state.write();
        let (mut items, mut layers) = (std::mem::take(&mut state.log), state.layers.clone());
        let (unwritten, superseded) = (state.unwritten, state.superseded);
        if items.is_empty() {
            return Ok((layers, unwritten, superseded));
        }
        state.generation += 1;
        drop(state);
        // Comparing whole keys means following a pointer, so a number stands in for most of that.
        let shared = items.iter().fold(items[0].key().len(), |shared, item| {
            item.key().iter().zip(&items[0].key()[..shared]).take_while(|(a, b)| a == b).count()
        });
        items.sort_by_cached_key(|item| leading_number(&item.key()[shared..]));
        let is_tie = |a: &Item, b: &Item| {
            leading_number(&a.key()[shared..]) == leading_number(&b.key()[shared..])
        };
        items
            .chunk_by_mut(is_tie)
            .for_each(|ties| ties.sort_unstable_by(|a, b| a.key().cmp(b.key())));
        layers.insert(0, Arc::new(items));
        // Layers that double in size keep a scan after each write cheap.
        while layers.len() > 1 && layers[1].len() <= 2 * layers[0].len() {
            let merged = Merge::new(&layers[..2], &[], Bound::Unbounded)?.collect::<Result<_>>()?;
            layers.splice(..2, [Arc::new(merged)]);
        }
        self.state.write().layers = layers.clone();
        Ok((layers, unwritten, superseded))
    }

    /// The table from `start` on, as it is now.
    pub fn snapshot(&self, start: Bound<&[u8]>) -> Result<Merge> {
        // A scan holds on to its layers after a flush, when nothing pays for them.
        if self.state.read().unwritten > self.files.budget.buffer_memory() {
            self.flush()?;
        }
        let flushing = self.flushing.lock();
        let (layers, runs) = (self.freeze()?.0, self.runs());
        drop(flushing);
        Merge::new(&layers, &runs, start)
    }

    /// Writes out every change, and returns the runs that now hold the whole table.
    pub fn flush(&self) -> Result<Stack<ValueRun>> {
        let _flushing = self.flushing.lock();
        let (layers, unwritten, superseded) = self.freeze()?;
        if layers.is_empty() {
            return Ok(self.runs());
        }
        let items = Merge::new(&layers, &[], Bound::Unbounded)?;
        let run = merge_runs(items, !self.runs().is_empty(), &self.files, &|| Ok(()))?;
        let state = &mut *self.state.write();
        state.runs.push(run);
        state.layers.clear();
        (state.unwritten_from, state.epoch) = (state.generation, state.epoch + 1);
        (state.unwritten, state.superseded) =
            (state.unwritten - unwritten, state.superseded - superseded);
        self.charge.set(state.bytes());
        Ok(state.runs.clone())
    }

    pub fn runs(&self) -> Stack<ValueRun> {
        self.state.read().runs.clone()
    }

    pub fn hot_len(&self) -> usize {
        self.state.read().cache.len()
    }

    /// The number of values, if that is known without reading them.
    pub fn known_len(&self) -> Option<u64> {
        let state = self.state.read();
        match &state.runs[..] {
            [] | [_] if state.unwritten == 0 => {
                Some(state.runs.iter().map(|run| run.items - run.tombstones).sum())
            }
            _ => None,
        }
    }

    /// Makes the table hold `runs` and nothing else.
    pub fn install(&self, runs: Stack<ValueRun>) {
        let _flushing = self.flushing.lock();
        let state = &mut *self.state.write();
        *state = State::new(runs, &self.files, state.epoch + 1);
        self.charge.set(state.bytes());
    }

    pub fn set_frozen(&self, runs: usize) {
        self.state.write().frozen = runs;
    }

    /// Puts `made` in the place of the frozen runs. If it has `other_items`, the cache keeps only what
    /// is in no run yet.
    pub fn conclude(&self, made: &Stack<ValueRun>, other_items: bool) {
        let _flushing = self.flushing.lock();
        let state = &mut *self.state.write();
        state.runs.replace_oldest(std::mem::take(&mut state.frozen), made);
        if other_items {
            state.epoch += 1;
            state.cache.evict(
                usize::MAX,
                |cached| cached.generation < state.unwritten_from,
                |_| (),
            );
            self.charge.set(state.bytes());
        }
    }
}

impl Merged for Values {
    fn backlog(&self) -> f32 {
        let runs = self.state.read().unfrozen();
        runs.backlog(runs.waste_by_size())
    }

    fn merge(&self, merger: Merger, carry_on: &dyn Fn() -> Result<()>) -> Result<bool> {
        let state = self.state.write();
        let Some(claim) = state.unfrozen().claim_by_size(merger) else { return Ok(false) };
        let keep_tombstones = !claim.has_oldest || state.frozen > 0;
        drop(state);
        let merged =
            merge_runs(Merge::of_runs(&claim.runs)?, keep_tombstones, &self.files, carry_on)?;
        self.state.write().runs.replace(&claim.runs, merged);
        Ok(true)
    }
}

/// A number that sorts as the first bytes of `key` do.
fn leading_number(key: &[u8]) -> u64 {
    let (mut leading, len) = ([0; 8], key.len().min(8));
    leading[..len].copy_from_slice(&key[..len]);
    u64::from_be_bytes(leading)
}

impl Tenant for Values {
    fn charge(&self) -> &Charge {
        &self.charge
    }

    fn shed(&self, bytes: usize) -> Result<()> {
        if self.charge.bytes() >= LEAST_MEMORY {
            self.evict(bytes)?;
        }
        // Row tables take their memory from the system, not from the allocator.
        if bytes >= 1 << 20 {
            crate::heap::release_freed_memory();
        }
        Ok(())
    }
}
