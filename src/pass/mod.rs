//! Passes: reading a table through to shrink it, save it or reclaim its space, and
//! loading rows into it.

mod cache;
mod driver;
mod export;
mod import;
mod ingest;
mod manifest;
mod rows;
mod staging;
mod sweep;
mod values;
mod watch;

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;

pub(crate) use cache::over_cache;
use driver::Output;
pub(crate) use driver::advanced;
pub use export::{Export, Exported};
pub(crate) use export::{run as export, survey};
pub(crate) use import::run as import;
pub use import::{Import, Imported};
pub(crate) use manifest::Position;
#[cfg(feature = "cli")]
pub(crate) use manifest::saved_accessor;
pub(crate) use rows::over_rows;
use serde::Serialize;
pub(crate) use staging::Intent;
pub(crate) use values::{export_values, import_values, over_values};
pub(crate) use watch::Watch;

/// What a pass is to do. With neither a shrink nor a save it only reclaims space.
///
/// `S` is the accessor's kind of save. All of a pass takes effect, or none of it.
#[must_use]
pub struct Pass<'a, S> {
    day: Option<(u32, bool)>,
    shrink: bool,
    save: Option<(S, PathBuf)>,
    output: Output,
    dry_run: bool,
    watch: Watch<'a>,
}

impl<S> Default for Pass<'_, S> {
    fn default() -> Self {
        Self::new()
    }
}

impl<'a, S> Pass<'a, S> {
    /// A pass that only reclaims space.
    pub fn new() -> Self {
        Self {
            day: None,
            shrink: false,
            save: None,
            output: Output::default(),
            dry_run: false,
            watch: Watch::default(),
        }
    }

    /// Sets the table's day first, as [`RowTable::set_day`](crate::RowTable::set_day) does.
    pub fn day(self, day: u32) -> Self {
        Self { day: Some((day, false)), ..self }
    }

    /// Sets the table's day first, even if that expires every row.
    pub fn force_day(self, day: u32) -> Self {
        Self { day: Some((day, true)), ..self }
    }

    /// Drops the values that the accessor no longer wants. This comes before any save.
    pub fn shrink(self) -> Self {
        Self { shrink: true, ..self }
    }

    /// Saves to the directory `to`, in whose name `{n}` stands for the number of the save.
    ///
    /// The directory must be new or empty, or hold an earlier save of this table that is not a
    /// delta. That save stays whole until this one is.
    pub fn save(self, kind: S, to: impl Into<PathBuf>) -> Self {
        Self { save: Some((kind, to.into())), ..self }
    }

    /// Saves in one of the accessor's other formats.
    pub fn format(mut self, format: impl Into<String>) -> Self {
        self.output.format = Some(format.into());
        self
    }

    /// Saves weights with less precision, where the format can.
    pub fn precision(mut self, precision: impl Into<String>) -> Self {
        self.output.precision = Some(precision.into());
        self
    }

    /// Lays the save's files out for so many servers.
    pub fn servers(mut self, servers: u32) -> Self {
        self.output.servers = servers;
        self
    }

    /// Reports what the pass would do, and changes nothing.
    pub fn dry_run(self) -> Self {
        Self { dry_run: true, ..self }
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

    /// The same pass, with its kind of save in another type.
    #[cfg(feature = "cli")]
    pub(crate) fn try_map<T>(
        self,
        map: impl FnOnce(S) -> crate::Result<T>,
    ) -> crate::Result<Pass<'a, T>> {
        let Self { day, shrink, save, output, dry_run, watch } = self;
        let save = save.map(|(kind, to)| map(kind).map(|kind| (kind, to))).transpose()?;
        Ok(Pass { day, shrink, save, output, dry_run, watch })
    }
}

/// What a pass did.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The rows or values that the table has afterwards.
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
