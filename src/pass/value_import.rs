//! Imports into keyed tables.

use emberkv_api::{Accessor, Error, Result};

use super::Import;
use super::manifest::Manifest;
use super::values::check_format;
use crate::cold::Stack;
use crate::keyed::{Item, Merge, Now, ValueRun, ValueWriter, Values, jsonl, merge_runs};
use crate::store::Shared;
use crate::table::Core;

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
