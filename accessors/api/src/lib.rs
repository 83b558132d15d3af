//! The traits that give emberkv's values their meaning.
//!
//! The engine knows keys, words, sizes and costs. An accessor knows what they mean: it decides,
//! and the engine acts. An accessor depends on this crate and never on the engine.

mod buffer;
mod error;
mod import;
mod keyed;
#[cfg(feature = "kit")]
pub mod kit;
mod lines;
mod options;
#[doc(hidden)]
pub mod parallel;
mod raw;
mod row;
mod rows;
mod save;
mod survey;
mod typed;
mod value;
pub mod words;

pub use buffer::Buffer;
pub use bytes::Bytes;
pub use error::{AtPath, Error, Result};
pub use import::{ImportSource, RowReader, RowSink};
pub use keyed::{Accessor, Cost, Entry};
pub use lines::{Line, Lines, open_text};
pub use options::{Configured, Options, choose};
pub use raw::Raw;
pub use row::{Clock, Field, Push, RowAccessor, Step, Verdict};
pub use rows::Rows;
pub use save::{Checkpoint, NoSave, Role, RowWriter, SaveKind, SaveTarget, Scan};
pub use survey::{Bin, Survey};
pub use typed::Typed;
pub use value::Value;
