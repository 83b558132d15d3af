//! An embedded, tiered key-value store for embedding tables larger than RAM.
//!
//! ```
//! use emberkv::ctr::{Ctr, Save};
//! use emberkv::{Pass, Store};
//!
//! # let dir = tempfile::tempdir()?;
//! # std::env::set_current_dir(&dir)?;
//! let store = Store::options().memory(256 << 20).open("model.ember")?;
//! let clicks = store.row_table("clicks", Ctr::default().with("embedx_dim", 2)?)?;
//!
//! // For each key: slot, show, click, then the gradients of embed_w and embedx_w.
//! clicks.push(&[42], &[0.0, 3.0, 2.0, -0.6, 0.1, 0.1])?;
//! // For each key: show, click, embed_w, embedx_w.
//! let mut values = [0.0; 5];
//! clicks.pull(&[42], &mut values)?;
//! assert_eq!(values[..2], [3.0, 2.0]);
//!
//! let report = clicks.compact(Pass::new().shrink().save(Save::Base, "out/monday"))?;
//! assert_eq!((report.kept, report.saved), (1, 1));
//! store.close()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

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
pub use pass::{Pass, Report};
pub use rows::{RowScan, RowTable};
pub use store::{Stats, Store, StoreOptions, TableStats};
