//! Checking a store, rebuilding a damaged one, and copying a live one. None of it changes the original.

mod assembly;
mod check;
mod repair;
mod salvage;
mod snapshot;

pub use check::{Checked, Damage};
pub use repair::{Loss, Repaired};
pub(crate) use snapshot::snapshot;
