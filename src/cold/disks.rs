//! The directories that a store spreads its runs and blobs over.
//!
//! The store's own comes first, and `DISKS` lists the others. Each has a `runs` and a `tags`, and a
//! label that says whose it is. A file is wherever its name is found, so moving one changes no list.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use emberkv_api::{AtPath, Error, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::RUNS;
use super::envelope::{self, Magic};
use super::files::{create_dir_durably, replace_durably};
use super::ledger::MARKER;

const LIST: &str = "DISKS";
pub(crate) const LABEL: &str = "EMBERKV-DATA";
const MAGIC: &Magic = b"emberDSK";

/// A data directory, and the store that it belonged to when it was last there.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Label {
    id: u64,
    dir: PathBuf,
    store: PathBuf,
}

#[derive(Clone)]
pub(crate) struct Disks {
    /// Full paths, the store's own first.
    pub roots: Vec<PathBuf>,
    /// Those that the store lists and that are not there.
    pub missing: Vec<PathBuf>,
    labels: Vec<Label>,
    /// Those that the caller named and the store does not list.
    unlisted: Vec<PathBuf>,
}

fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    match fs::read(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        sealed => serde_json::from_slice(envelope::unseal(path, MAGIC, &sealed.at(path)?)?)
            .map_err(|cause| Error::corrupt(path, cause)),
    }
}

fn write<T: Serialize + DeserializeOwned + PartialEq>(path: &Path, new: &T) -> Result<()> {
    if read(path).is_ok_and(|old| old.as_ref() == Some(new)) {
        return Ok(());
    }
    let json = serde_json::to_vec(new).map_err(Error::bad_input)?;
    replace_durably(path, &envelope::seal(MAGIC, &json))
}

impl Disks {
    /// Those of the store in the full path `store`. One of `named` may be a listed one in a new place.
    pub fn find(store: &Path, named: &[PathBuf]) -> Result<Self> {
        let mut labels: Vec<Label> = read(&store.join(LIST))?.unwrap_or_default();
        let mut unlisted = Vec::new();
        for dir in named {
            let dir = dir.canonicalize().or_else(|_| std::path::absolute(dir)).at(dir)?;
            let id = read::<Label>(&dir.join(LABEL))?.map(|label| label.id);
            match labels.iter_mut().find(|label| Some(label.id) == id || label.dir == dir) {
                Some(label) => label.dir = dir,
                None if dir != store && !unlisted.contains(&dir) => unlisted.push(dir),
                None => {}
            }
        }
        let (mut roots, mut missing) = (vec![store.to_owned()], Vec::new());
        for label in &labels {
            let found = read::<Label>(&label.dir.join(LABEL))?.filter(|found| found.id == label.id);
            if found.is_some() { &mut roots } else { &mut missing }.push(label.dir.clone());
        }
        roots.extend(unlisted.iter().cloned());
        Ok(Self { roots, missing, labels, unlisted })
    }

    /// Fails if one is missing.
    pub fn all(self) -> Result<Self> {
        self.missing.first().map_or(Ok(()), |dir| {
            Err(Error::NotFound(format!(
                "{} is a data directory of the store {}, and is missing; mount it, or name its new place",
                dir.display(),
                self.roots[0].display()
            )))
        })?;
        Ok(self)
    }

    /// Makes them all the store's, whose lock the caller holds.
    pub fn attach(mut self) -> Result<Self> {
        let store = self.roots[0].clone();
        let refuse = |dir: &Path, cause: String| {
            Err(Error::bad_input(format!("{} cannot be a data directory: {cause}", dir.display())))
        };
        // Two stores in one directory would delete each other's files, as would a store and its plain copy.
        for dir in &self.roots[1..] {
            let Some(found) = read::<Label>(&dir.join(LABEL))? else { continue };
            let owned =
                read::<Vec<Label>>(&found.store.join(LIST)).ok().flatten().unwrap_or_default();
            if found.dir == *dir
                && found.store != store
                && owned.iter().any(|own| own.id == found.id)
            {
                return refuse(
                    dir,
                    format!("{} has it; copy a store with `snapshot`", found.store.display()),
                );
            }
        }
        for dir in &self.unlisted {
            let files = walkdir::WalkDir::new(dir).into_iter().flatten();
            let mut files = files.filter(|entry| !entry.file_type().is_dir());
            if files.any(|file| file.path().with_extension("") != dir.join(LABEL)) {
                return refuse(dir, "it holds files; name a new or empty directory".to_owned());
            }
            if dir.ancestors().any(|above| above.join(MARKER).exists() || *above == *store) {
                return refuse(dir, "it is inside a store".to_owned());
            }
        }
        for dir in std::mem::take(&mut self.unlisted) {
            let (id, full) = (crate::process::random_id(), create_dir_durably(&dir.join(RUNS))?);
            let dir = full.parent().expect("it was joined").to_owned();
            self.labels.push(Label { id, dir, store: store.clone() });
        }
        for label in &mut self.labels {
            label.store.clone_from(&store);
            write(&label.dir.join(LABEL), label)?;
        }
        if !self.labels.is_empty() {
            write(&store.join(LIST), &self.labels)?;
        }
        self.roots.splice(1.., self.labels.iter().map(|label| label.dir.clone()));
        Ok(self)
    }

    /// Takes `root`, which the store no longer needs, off its list.
    pub fn detach(mut self, root: &Path) -> Result<()> {
        self.labels.retain(|label| label.dir != root);
        write(&self.roots[0].join(LIST), &self.labels)
    }

    /// The same folder on each.
    pub fn each(&self, folder: impl AsRef<Path>) -> Vec<PathBuf> {
        self.roots.iter().map(|root| root.join(&folder)).collect()
    }

    /// The number of the disk that `file` is on, and its path there.
    pub fn locate<'a>(&self, file: &'a Path) -> Option<(usize, &'a Path)> {
        let within = self
            .roots
            .iter()
            .enumerate()
            .filter_map(|(at, root)| Some((at, file.strip_prefix(root).ok()?)));
        within.min_by_key(|(_, rest)| rest.as_os_str().len())
    }
}
