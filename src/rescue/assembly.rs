//! A new store that is put together beside its place, and appears there whole or not at all.

use std::fs;
use std::path::{Path, PathBuf};

use emberkv_api::{AtPath, Error, Result};
use tempfile::TempDir;

use crate::cold::RUNS;
use crate::cold::disks::Disks;
use crate::cold::files::{create_dir_durably, sync};
use crate::cold::ledger::Ledger;
use crate::store::{Catalog, directory};

pub(super) struct Assembly {
    from: Disks,
    stage: TempDir,
    to: PathBuf,
    may_link: bool,
}

impl Assembly {
    pub fn begin(from: &Disks, to: &Path, may_link: bool) -> Result<Self> {
        let is_free =
            !to.exists() || fs::read_dir(to).is_ok_and(|mut files| files.next().is_none());
        let to = std::path::absolute(to).at(to)?;
        let is_inside = to
            .ancestors()
            .find_map(|dir| dir.canonicalize().ok())
            .is_some_and(|dir| from.locate(&dir).is_some());
        if !is_free || is_inside {
            return Err(Error::bad_input(format!(
                "{} must be a new or empty directory outside the store",
                to.display()
            )));
        }
        let parent = create_dir_durably(to.parent().unwrap_or(&to))?;
        let stage = tempfile::Builder::new().prefix(".emberkv-").tempdir_in(parent).at(&to)?;
        fs::set_permissions(&stage, from.roots[0].metadata().at(&from.roots[0])?.permissions())
            .at(&to)?;
        Ok(Self { from: from.clone(), stage, to, may_link })
    }

    pub fn runs(&self) -> Result<PathBuf> {
        create_dir_durably(&self.stage.path().join(RUNS))
    }

    /// Gives the new store a file of the old one, under the same name, whichever disk it is on.
    pub fn take(&self, file: &Path) -> Result<()> {
        let copy = self.stage.path().join(self.from.locate(file).expect("a file of the store").1);
        fs::create_dir_all(copy.parent().unwrap_or(&copy)).at(&self.to)?;
        if !(copy.exists() || self.may_link && fs::hard_link(file, &copy).is_ok()) {
            fs::copy(file, &copy).at(file)?;
        }
        Ok(())
    }

    pub fn finish(self, catalog: &Catalog) -> Result<()> {
        let (stage, _) = (self.stage.path(), self.runs()?);
        for entry in walkdir::WalkDir::new(stage) {
            sync(entry.at(stage)?.path())?;
        }
        let lock = directory::lock(stage)?;
        Ledger::start(stage)?
            .commit(serde_json::to_vec(catalog).expect("a catalog is plain data"))?;
        drop(lock);
        fs::rename(stage, &self.to).at(&self.to)?;
        sync(self.to.parent().unwrap_or(&self.to))
    }
}
