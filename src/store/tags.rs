//! Tags: named commits, kept by hard links to their runs.
//!
//! A tag is a directory of links and a catalog. It needs neither sled nor the store's lock, so any
//! process can read it. The links to runs on other disks are in a directory of the same name there.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use emberkv_api::{AtPath, Error, Result, choose};

use super::commit::Catalog;
use super::{Shared, check_name};
use crate::budget::Budget;
use crate::cold::disks::Disks;
use crate::cold::envelope::{self, Magic};
use crate::cold::files::{Files, RUN, create_dir_durably, file_name, sync};
use crate::table::{Core, Image, ImageRecord};

pub(super) const TAGS: &str = "tags";
const CATALOG: &str = "TAG";
const MAGIC: &Magic = b"emberTAG";
/// Where a tag is while it is being made or deleted. No tag's name starts with a dot.
const UNFINISHED: &str = ".unfinished";

type Tables = BTreeMap<String, ImageRecord>;

/// The names of the tags of the store in `store`.
pub(crate) fn list(store: &Path) -> Result<Vec<String>> {
    let dir = store.join(TAGS);
    let entries = match dir.read_dir() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.and_then(Iterator::collect::<std::io::Result<Vec<_>>>).at(&dir)?,
    };
    let names = entries.into_iter().filter_map(|entry| entry.file_name().into_string().ok());
    let mut names: Vec<_> = names.filter(|name| !name.starts_with('.')).collect();
    names.sort();
    Ok(names)
}

fn find(store: &Path, name: &str) -> Result<PathBuf> {
    let names = list(store)?;
    let found =
        choose("tag", name, names.iter().map(|name| (&**name, store.join(TAGS).join(name))));
    found.map_err(|error| Error::NotFound(error.to_string()))
}

fn read(store: &Path, name: &str) -> Result<Tables> {
    let path = find(store, name)?.join(CATALOG);
    let sealed = match fs::read(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            Err(Error::corrupt(&path, "it is missing"))
        }
        sealed => sealed.at(&path),
    }?;
    let tables = serde_json::from_slice(envelope::unseal(&path, MAGIC, &sealed)?);
    tables.map_err(|cause| Error::corrupt(&path, cause))
}

/// A tag's runs and its tables.
pub(crate) fn open(disks: &Disks, name: &str, budget: Arc<Budget>) -> Result<(Arc<Files>, Tables)> {
    Ok((
        Files::read_only(disks.each(Path::new(TAGS).join(name)), budget),
        read(&disks.roots[0], name)?,
    ))
}

/// Every file of a tag.
pub(crate) fn files(disks: &Disks, name: &str, budget: Arc<Budget>) -> Result<Vec<PathBuf>> {
    let (files, tables) = open(disks, name, budget)?;
    let runs = tables
        .values()
        .flat_map(ImageRecord::row_runs)
        .map(|run| files.listed(run.id, RUN).path.clone());
    Ok(runs.chain([find(&disks.roots[0], name)?.join(CATALOG)]).collect())
}

/// Clears away a tag that was being made or deleted, and returns the place where it was.
pub(super) fn clear_unfinished(disks: &Disks) -> Result<PathBuf> {
    let (names, stage) = (list(&disks.roots[0])?, disks.roots[0].join(TAGS).join(UNFINISHED));
    let mut stale = Vec::from_iter(stage.exists().then(|| stage.clone()));
    for root in &disks.roots[1..] {
        let orphans = list(root)?.into_iter().filter(|name| !names.contains(name));
        stale.extend(orphans.map(|name| root.join(TAGS).join(name)));
    }
    stale.iter().try_for_each(|dir| fs::remove_dir_all(dir).at(dir)).map(|()| stage)
}

impl Shared {
    pub(super) fn tag(&self, name: &str) -> Result<()> {
        self.check_writable()?;
        check_name("tag", name)?;
        // While this is held, the files of the commit stay and no other tag is made or deleted.
        let mut committer = self.committer()?;
        let tags = create_dir_durably(&self.dir.join(TAGS))?;
        if tags.join(name).exists() {
            return Err(Error::bad_input(format!("tag `{name}` exists already; delete it first")));
        }
        self.commit_with(&mut committer)?;
        let catalog = Catalog::parse(committer.ledger.last(), &self.dir)?;
        let mut tables: Tables =
            catalog.tables.into_iter().map(|(name, table)| (name, table.image)).collect();
        tables.retain(|_, image| !image.shards.is_empty());

        let (stage, mut folders) =
            (clear_unfinished(&self.disks)?, self.disks.each(Path::new(TAGS).join(name)));
        fs::create_dir(&stage).at(&stage)?;
        folders[0].clone_from(&stage);
        folders[1..].iter().try_for_each(|folder| create_dir_durably(folder).map(drop))?;
        for cold in tables.values_mut().flat_map(|image| &mut image.shards) {
            (cold.changed, cold.deleted) = (None, None);
        }
        for run in
            tables.values().flat_map(ImageRecord::row_runs).map(|run| &committer.listed[&run.id])
        {
            let link = folders[run.disk].join(file_name(run.id, RUN));
            fs::hard_link(&run.path, &link).at(&link)?;
        }
        let (path, catalog) =
            (stage.join(CATALOG), serde_json::to_vec(&tables).expect("plain data"));
        fs::write(&path, envelope::seal(MAGIC, &catalog)).at(&path)?;
        [&path].into_iter().chain(&folders).try_for_each(|path| sync(path))?;
        fs::rename(&stage, tags.join(name)).at(&stage)?;
        sync(&tags)
    }

