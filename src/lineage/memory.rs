//! The entries in memory. Keys that name one value share it, and it is charged until the last goes.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use emberkv_api::{Bytes, Cost, Result};
use parking_lot::Mutex;

use super::record::KindName;
use super::{CacheStats, Digest};
use crate::budget::{Budget, Charge, Tenant};
use crate::keyed::cache::Cache as Scored;

/// What the allocator and reference counts add to a value.
const VALUE_OVERHEAD: usize = 192;
/// Pins may take one part in so many of the budget.
const PIN_SHARE: usize = 16;
const REMEMBERED_DELETIONS: usize = 1 << 12;

pub(super) struct Held {
    pub bytes: Bytes,
    pub kind: KindName,
    total: Arc<AtomicUsize>,
}

impl Drop for Held {
    fn drop(&mut self) {
        self.total.fetch_sub(self.bytes.len() + VALUE_OVERHEAD, Relaxed);
    }
}

pub(super) struct Entry {
    pub key: Digest,
    pub value: Arc<Held>,
    pub cost: Duration,
    /// For an alias: the key and the log of the operation that made the value.
    pub origin: Option<(Digest, Arc<str>)>,
    /// When the disk was last told of a use, in milliseconds since 1970, or 0 if it has no copy.
    pub touched: AtomicU64,
    pub is_pinned: bool,
}

impl Entry {
    fn bytes(&self) -> usize {
        self.value.bytes.len() + VALUE_OVERHEAD + self.log_len()
    }

    fn log_len(&self) -> usize {
        self.origin.as_ref().map_or(0, |(_, log)| log.len())
    }
}

pub(super) struct State {
    pub entries: Scored<Entry>,
    pub stats: CacheStats,
    /// That of the home when the entries were read.
    pub epoch: u64,
    pinned: usize,
    logs: usize,
    /// The keys last deleted. A later one takes the place of an earlier.
    deleted: Box<[u64]>,
}

impl State {
    pub fn peek(&self, key: Digest) -> Option<&Entry> {
        self.entries.peek(key.short(), |entry| entry.key == key)
    }

    pub fn record_deletion(&mut self, key: Digest) {
        self.deleted[key.short() as usize % REMEMBERED_DELETIONS] = key.short();
        self.stats.deletions += 1;
    }

    pub fn was_deleted(&self, key: Digest) -> bool {
        self.deleted[key.short() as usize % REMEMBERED_DELETIONS] == key.short()
    }
}

pub(super) struct Memory {
    /// No disk access and no arithmetic happens under this lock.
    pub state: Mutex<State>,
    values: Arc<AtomicUsize>,
    charge: Charge,
    pub budget: Arc<Budget>,
}

impl Memory {
    pub fn new(budget: &Arc<Budget>) -> Arc<Self> {
        let (entries, deleted) = (Scored::new(budget.policy), vec![0; REMEMBERED_DELETIONS].into());
        let state = Mutex::new(State {
            entries,
            stats: CacheStats::default(),
            epoch: 0,
            pinned: 0,
            logs: 0,
            deleted,
        });
        let memory = Arc::new(Self {
            state,
            values: Arc::default(),
            charge: Charge::new(budget),
            budget: Arc::clone(budget),
        });
        budget.enrol(Arc::<Self>::downgrade(&memory));
        memory
    }

    pub fn largest(&self) -> usize {
        (self.budget.total() / 2).min(u32::MAX as usize / 8 * 7)
    }

    /// The value in a form that entries can share, unless it is too large for memory.
    pub fn hold(&self, bytes: &Bytes, kind: KindName) -> Option<Arc<Held>> {
        (bytes.len() <= self.largest()).then(|| {
            self.values.fetch_add(bytes.len() + VALUE_OVERHEAD, Relaxed);
            Arc::new(Held { bytes: bytes.clone(), kind, total: Arc::clone(&self.values) })
        })
    }

    /// Adds an entry, and then evicts the lowest scores, which may include it.
    pub fn insert(&self, mut entry: Entry, height: u64) -> Result<()> {
        let (key, cost) = (entry.key, Cost::new(entry.cost, height.try_into().unwrap_or(u16::MAX)));
        let (bytes, mut state) = (entry.bytes(), self.state.lock());
        state.pinned -=
            state.peek(key).filter(|old| old.is_pinned).map_or(0, |old| 2 * old.bytes());
        entry.is_pinned &= state.pinned + 2 * bytes <= self.budget.total() / PIN_SHARE;
        // A slot takes up to as much again as a small value.
        state.pinned += if entry.is_pinned { 2 * bytes } else { 0 };
        state.logs = state.logs + entry.log_len() - state.peek(key).map_or(0, Entry::log_len);
        state.entries.put(key.short(), |entry| entry.key == key, bytes, cost, |_| entry);
        self.settle(&state);
        drop(state);
        self.charge.record_misses(cost.miss.as_nanos() as u64);
        if self.budget.overdraft() > 0 {
            // Tables whose misses cost less make way first.
            self.budget.rebalance(None)?;
            self.shed(self.budget.overdraft())?;
        }
        Ok(())
    }

    pub fn clear(&self, state: &mut State) {
        (state.entries, state.pinned, state.logs) = (Scored::new(self.budget.policy), 0, 0);
        self.settle(state);
    }

    fn settle(&self, state: &State) {
        let index = state.entries.bytes() - state.entries.values_bytes();
        self.charge.set(self.values.load(Relaxed) + index + state.logs);
    }
}

impl Tenant for Memory {
    fn charge(&self) -> &Charge {
        &self.charge
    }

    fn shed(&self, bytes: usize) -> Result<()> {
        let (goal, state) = (self.charge.bytes().saturating_sub(bytes), &mut *self.state.lock());
        // Evicting one of a value's keys frees next to nothing.
        while self.charge.bytes() > goal {
            let mut gone = Vec::new();
            let note = |entry: &Entry| {
                gone.push((entry.key, entry.touched.load(Relaxed), entry.log_len()))
            };
            // In steps, because the index shrinks too once enough entries have gone.
            let step = (self.charge.bytes() - goal).min(state.entries.values_bytes() / 8);
            state.entries.evict(step, |entry| !entry.is_pinned, note);
            for &(key, touched, log_len) in &gone {
                state.logs -= log_len;
                if touched == 0 {
                    state.record_deletion(key);
                }
            }
            self.settle(state);
            if gone.is_empty() {
                break;
            }
        }
        Ok(())
    }
}
