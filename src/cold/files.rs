//! The directories of runs and blobs, and the life of each file in them.
//!
//! A file is deleted when its last user lets go of it, unless a commit lists it. What a crash
//! leaves behind is deleted at the next open.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use emberkv_api::{AtPath, Error, Result};
use rustix::fs::{Access, access};

use super::placement::{Placer, Slot, room};
use crate::budget::Budget;
use crate::process::Process;

pub(crate) const RUN: &str = "run";
pub(crate) const BLOB: &str = "blob";

pub(crate) struct Files {
    /// One on each disk.
    dirs: Vec<PathBuf>,
    placer: Placer,
    next_id: AtomicU64,
    pub budget: Arc<Budget>,
    owner: Process,
    /// Set once another owner may be using the directory.
    released: AtomicBool,
}

impl Files {
    pub fn new(dirs: Vec<PathBuf>, next_id: u64, budget: Arc<Budget>) -> Arc<Self> {
        let (next_id, released) = (AtomicU64::new(next_id), AtomicBool::new(false));
        let (placer, owner) = (Placer::new(dirs.len()), Process::current());
        Arc::new(Self { dirs, placer, next_id, budget, owner, released })
    }

    /// Files that nothing will create or delete.
    pub fn read_only(dirs: Vec<PathBuf>, budget: Arc<Budget>) -> Arc<Self> {
        let files = Self::new(dirs, 0, budget);
        files.release();
        files
    }

    pub fn next_id(&self) -> u64 {
        self.next_id.load(SeqCst)
    }

    pub fn create(self: &Arc<Self>, extension: &'static str) -> Result<NewFile> {
        self.create_as(self.new_id()?, extension, 0, None)
    }

    fn create_as(
        self: &Arc<Self>,
        id: u64,
        extension: &'static str,
        bytes: u64,
        not_on: Option<usize>,
    ) -> Result<NewFile> {
        let slot = (self.dirs.len() > 1)
            .then(|| self.placer.place(&self.dirs, bytes, not_on))
            .transpose()?;
        let stored = self.on_disk(slot.as_ref().map_or(0, |slot| slot.0), id, extension);
        let task = InProgress(Arc::clone(self), slot);
        let file = File::options().read(true).write(true).create_new(true).open(&stored.path);
        // A file that is already there is not ours to delete.
        stored.set_listed(file.is_err());
        Ok(NewFile { file: file.at(&stored.path)?, stored, extension, len: 0, task })
    }

    /// Opens a run that a commit lists.
    pub fn open(self: &Arc<Self>, id: u64) -> Result<(StoredFile, File)> {
        let stored = self.listed(id, RUN);
        open_listed(&stored.path).map(|file| (stored, file))
    }

    /// Takes in a tag's run under a new id, on the same disk.
    pub fn link(self: &Arc<Self>, (from, file): (StoredFile, File)) -> Result<(StoredFile, File)> {
        let stored = self.on_disk(from.disk, self.new_id()?, RUN);
        fs::hard_link(&from.path, &stored.path).at(&stored.path)?;
        stored.set_listed(false);
        Ok((stored, file))
    }

    pub fn listed(self: &Arc<Self>, id: u64, extension: &str) -> StoredFile {
        let elsewhere = (1..self.dirs.len())
            .find(|&disk| self.dirs[disk].join(file_name(id, extension)).exists());
        self.on_disk(elsewhere.unwrap_or(0), id, extension)
    }

    fn on_disk(self: &Arc<Self>, disk: usize, id: u64, extension: &str) -> StoredFile {
        let path = self.dirs[disk].join(file_name(id, extension));
        StoredFile { id, disk, path, listed: AtomicBool::new(true), files: Arc::clone(self) }
    }

    fn new_id(&self) -> Result<u64> {
        if self.released.load(SeqCst) || !self.owner.is_current() {
            return Err(Error::Closed("the store is closed".into()));
        }
        Ok(self.next_id.fetch_add(1, SeqCst))
    }

    /// Deletes the runs and blobs that are not in `listed`.
    pub fn remove_all_but(&self, listed: &HashSet<PathBuf>) -> Result<()> {
        let sync_all = || match &self.dirs[..] {
            [_] => Ok(()),
            several => several.iter().try_for_each(|dir| sync(dir)),
        };
        // Of the two copies that a drain may leave, the one that stays has to be durable.
        sync_all()?;
        for dir in &self.dirs {
            for entry in fs::read_dir(dir).at(dir)? {
                let path = entry.at(dir)?.path();
                if path.extension().is_some_and(|end| end == RUN || end == BLOB)
                    && !listed.contains(&path)
                {
                    fs::remove_file(&path).at(&path)?;
                }
            }
        }
        // Their ids will be used again, maybe on another disk, so a power cut must not bring them back.
        sync_all()
    }

    /// Makes the names of `new` files durable.
    pub fn sync_names(&self, new: &[&Arc<StoredFile>]) -> Result<()> {
        let mut used =
            (0..self.dirs.len()).filter(|&disk| new.iter().any(|file| file.disk == disk));
        used.try_for_each(|disk| sync(&self.dirs[disk]))
    }

    /// From now on, creates and deletes nothing.
    pub fn release(&self) {
        self.released.store(true, SeqCst);
    }
}

struct InProgress(Arc<Files>, Option<Slot>);

