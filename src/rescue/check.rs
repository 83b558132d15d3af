//! Reading every stored byte.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use emberkv_api::{Error, Result};
use serde::Serialize;

use crate::StoreOptions;
use crate::cold::disks::Disks;
use crate::cold::files::Files;
use crate::cold::ledger::{self, Commit};
use crate::cold::{Merge, RUNS, Run, RunRecord, Shape};
use crate::keyed::{self, ValueRun};
use crate::store::{Catalog, directory, tags};
use crate::table::ImageRecord;

/// A file that is not as it was written.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Damage {
    /// The file.
    pub file: PathBuf,
    /// The table that it is of, if any.
    pub table: Option<String>,
    /// The tag that it is of, if any.
    pub tag: Option<String>,
    /// What it held.
    pub held: String,
    /// The check that it failed.
    pub cause: String,
}

/// What a check found.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Checked {
    /// The runs and blobs that were read, or should have been.
    pub files: u64,
    /// Their size.
    pub bytes: u64,
    /// Nothing if the store is whole.
    pub damage: Vec<Damage>,
}

/// A store that is locked for a check or a repair, and what is known of it.
pub(super) struct Inspection {
    pub disks: Disks,
    /// Nothing if neither copy of it can be read.
    pub catalog: Option<Catalog>,
    /// Whether that is the marker's, or is confirmed by it.
    pub is_confirmed: bool,
    pub checked: Checked,
    _lock: Option<directory::Lock>,
}

/// The catalog with each interrupted save decided as an open would.
pub(super) fn settled(mut catalog: Catalog) -> Result<Catalog> {
    for table in catalog.tables.values_mut() {
        if let Some((intent, after)) = table.intent.take()
            && intent.is_published()?
        {
            table.image = after;
        }
    }
    Ok(catalog)
}

/// The value, or nothing if the error says that a file is damaged or that the disk cannot read it.
pub(super) fn unless_damaged<T>(
    outcome: Result<T>,
    note: impl FnOnce(PathBuf, String),
) -> Result<Option<T>> {
    match outcome {
        Err(Error::Corrupt { path, cause }) => note(path, cause),
        Err(Error::Io { path, source }) if source.raw_os_error() == Some(libc::EIO) => {
            note(path, source.to_string())
        }
        outcome => return outcome.map(Some),
    }
    Ok(None)
}

/// Where a file belongs: its tag and its table.
type Owner<'a> = (Option<&'a str>, Option<&'a str>);

impl Checked {
    fn sound<T>(
        &mut self,
        outcome: Result<T>,
        (tag, table): Owner<'_>,
        held: impl FnOnce() -> String,
    ) -> Result<Option<T>> {
        unless_damaged(outcome, |file, cause| {
            let (tag, table) = (tag.map(str::to_owned), table.map(str::to_owned));
            self.damage.push(Damage { file, table, tag, held: held(), cause });
        })
    }

    fn count(&mut self, bytes: u64) {
        (self.files, self.bytes) = (self.files + 1, self.bytes + bytes);
    }

    fn table(&mut self, image: &ImageRecord, files: &Arc<Files>, owner: Owner<'_>) -> Result<()> {
        let (shape, mut seen) =
            (Shape::new(&image.meta.widths, image.meta.typical_head), HashSet::new());
        let read_rows = |record: RunRecord| {
            let mut rows = Merge::new(&[Run::open(files.open(record.id)?, record)?], &shape)?;
            while rows.next()?.is_some() {}
            Ok(())
        };
        for (shard, cold) in image.shards.iter().enumerate() {
            let journals = cold.unfrozen().skip(1).map(|runs| (runs, "the keys for the next save"));
            for (runs, kind) in
                cold.frozen.iter().chain([&cold.rows]).map(|runs| (runs, "rows")).chain(journals)
            {
                for &run in runs.iter().filter(|run| seen.insert(run.id)) {
                    self.count(run.bytes);
                    self.sound(read_rows(run), owner, || {
                        format!("{kind} of shard {shard}, which has {} rows", cold.len)
                    })?;
                }
            }
        }
        for &record in &image.values {
            self.count(record.bytes);
            let mut read_values = || {
                for item in keyed::Merge::of_runs(&[ValueRun::open(record, files)?])? {
                    let item = item?;
                    if let Some(blob) =
                        item.blob.as_ref().filter(|blob| seen.insert(blob.record.id))
                    {
                        self.count(blob.record.len);
                        self.sound(blob.verify(), owner, || {
                            format!("a value of \"{}\"", item.key().escape_ascii())
                        })?;
                    }
                }
                Ok(())
            };
            let outcome = read_values();
            self.sound(outcome, owner, || "keys and values".to_owned())?;
        }
        Ok(())
    }

    /// The commit that counts, and whether the marker vouches for it.
    fn commit(&mut self, dir: &Path) -> Result<Option<(Commit, bool)>> {
        let marker = self.sound(ledger::read_marker(dir), (None, None), || {
            "a copy of the list of tables".to_owned()
        })?;
        let sled = ledger::read_sled_copy(dir, marker.as_ref());
        let sled = self.sound(sled, (None, None), || "the list of tables".to_owned())?;
        let is_confirmed = marker.is_some();
        Ok(sled.or(marker).map(|commit| (commit, is_confirmed)))
    }
}

impl Inspection {
    pub fn of(path: &Path, options: &StoreOptions) -> Result<Self> {
        directory::check_is_store(path)?;
        let (lock, mut checked) = (directory::lock_untouched(path)?, Checked::default());
        let (disks, budget) = (options.disks(path)?, options.budget()?.0);
        let dir = disks.roots[0].clone();
        for missing in &disks.missing {
            let gone = Err::<(), _>(Error::corrupt(missing, "it is missing"));
            checked.sound(gone, (None, None), || "a share of the store's files".to_owned())?;
        }
        let commit = checked.commit(&dir)?;
        let is_confirmed = commit.as_ref().is_some_and(|(_, is_confirmed)| *is_confirmed);
        let catalog =
            commit.map(|(commit, _)| settled(Catalog::parse(&commit, &dir)?)).transpose()?;
        let files = Files::read_only(disks.each(RUNS), Arc::clone(&budget));
        for (name, table) in catalog.iter().flat_map(|catalog| &catalog.tables) {
            checked.table(&table.image, &files, (None, Some(name)))?;
        }
        for tag in tags::list(&dir)? {
            let tables = checked.sound(
                tags::open(&disks, &tag, Arc::clone(&budget)),
                (Some(&tag), None),
                || "the tag's list of tables".to_owned(),
            )?;
            for (files, tables) in tables.iter() {
                tables.iter().try_for_each(|(name, image)| {
                    checked.table(image, files, (Some(&tag), Some(name)))
                })?;
            }
        }
        Ok(Self { disks, catalog, is_confirmed, checked, _lock: lock })
    }
}

impl StoreOptions {
    /// Reads all of the store at `path`, which must not be open, and changes nothing.
    pub fn check(&self, path: impl AsRef<Path>) -> Result<Checked> {
        Inspection::of(path.as_ref(), self).map(|inspection| inspection.checked)
    }
}
