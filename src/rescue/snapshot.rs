//! A copy of a store's last commit and its tags, which needs no help from the store's owner.

use std::path::Path;

use emberkv_api::Result;

use super::assembly::Assembly;
use super::check::settled;
use crate::cold::disks::Disks;
use crate::cold::files::Files;
use crate::cold::{RUNS, ledger};
use crate::store::{Catalog, tags};
use crate::{Store, StoreOptions};

/// An owner deletes a commit's files once it has made the next.
const MOST_TRIES: usize = 20;

impl StoreOptions {
    /// Copies the last commit of the store at `path`, and its tags, to the new directory `to`. Another
    /// process may have it open. On one file system this makes hard links and copies no data.
    pub fn snapshot(&self, path: impl AsRef<Path>, to: impl AsRef<Path>) -> Result<()> {
        let disks = self.disks(path.as_ref())?.all()?;
        let dir = &disks.roots[0];
        let state = || Ok::<_, crate::Error>((ledger::read_marker(dir)?.0, tags::list(dir)?));
        let mut tries = 1;
        loop {
            let before = state()?;
            match snapshot(&disks, to.as_ref()) {
                Err(_) if tries < MOST_TRIES && state()? != before => tries += 1,
                outcome => return outcome,
            }
        }
    }
}

pub(crate) fn snapshot(disks: &Disks, to: &Path) -> Result<()> {
    let (dir, budget) = (&disks.roots[0], Store::options().budget()?.0);
    let (assembly, files) =
        (Assembly::begin(disks, to, true)?, Files::read_only(disks.each(RUNS), budget.clone()));
    let catalog = settled(Catalog::parse(&ledger::read_marker(dir)?, dir)?)?;
    for table in catalog.tables.values() {
        table.image.open(&files)?.files().try_for_each(|(_, file)| assembly.take(&file.path))?;
    }
    for tag in tags::list(dir)? {
        tags::files(disks, &tag, budget.clone())?
            .iter()
            .try_for_each(|file| assembly.take(file))?;
    }
    assembly.finish(&catalog)
}
