//! Getting a save to its target without harming what is there.
//!
//! The save is built beside the target and synced. The store commits its intent, one rename
//! publishes the save, and the store commits the table's change. After a crash, the manifest at
//! the target tells whether the rename happened.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use emberkv_api::{AtPath, Error, Result, Role};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use super::manifest::{Digest, Id, MANIFEST, Manifest};
use crate::cold::files::{create_dir_durably, sync, sync_each};
use crate::store::Shared;
use crate::table::Meta;

/// Files that tools scatter, and that nobody minds losing.
const LITTER: [&str; 3] = [".DS_Store", "_SUCCESS", "Thumbs.db"];

/// Endings that tell of one file in some format.
const ENDINGS: &str =
    "arrow csv feather gz json jsonl mtx npy npz parquet pkl pt safetensors tsv txt";

type Origin<'a> = dyn Fn(&Path) -> Option<String> + Sync + 'a;

/// The place of the save with this number.
pub(super) fn numbered(pattern: &str, number: u64) -> PathBuf {
    pattern.replace("{n}", &number.to_string()).into()
}

/// Where a save is to go.
pub(super) struct Target<'a> {
    /// As the caller wrote it, with the save's number filled in.
    pub named: PathBuf,
    is_numbered: bool,
    path: PathBuf,
    role: Role,
    table: Id,
    last_delta: Option<Id>,
    /// Tells which table a file is of, where the target may be one file.
    origin: Option<&'a Origin<'a>>,
}

impl<'a> Target<'a> {
    pub fn new(
        pattern: &Path,
        role: Role,
        meta: &Meta,
        store: &Shared,
        origin: Option<&'a Origin<'a>>,
    ) -> Result<Self> {
        let refuse =
            |cause| Error::bad_input(format!("cannot save to {}: {cause}", pattern.display()));
        let pattern = pattern.to_str().filter(|text| !text.is_empty());
        let pattern = pattern.ok_or_else(|| refuse("the path is empty or not UTF-8"))?;
        let named = numbered(pattern, meta.saves + 1);
        let full = std::path::absolute(&named).at(&named)?;
        let existing = full.ancestors().find(|dir| dir.exists()).unwrap_or(&full);
        let mut path = existing.canonicalize().at(existing)?;
        path.extend(full.components().skip(existing.components().count()));
        if store.disks.locate(&path).is_some() {
            return Err(refuse("it is inside the store"));
        }
        if path.to_str().is_none() || path.file_name().is_none() {
            return Err(refuse("its full path is not UTF-8 or has no last name"));
        }
        let target = Self {
            named,
            is_numbered: pattern.contains("{n}"),
            path,
            role,
            table: Id(meta.id),
            last_delta: meta.last_delta.map(Id),
            origin,
        };
        target.check()?;
        Ok(target)
    }

    /// Fails if an export in `format` would be a new directory with the name of another format's file.
    pub fn check_ending(&self, format: &str) -> Result<()> {
        let ending = self.path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        if ending == format || ENDINGS.split(' ').all(|known| known != ending) || self.path.is_dir()
        {
            return Ok(());
        }
        Err(Error::bad_input(format!(
            "cannot export to {}: the format would be {format}, not {ending}; change the format or the name",
            self.named.display()
        )))
    }

    /// Fails unless all that is at the target may be lost.
    fn check(&self) -> Result<()> {
        let refuse = |cause: &str| {
            Err(Error::bad_input(format!(
                "cannot save to {}: {cause}; name a new one{}",
                self.named.display(),
                if self.is_numbered { "" } else { ", or put {n} in its name" }
            )))
        };
        if !self.path.exists() {
            return Ok(());
        } else if !self.path.is_dir() {
            let is_ours =
                self.origin.and_then(|origin| origin(&self.path)) == Some(self.table.into());
            return if is_ours {
                Ok(())
            } else {
                refuse("it is a file, and not an export of this table")
            };
        }
        let earlier = Manifest::read(&self.path)?;
        if let Some(earlier) = &earlier {
            if earlier.table_id != self.table {
                return refuse(&format!("it holds a save of another table, `{}`", earlier.table));
            }
            let is_needed = matches!(earlier.role, Role::Delta | Role::Changes)
                || self.role == Role::Delta && self.last_delta == Some(earlier.id)
                || self.role == Role::Extract && earlier.role != Role::Extract;
            if is_needed {
                return refuse(&format!(
                    "it holds a {} save, which this one cannot stand in for",
                    earlier.kind
                ));
            }
        }
        match foreign_file(&self.path, earlier.as_ref())? {
            Some(file) => refuse(&format!(
                "it holds {}, which is not from a save of this table",
                file.display()
            )),
            None => Ok(()),
        }
    }
}

/// A file in `dir` that is not part of `save`.
pub(super) fn foreign_file(dir: &Path, save: Option<&Manifest>) -> Result<Option<PathBuf>> {
    let is_known = |file: &PathBuf| {
        LITTER.iter().any(|name| file.ends_with(name))
            || save.is_some_and(|save| file == Path::new(MANIFEST) || save.files.contains_key(file))
    };
    files_in(dir).find(|file| !file.as_ref().is_ok_and(is_known)).transpose()
}

/// The files under `dir`, by their paths within it.
pub(super) fn files_in(dir: &Path) -> impl Iterator<Item = Result<PathBuf>> {
    let is_file = |entry: &walkdir::DirEntry| !entry.file_type().is_dir();
    let entries =
        WalkDir::new(dir).into_iter().filter(move |entry| entry.as_ref().map_or(true, is_file));
    entries.map(move |entry| {
        Ok(entry.at(dir)?.path().strip_prefix(dir).expect("under `dir`").to_owned())
    })
}

