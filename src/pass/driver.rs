//! The steps of a pass over a row table, from freezing it to committing the result.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use emberkv_api::{Clock, Error, Result, Role, RowAccessor, RowWriter, SaveKind, SaveTarget, Scan};

use super::manifest::{Id, Manifest};
use super::staging::{Staging, Target};
use super::sweep::Sweep;
use super::{Pass, Progress, Report};
use crate::parallel;
use crate::rows::{Image, Meta, Table};
use crate::store::Shared;

/// `clock` on `day`, unless that is a step that would expire every row.
pub(crate) fn advanced<A: RowAccessor>(
    accessor: &A,
    clock: Clock,
    day: u32,
    force: bool,
) -> Result<Clock> {
    let later = clock.on(day)?;
    let step = later.now().abs_diff(clock.now());
    if step > accessor.longest_day_step() && !force {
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

/// Counts the records read of `image` for `progress`, and fails once the store is closed.
pub(super) fn ticker<'a>(
    store: &'a Shared,
    image: &Image,
    progress: Option<&'a Progress<'a>>,
) -> impl Fn(u64) -> Result<()> + Sync + use<'a> {
    let (done, total) =
        (AtomicU64::new(0), image.shards.iter().map(|cold| cold.rows.records()).sum());
    move |records| {
        let done = done.fetch_add(records, Relaxed) + records;
        progress.inspect(|report| report(done.min(total), total));
        store.check_open()
    }
}

pub(crate) fn run<A: RowAccessor>(
    store: &Shared,
    table: &Table,
    pass: Pass<'_, A::Save>,
) -> Result<Report> {
    let _frozen = table.freeze();
    if pass.dry_run { store.check_open() } else { store.check_writable() }?;
    table.check()?;
    let accessor = table.settings.lock().accessor::<A>(&table.name)?;
    let mut meta = table.meta();
    if let Some((day, force)) = pass.day {
        meta.clock = advanced(&*accessor, meta.clock, day, force)?;
    }
    let target =
        pass.save.as_ref().map(|(kind, to)| Target::new(to, kind.role(), &meta, &store.dir, None));
    let target = target.transpose()?;
    let before = table.flush(store.threads)?;

    let tick = ticker(store, &before, pass.progress);
    let mut sweep = Sweep::reading(&*accessor, table, meta.clock, &tick);
    (sweep.files, sweep.shrink) = ((!pass.dry_run).then_some(&store.files), pass.shrink);
    if let Some((kind, _)) = &pass.save {
        let kind = accessor.prepare_save(
            kind,
            &Scan::new(meta.clock, &|visit| sweep.survivors(&before.shards, visit)),
        )?;
        sweep.save = Some(kind);
    }

    let staging = target.as_ref().filter(|_| !pass.dry_run).map(Staging::begin).transpose()?;
    let writer = staging
        .as_ref()
        .zip(sweep.save.as_ref())
        .map(|(staging, kind)| pass.output.writer(&*accessor, kind, staging, &meta, store));
    let writer = writer.transpose()?;
    sweep.writer = writer.as_deref();
    let outcomes = parallel::map(store.threads, &before.shards, |cold| sweep.shard(cold))?;

    let mut report = Report { bytes_before: before.bytes(), ..Report::default() };
    report.saved_to = target.as_ref().map(|target| target.named.clone());
    let (mut after, mut changed) = (Image { meta, shards: Vec::new() }, false);
    for outcome in outcomes {
        report.kept += outcome.cold.len;
        report.dropped += outcome.dropped;
        report.saved += outcome.saved;
        report.bytes_after += outcome.bytes;
        changed |= outcome.changed;
        after.shards.push(outcome.cold);
    }
    drop(before);
    if pass.dry_run {
        return Ok(report);
    }
    if let (Some(staging), Some(writer), Some(kind)) = (&staging, &writer, &sweep.save) {
        writer.finish()?;
        let manifest = Manifest::new(table, &after.meta, kind, writer.format(), report.saved);
        record_save(&mut after.meta, &manifest);
        staging.publish(manifest, store, table, &after)?;
    }

    // Once the save is out the table must follow it, even if the store is being closed.
    let gate = store.gate.write();
    store.all_or_poison(|| {
        table.intent.lock().take();
        table.age(after.meta.clock.now() - table.meta().clock.now());
        table.settings.lock().meta = after.meta;
        for (shard, cold) in table.shards.iter().zip(after.shards) {
            let mut state = shard.state.lock();
            state.cold = cold;
            if changed {
                state.hot.revise(|row| sweep.revise(row));
            }
        }
        Ok(())
    })?;
    drop(gate);
    store.commit()?;
    Ok(report)
}

fn record_save(meta: &mut Meta, manifest: &Manifest) {
    meta.saves += 1;
    match manifest.role {
        Role::Base | Role::Delta => meta.last_delta = Some(manifest.id.0),
        Role::Changes => meta.last_changes = Some(manifest.id.0),
        Role::Whole | Role::Extract => {}
    }
}
