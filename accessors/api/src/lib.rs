//! The traits that give emberkv's values their meaning.
//!
//! The engine knows keys, words, sizes and costs. An accessor knows what they mean: it decides,
//! and the engine acts. An accessor depends on this crate and never on the engine.

mod error;
mod import;
mod options;
mod row;
mod rows;
mod save;
mod survey;
pub mod words;

pub use error::{AtPath, Error, Result};
pub use import::{ImportSource, RowReader, RowSink};
pub use options::{Configured, Options, choose};
pub use row::{Clock, Field, Push, RowAccessor, Verdict};
pub use rows::Rows;
pub use save::{NoSave, Role, RowWriter, SaveKind, SaveTarget, Scan};
pub use survey::{Bin, Survey};
