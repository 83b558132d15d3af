//! The one memory budget of a store, and how it moves between its users.
//!
//! Whoever holds memory has a [`Charge`] for it. A [`Tenant`] can also give memory back. Memory
//! flows to the tenant whose misses cost most per byte held. Short-lived buffers are not charged;
//! an eighth of the budget is set aside for them.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Weak};

use emberkv_api::Result;
use parking_lot::{Mutex, MutexGuard};

use crate::hot::Entry;

/// A tenant is robbed only by one this much needier, so that equals leave each other alone.
const NEEDIER: f64 = 1.5;

/// How many shards may sort their entries at once. Each needs about a fiftieth of the budget.
const SORTS_AT_ONCE: usize = 3;

/// The budget whose spare eighth covers the buffers of one more thread in a pass, and in a batch.
const BUDGET_PER_PASS_THREAD: usize = 32 << 20;
const BUDGET_PER_BATCH_THREAD: usize = 16 << 20;
/// What helpers keep resident: each its own buffers, and together the further sets of [`Sorting`].
const HELPER_BYTES: usize = 3 << 19;
const SORTING_BYTES: usize = 5 << 20;

/// What decides which values leave memory first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Policy {
    /// The least decayed hits × cost of a miss ÷ bytes.
    #[default]
    Cost,
    /// The longest unused. For rows, those not used since their shard last evicted.
    Lru,
    /// Those derived in the most steps. Rows have none, and go by cost.
    DagHeight,
}

impl std::str::FromStr for Policy {
    type Err = emberkv_api::Error;

    fn from_str(name: &str) -> Result<Self> {
        emberkv_api::choose(
            "policy",
            name,
            [("cost", Self::Cost), ("lru", Self::Lru), ("dag-height", Self::DagHeight)],
        )
    }
}

pub(crate) struct Budget {
    pub policy: Policy,
    sorting: [Mutex<Sorting>; SORTS_AT_ONCE],
    total: usize,
    threads: usize,
    limit: usize,
    used: AtomicUsize,
    /// The part of `used` that holds the filters and fences of runs.
    run_indexes: AtomicUsize,
    /// Held for a moment by buffers that make work faster, outside `used`.
    lent: AtomicUsize,
    tenants: Mutex<Vec<Weak<dyn Tenant>>>,
}

/// The buffers of an eviction or flush. They are kept, or else each thread's heap would keep a set.
#[derive(Default)]
pub(crate) struct Sorting {
    pub dirty: Vec<Entry>,
    pub others: Vec<Entry>,
    pub spare: Vec<Entry>,
    pub output: Vec<u8>,
}

pub(crate) trait Tenant: Send + Sync {
    fn charge(&self) -> &Charge;

    /// Gives back about `bytes`. The caller holds no tenant's lock.
    fn shed(&self, bytes: usize) -> Result<()>;
}

impl Budget {
    pub fn new(total: usize, threads: usize, policy: Policy) -> Arc<Self> {
        Arc::new(Self {
            policy,
            sorting: Default::default(),
            total,
            threads,
            limit: total - total / 8,
            used: AtomicUsize::new(0),
            run_indexes: AtomicUsize::new(0),
            lent: AtomicUsize::new(0),
            tenants: Mutex::default(),
        })
    }

    pub fn total(&self) -> usize {
        self.total
    }

    /// The most threads that may work on one pass or commit.
    pub fn pass_threads(&self) -> usize {
        self.threads.min((self.total / BUDGET_PER_PASS_THREAD).max(2))
    }

    /// The most threads that may work on batches, of which one is a caller.
    pub fn batch_threads(&self) -> usize {
        self.threads.min(2 + self.total / BUDGET_PER_BATCH_THREAD)
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// What may still be taken. It stops short of the limit, as the indexes of runs come and go.
    pub fn free(&self) -> usize {
        (self.limit - self.limit / 16).saturating_sub(self.used())
    }

    pub fn overdraft(&self) -> usize {
        self.used().saturating_sub(self.limit)
    }

    /// What a tenant that holds `bytes` and is evicting anyway should hold afterwards.
    pub fn fair_size(&self, bytes: usize) -> usize {
        let excess = self.used().saturating_sub(self.limit - self.limit / 32);
        bytes - (excess / 4).min(bytes / 8)
    }

    /// What one save or import may hold in buffers.
    ///
    /// The process may use 48 MiB beyond its budget, of which sled and the allocator take some.
    /// This and [`Self::lendable`] share the rest with the eighth that is set aside.
    pub fn buffer_memory(&self) -> usize {
        self.total / 16 + (self.total / 2).min(8 << 20)
    }

    /// What may be out on loan at one time.
    pub fn lendable(&self) -> usize {
        let helpers = self.batch_threads() - 1;
        let kept = helpers * HELPER_BYTES + helpers.min(1) * SORTING_BYTES;
        let room = self.total / 16 + (self.total / 2).min(18 << 20) + (2 << 20);
        room.saturating_sub(kept).max(4 << 20)
    }

    /// Lends memory for a large buffer, unless too many threads have one already.
    pub fn borrow(&self, bytes: usize) -> Option<Loan<'_>> {
        let fits = |lent: usize| Some(lent + bytes).filter(|&sum| sum <= self.lendable());
        self.lent.try_update(Relaxed, Relaxed, fits).ok()?;
        Some(Loan(&self.lent, bytes))
    }

