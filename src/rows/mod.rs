//! Row tables: fixed-width rows under `u64` keys, pulled and pushed in batches.

mod batch;
mod handle;
mod hash;
mod image;
mod options;
mod scan;
mod shard;
mod table;

pub use handle::RowTable;
pub(crate) use hash::{SHARDS, Salt, shard_of, sort_by_hash};
pub(crate) use image::{Cold, Image, ImageRecord, Meta};
pub use scan::RowScan;
pub(crate) use table::Table;
