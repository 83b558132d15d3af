//! The steps of a pass over a table of either kind, from freezing it to committing the result.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use emberkv_api::{
    Clock, Configured, Error, Result, Role, RowAccessor, RowWriter, SaveKind, SaveTarget,
};

use super::manifest::{Id, Manifest};
use super::staging::{Staging, Target};
use super::{Pass, Report, Watch};
use crate::store::Shared;
use crate::table::{Core, Image, Meta};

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

/// How the caller wants a save's files written.
pub(super) struct Output {
    pub format: Option<String>,
    pub precision: Option<String>,
    pub servers: u32,
}

impl Default for Output {
    fn default() -> Self {
        Self { format: None, precision: None, servers: 1 }
    }
}

impl Output {
    pub fn writer<'a, A: RowAccessor>(
        &self,
        accessor: &'a A,
        kind: &A::Save,
        staging: &Staging<'_>,
        meta: &Meta,
        store: &Shared,
    ) -> Result<Box<dyn RowWriter + 'a>> {
        let (mut to, origin) = (
            SaveTarget::new(staging.dir(), meta.clock, store.budget.buffer_memory()),
            String::from(Id(meta.id)),
        );
        (to.named, to.origin, to.servers) = (staging.named(), &origin, self.servers);
        (to.format, to.precision) = (self.format.as_deref(), self.precision.as_deref());
        accessor.writer(kind, &to)
    }
}

/// Counts the records read of `image` for `watch`.
pub(super) fn ticker<'a>(
    store: &'a Shared,
    image: &Image,
    watch: Watch<'a>,
) -> impl Fn(u64) -> Result<()> + Sync + use<'a> {
    let (done, total) = (AtomicU64::new(0), image.records());
    move |records| {
        let done = done.fetch_add(records, Relaxed) + records;
        watch.report(store, done.min(total), total)
    }
}

/// What reading a table through has led to. Nothing is in force yet.
pub(super) struct Swept<I> {
    pub image: Image,
    pub report: Report,
    /// That of the save, if there is one.
    pub format: &'static str,
    /// Makes the table's tiers hold `image`.
    pub install: I,
}

/// Told of the records read. An error stops the pass.
pub(super) type Tick<'a> = dyn Fn(u64) -> Result<()> + Sync + 'a;

/// Runs `pass`, with `sweep` to read the frozen table through and write any save.
pub(super) fn drive<A: Configured, S: SaveKind, I: FnOnce(Image)>(
    store: &Shared,
    table: &Core,
    pass: &Pass<'_, S>,
    longest_day_step: impl FnOnce(&A) -> u32,
    sweep: impl FnOnce(&Arc<A>, Image, Option<&Staging<'_>>, &Tick<'_>) -> Result<Swept<I>>,
) -> Result<Report> {
    let _frozen = table.freeze();
    if pass.dry_run { store.check_open() } else { store.check_writable() }?;
    table.check()?;
    let accessor = table.settings.lock().accessor::<A>(&table.name)?;
    let mut before = table.flush(store.threads)?;
    if let Some((day, force)) = pass.day {
        before.meta.clock = advanced(longest_day_step(&accessor), before.meta.clock, day, force)?;
    }
    let (kind, bytes_before) = (pass.save.as_ref().map(|(kind, _)| kind), before.bytes());
    if before.meta.needs_base && kind.is_some_and(|kind| kind.role() == Role::Delta) {
        return Err(Error::bad_input(format!(
            "table `{}` has been restored since its last base or delta; save a base first",
            table.name
        )));
    }
    let target = pass
        .save
        .as_ref()
        .map(|(kind, to)| Target::new(to, kind.role(), &before.meta, &store.dir, None));
    let target = target.transpose()?;
    let staging = target.as_ref().filter(|_| !pass.dry_run).map(Staging::begin).transpose()?;

    let tick = ticker(store, &before, pass.watch);
    let Swept { image: mut after, report, format, install } =
        sweep(&accessor, before, staging.as_ref(), &tick)?;
    let report = Report {
        bytes_before,
        saved_to: target.as_ref().map(|target| target.named.clone()),
        ..report
    };
    if pass.dry_run {
        return Ok(report);
    }
    if let Some((staging, kind)) = staging.as_ref().zip(kind) {
        let manifest = Manifest::new(table, &after.meta, kind, format, report.saved);
        record_save(&mut after.meta, &manifest);
        staging.publish(manifest, store, table, &after)?;
    }

    // Once the save is out the table must follow it, even if the store is being closed.
    let gate = store.gate.write();
    store.all_or_poison(|| {
        table.intent.lock().take();
        table.age(after.meta.clock.now() - table.meta().clock.now());
        table.settings.lock().meta = after.meta.clone();
        install(after);
        Ok(())
    })?;
    drop(gate);
    store.commit_or_poison().map(|()| report)
}

fn record_save(meta: &mut Meta, manifest: &Manifest) {
    meta.saves += 1;
    match manifest.role {
        Role::Base | Role::Delta => {
            (meta.last_delta, meta.needs_base) = (Some(manifest.id.0), false)
        }
        Role::Changes => meta.last_changes = Some(manifest.id.0),
        Role::Whole | Role::Extract => {}
    }
}
