//! An embedded, tiered key-value store for embedding tables larger than RAM.
//!
//! Open a [`Store`], take a [`RowTable`] from it, pull and push batches, and run a [`Pass`] to
//! shrink and save it. A [`Table`] holds values under keys of bytes.
//! The README has a whole program.

#[cfg(all(doctest, feature = "ctr"))]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/accessors.md")]
#[doc = include_str!("../docs/keyed.md")]
struct ManualExamples;

mod budget;
#[cfg(feature = "cli")]
pub mod cli;
mod cold;
mod hot;
mod keyed;
#[cfg(feature = "kit")]
pub mod kit;
mod parallel;
mod pass;
mod process;
mod region;
mod rows;
mod simd;
mod store;
mod table;
#[cfg(feature = "ctr")]
pub mod train;

pub use budget::Policy;
pub use emberkv_api as api;
pub use emberkv_api::{Accessor, Bytes, Error, Options, Raw, Result, RowAccessor, Typed};
#[cfg(feature = "ctr")]
pub use emberkv_ctr as ctr;
#[cfg(feature = "ctr")]
pub use emberkv_ctr::{Ctr, Embedding, embedding};
pub use keyed::{Batch, Scan, Table};
pub use pass::{Export, Exported, Import, Imported, Pass, Report};
pub use rows::{PushOptions, RowScan, RowTable};
pub use store::{Stats, Store, StoreOptions, TableStats};
