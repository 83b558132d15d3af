//! Passes: reading a table through to shrink it, save it or reclaim its space, and
//! loading rows into it.

mod cache;
mod driver;
mod erased;
mod export;
mod import;
mod ingest;
mod join;
mod manifest;
mod plan;
mod policy;
mod rows;
mod staging;
mod sweep;
mod ticker;
mod value_import;
mod values;
mod watch;

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;

pub(crate) use cache::over_cache;
pub use driver::PastPass;
pub(crate) use driver::advanced;
use emberkv_api::{Result, SaveKind};
pub(crate) use erased::Erased;
pub use export::{Export, Exported};
pub(crate) use export::{run as export, survey};
pub(crate) use import::run as import;
pub use import::{Import, Imported};
pub use join::{check_joined_save, join_saves};
pub(crate) use manifest::Position;
#[cfg(feature = "cli")]
pub(crate) use manifest::saved_accessor;
pub(crate) use plan::Plan;
pub use policy::{PassPolicy, StoredPolicy};
pub(crate) use rows::over_rows;
use serde::{Deserialize, Serialize};
pub(crate) use staging::Intent;
pub(crate) use value_import::import_values;
pub(crate) use values::{export_values, over_values};
pub(crate) use watch::Watch;

/// What a pass is to do. With neither a shrink nor a save it only reclaims space.
///
/// `S` is the accessor's kind of save. A pass that fails changes nothing, unless rows were written
/// beside it. Those built on its day and its shrink, which then stand, and can safely be tried again.
#[must_use]
pub struct Pass<'a, S> {
    pub(crate) plan: Plan<S>,
    pub(crate) watch: Watch<'a>,
    /// The policy that runs it.
    policy: Option<&'a str>,
}

impl<S> Default for Pass<'_, S> {
    fn default() -> Self {
        Self::new()
    }
}

impl<'a, S> Pass<'a, S> {
    /// A pass that only reclaims space.
    pub fn new() -> Self {
        Self { plan: Plan::default(), watch: Watch::default(), policy: None }
    }

    /// Sets the table's day first, as [`RowTable::set_day`](crate::RowTable::set_day) does.
    pub fn day(mut self, day: u32) -> Self {
        self.plan.day = Some((day, false));
        self
    }

    /// Sets the table's day first, even if that expires every row.
    pub fn force_day(mut self, day: u32) -> Self {
        self.plan.day = Some((day, true));
        self
    }

    /// Drops the values that the accessor no longer wants. This comes before any save.
    pub fn shrink(mut self) -> Self {
        self.plan.shrink = true;
        self
    }

    /// Saves to the directory `to`, in whose name `{n}` stands for the number of the save.
    ///
    /// The directory must be new or empty, or hold an earlier save of this table that is not a
    /// delta. That save stays whole until this one is.
    pub fn save(mut self, kind: S, to: impl Into<PathBuf>) -> Self {
        self.plan.save = Some((kind, to.into()));
        self
    }

    /// Saves in one of the accessor's other formats.
    pub fn format(mut self, format: impl Into<String>) -> Self {
        self.plan.output.format = Some(format.into());
        self
    }

    /// Saves weights with less precision, where the format can.
    pub fn precision(mut self, precision: impl Into<String>) -> Self {
        self.plan.output.precision = Some(precision.into());
        self
    }

    /// Lays the save's files out for so many servers.
    pub fn servers(mut self, servers: u32) -> Self {
        self.plan.output.servers = servers;
        self
    }

    /// Reads no more than so many bytes of the table each second.
    pub fn rate(mut self, bytes: u64) -> Self {
        self.plan.rate = Some(bytes);
        self
    }

    /// Reports what the pass would do, and changes nothing.
    pub fn dry_run(mut self) -> Self {
        self.plan.dry_run = true;
        self
    }

    /// Calls `report` now and then, from any thread, with the work done and the work in all.
    pub fn progress(mut self, report: &'a (dyn Fn(u64, u64) + Sync)) -> Self {
        self.watch.progress = Some(report);
        self
    }

    /// Gives up with [`Error::Cancelled`](crate::Error::Cancelled) soon after `flag` is set, unless it
    /// is all but done.
    pub fn cancel_on(mut self, flag: &'a AtomicBool) -> Self {
        self.watch.cancel = Some(flag);
        self
    }
}

impl<'a> Pass<'a, String> {
    /// The same pass, with the kind of save that its name stands for.
    pub(crate) fn parsed<S: SaveKind>(self) -> Result<Pass<'a, S>> {
        let Self { plan, watch, policy } = self;
        Ok(Pass { plan: plan.try_map(|name| S::parse(&name))?, watch, policy })
    }

    pub(crate) fn of(plan: Plan<String>, watch: Watch<'a>) -> Self {
        Self { plan, watch, policy: None }
    }
}

/// What a pass did.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// The rows or values that it left.
    pub kept: u64,
    /// The rows that the shrink deleted.
    pub dropped: u64,
    /// The rows that the save holds.
    pub saved: u64,
    /// The table's size on disk before the pass.
    pub bytes_before: u64,
    /// The table's size on disk after it.
    pub bytes_after: u64,
    /// Where the save is.
    pub saved_to: Option<PathBuf>,
}
