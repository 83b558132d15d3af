//! What a cache has done.

use serde::{Deserialize, Serialize};

/// Counts since this process opened the cache, and its present size.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CacheStats {
    /// Hits that found the value in memory.
    pub memory_hits: u64,
    /// Hits that read it from disk.
    pub disk_hits: u64,
    /// Hits on single operations.
    pub operation_hits: u64,
    /// Hits on blocks of statements.
    pub block_hits: u64,
    /// Hits on calls of functions.
    pub function_hits: u64,
    /// Values that had to be computed.
    pub misses: u64,
    /// Those of them that the cache remembers having deleted.
    pub misses_after_deletion: u64,
    /// Results that were put together from a cached part.
    pub rewrites: u64,
    /// Values put in memory, other than by a read from disk.
    pub memory_writes: u64,
    /// Entries written to disk.
    pub disk_writes: u64,
    /// Writes to disk that failed.
    pub failed_writes: u64,
    /// Entries given up for lack of room, in memory or on disk.
    pub deletions: u64,
    /// Entries that were found damaged, and removed.
    pub damaged: u64,
    /// Results that were too large to keep, or that could not be turned into bytes.
    pub not_kept: u64,
    /// The time spent reading from disk.
    pub read_seconds: f64,
    /// The time spent writing to disk.
    pub write_seconds: f64,
    /// The time spent looking for keys, apart from reading values.
    pub probe_seconds: f64,
    /// The compute time that hits have spared.
    pub saved_seconds: f64,
    /// The compute time spent again on deleted values.
    pub lost_seconds: f64,
    /// The keys in memory.
    pub memory_entries: u64,
    /// What those and their values take.
    pub memory_bytes: u64,
    /// What the entries of all processes take on disk.
    pub disk_bytes: u64,
    /// The most that they may take.
    pub disk_budget: u64,
}
