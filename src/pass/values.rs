//! Passes over keyed tables, and their exports.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use emberkv_api::{
    Accessor, AtPath, Checkpoint, Entry, Error, Result, Role, SaveKind, Verdict, choose,
};

use super::driver::{Frozen, Kind, Swept, drive};
use super::manifest::{Id, Manifest};
use super::plan::Output;
use super::staging::{Staging, Target};
use super::{Export, Exported, Pass, Report};
use crate::keyed::{Item, Merge, Now, Scan, ValueWriter, jsonl};
use crate::store::Shared;
use crate::table::Core;

const ITEMS_PER_TICK: u64 = 1 << 12;

pub(super) fn check_format(format: Option<&str>) -> Result<()> {
    choose("format", format.unwrap_or(jsonl::FORMAT), [(jsonl::FORMAT, ())])
}

pub(super) fn check_output(output: &Output) -> Result<()> {
    if output.precision.is_some() || output.servers != 1 {
        return Err(Error::bad_input("JSON Lines have no precision and no servers"));
    }
    check_format(output.format.as_deref())
}

/// The JSON Lines of a save or export.
struct Saved {
    path: PathBuf,
    file: BufWriter<File>,
    table_id: Option<String>,
}

impl Saved {
    fn create(staging: &Staging<'_>, output: &Output, table: Id) -> Result<Self> {
        check_output(output)?;
        let path = staging.dir().join(jsonl::FILE_NAME);
        let file = BufWriter::with_capacity(256 << 10, File::create(&path).at(&path)?);
        Ok(Self { path, file, table_id: Some(table.into()) })
    }

    fn add(&mut self, item: &Item, value: &[u8]) -> Result<()> {
        jsonl::write(
            &mut self.file,
            item.key(),
            value,
            Some(item.written),
            self.table_id.take().as_deref(),
        )
        .at(&self.path)
    }

    fn finish(mut self) -> Result<()> {
        self.file.flush().at(&self.path)
    }
}

struct OverValues<'a, S> {
    store: &'a Shared,
    pass: &'a Pass<'a, S>,
}

pub(crate) fn over_values<A: Accessor>(
    store: &Shared,
    core: &Core,
    pass: Pass<'_, A::Save>,
) -> Result<Report> {
    let kind = pass.plan.save.as_ref().map(|(kind, _)| kind);
    if let Some(kind) = kind.filter(|kind| !matches!(kind.role(), Role::Whole | Role::Extract)) {
        return Err(Error::bad_input(format!(
            "a keyed table cannot keep track for a {} save",
            kind.name()
        )));
    }
    let _passing = pass.watch.wait_for_turn(store, core)?;
    let may_revise = pass.plan.shrink && !pass.plan.dry_run;
    let _revising =
        core.values.as_ref().filter(|_| may_revise).map(|values| values.revising.write());
    drive::<A, _>(store, core, &pass, &OverValues { store, pass: &pass })
}

impl<A: Accessor> Kind<A> for OverValues<'_, A::Save> {
    fn sweep(&self, Frozen { accessor, image, staging, tick, .. }: Frozen<'_, A>) -> Result<Swept> {
        let (plan, files) = (&self.pass.plan, &self.store.files);
        let kind = plan.save.as_ref().map(|(kind, _)| kind);
        let mut saved = staging
            .map(|staging| Saved::create(staging, &plan.output, Id(image.meta.id)))
            .transpose()?;
        let (mut writer, mut report) =
            (ValueWriter::new((!plan.dry_run).then_some(files)), Report::default());
        let (now, mut changed, mut rewritten) = (Now::new(), false, Vec::new());
        let per_tick = (image.records() / 1000).clamp(1, ITEMS_PER_TICK);
        for (count, item) in (1u64..).zip(Merge::of_runs(&image.values)?) {
            let mut item = item?;
            if count.is_multiple_of(per_tick) {
                tick(per_tick)?;
            }
            let is_live = item.is_live(accessor.lifetime(), || now);
            let is_read = is_live && (kind.is_some() || plan.shrink && accessor.shrinks());
            let mut value = if is_read { item.value()? } else { Default::default() };
            rewritten.clear();
            let verdict = match (plan.shrink, is_live) {
                _ if item.is_tombstone => continue,
                (true, false) => Verdict::Drop,
                (true, true) if accessor.shrinks() => accessor
                    .shrink(&Entry::new(item.key(), &value, item.age(now)), &mut rewritten)
                    .map_err(|error| Item::blame(item.key(), error))?,
                _ => Verdict::Keep,
            };
            changed |= verdict != Verdict::Keep;
            if verdict == Verdict::Drop {
                report.dropped += 1;
                continue;
            } else if verdict == Verdict::Rewrite {
                item = Item::new(item.key(), &rewritten, Now(item.written), files)?;
                value = std::mem::take(&mut rewritten).into();
            }
            if kind.is_some_and(|kind| {
                is_live && accessor.saves(kind, &Entry::new(item.key(), &value, item.age(now)))
            }) {
                report.saved += 1;
                saved.as_mut().map(|saved| saved.add(&item, &value)).transpose()?;
            }
            report.kept += 1;
            writer.add(&item)?;
        }
        saved.map(Saved::finish).transpose()?;
        let (run, bytes_after) = writer.finish()?;
        let (values, report) = (run.into_iter().collect(), Report { bytes_after, ..report });
        tick(0).map(|()| Swept {
            shards: Vec::new(),
            values,
            changed,
            report,
            format: jsonl::FORMAT,
        })
    }
}

pub(crate) fn export_values<A: Accessor>(
    store: &Shared,
    core: &Core,
    mut scan: Scan<A>,
    export: Export<'_>,
) -> Result<Exported> {
    let meta = core.meta();
    let total = core.values.iter().map(|values| values.runs().records()).sum::<u64>();
    // An export of no values is an empty file, and replacing one loses nothing.
    let is_empty =
        |file: &Path| file.metadata().is_ok_and(|found| found.is_file() && found.len() == 0);
    let origin =
        |file: &Path| if is_empty(file) { Some(Id(meta.id).into()) } else { jsonl::origin(file) };
    let target = Target::new(&export.path, Role::Whole, &meta, store, Some(&origin))?;
    target.check_ending(jsonl::FORMAT)?;
    let staging = Staging::begin(&target)?;
    let (mut saved, mut exported) = (Saved::create(&staging, &export.output, Id(meta.id))?, 0u64);
    while let Some(item) = scan.next_item().transpose()? {
        saved.add(&item, &item.value()?)?;
        exported += 1;
        export.watch.carry_on(store)?;
        if exported.is_multiple_of(ITEMS_PER_TICK) {
            export.watch.report(store, exported, total.max(exported))?;
        }
    }
    saved.finish()?;
    staging.publish_alone(Manifest::new(core, &meta, &Checkpoint, jsonl::FORMAT, exported))?;
    Ok(Exported { exported, to: target.named.clone() })
}
