//! Passes, exports and imports of keyed tables.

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
use super::{Export, Exported, Import, Pass, Report};
use crate::cold::Stack;
use crate::keyed::{Item, Merge, Now, Scan, ValueRun, ValueWriter, Values, jsonl, merge_runs};
use crate::store::Shared;
use crate::table::Core;

const ITEMS_PER_TICK: u64 = 1 << 12;

fn check_format(format: Option<&str>) -> Result<()> {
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

pub(crate) fn import_values<A: Accessor>(
    store: &Shared,
    core: &Core,
    values: &Values,
    import: Import<'_>,
) -> Result<u64> {
    let _stopped = (import.watch.wait_for_turn(store, core)?, core.stop_writers());
    store.check_writable()?;
    check_format(import.format.as_deref())?;
    let accessor = core.settings.lock().accessor::<A>(&core.name)?;
    if let Some((dir, manifest)) = Manifest::find(&import.path)? {
        manifest.check_options(&core.meta(), A::FIXED).map_err(|cause| {
            Error::bad_input(format!("cannot import {}: {cause}", dir.display()))
        })?;
        manifest.verify(&dir, store, import.watch)?;
    }
    let file =
        if import.path.is_dir() { import.path.join(jsonl::FILE_NAME) } else { import.path.clone() };

    let (mut pile, mut pile_bytes, mut runs) = (Vec::new(), 0, Stack::default());
    let (now, mut imported) = (Now::new(), 0);
    jsonl::read(&file, |key, value, written| {
        if let Some(time) = written.filter(|&time| time >= 1 << 48) {
            return Err(Error::bad_input(format!(
                "`written` is {time}, which is not milliseconds since 1970"
            )));
        }
        import.watch.carry_on(store)?;
        let value = value.into();
        accessor.validate(&value).map_err(|error| Item::blame(key, error))?;
        let item = Item::new(key, &value, written.map_or(now, Now), &store.files)?;
        (imported, pile_bytes) =
            (imported + 1, pile_bytes + item.bytes.len() + 2 * size_of::<Item>());
        pile.push(item);
        if pile_bytes > store.budget.buffer_memory() {
            pile_bytes = 0;
            spill(&mut pile, &mut runs, store)?;
        }
        Ok(())
    })?;
    spill(&mut pile, &mut runs, store)?;
    if runs.len() > 1 {
        runs = merge_runs(Merge::of_runs(&runs)?, true, &store.files, &|| {
            import.watch.carry_on(store)
        })?
        .into_iter()
        .collect();
    }

    let after: Stack<ValueRun> = runs.iter().chain(&*values.flush()?).cloned().collect();
    store.exclusively(|| {
        values.install(after);
        Ok(())
    })?;
    store.commit_or_poison()?;
    Ok(imported)
}

/// Writes `pile` as the newest of `runs`. The last item of a key wins.
fn spill(pile: &mut Vec<Item>, runs: &mut Stack<ValueRun>, store: &Shared) -> Result<()> {
    pile.sort_by(|a, b| a.key().cmp(b.key()));
    let mut writer = ValueWriter::new(Some(&store.files));
    pile.chunk_by(|a, b| a.key() == b.key())
        .filter_map(<[Item]>::last)
        .try_for_each(|item| writer.add(item))?;
    runs.push(writer.finish()?.0);
    pile.clear();
    while let Some(range) = runs.due_in_bulk() {
        let inputs = runs[range].to_vec();
        runs.replace(
            &inputs,
            merge_runs(Merge::of_runs(&inputs)?, true, &store.files, &|| Ok(()))?,
        );
    }
    store.check_open()
}
