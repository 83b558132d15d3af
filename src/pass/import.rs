//! The steps of an import, from checking its manifest to committing its rows.

use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use emberkv_api::{AtPath, Error, ImportSource, Result, Role, RowAccessor};
use serde::Serialize;

use super::ingest::{Ingest, lay_over};
use super::manifest::Manifest;
use super::{Watch, advanced};
use crate::cold::Stack;
use crate::heap::release_freed_memory;
use crate::parallel;
use crate::rows::SHARDS;
use crate::store::Shared;
use crate::table::{Core, Meta};

/// The least buffer memory that makes another reading thread worth having.
const MEMORY_PER_READER: usize = 4 << 20;
/// What a merge holds for each of its inputs.
const MEMORY_PER_RUN: usize = 80 << 10;
const ROWS_PER_CHECK: u64 = 1 << 14;

/// What to import. All of it takes effect, or none of it.
///
/// It adds to the table: an imported row replaces its key's whole row.
#[must_use]
pub struct Import<'a> {
    pub(super) path: PathBuf,
    pub(super) format: Option<String>,
    day: Option<(u32, bool)>,
    skip_non_finite: bool,
    shard: [usize; 2],
    pub(super) watch: Watch<'a>,
}

impl<'a> Import<'a> {
    /// An import of a file or directory, in the format that its manifest or extension gives, or
    /// else the accessor's usual one.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self {
            path: path.into(),
            format: None,
            day: None,
            skip_non_finite: false,
            shard: [0, 1],
            watch: Watch::default(),
        }
    }

    /// Names the format.
    pub fn format(self, format: impl Into<String>) -> Self {
        Self { format: Some(format.into()), ..self }
    }

    /// Sets the table's day first. By default it moves on to the day in the manifest, if any.
    pub fn day(self, day: u32) -> Self {
        Self { day: Some((day, false)), ..self }
    }

    /// Sets the table's day first, even if that expires every row.
    pub fn force_day(self, day: u32) -> Self {
        Self { day: Some((day, true)), ..self }
    }

    /// Leaves out and counts the rows that have a non-finite value, instead of failing.
    pub fn skip_non_finite(self) -> Self {
        Self { skip_non_finite: true, ..self }
    }

    /// Takes only the keys of one [shard](crate::sharding::shard_of), counted from 0. All are still checked.
    pub fn shard(self, number: usize, shards: usize) -> Self {
        Self { shard: [number, shards], ..self }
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

/// What an import did.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Imported {
    /// The rows read.
    pub imported: u64,
    /// The rows that it deleted, as a delta said to.
    pub deleted: u64,
    /// The rows left out for having a non-finite value.
    pub skipped: u64,
    /// The rows that the table has afterwards.
    pub rows: u64,
}