impl Drop for InProgress {
    fn drop(&mut self) {
        self.1.iter().for_each(|slot| self.0.placer.end(slot));
    }
}

/// A file that is being written. It moves to another disk if its own fills up.
pub(crate) struct NewFile {
    stored: StoredFile,
    file: File,
    extension: &'static str,
    len: u64,
    task: InProgress,
}

impl NewFile {
    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.make_room(bytes.len() as u64)?;
        self.file.write_all(bytes).at(&self.stored.path)
    }

    pub fn append_file(&mut self, path: &Path) -> Result<()> {
        let file = File::open(path).at(path)?;
        let len = file.metadata().at(path)?.len();
        self.make_room(len)?;
        std::io::copy(&mut file.take(len), &mut self.file).at(&self.stored.path).map(drop)
    }

    fn make_room(&mut self, more: u64) -> Result<()> {
        let InProgress(files, slot) = &self.task;
        if slot.is_some() && room(&files.dirs[self.stored.disk]) < more {
            let mut moved = files.create_as(
                self.stored.id,
                self.extension,
                self.len + more,
                Some(self.stored.disk),
            )?;
            moved.append_file(&self.stored.path)?;
            // A power cut must not bring the first part back under the same name.
            fs::remove_file(&self.stored.path).at(&self.stored.path)?;
            sync(&files.dirs[self.stored.disk])?;
            *self = moved;
        }
        self.len += more;
        Ok(())
    }

    /// The file, which is not yet synced.
    pub fn finish(self) -> (StoredFile, File) {
        (self.stored, self.file)
    }
}

/// The id in the name of a run or blob.
pub(crate) fn id_of(path: &Path) -> Option<u64> {
    path.file_stem()?.to_str()?.parse().ok()
}

pub(crate) fn open_listed(path: &Path) -> Result<File> {
    match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            Err(Error::corrupt(path, "it is missing"))
        }
        file => file.at(path),
    }
}

pub(crate) fn file_name(id: u64, extension: &str) -> String {
    format!("{id:010}.{extension}")
}

/// Makes a file, or the names in a directory, durable.
pub(crate) fn sync(path: &Path) -> Result<()> {
    File::open(path).and_then(|file| file.sync_all()).at(path)
}

/// Makes many files durable, and returns what `then` makes of each.
pub(crate) fn sync_each<T: Send>(
    paths: &[PathBuf],
    then: fn(&Path) -> Result<T>,
) -> Result<Vec<T>> {
    // The file system groups syncs that overlap. More threads would leave more heaps for passes to fill.
    const THREADS: usize = 4;
    paths
        .iter()
        .skip(THREADS)
        .filter_map(|path| File::open(path).ok())
        .for_each(|file| start_sync(&file));
    crate::parallel::map(THREADS, paths, |path| sync(path).and_then(|()| then(path)))
}

/// Gives `path` its new contents at once, and for good.
pub(crate) fn replace_durably(path: &Path, bytes: &[u8]) -> Result<()> {
    let staged = path.with_added_extension("new");
    fs::write(&staged, bytes).at(&staged)?;
    sync(&staged)?;
    fs::rename(&staged, path).at(path)?;
    sync(path.parent().expect("a file has a folder"))
}

/// Makes `dir` and any missing parents so that a power cut keeps them. Returns its full path.
///
/// Those that exist are synced too, since whoever made them may not have done so.
pub(crate) fn create_dir_durably(dir: &Path) -> Result<PathBuf> {
    let device = |dir: &Path| dir.metadata().map(|found| found.dev()).ok();
    let full = create_dir(dir)?;
    let on_its_disk = full.ancestors().skip(1).take_while(|parent| device(parent) == device(&full));
    // A directory that this user cannot write to was made by someone else, and may not be readable.
    let needed = Access::READ_OK | Access::WRITE_OK;
    on_its_disk.filter(|&parent| access(parent, needed).is_ok()).try_for_each(sync)?;
    Ok(full)
}

/// Makes `dir` and any missing parents. Returns its full path.
pub(crate) fn create_dir(dir: &Path) -> Result<PathBuf> {
    fs::create_dir_all(dir).and_then(|()| dir.canonicalize()).at(dir)
}

pub(crate) struct StoredFile {
    pub id: u64,
    pub disk: usize,
    pub path: PathBuf,
    listed: AtomicBool,
    pub files: Arc<Files>,
}

impl StoredFile {
    pub fn is_listed(&self) -> bool {
        self.listed.load(SeqCst)
    }

    pub fn set_listed(&self, listed: bool) {
        self.listed.store(listed, SeqCst);
    }
}

impl Drop for StoredFile {
    fn drop(&mut self) {
        let ours = !self.files.released.load(SeqCst) && self.files.owner.is_current();
        if ours && !self.is_listed() {
            // If this fails, the next open deletes the file.
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// Has the disk start on a file that the next commit will probably have to sync.
pub(crate) fn start_sync(file: &File) {
    #[cfg(target_os = "linux")]
    #[allow(unsafe_code)]
    // SAFETY: the call takes no pointer, and the file is open.
    unsafe {
        let descriptor = std::os::fd::AsRawFd::as_raw_fd(file);
        libc::sync_file_range(descriptor, 0, 0, libc::SYNC_FILE_RANGE_WRITE);
    }
    #[cfg(not(target_os = "linux"))]
    let _ = file;
}