/// A save that is complete and about to be published.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Intent {
    id: Id,
    stage: PathBuf,
    target: PathBuf,
}

impl Intent {
    pub fn is_published(&self) -> Result<bool> {
        match Manifest::read(&self.target) {
            Err(error @ Error::Io { .. }) => Err(error),
            found => {
                Ok(found.is_ok_and(|found| found.is_some_and(|manifest| manifest.id == self.id)))
            }
        }
    }

    /// After a crash: whether the save was published. Clears its stage either way.
    pub fn recover(&self) -> Result<bool> {
        let published = self.is_published()?;
        if published {
            sync(self.target.parent().unwrap_or(&self.target))?;
        }
        let _ = fs::remove_dir_all(&self.stage);
        Ok(published)
    }
}

/// The directory that a save is built in. After an exchange it holds the save that was replaced.
pub(super) struct Staging<'a> {
    target: &'a Target<'a>,
    parent: PathBuf,
    dir: PathBuf,
    lock: File,
    /// Set by the rename: the lock on the save that took the directory's place, if one did.
    replaced: OnceLock<Option<File>>,
}

impl<'a> Staging<'a> {
    pub fn begin(target: &'a Target<'a>) -> Result<Self> {
        let (parent, name) =
            target.path.parent().zip(target.path.file_name()).expect("a last name");
        crate::heap::release_freed_memory();
        let parent = create_dir_durably(parent)?;
        // One name for each target, so that trying again clears up after a killed save.
        let dir = parent.join(format!(".{}.emberkv-staging", name.display()));
        fs::create_dir_all(&dir).at(&dir)?;
        let lock = File::open(&dir).at(&dir)?;
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            return Err(Error::bad_input(format!(
                "another save to {} is under way",
                target.named.display()
            )));
        }
        for entry in dir.read_dir().at(&dir)? {
            let path = entry.at(&dir)?.path();
            if path.is_dir() { fs::remove_dir_all(&path) } else { fs::remove_file(&path) }
                .at(&path)?;
        }
        Ok(Self { target, parent, dir, lock, replaced: OnceLock::new() })
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Where the files go, and where they will end up.
    pub fn places(&self) -> [&Path; 2] {
        [&self.dir, &self.target.named]
    }

    /// Lists the files in `manifest`, writes it and makes the whole directory durable.
    pub fn seal(&self, mut manifest: Manifest) -> Result<Manifest> {
        let files: Vec<_> = files_in(&self.dir).collect::<Result<_>>()?;
        let digests =
            sync_each(&Vec::from_iter(files.iter().map(|file| self.dir.join(file))), Digest::of)?;
        let mut folders: Vec<_> = files
            .iter()
            .flat_map(|file| file.ancestors().skip(1))
            .map(|folder| self.dir.join(folder))
            .collect();
        folders.sort();
        folders.dedup();
        manifest.files = files.into_iter().zip(digests).collect();
        let path = self.dir.join(MANIFEST);
        fs::write(&path, manifest.text()).at(&path)?;
        [&path, &self.dir].into_iter().chain(&folders).try_for_each(|path| sync(path))?;
        Ok(manifest)
    }

    pub fn intent(&self, manifest: &Manifest) -> Intent {
        Intent { id: manifest.id, stage: self.dir.clone(), target: self.target.path.clone() }
    }

    /// Publishes a sealed save whose intent is committed. On success the table has to follow it.
    pub fn publish(&self, store: &Shared) -> Result<()> {
        self.rename()?;
        store.all_or_poison(|| sync(&self.parent))
    }

    /// Publishes a save that changes nothing in its table: as one file if it is named like one.
    pub fn publish_alone(&self, manifest: Manifest) -> Result<()> {
        let (files, to) =
            (files_in(&self.dir).take(2).collect::<Result<Vec<_>>>()?, &self.target.path);
        let ends_alike = |file: &Path| {
            file.extension().zip(to.extension()).is_some_and(|(a, b)| a.eq_ignore_ascii_case(b))
        };
        match &files[..] {
            [only] if ends_alike(only) && !to.is_dir() => {
                let file = self.dir.join(only);
                sync(&file).and_then(|()| self.target.check())?;
                fs::rename(&file, to).at(to)?;
            }
            _ => self.seal(manifest).and_then(|_| self.rename())?,
        }
        sync(&self.parent)
    }

    fn rename(&self) -> Result<()> {
        // The pass may have taken hours, so the target is checked again.
        self.target.check()?;
        let to = &self.target.path;
        if fs::read_dir(to).is_ok_and(|mut entries| entries.next().is_some()) {
            let old = File::open(to).and_then(|old| old.lock().map(|()| old)).at(to)?;
            renameat_with(CWD, &self.dir, CWD, to, RenameFlags::EXCHANGE).at(to)?;
            let _ = self.replaced.set(Some(old));
        } else {
            fs::rename(&self.dir, to).at(to)?;
            let _ = self.replaced.set(None);
        }
        Ok(())
    }
}

impl Drop for Staging<'_> {
    fn drop(&mut self) {
        // After a plain rename the name is free, and another save may have taken it.
        if !matches!(self.replaced.get(), Some(None)) {
            let _ = fs::remove_dir_all(&self.dir);
        }
        // Closing is not enough while a forked child still has the files open.
        self.replaced
            .get()
            .into_iter()
            .flatten()
            .chain([&self.lock])
            .for_each(|held| _ = held.unlock());
    }
}
