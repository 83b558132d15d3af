//! A pass over a row table: sweeps its shards side by side, and adds up their outcomes.

use emberkv_api::{AtPath, Result, Role, RowAccessor, SaveKind, Scan};

use super::driver::{Frozen, Kind, Swept, conclude, drive};
use super::staging::Staging;
use super::sweep::Sweep;
use super::ticker::{in_background, ticker};
use super::{Pass, Plan, Report, Watch};
use crate::parallel;
use crate::store::Shared;
use crate::table::{Conclusion, Core, Effects, Meta, Reviser, Revision, may_change_rows};

struct OverRows<'a, A: RowAccessor> {
    store: &'a Shared,
    table: &'a Core,
    pass: &'a Pass<'a, A::Save>,
}

pub(crate) fn over_rows<A: RowAccessor>(
    store: &Shared,
    table: &Core,
    pass: Pass<'_, A::Save>,
) -> Result<Report> {
    let _passing = pass.watch.wait_for_turn(store, table)?;
    settle::<A>(store, table, pass.watch)?;
    drive(store, table, &pass, &OverRows::<A> { store, table, pass: &pass })
}

impl<A: RowAccessor> Kind<A> for OverRows<'_, A> {
    fn longest_day_step(&self, accessor: &A) -> u32 {
        accessor.longest_day_step()
    }

    fn revision(&self, meta: &Meta) -> Result<Option<(Revision, Reviser)>> {
        let (plan, ahead) =
            (&self.pass.plan, meta.ahead.as_ref().filter(|ahead| ahead.clock == meta.clock));
        let save = plan.save.as_ref().map(|(save, _)| save).filter(|&save| may_change_rows(save));
        let revision = Revision {
            shrink: plan.shrink && !ahead.is_some_and(|ahead| ahead.shrink),
            save: save
                .map(|save| save.name().to_owned())
                .filter(|name| ahead.is_none_or(|ahead| ahead.save.as_ref() != Some(name))),
            options: meta.options.clone(),
            clock: meta.clock,
        };
        (!revision.is_empty()).then(|| Ok((revision.clone(), revision.reviser::<A>()?))).transpose()
    }

    fn sweep(
        &self,
        Frozen { accessor, image, revision, staging, tick }: Frozen<'_, A>,
    ) -> Result<Swept> {
        let (Self { store, table, pass: Pass { plan, .. } }, clock) = (self, image.meta.clock);
        let effects =
            revision.map_or(Ok(Effects::none(accessor, clock)), |revision| revision.effects())?;
        let (accessor, mut sweep) =
            (&*effects.accessor, Sweep::new(&effects, table, &image.meta, tick)?);
        sweep.files = (!plan.dry_run).then_some(&store.files);
        if let Some((kind, _)) = &plan.save {
            let prepare = || {
                accessor.prepare_save(
                    kind,
                    &Scan::new(clock, &|visit| sweep.survivors(&image.shards, visit)),
                )
            };
            sweep.save = Some(if kind.role() == Role::Extract { prepare()? } else { kind.clone() });
        }
        let open = |(places, kind)| plan.output.writer(accessor, kind, places, &image.meta, store);
        let writer = staging.map(Staging::places).zip(sweep.save.as_ref()).map(open).transpose()?;
        sweep.writer = writer.as_deref();

        let mut swept = Swept::default();
        for outcome in parallel::map(store.threads, &image.shards, |cold| sweep.shard(cold))? {
            swept.report.kept += outcome.kept;
            swept.report.dropped += outcome.made.dropped;
            swept.report.saved += outcome.saved;
            swept.report.bytes_after += outcome.bytes;
            swept.changed |= outcome.changed;
            swept.shards.push(outcome.made);
        }
        writer.iter().try_for_each(|writer| writer.finish())?;
        Ok(Swept { format: writer.map_or("", |writer| writer.format()), ..swept })
    }
}

pub(super) fn check_output<A: RowAccessor>(
    store: &Shared,
    table: &Core,
    plan: &Plan<String>,
) -> Result<()> {
    let Some((kind, to)) = &plan.save else { return Ok(()) };
    let (dir, accessor) = (
        tempfile::tempdir().at(&std::env::temp_dir())?,
        table.settings.lock().accessor::<A>(&table.name)?,
    );
    plan.output
        .writer(&*accessor, &A::Save::parse(kind)?, [dir.path(), to], &table.meta(), store)
        .map(drop)
}

/// Rewrites the frozen runs of a pass that was in force when it failed, if there was one. In a tag it only
/// counts the rows that are left. The caller holds the table's `passing`.
pub(crate) fn settle<A: RowAccessor>(store: &Shared, table: &Core, watch: Watch<'_>) -> Result<()> {
    let Some(revision) = table.settings.lock().unsettled().cloned() else { return Ok(()) };
    let (effects, mut image) = (revision.effects::<A>()?, table.image());
    image.meta.revision = None;
    image.shards.iter_mut().for_each(|cold| cold.rows = cold.frozen.take().unwrap_or_default());
    let outcomes = in_background(|| {
        let tick = ticker(store, &image, Watch { progress: None, ..watch.of(table) }, None);
        let mut sweep = Sweep::new(&effects, table, &image.meta, &tick)?;
        sweep.files = (!store.read_only).then_some(&store.files);
        parallel::map(store.threads, &image.shards, |cold| sweep.shard(cold))
    })?;
    if store.read_only {
        table.settings.lock().is_counted = true;
        for (shard, outcome) in table.shards.iter().zip(outcomes) {
            shard.state.lock().cold.len -= outcome.made.dropped;
        }
        return Ok(());
    }
    // Trying the pass again must not age the rows twice. What only drops or resets rows can be repeated.
    let shrink = outcomes.iter().any(|outcome| outcome.shrink_rewrote);
    let save = revision
        .save
        .clone()
        .filter(|_| effects.save.is_some_and(|save| save.role() == Role::Whole));
    let describe = Box::new(move |meta: &mut Meta| {
        let earlier = meta.ahead.take().filter(|earlier| earlier.clock == revision.clock);
        let shrink = shrink || earlier.as_ref().is_some_and(|earlier| earlier.shrink);
        let save = save.clone().or(earlier.and_then(|earlier| earlier.save));
        meta.ahead =
            Some(Revision { shrink, save, ..revision.clone() }).filter(|ahead| !ahead.is_empty());
    });
    let shards = outcomes.into_iter().map(|outcome| outcome.made).collect();
    conclude(
        store,
        table,
        &Conclusion { shards, values: Default::default(), changed: true, describe },
    )
}
