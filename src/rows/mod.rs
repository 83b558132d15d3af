//! Row tables: fixed-width rows under `u64` keys, pulled and pushed in batches.

mod batch;
pub(crate) mod checks;
mod handle;
mod hash;
mod operations;
mod reader;
pub(crate) mod repeats;
mod scan;
mod shard;

pub use handle::{PushOptions, RowTable};
pub(crate) use hash::{SHARDS, Salt, shard_of, sort_by_hash};
pub(crate) use reader::ShardReader;
pub use scan::RowScan;
pub(crate) use shard::Shard;
