//! The steps of a pass over a table of either kind, from freezing it to committing the result.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use emberkv_api::{Clock, Configured, Error, Result, Role, SaveKind};
use serde::{Deserialize, Serialize};

use super::manifest::Manifest;
use super::staging::{Staging, Target};
use super::ticker::{Tick, in_background, ticker};
use super::{Pass, Report};
use crate::cold::Stack;
use crate::keyed::{Now, ValueRun};
use crate::store::Shared;
use crate::table::{Conclusion, Core, Image, Made, Meta, Reviser, Revision};

/// How many passes a table remembers.
const HISTORY: usize = 20;

/// A pass that was completed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PastPass {
    /// When it began, in milliseconds since 1970.
    pub began: u64,
    /// How long it took.
    pub seconds: f64,
    /// Whether it was a shrink.
    pub shrink: bool,
    /// Its kind of save.
    pub save: Option<String>,
    /// The policy that ran it.
    pub policy: Option<String>,
    /// What it did.
    #[serde(flatten)]
    pub report: Report,
}

/// `clock` on `day`, unless that is a step that would expire every row.
pub(crate) fn advanced(longest_step: u32, clock: Clock, day: u32, force: bool) -> Result<Clock> {
    let later = clock.on(day)?;
    let step = later.now().abs_diff(clock.now());
    if step > longest_step && !force {
        return Err(Error::bad_input(format!(
            "day {day} is {step} days after the table's day, which would expire every row; \
             force the day if that is meant"
        )));
    }
    Ok(later)
}

/// What reading a table through has led to. Nothing is in force yet.
#[derive(Default)]
pub(super) struct Swept {
    pub shards: Vec<Made>,
    pub values: Stack<ValueRun>,
    /// Whether any row or value was rewritten or dropped.
    pub changed: bool,
    pub report: Report,
    /// That of the save, if there is one.
    pub format: &'static str,
}

/// The table as a pass sees it.
pub(super) struct Frozen<'a, A> {
    pub accessor: Arc<A>,
    /// On the pass's day.
    pub image: Image,
    pub revision: Option<Revision>,
    pub staging: Option<&'a Staging<'a>>,
    pub tick: &'a Tick<'a>,
}

/// What differs between the kinds of table.
pub(super) trait Kind<A>: Sync {
    fn longest_day_step(&self, _: &A) -> u32 {
        u32::MAX
    }

    /// What the pass does to the rows of a table with `meta`.
    fn revision(&self, _: &Meta) -> Result<Option<(Revision, Reviser)>> {
        Ok(None)
    }

    /// Reads the table through, and writes any save.
    fn sweep(&self, frozen: Frozen<'_, A>) -> Result<Swept>;
}

/// Thaws the table unless the pass has concluded, after a panic too.
struct Thaw<'a>(&'a Shared, &'a Core);

impl Drop for Thaw<'_> {
    fn drop(&mut self) {
        if self.1.settings.lock().underway.is_some() {
            let _still = self.0.hold_still(self.1);
            self.1.abandon();
        }
    }
}

