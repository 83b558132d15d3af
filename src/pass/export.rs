//! Exports and surveys: passes that change nothing.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use emberkv_api::{Error, Result, RowAccessor, SaveKind, Scan, Survey};
use serde::Serialize;

use super::Watch;
use super::manifest::Manifest;
use super::plan::Output;
use super::staging::{Staging, Target};
use super::sweep::Sweep;
use super::ticker::{in_background, ticker};
use crate::parallel;
use crate::store::Shared;
use crate::table::{Core, Effects};

/// Where and how to write every row of a table.
#[must_use]
pub struct Export<'a> {
    pub(super) path: PathBuf,
    pub(super) output: Output,
    pub(super) watch: Watch<'a>,
}

impl<'a> Export<'a> {
    /// An export to a directory, or to one file if `path` ends as that format's files do.
    ///
    /// Whatever is there already must be an earlier export or save of the same table.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), output: Output::default(), watch: Watch::default() }
    }

    /// Names the format.
    pub fn format(mut self, format: impl Into<String>) -> Self {
        self.output.format = Some(format.into());
        self
    }

    /// Stores weights with less precision, where the format can.
    pub fn precision(mut self, precision: impl Into<String>) -> Self {
        self.output.precision = Some(precision.into());
        self
    }

    /// Lays the files out for so many servers.
    pub fn servers(mut self, servers: u32) -> Self {
        self.output.servers = servers;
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

/// What an export did.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Exported {
    /// The rows written.
    pub exported: u64,
    /// Where they are.
    pub to: PathBuf,
}

pub(crate) fn run<A: RowAccessor>(
    store: &Shared,
    table: &Core,
    export: Export<'_>,
) -> Result<Exported> {
    let kind = A::Save::whole()
        .ok_or_else(|| Error::bad_input(format!("the {} accessor has no exports", A::NAME)))?;
    let (accessor, image) = store.snapshot::<A>(table)?;
    let origin = |file: &std::path::Path| accessor.origin(file);
    let target = Target::new(&export.path, kind.role(), &image.meta, store, Some(&origin))?;
    let staging = Staging::begin(&target)?;
    in_background(|| {
        let writer =
            export.output.writer(&*accessor, &kind, staging.places(), &image.meta, store)?;
        target.check_ending(writer.format())?;
        let tick = ticker(store, &image, export.watch, None);
        let effects = Effects::none(Arc::clone(&accessor), image.meta.clock);
        let mut sweep = Sweep::new(&effects, table, &image.meta, &tick)?;
        (sweep.save, sweep.writer) = (Some(kind.clone()), Some(&*writer));
        let saved =
            parallel::map(store.threads, &image.shards, |cold| Ok(sweep.shard(cold)?.saved))?;
        writer.finish()?;
        let exported = saved.into_iter().sum();
        staging.publish_alone(Manifest::new(
            table,
            &image.meta,
            &kind,
            writer.format(),
            exported,
        ))?;
        Ok(Exported { exported, to: target.named.clone() })
    })
}

pub(crate) fn survey<A: RowAccessor>(
    store: &Shared,
    table: &Core,
    watch: Watch<'_>,
) -> Result<Survey> {
    let (accessor, image) = store.snapshot::<A>(table)?;
    let (effects, tick) =
        (Effects::none(accessor, image.meta.clock), ticker(store, &image, watch, None));
    let sweep = Sweep::new(&effects, table, &image.meta, &tick)?;
    in_background(|| {
        effects
            .accessor
            .survey(&Scan::new(image.meta.clock, &|visit| sweep.survivors(&image.shards, visit)))
    })
}
