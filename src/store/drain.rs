//! Moving a store's files off one of its data directories.
//!
//! Each file is whole on another disk before the directory leaves the list, and is deleted only then.

use std::collections::hash_map::{Entry, HashMap};
use std::fs;
use std::path::{Path, PathBuf};

use emberkv_api::{AtPath, Error, Result};
use walkdir::os::unix::MetadataExt;

use super::tags::TAGS;
use super::{StoreOptions, directory};
use crate::cold::RUNS;
use crate::cold::disks::{Disks, LABEL};
use crate::cold::files::{Files, RUN, create_dir_durably, id_of, sync};

impl StoreOptions {
    /// Moves all that the store at `path` has in the data directory `dir` to its other ones, and gives
    /// `dir` up. The store must not be open. Returns the bytes moved.
    pub fn drain(&self, path: impl AsRef<Path>, dir: impl AsRef<Path>) -> Result<u64> {
        // This clears away what a crash left behind.
        self.clone().create(false).run_policies(false).open(&path)?.close()?;
        let ((store, _lock), dir) = (directory::lock(path.as_ref())?, dir.as_ref());
        let (disks, from) = (Disks::find(&store, &[])?.all()?, dir.canonicalize().at(dir)?);
        if !disks.roots[1..].contains(&from) {
            let cause =
                format!("{} is not a data directory that was added to the store", dir.display());
            return Err(Error::bad_input(cause));
        }
        let mut others = disks.clone();
        others.roots.retain(|root| *root != from);
        // These only hold the copies until they have their names.
        let stage = Files::new(others.each(RUNS), u64::MAX / 2, self.budget()?.0);
        let (mut copies, mut bytes) = (HashMap::new(), 0);
        let folders = [RUNS, TAGS].map(|name| from.join(name));
        for entry in folders.iter().filter(|folder| folder.exists()).flat_map(walkdir::WalkDir::new)
        {
            let (entry, name) =
                entry.at(&from).map(|entry| (entry.metadata(), entry.into_path()))?;
            let Some(found) =
                Some(entry.at(&name)?).filter(|found| found.is_file() && id_of(&name).is_some())
            else {
                continue;
            };
            // The links of a run and of its tags stay links.
            if let Entry::Vacant(unseen) = copies.entry(found.ino()) {
                let mut copy = stage.create(RUN)?;
                copy.append_file(&name)?;
                let (copy, _) = copy.finish();
                sync(&copy.path)?;
                unseen.insert(copy);
                bytes += found.len();
            }
            let copy = &copies[&found.ino()];
            let place =
                others.roots[copy.disk].join(name.strip_prefix(&from).expect("it is under it"));
            link(&copy.path, place)?;
        }
        drop(copies);
        disks.detach(&from)?;
        folders
            .iter()
            .filter(|folder| folder.exists())
            .try_for_each(fs::remove_dir_all)
            .at(&from)?;
        fs::remove_file(from.join(LABEL)).at(&from).map(|()| bytes)
    }
}

/// An interrupted drain may have made the link already.
fn link(file: &Path, place: PathBuf) -> Result<()> {
    let folder = place.parent().expect("a file has a folder");
    if !folder.exists() {
        create_dir_durably(folder)?;
    }
    if !place.exists() {
        fs::hard_link(file, &place).at(&place)?;
    }
    sync(folder)
}
