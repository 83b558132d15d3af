//! Keyed tables: values of any size under keys of bytes, in order of key.

mod batch;
mod blob;
pub(crate) mod cache;
mod handle;
mod item;
pub(crate) mod jsonl;
mod merge;
mod run;
mod scan;
mod values;
mod writer;

pub use batch::Batch;
pub use handle::Table;
#[cfg(feature = "cli")]
pub(crate) use item::LARGEST_VALUE;
pub(crate) use item::{Item, Now};
pub(crate) use merge::{Merge, merge_runs};
pub(crate) use run::ValueRun;
pub use scan::Scan;
pub(crate) use values::Values;
pub(crate) use writer::ValueWriter;
