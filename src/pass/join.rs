//! Makes one save of those that the shards of a table have made.

use std::path::{Path, PathBuf};

use emberkv_api::{Error, ImportSource, Result, RowAccessor, Rows, SaveKind};

use super::manifest::Manifest;
use super::staging::{Staging, Target, numbered};
use super::{Export, Exported, Pass, Plan};
use crate::table::Meta;
use crate::{RowTable, parallel};

const BUNDLE_BYTES: usize = 256 << 10;

/// Fails if the save of `pass` could not be joined by `first`, which is the first shard.
pub fn check_joined_save<A: RowAccessor>(
    first: &RowTable<A>,
    pass: Pass<'_, A::Save>,
) -> Result<()> {
    let (store, table, meta) = (first.shared(), first.core(), first.meta()?);
    let Some((kind, to)) = &pass.plan.save else { return Ok(()) };
    Target::new(to, kind.role(), &meta, store, None)?;
    let plan: Plan<_> = pass.plan.try_map(|kind| Ok::<_, Error>(kind.name().to_owned()))?;
    super::rows::check_output::<A>(store, table, &plan)
}

/// Writes the rows and deleted keys of the saves in `parts` as one, which stands for that of the `first`
/// shard. If that `is_export`, it may be a single file.
pub fn join_saves<A: RowAccessor>(
    first: &RowTable<A>,
    parts: &[PathBuf],
    to: Export<'_>,
    is_export: bool,
) -> Result<Exported> {
    let (store, accessor) = (first.shared(), first.accessor()?);
    let read = |part: &PathBuf| {
        let absent = || {
            Error::NotFound(format!(
                "there is no save at {}; every node has to see that directory",
                part.display()
            ))
        };
        let manifest = Manifest::read(part)?.ok_or_else(absent)?;
        manifest.verify(part, store, to.watch).map(|()| manifest)
    };
    let mut saves: Vec<_> = parts.iter().map(read).collect::<Result<_>>()?;
    let lead = saves.first().ok_or_else(|| Error::bad_input("there are no saves to join"))?;
    let (kind, exported) = (A::Save::parse(&lead.kind)?, saves.iter().map(|save| save.rows).sum());
    let named = numbered(&to.path.to_string_lossy(), lead.number);
    // An earlier try may have got this far.
    if Manifest::read(&named).is_ok_and(|found| found.is_some_and(|found| found.id == lead.id)) {
        return Ok(Exported { exported, to: named });
    }
    let meta = Meta {
        saves: lead.number - 1,
        last_delta: lead.follows.map(|id| id.0),
        clock: lead.clock,
        ..first.meta()?
    };
    let origin = |file: &Path| accessor.origin(file).filter(|_| is_export);
    let target = Target::new(&to.path, kind.role(), &meta, store, Some(&origin))?;
    let staging = Staging::begin(&target)?;
    let writer = to.output.writer(&*accessor, &kind, staging.places(), &meta, store)?;
    for (part, save) in parts.iter().zip(&saves) {
        let mut source = ImportSource::new(part, save.clock);
        (source.format, source.is_verified) = (Some(&*save.format), true);
        let reader = accessor.reader(&source)?;
        parallel::map(store.threads, 0..reader.parts(), |number| {
            let (mut rows, mut deleted) = (Rows::default(), Vec::new());
            let send = |rows: &mut Rows, deleted: &mut Vec<u64>| {
                writer.write(rows)?;
                rows.clear();
                if deleted.is_empty() {
                    to.watch.carry_on(store)
                } else {
                    writer.deleted(&std::mem::take(deleted))
                }
            };
            reader.read(number, &mut |key, row| {
                if row.is_empty() {
                    deleted.push(key)
                } else {
                    rows.push(key, row)
                }
                if rows.bytes() + 8 * deleted.len() < BUNDLE_BYTES {
                    Ok(())
                } else {
                    send(&mut rows, &mut deleted)
                }
            })?;
            send(&mut rows, &mut deleted)
        })?;
        reader.finish()?;
    }
    writer.finish()?;
    let mut manifest = saves.swap_remove(0);
    (manifest.rows, manifest.format) = (exported, writer.format().to_owned());
    if is_export {
        staging.publish_alone(manifest)?;
    } else {
        staging.seal(manifest).and_then(|_| staging.publish(store))?;
    }
    Ok(Exported { exported, to: named })
}
