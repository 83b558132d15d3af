//! Results that are kept under a description of how they were computed.
//!
//! An [`Item`] is that description, and its [`Digest`] the key. The rules are those of Apache
//! SystemDS (Phani, Rath and Boehm, "LIMA", SIGMOD 2021).

mod cache;
mod claim;
mod directory;
mod disk;
mod item;
mod log;
mod memory;
mod open;
mod placeholders;
mod record;
mod speeds;
mod stats;
mod table;
mod upkeep;
mod versions;

pub use cache::{Cache, Hit, Key, Level};
pub use claim::{Claim, Lookup};
#[cfg(feature = "cli")]
pub(crate) use directory::is_cache;
pub use item::{Digest, Item, Kind};
pub use open::CacheOptions;
pub(crate) use open::OpenCaches;
pub use record::Listed;
pub use stats::CacheStats;
pub(crate) use table::Entries;
pub use versions::file_version;
