//! Rebuilding a store from whatever of it is whole.

use std::path::Path;

use emberkv_api::{AtPath, Error, Result};
use serde::Serialize;

use super::assembly::Assembly;
use super::check::{Damage, Inspection};
use super::salvage::Salvage;
use crate::StoreOptions;
use crate::cold::RUNS;
use crate::cold::files::{self, Files};
use crate::store::tags;

/// What one table has lost.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Loss {
    /// Its name.
    pub table: String,
    /// The rows or values that it still has. Each is as it was at the last commit.
    pub kept: u64,
    /// For a row table, the number of rows that are gone. It is not known if a shrink was cut short.
    pub lost_rows: Option<u64>,
    /// For a keyed table, the keys whose large values are gone.
    pub lost_keys: Vec<Vec<u8>>,
    /// For a keyed table, where any other key that is absent may have had a value: from the first key up
    /// to but not including the second, or to the end.
    pub lost_ranges: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

/// What a repair found and did.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Repaired {
    /// What a check of the old store finds.
    pub damage: Vec<Damage>,
    /// The tables that had a damaged file. Their next save has to be a whole one.
    pub losses: Vec<Loss>,
    /// The tags that had one, and were left out.
    pub lost_tags: Vec<String>,
    /// False if the marker was damaged, so that only sled says which commit was the last.
    pub is_confirmed: bool,
}

/// sled drops a damaged last commit in silence. Without the marker, that commit's files are the only sign.
fn refuse_later_files(runs: &Path, next_id: u64) -> Result<()> {
    for entry in runs.read_dir().at(runs)? {
        let path = entry.at(runs)?.path();
        if files::id_of(&path).is_some_and(|id| id >= next_id) {
            let cause = "the marker is damaged, and this file is newer than the last commit that sled has; to go back to that commit, move the file out of the store";
            return Err(Error::corrupt(&path, cause));
        }
    }
    Ok(())
}

impl StoreOptions {
    /// Rebuilds the store at `path`, which must not be open, in the new directory `to`.
    ///
    /// A key whose last write may have been in a damaged part is left out, and never gets an older value.
    pub fn repair(&self, path: impl AsRef<Path>, to: impl AsRef<Path>) -> Result<Repaired> {
        let mut inspection = Inspection::of(path.as_ref(), self)?;
        let (disks, damage, budget) =
            (&inspection.disks, &inspection.checked.damage, self.budget()?.0);
        let dir = &disks.roots[0];
        let hopeless = || {
            Error::corrupt(dir, "both copies of its list of tables are lost; a tag may still open")
        };
        let mut catalog = inspection.catalog.take().ok_or_else(hopeless)?;
        if !inspection.is_confirmed {
            disks
                .each(RUNS)
                .iter()
                .try_for_each(|runs| refuse_later_files(runs, catalog.next_run))?;
        }
        let (assembly, old) = (
            Assembly::begin(disks, to.as_ref(), false)?,
            Files::read_only(disks.each(RUNS), budget.clone()),
        );
        let new = Files::new(vec![assembly.runs()?], catalog.next_run, budget.clone());
        let mut report = Repaired {
            damage: damage.clone(),
            is_confirmed: inspection.is_confirmed,
            ..Repaired::default()
        };
        for (name, table) in &mut catalog.tables {
            if damage
                .iter()
                .any(|damage| damage.tag.is_none() && damage.table.as_ref() == Some(name))
            {
                let mut loss = Loss { table: name.clone(), ..Loss::default() };
                table.image =
                    Salvage { old: &old, new: &new, assembly: &assembly, loss: &mut loss }
                        .table(&table.image)?;
                report.losses.push(loss);
            } else {
                table
                    .image
                    .open(&old)?
                    .files()
                    .try_for_each(|(_, file)| assembly.take(&file.path))?;
            }
        }
        for tag in tags::list(dir)? {
            match damage.iter().any(|damage| damage.tag.as_ref() == Some(&tag)) {
                true => report.lost_tags.push(tag),
                false => tags::files(disks, &tag, budget.clone())?
                    .iter()
                    .try_for_each(|file| assembly.take(file))?,
            }
        }
        catalog.next_run = new.next_id();
        assembly.finish(&catalog).map(|()| report)
    }
}
