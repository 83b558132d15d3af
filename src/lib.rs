//! An embedded, tiered key-value store for embedding tables larger than RAM.
//!
//! Open a [`Store`], take a [`RowTable`] from it, pull and push batches, and run a [`Pass`] to
//! shrink and save it. A [`Table`] holds values under keys of bytes, and a [`Cache`] holds results
//! under a description of how they were computed.
//! The README has a whole program.
//!
//! Items that these pages hide are for emberkv's own crates, and may change in any release.

#[cfg(all(doctest, feature = "ctr", feature = "frame"))]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/accessors.md")]
#[doc = include_str!("../docs/keyed.md")]
#[doc = include_str!("../docs/matrices.md")]
#[doc = include_str!("../docs/lineage.md")]
#[doc = include_str!("../docs/frames.md")]
struct ManualExamples;

#[cfg(feature = "matrix")]
mod blocks;
mod budget;
#[cfg(feature = "cli")]
pub mod cli;
mod cold;
#[cfg(feature = "frame")]
mod frames;
mod heap;
mod hot;
mod keyed;
#[cfg(feature = "kit")]
pub mod kit;
pub mod lineage;
mod parallel;
mod pass;
mod process;
mod region;
mod rescue;
mod rows;
pub mod schedule;
#[doc(hidden)]
pub mod sharding;
mod simd;
mod store;
mod sync;
mod table;
#[cfg(feature = "matrix")]
mod traced;
#[cfg(feature = "ctr")]
pub mod train;

#[cfg(feature = "matrix")]
pub use blocks::BlockTable;
pub use budget::Policy;
pub use emberkv_api as api;
pub use emberkv_api::{Accessor, Bytes, Error, Options, Raw, Result, RowAccessor, Typed};
#[cfg(feature = "ctr")]
pub use emberkv_ctr as ctr;
#[cfg(feature = "ctr")]
pub use emberkv_ctr::{Ctr, Embedding, embedding};
#[cfg(feature = "frame")]
pub use emberkv_frame as frame;
#[cfg(feature = "matrix")]
pub use emberkv_matrix as matrix;
#[cfg(feature = "matrix")]
pub use emberkv_matrix::Matrix;
pub use keyed::{Batch, Scan, Table};
pub use lineage::Cache;
pub use pass::{
    Export, Exported, Import, Imported, Pass, PassPolicy, PastPass, Report, StoredPolicy,
};
pub use rescue::{Checked, Damage, Loss, Repaired};
pub use rows::{PushOptions, RowScan, RowTable};
pub use store::{DiskStats, Stats, Store, StoreOptions, TableStats, Tally};
#[cfg(feature = "matrix")]
pub use traced::{Reuse, Traced};
