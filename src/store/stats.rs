//! What a store holds, and how its tiers are doing.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use emberkv_api::{Options, Result};
use serde::{Deserialize, Serialize};

use super::{Shared, Tally};
use crate::budget::Tenant;
use crate::lineage::CacheStats;
use crate::table::Core;
use crate::{PastPass, StoredPolicy};

/// A store's figures.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Stats {
    /// The memory budget, in bytes.
    pub memory_budget: usize,
    /// The bytes of it that rows and indexes hold.
    pub memory_used: usize,
    /// The tables, by name.
    pub tables: Vec<TableStats>,
    /// Its own directory, and then its data directories.
    pub disks: Vec<DiskStats>,
    /// The commits that changed something.
    pub commits: Tally,
    /// The merges of runs.
    pub merges: Tally,
    /// The passes that were completed.
    pub passes: Tally,
    /// The times that a writer was slowed for merging to catch up.
    pub pauses: Tally,
}

/// One directory's figures.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DiskStats {
    /// The directory.
    pub path: String,
    /// The size of the runs and blobs in it.
    pub disk_bytes: u64,
    /// What its disk can still take.
    pub free_bytes: u64,
}

/// One table's figures.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TableStats {
    /// The table's name.
    pub name: String,
    /// Its accessor's name.
    pub accessor: String,
    /// Its rows or values.
    pub rows: u64,
    /// Those of them that are in memory.
    pub hot_rows: u64,
    /// The memory that its hot tier holds.
    pub hot_bytes: u64,
    /// The size of its runs.
    pub disk_bytes: u64,
    /// The number of its runs.
    pub runs: u64,
    /// The keys that were found in memory since the store was opened.
    pub hits: u64,
    /// The keys that were looked for on disk since then.
    pub misses: u64,
    /// The day that was last set.
    pub day: Option<u32>,
    /// The mark of the last push that had one.
    pub mark: Option<u64>,
    /// The number of saves made.
    pub saves: u64,
    /// Its accessor's options.
    pub options: Options,
    /// Its policies, by name.
    pub policies: BTreeMap<String, StoredPolicy>,
    /// Its last passes, oldest first.
    pub passes: Vec<PastPass>,
    /// Whether a pass or import is under way.
    pub is_in_pass: bool,
    /// For a cache that this process is using, what it has done.
    pub cache: Option<CacheStats>,
}

impl Shared {
    pub(super) fn stats(&self) -> Result<Stats> {
        self.check()?;
        Ok(Stats {
            memory_budget: self.budget.total(),
            memory_used: self.budget.used(),
            commits: self.counters.commits.tally(),
            merges: self.counters.merges.tally(),
            passes: self.counters.passes.tally(),
            pauses: self.counters.pauses.tally(),
            tables: self
                .all_tables()
                .iter()
                .map(|table| table_stats(self, table))
                .collect::<Result<_>>()?,
            disks: self.disks.roots.iter().map(|root| disk_stats(root)).collect(),
        })
    }
}

fn disk_stats(root: &Path) -> DiskStats {
    let files = root.join(crate::cold::RUNS).read_dir().into_iter().flatten().flatten();
    DiskStats {
        path: root.display().to_string(),
        disk_bytes: files.filter_map(|file| Some(file.metadata().ok()?.len())).sum(),
        free_bytes: crate::cold::placement::room(root),
    }
}

fn table_stats(store: &Shared, table: &Core) -> Result<TableStats> {
    table.recount(store)?;
    let meta = table.meta();
    Ok(TableStats {
        cache: store.caches.stats(meta.id),
        rows: table.count()?,
        name: table.name.clone(),
        accessor: meta.accessor,
        day: meta.clock.day(),
        mark: meta.mark,
        saves: meta.saves,
        options: meta.options,
        policies: store.policies(table),
        passes: meta.passes,
        is_in_pass: table.passing.is_locked(),
        ..tiers(table)
    })
}

/// The figures that take no reading of the disk.
pub(super) fn tiers(table: &Core) -> TableStats {
    let mut stats = TableStats::default();
    for shard in &table.shards {
        let state = shard.state.lock();
        stats.hot_rows += state.hot.rows() as u64;
        stats.hot_bytes += state.hot.bytes() as u64;
        stats.hits += state.hits;
        stats.misses += state.misses;
        for stack in state.cold.stacks() {
            stats.disk_bytes += stack.bytes();
            stats.runs += stack.len() as u64;
        }
    }
    if let Some(values) = &table.values {
        let runs = values.runs();
        (stats.hot_rows, stats.hot_bytes) =
            (values.hot_len() as u64, values.charge().bytes() as u64);
        (stats.hits, stats.misses) = (values.hits.load(Relaxed), values.misses.load(Relaxed));
        (stats.disk_bytes, stats.runs) = (runs.bytes(), runs.len() as u64);
    }
    stats
}
