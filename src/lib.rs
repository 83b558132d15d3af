//! An embedded, tiered key-value store for embedding tables larger than RAM.
//!
//! Open a [`Store`], take a [`RowTable`] from it, pull and push batches, and run a [`Pass`] to
//! shrink and save it. The README has a whole program.

#[cfg(all(doctest, feature = "ctr"))]
#[doc = include_str!("../README.md")]
struct ReadmeExamples;

mod budget;
#[cfg(feature = "cli")]
pub mod cli;
mod cold;
mod hot;
mod parallel;
mod pass;
mod region;
mod rows;
mod simd;
mod store;
#[cfg(feature = "ctr")]
pub mod train;

pub use emberkv_api as api;
pub use emberkv_api::{Error, Options, Result, RowAccessor};
#[cfg(feature = "ctr")]
pub use emberkv_ctr as ctr;
#[cfg(feature = "ctr")]
pub use emberkv_ctr::Ctr;
pub use pass::{Export, Exported, Import, Imported, Pass, Report};
pub use rows::{RowScan, RowTable};
pub use store::{Stats, Store, StoreOptions, TableStats};
