//! The directory of runs and blobs, and the life of each file in it.
//!
//! A file is deleted when its last user lets go of it, unless a commit lists it. What a crash
//! leaves behind is deleted at the next open.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use emberkv_api::{AtPath, Error, Result};
use rustix::fs::{Access, access};

use crate::budget::Budget;
use crate::process::Process;

pub(crate) const RUN: &str = "run";
pub(crate) const BLOB: &str = "blob";

pub(crate) struct Files {
    dir: PathBuf,
    next_id: AtomicU64,
    pub budget: Arc<Budget>,
    owner: Process,
    /// Set once another owner may be using the directory.
    released: AtomicBool,
}

impl Files {
    pub fn new(dir: PathBuf, next_id: u64, budget: Arc<Budget>) -> Arc<Self> {
        let (next_id, released) = (AtomicU64::new(next_id), AtomicBool::new(false));
        Arc::new(Self { dir, next_id, budget, owner: Process::current(), released })
    }

    pub fn next_id(&self) -> u64 {
        self.next_id.load(SeqCst)
    }

    pub fn create(self: &Arc<Self>, extension: &str) -> Result<(StoredFile, File)> {
        let mut stored = self.unlisted(extension)?;
        let file = File::options().read(true).write(true).create_new(true).open(&stored.path);
        // A file that is already there is not ours to delete.
        *stored.listed.get_mut() = file.is_err();
        file.at(&stored.path).map(|file| (stored, file))
    }

    /// Opens a run that a commit lists.
    pub fn open(self: &Arc<Self>, id: u64) -> Result<(StoredFile, File)> {
        let stored = self.listed(id, RUN);
        open_listed(&stored.path).map(|file| (stored, file))
    }

    /// Takes in a tag's run, under a new id.
    pub fn link(self: &Arc<Self>, from: &Path) -> Result<(StoredFile, File)> {
        let (file, stored) = (open_listed(from)?, self.unlisted(RUN)?);
        fs::hard_link(from, &stored.path).at(&stored.path)?;
        Ok((stored, file))
    }

    pub fn listed(self: &Arc<Self>, id: u64, extension: &str) -> StoredFile {
        let path = self.dir.join(file_name(id, extension));
        StoredFile { id, path, listed: AtomicBool::new(true), files: Arc::clone(self) }
    }

    fn unlisted(self: &Arc<Self>, extension: &str) -> Result<StoredFile> {
        if self.released.load(SeqCst) || !self.owner.is_current() {
            return Err(Error::Closed("the store is closed".into()));
        }
        let stored = self.listed(self.next_id.fetch_add(1, SeqCst), extension);
        stored.set_listed(false);
        Ok(stored)
    }

    /// Deletes the runs and blobs that are not in `listed`.
    pub fn remove_all_but(&self, listed: &HashSet<PathBuf>) -> Result<()> {
        for entry in fs::read_dir(&self.dir).at(&self.dir)? {
            let path = entry.at(&self.dir)?.path();
            if path.extension().is_some_and(|end| end == RUN || end == BLOB)
                && !listed.contains(&path)
            {
                fs::remove_file(&path).at(&path)?;
            }
        }
        Ok(())
    }

    pub fn sync_dir(&self) -> Result<()> {
        sync(&self.dir)
    }

    /// From now on, creates and deletes nothing.
    pub fn release(&self) {
        self.released.store(true, SeqCst);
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
