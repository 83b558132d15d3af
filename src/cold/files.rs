//! The directory of runs, and the life of each file in it.
//!
//! A file is deleted when its last user lets go of it, unless a commit lists it. What a crash
//! leaves behind is deleted at the next open.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use emberkv_api::{AtPath, Error, Result};

use crate::budget::Budget;

pub(crate) struct Files {
    dir: PathBuf,
    next_id: AtomicU64,
    pub budget: Arc<Budget>,
    owner: u32,
    /// Set once another owner may be using the directory.
    released: AtomicBool,
}

impl Files {
    pub fn new(dir: PathBuf, next_id: u64, budget: Arc<Budget>) -> Arc<Self> {
        let (next_id, released) = (AtomicU64::new(next_id), AtomicBool::new(false));
        Arc::new(Self { dir, next_id, budget, owner: std::process::id(), released })
    }

    pub fn next_id(&self) -> u64 {
        self.next_id.load(SeqCst)
    }

    pub fn create(self: &Arc<Self>) -> Result<StoredFile> {
        if self.released.load(SeqCst) {
            return Err(Error::Closed("the store is closed".into()));
        }
        let id = self.next_id.fetch_add(1, SeqCst);
        let path = self.dir.join(file_name(id));
        let file = File::options().read(true).write(true).create_new(true).open(&path);
        Ok(self.stored(id, file.at(&path)?, path, false))
    }

    /// Opens a file that a commit lists.
    pub fn open(self: &Arc<Self>, id: u64) -> Result<StoredFile> {
        let path = self.dir.join(file_name(id));
        Ok(self.stored(id, open_listed(&path)?, path, true))
    }

    /// Takes in a tag's file, under a new id.
    pub fn link(self: &Arc<Self>, from: &Path) -> Result<StoredFile> {
        let (file, id) = (open_listed(from)?, self.next_id.fetch_add(1, SeqCst));
        let path = self.dir.join(file_name(id));
        fs::hard_link(from, &path).at(&path)?;
        Ok(self.stored(id, file, path, false))
    }

    fn stored(self: &Arc<Self>, id: u64, file: File, path: PathBuf, listed: bool) -> StoredFile {
        // Keeping access times takes a tenth of a cached read. Only a file's owner may opt out.
        #[cfg(target_os = "linux")]
        let _ = rustix::fs::fcntl_setfl(&file, rustix::fs::OFlags::NOATIME);
        StoredFile { id, file, path, listed: AtomicBool::new(listed), files: Arc::clone(self) }
    }

    /// Deletes the runs that are not in `listed`.
    pub fn remove_all_but(&self, listed: impl Iterator<Item = u64>) -> Result<()> {
        let listed: HashSet<_> = listed.map(|id| self.dir.join(file_name(id))).collect();
        for entry in fs::read_dir(&self.dir).at(&self.dir)? {
            let path = entry.at(&self.dir)?.path();
            if path.extension().is_some_and(|extension| extension == "run")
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

fn open_listed(path: &Path) -> Result<File> {
    match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            Err(Error::corrupt(path, "it is missing"))
        }
        file => file.at(path),
    }
}

pub(crate) fn file_name(id: u64) -> String {
    format!("{id:010}.run")
}

/// Makes a file, or the names in a directory, durable.
pub(crate) fn sync(path: &Path) -> Result<()> {
    File::open(path).and_then(|file| file.sync_all()).at(path)
}

/// Makes `dir` and any missing parents so that a power cut keeps them. Returns its full path.
pub(crate) fn create_dir_durably(dir: &Path) -> Result<PathBuf> {
    let full = std::path::absolute(dir).at(dir)?;
    let missing = full.ancestors().take_while(|dir| !dir.exists()).count();
    fs::create_dir_all(&full).at(dir)?;
    full.ancestors().skip(1).take(missing).try_for_each(sync)?;
    full.canonicalize().at(dir)
}

pub(crate) struct StoredFile {
    pub id: u64,
    pub file: File,
    pub path: PathBuf,
    listed: AtomicBool,
    pub files: Arc<Files>,
}

impl StoredFile {
    /// Has the disk start on a file that the next commit will probably have to sync.
    pub fn start_sync(&self) {
        #[cfg(target_os = "linux")]
        #[allow(unsafe_code)]
        // SAFETY: the call takes no pointer, and the file is open.
        unsafe {
            libc::sync_file_range(
                std::os::fd::AsRawFd::as_raw_fd(&self.file),
                0,
                0,
                libc::SYNC_FILE_RANGE_WRITE,
            );
        }
    }

    pub fn is_listed(&self) -> bool {
        self.listed.load(SeqCst)
    }

    pub fn set_listed(&self, listed: bool) {
        self.listed.store(listed, SeqCst);
    }
}

impl Drop for StoredFile {
    fn drop(&mut self) {
        let ours = !self.files.released.load(SeqCst) && self.files.owner == std::process::id();
        if ours && !self.is_listed() {
            // If this fails, the next open deletes the file.
            let _ = fs::remove_file(&self.path);
        }
    }
}
