//! The cold tier: immutable runs of rows, and the ledger in sled that lists them.

pub(crate) mod disks;
pub(crate) mod envelope;
pub(crate) mod files;
mod group;
mod index;
pub(crate) mod ledger;
mod lookup;
mod merge;
mod pages;
pub(crate) mod placement;
mod record;
mod run;
mod run_file;
mod stack;
mod writer;

pub(crate) use group::{Block, Probe, build_filter};
pub(crate) use lookup::Lookup;
pub(crate) use merge::Merge;
pub(crate) use record::{Record, Shape, TOMBSTONE};
pub(crate) use run::Run;
pub(crate) use run_file::{RunFile, RunOutput, RunRecord};
pub(crate) use stack::{Merger, Stack, Stacked, merge_runs};
pub(crate) use writer::RunWriter;

/// The store's directory of runs.
pub(crate) const RUNS: &str = "runs";

/// A run holds hashes that agree in this many top bits.
pub(crate) const SHARD_BITS: u32 = 4;

#[cfg(target_endian = "big")]
compile_error!("emberkv stores words as they lie in memory, and needs a little-endian target");