pub(crate) fn run<A: RowAccessor>(
    store: &Shared,
    table: &Core,
    import: Import<'_>,
) -> Result<Imported> {
    let _passing = import.watch.wait_for_turn(store, table)?;
    store.check_writable()?;
    super::rows::settle::<A>(store, table, import.watch)?;
    let _stopped = table.stop_writers();
    import.path.metadata().at(&import.path)?;
    let accessor = table.settings.lock().accessor::<A>(&table.name)?;
    let mut meta = table.meta();
    let saved = Manifest::find(&import.path)?;
    if let Some((dir, manifest)) = &saved {
        accept(&*accessor, &mut meta, table.rows(), &import, dir, manifest)?;
        manifest.verify(dir, store, import.watch)?;
    }
    if let Some((day, force)) = import.day {
        meta.clock = advanced(accessor.longest_day_step(), meta.clock, day, force)?;
    }
    let mut source =
        ImportSource::new(saved.as_ref().map_or(&import.path, |(dir, _)| dir), meta.clock);
    source.format =
        saved.as_ref().map(|(_, manifest)| &*manifest.format).or(import.format.as_deref());
    (source.skip_non_finite, source.is_verified) = (import.skip_non_finite, saved.is_some());
    let reader = accessor.reader(&source)?;

    // Each thread takes neighbouring parts, so that laying their runs in order keeps the last word.
    let (parts, memory) = (reader.parts(), store.budget.buffer_memory());
    let threads = store.threads.min(memory / MEMORY_PER_READER).min(parts).max(1);
    let shares: Vec<_> =
        (0..threads).map(|at| at * parts / threads..(at + 1) * parts / threads).collect();
    let (done, total) = (AtomicU64::new(0), 5 * parts as u64 * SHARDS as u64);
    let tick = |work: usize| {
        let done = done.fetch_add(work as u64, Relaxed) + work as u64;
        import.watch.report(store, done, total)
    };
    release_freed_memory();
    let read = parallel::map(threads, &shares, |share| {
        let mut ingest = Ingest::new(&store.files, &table.shape, table.salt, memory / threads);
        let (mut seen, mut imported, mut skipped) = (0u64, 0u64, 0);
        for part in share.clone() {
            skipped += reader.read(part, &mut |key, row| {
                seen += 1;
                if seen.is_multiple_of(ROWS_PER_CHECK) {
                    tick(0)?;
                }
                if crate::sharding::shard_of(key, import.shard[1]) != import.shard[0] {
                    return Ok(());
                }
                imported += u64::from(!row.is_empty());
                ingest.add(key, row)
            })?;
            tick(4 * SHARDS)?;
        }
        Ok((ingest.finish()?, imported, skipped))
    })?;
    reader.finish()?;
    release_freed_memory();

    let before = table.flush(store.threads)?;
    let deepest = (0..SHARDS)
        .map(|shard| read.iter().map(|(stacks, ..)| stacks[shard].len()).sum::<usize>())
        .max();
    let threads =
        store.threads.min(memory / (deepest.unwrap_or(0) * MEMORY_PER_RUN + MEMORY_PER_READER));
    let laid = parallel::map(threads, &Vec::from_iter(0..SHARDS), |&shard| {
        let imported: Stack =
            read.iter().rev().flat_map(|(stacks, ..)| stacks[shard].iter().cloned()).collect();
        tick(parts)?;
        lay_over(&before.shards[shard], &imported, &store.files, &table.shape)
    })?;
    let report = Imported {
        imported: read.iter().map(|(_, imported, _)| imported).sum(),
        skipped: read.iter().map(|(_, _, skipped)| skipped).sum(),
        deleted: laid.iter().map(|(_, deleted)| deleted).sum(),
        rows: laid.iter().map(|(cold, _)| cold.len).sum(),
    };
    drop((read, before));
    store.exclusively(|| {
        meta.restamp();
        let now = &mut table.settings.lock().meta;
        *now = Meta { policies: std::mem::take(&mut now.policies), ..meta };
        table.shards.iter().zip(laid).for_each(|(shard, (cold, _))| shard.reset(cold));
        Ok(())
    })?;
    store.commit_or_poison()?;
    Ok(report)
}

/// Checks that the save in `dir` fits the table and comes next, and moves `meta` on to it.
fn accept<A: RowAccessor>(
    accessor: &A,
    meta: &mut Meta,
    rows: u64,
    import: &Import<'_>,
    dir: &Path,
    save: &Manifest,
) -> Result<()> {
    let refuse =
        |cause: String| Error::bad_input(format!("cannot import {}: {cause}", dir.display()));
    save.check_options(meta, accessor.options_in_files(save.role)).map_err(refuse)?;
    if let Some(named) =
        import.format.as_ref().filter(|named| !named.eq_ignore_ascii_case(&save.format))
    {
        return Err(refuse(format!("its manifest says that it is {}, not {named}", save.format)));
    }
    let source = String::from(save.table_id);
    let known = meta.imported.get(&source).copied();
    meta.imported.insert(source, save.follow_on(known.unwrap_or_default()).map_err(refuse)?);

    meta.batches = meta.batches.max(save.batches);

    // A restore takes the source's day back. Its next `changes` save holds every row.
    let starts_afresh = save.role == Role::Changes && save.follows.is_none();
    if starts_afresh && known.is_some() && save.clock.day() < meta.clock.day() {
        meta.clock = meta.clock.named_as(save.clock);
    }
    // Rows that came from the same table have to age here as they did there.
    if let Some(day) =
        save.clock.day().filter(|&day| import.day.is_none_or(|(asked, _)| asked >= day))
    {
        if known.is_some() && meta.clock.day().is_none() {
            meta.clock = meta.clock.on(day.saturating_add_signed(-save.clock.now()))?;
        }
        if meta.clock.day().is_none_or(|today| today < day) {
            let force = known.is_some() || rows == 0 || import.day.is_some_and(|(_, force)| force);
            meta.clock = advanced(accessor.longest_day_step(), meta.clock, day, force)?;
        }
    }
    Ok(())
}