/// Runs `pass`. The caller holds the table's `passing`.
pub(super) fn drive<A: Configured, S: SaveKind>(
    store: &Shared,
    table: &Core,
    pass: &Pass<'_, S>,
    kind: &impl Kind<A>,
) -> Result<Report> {
    let (plan, began, start) = (&pass.plan, Now::new().0, Instant::now());
    if plan.dry_run { store.check_open() } else { store.check_writable() }?;
    table.check()?;
    if plan.rate == Some(0) {
        return Err(Error::bad_input("a pass's rate must be above 0"));
    }
    let (save, meta) = (plan.save.as_ref().map(|(save, _)| save), table.meta());
    if meta.needs_base && save.is_some_and(|save| save.role() == Role::Delta) {
        return Err(Error::bad_input(format!(
            "table `{}` has been restored since its last base or delta; save a base first",
            table.name
        )));
    }
    let target =
        plan.save.as_ref().map(|(save, to)| Target::new(to, save.role(), &meta, store, None));
    let target = target.transpose()?;
    let staging = target.as_ref().filter(|_| !plan.dry_run).map(Staging::begin).transpose()?;

    // Most changes are written out first, so that batches then wait only for the rest.
    table.flush(store.threads)?;
    let (_thaw, still) = (Thaw(store, table), store.hold_still(table));
    store.check_open()?;
    let accessor = table.settings.lock().accessor::<A>(&table.name)?;
    let before = table.flush(store.threads)?;
    let mut image = before.clone();
    if let Some((day, force)) = plan.day {
        image.meta.clock =
            advanced(kind.longest_day_step(&accessor), image.meta.clock, day, force)?;
    }
    let (revision, meta, bytes_before) =
        (kind.revision(&image.meta)?, image.meta.clone(), image.bytes());
    if !plan.dry_run {
        table.begin_pass(before, save.map(S::role), meta.clock, revision.clone());
    }
    drop(still);

    store.is_in_use.store(false, Relaxed);
    let (swept, manifest) = in_background(|| {
        let tick = &ticker(store, &image, pass.watch.of(table), plan.rate);
        let (revision, staging) = (revision.map(|(revision, _)| revision), staging.as_ref());
        let swept = kind.sweep(Frozen { accessor, image, revision, staging, tick })?;
        let seal = |(staging, save): (&Staging<'_>, _)| {
            let mut manifest = Manifest::new(table, &meta, save, swept.format, swept.report.saved);
            manifest.policy = pass.policy.map(str::to_owned);
            staging.seal(manifest)
        };
        let manifest = staging.zip(save).map(seal).transpose()?;
        Ok::<_, Error>((swept, manifest))
    })?;
    let Swept { shards, values, changed, report, .. } = swept;
    let saved_to = target.as_ref().map(|target| target.named.clone());
    let report = Report { bytes_before, saved_to, ..report };
    if plan.dry_run {
        return Ok(report);
    }

    let past = PastPass {
        began,
        seconds: start.elapsed().as_secs_f64(),
        shrink: plan.shrink,
        save: save.map(|save| save.name().to_owned()),
        policy: pass.policy.map(str::to_owned),
        report: report.clone(),
    };
    let saved = manifest.as_ref().map(|manifest| (manifest.role, manifest.id.0));
    let describe = Box::new(move |meta: &mut Meta| record(meta, &past, saved));
    let conclusion = Arc::new(Conclusion { shards, values, changed, describe });
    if let Some((staging, manifest)) = staging.as_ref().zip(manifest) {
        let publishing = Some((staging.intent(&manifest), Arc::clone(&conclusion)));
        table.settings.lock().underway.as_mut().expect("it has begun").publishing = publishing;
        store.commit().and_then(|()| staging.publish(store))?;
    }
    // Once the save is out the table must follow it, even if the store is being closed.
    conclude(store, table, &conclusion)?;
    drop(conclusion);
    store.commit_or_poison()?;
    crate::heap::release_freed_memory();
    store.counters.passes.add(start.elapsed());
    tracing::info!(
        table = table.name,
        report.kept,
        report.dropped,
        report.saved,
        "a pass has ended"
    );
    Ok(report)
}

pub(super) fn conclude(store: &Shared, table: &Core, conclusion: &Conclusion) -> Result<()> {
    let still = store.hold_still(table);
    let ended = store.all_or_poison(|| Ok(table.conclude(conclusion, store.threads)));
    // Deleting the old runs takes time, and nobody should wait for it.
    drop(still);
    store.wake_merger();
    ended.map(drop)
}

fn record(meta: &mut Meta, past: &PastPass, saved: Option<(Role, u64)>) {
    meta.saves += u64::from(saved.is_some());
    match saved {
        Some((Role::Base | Role::Delta, id)) => {
            (meta.last_delta, meta.needs_base) = (Some(id), false)
        }
        Some((Role::Changes, id)) => meta.last_changes = Some(id),
        _ => {}
    }
    if let Some(ahead) = &mut meta.ahead {
        ahead.shrink &= !past.shrink;
        ahead.save.take_if(|save| past.save.as_ref() == Some(save));
    }
    meta.ahead.take_if(|ahead| ahead.is_empty());
    if let Some(policy) = past.policy.as_ref().and_then(|name| meta.policies.get_mut(name)) {
        (policy.last_run, policy.last_error) = (past.began, None);
    }
    meta.passes.push(past.clone());
    meta.passes.drain(..meta.passes.len().saturating_sub(HISTORY));
}
