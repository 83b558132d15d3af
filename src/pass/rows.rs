//! A pass over a row table: sweeps its shards side by side, and adds up their outcomes.

use std::sync::Arc;

use emberkv_api::{Result, RowAccessor, Scan};

use super::driver::{Swept, drive};
use super::sweep::Sweep;
use super::{Pass, Report};
use crate::parallel;
use crate::store::Shared;
use crate::table::{Core, Image};

pub(crate) fn over_rows<A: RowAccessor>(
    store: &Shared,
    table: &Core,
    pass: Pass<'_, A::Save>,
) -> Result<Report> {
    let shrink = pass.shrink;
    drive(store, table, &pass, A::longest_day_step, |accessor, mut image, staging, tick| {
        let (before, clock) = (std::mem::take(&mut image.shards), image.meta.clock);
        let mut sweep = Sweep::reading(&**accessor, table, clock, tick);
        (sweep.files, sweep.shrink) = ((!pass.dry_run).then_some(&store.files), shrink);
        if let Some((kind, _)) = &pass.save {
            let kind = accessor
                .prepare_save(kind, &Scan::new(clock, &|visit| sweep.survivors(&before, visit)))?;
            sweep.save = Some(kind);
        }
        let open =
            |(staging, kind)| pass.output.writer(&**accessor, kind, staging, &image.meta, store);
        let writer = staging.zip(sweep.save.as_ref()).map(open).transpose()?;
        sweep.writer = writer.as_deref();

        let (mut report, mut changed) = (Report::default(), false);
        for outcome in parallel::map(store.threads, &before, |cold| sweep.shard(cold))? {
            report.kept += outcome.cold.len;
            report.dropped += outcome.dropped;
            report.saved += outcome.saved;
            report.bytes_after += outcome.bytes;
            changed |= outcome.changed;
            image.shards.push(outcome.cold);
        }
        writer.iter().try_for_each(|writer| writer.finish())?;
        if changed || clock != table.meta().clock {
            image.meta.restamp();
        }

        let (accessor, save) = (Arc::clone(accessor), sweep.save);
        let install = move |image: Image| {
            let mut sweep = Sweep::reading(&*accessor, table, clock, &|_| Ok(()));
            (sweep.shrink, sweep.save) = (shrink, save);
            for (shard, cold) in table.shards.iter().zip(image.shards) {
                let mut state = shard.state.lock();
                state.cold = cold;
                if changed {
                    state.hot.revise(|row| sweep.revise(row));
                }
            }
        };
        Ok(Swept { image, report, format: writer.map_or("", |writer| writer.format()), install })
    })
}
