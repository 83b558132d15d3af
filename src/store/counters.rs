//! Counts what a store does, and hands its figures to the `metrics` crate.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use metrics::{counter, gauge};
use serde::{Deserialize, Serialize};

use super::Shared;

/// How often something has happened since the store was opened, and how long that took.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Tally {
    /// The times.
    pub count: u64,
    /// Their length in all.
    pub seconds: f64,
}

#[derive(Default)]
pub(crate) struct Counter {
    count: AtomicU64,
    micros: AtomicU64,
}

impl Counter {
    pub fn add(&self, time: Duration) {
        self.count.fetch_add(1, Relaxed);
        self.micros.fetch_add(time.as_micros() as u64, Relaxed);
    }

    pub fn tally(&self) -> Tally {
        Tally { count: self.count.load(Relaxed), seconds: self.micros.load(Relaxed) as f64 / 1e6 }
    }
}

#[derive(Default)]
pub(crate) struct Counters {
    pub commits: Counter,
    pub merges: Counter,
    pub passes: Counter,
    pub pauses: Counter,
}

impl Shared {
    /// Batches count in their own shards, so that none of them pays for a recorder.
    pub(super) fn publish_metrics(&self) {
        let (Counters { commits, merges, passes, pauses }, dir) =
            (&self.counters, self.dir.display().to_string());
        let store = [("store", dir.clone())];
        for (name, counter) in
            [("commits", commits), ("merges", merges), ("passes", passes), ("pauses", pauses)]
        {
            counter!(format!("emberkv_{name}_total"), &store).absolute(counter.count.load(Relaxed));
            counter!(format!("emberkv_{name}_microseconds_total"), &store)
                .absolute(counter.micros.load(Relaxed));
        }
        gauge!("emberkv_memory_budget_bytes", &store).set(self.budget.total() as f64);
        gauge!("emberkv_memory_used_bytes", &store).set(self.budget.used() as f64);
        for table in self.all_tables() {
            let (tiers, labels) = (
                super::stats::tiers(&table),
                [("store", dir.clone()), ("table", table.name.clone())],
            );
            counter!("emberkv_hits_total", &labels).absolute(tiers.hits);
            counter!("emberkv_misses_total", &labels).absolute(tiers.misses);
            gauge!("emberkv_hot_bytes", &labels).set(tiers.hot_bytes as f64);
            gauge!("emberkv_disk_bytes", &labels).set(tiers.disk_bytes as f64);
            gauge!("emberkv_runs", &labels).set(tiers.runs as f64);
        }
    }
}