    pub(super) fn delete_tag(&self, name: &str) -> Result<()> {
        self.check_writable()?;
        let _committer = self.committer()?;
        let (dir, stage) = (find(&self.dir, name)?, clear_unfinished(&self.disks)?);
        fs::rename(&dir, &stage).at(&dir)?;
        sync(&self.dir.join(TAGS))?;
        clear_unfinished(&self.disks).map(drop)
    }

    /// The tags that hold each of the named tables with the given stamp.
    pub fn tags_holding(&self, stamps: &[(&str, u64)]) -> Result<Vec<String>> {
        self.check()?;
        let _committer = self.committer.lock();
        let mut names = list(&self.dir)?;
        // A damaged tag holds nothing.
        names.retain(|name| {
            read(&self.dir, name).is_ok_and(|held| {
                let stamp_of = |table: &str| held.get(table).map(|image| image.meta.stamp);
                stamps.iter().all(|&(table, stamp)| stamp_of(table) == Some(stamp))
            })
        });
        Ok(names)
    }

    /// Returns every row table to a tag, or `only` that one.
    pub fn restore(&self, name: &str, only: Option<&Core>) -> Result<()> {
        self.check_writable()?;
        let (tagged, mut records) = open(&self.disks, name, Arc::clone(&self.budget))?;
        if let Some(table) = only {
            let id = table.meta().id;
            records.retain(|_, image| image.meta.id == id);
            if records.is_empty() {
                return Err(Error::NotFound(format!(
                    "table `{}` was made after the tag `{name}`, which does not hold it",
                    table.name
                )));
            }
        }
        let images = records
            .into_iter()
            .map(|(name, record)| Ok((name, record.link(&tagged, &self.files)?)));
        let mut images: BTreeMap<String, Image> = images.collect::<Result<_>>()?;

        let _roster = self.roster.lock();
        only.map_or(Ok(()), Core::check)?;
        let (keyed, mut current): (Vec<_>, Vec<_>) =
            self.all_tables().into_iter().partition(|table| table.values.is_some());
        current.retain(|table| only.is_none_or(|only| only.name == table.name));
        if let Some(table) = keyed.iter().find(|table| images.contains_key(&table.name)) {
            return Err(Error::bad_input(format!(
                "the tag has a row table `{}`, and that is now a keyed table; drop it first",
                table.name
            )));
        }
        // No writer is stopped until every pass has ended.
        let _passing: Vec<_> = current.iter().map(|table| table.passing.lock()).collect();
        let _stopped: Vec<_> = current.iter().map(|table| table.stop_writers()).collect();
        let now: Vec<_> =
            current.iter().map(|table| table.flush(self.threads)).collect::<Result<_>>()?;
        self.exclusively(|| {
            let mut tables = self.tables.lock();
            for (table, now) in current.iter().zip(now) {
                if images.get(&table.name).is_some_and(|image| image.meta.id == now.meta.id) {
                    table.restore(images.remove(&table.name).expect("just found").in_place_of(now));
                } else {
                    tables.remove(&table.name);
                    table.discard();
                }
            }
            for (name, mut image) in images {
                (image.meta.last_delta, image.meta.last_changes) = (None, None);
                tables.insert(name.clone(), Core::new(&name, image, &self.files));
            }
            Ok(())
        })?;
        self.commit_or_poison()
    }
}

impl Image {
    /// This older image, as the successor of `now` in the eyes of those who follow its saves.
    fn in_place_of(mut self, now: Self) -> Self {
        (self.meta.saves, self.meta.last_delta, self.meta.last_changes) =
            (now.meta.saves, None, None);
        (self.meta.policies, self.meta.passes) = (now.meta.policies, now.meta.passes);
        self.meta.needs_base = now.meta.needs_base || now.meta.last_delta.is_some();
        for (cold, mut now) in self.shards.iter_mut().zip(now.shards) {
            // A follower may hold any key that the table has now, or has changed.
            now.journal_every_row();
            let rows = now.all_rows();
            now.deleted.iter_mut().for_each(|journal| journal.include(&rows));
            (cold.changed, cold.deleted) = (now.changed, now.deleted);
            cold.journal_every_row();
        }
        self
    }
}