    /// A larger value is never held in memory.
    pub fn largest_hot_value(&self) -> usize {
        (self.total / 16).min(1 << 30)
    }

    /// Waits for a turn to use the buffers of an eviction or flush. Take no lock while holding it.
    pub fn turn_to_sort(&self) -> MutexGuard<'_, Sorting> {
        let free = self.sorting.iter().find_map(Mutex::try_lock);
        free.unwrap_or_else(|| self.sorting[fastrand::usize(..SORTS_AT_ONCE)].lock())
    }

    pub fn enrol(&self, tenant: Weak<dyn Tenant>) {
        let mut tenants = self.tenants.lock();
        tenants.retain(|tenant| tenant.strong_count() > 0);
        tenants.push(tenant);
    }

    /// Charges for a run's index, unless indexes would then fill over `percent` of the budget.
    pub fn charge_run_index(self: &Arc<Self>, bytes: usize, percent: usize) -> Option<Charge> {
        let fits =
            |held: usize| Some(held + bytes).filter(|&sum| sum <= self.limit / 100 * percent);
        self.run_indexes.try_update(Relaxed, Relaxed, fits).ok()?;
        let mut charge = Charge::new(self);
        charge.run_index = true;
        charge.set(bytes);
        Some(charge)
    }

    /// Makes the least needy tenant pay off any overdraft, or else make way for `needy`, which has
    /// had to evict.
    pub fn rebalance(&self, needy: Option<&Charge>) -> Result<()> {
        let tenants: Vec<_> = self.tenants.lock().iter().filter_map(Weak::upgrade).collect();
        let mut holders: Vec<_> = tenants
            .iter()
            .filter(|tenant| tenant.charge().bytes() > 0)
            .map(|tenant| (tenant.charge().pressure(), tenant))
            .collect();
        holders.sort_by(|a, b| a.0.total_cmp(&b.0));
        if let (Some(needy), Some(&(pressure, idlest))) = (needy, holders.first()) {
            if pressure * NEEDIER < needy.pressure() {
                let held = idlest.charge().bytes();
                idlest.shed(if pressure * 8.0 < needy.pressure() { held / 2 } else { held / 8 })?;
            }
            // Past misses fade by a fifth in the time that each tenant takes to evict once.
            tenants.iter().for_each(|tenant| tenant.charge().fade(4 * holders.len() as u64));
        }
        for (_, tenant) in holders.iter().take_while(|_| self.overdraft() > 0) {
            let held = tenant.charge().bytes();
            tenant.shed(self.overdraft().clamp(held / 16, held / 2))?;
        }
        Ok(())
    }
}

pub(crate) struct Loan<'a>(&'a AtomicUsize, usize);

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Relaxed);
    }
}

/// Memory held under a budget. Dropping it gives the memory back.
pub(crate) struct Charge {
    budget: Arc<Budget>,
    bytes: AtomicUsize,
    /// What the holder's recent misses cost, in nanoseconds.
    missed: AtomicU64,
    run_index: bool,
}

impl Charge {
    pub fn new(budget: &Arc<Budget>) -> Self {
        let (bytes, missed) = Default::default();
        Self { budget: Arc::clone(budget), bytes, missed, run_index: false }
    }

    pub fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    /// Records what is held now, even if that overdraws the budget.
    pub fn set(&self, bytes: usize) {
        let before = self.bytes.swap(bytes, Relaxed);
        if before != bytes {
            self.budget.used.fetch_add(bytes.wrapping_sub(before), Relaxed);
        }
    }

    pub fn record_misses(&self, nanoseconds: u64) {
        self.missed.fetch_add(nanoseconds, Relaxed);
    }

    fn pressure(&self) -> f64 {
        self.missed.load(Relaxed) as f64 / self.bytes().max(1) as f64
    }

    fn fade(&self, one_part_in: u64) {
        let _ = self
            .missed
            .try_update(Relaxed, Relaxed, |cost| Some(cost - cost.div_ceil(one_part_in)));
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        if self.run_index {
            self.budget.run_indexes.fetch_sub(self.bytes(), Relaxed);
        }
        self.set(0);
    }
}
