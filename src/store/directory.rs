//! Recognising a store's directory, and becoming its one owner.

use std::fs::{self, File, TryLockError};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use emberkv_api::{AtPath, Error, Result};

use crate::cold::envelope::{self, Magic};
use crate::cold::files::sync;
use crate::cold::ledger::MARKER;

const LOCK: &str = "EMBERKV";
const MAGIC: &Magic = b"emberDIR";
/// An owner that was just killed can take a moment to let go.
const PATIENCE: Duration = Duration::from_millis(500);

/// The exclusive hold on a store. It ends with this value or with the process.
pub(crate) struct Lock(File);

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough while a forked child still has the file open.
        let _ = self.0.unlock();
    }
}

/// Whether `dir` is a store. False means that a store could be made there.
pub(crate) fn is_store(dir: &Path) -> Result<bool> {
    let refuse =
        |cause| Err(Error::bad_input(format!("{} is not a store: {cause}", dir.display())));
    match fs::read_dir(dir).map(|mut entries| entries.next().is_none()) {
        Ok(true) => Ok(false),
        Ok(false) if dir.join(LOCK).is_file() => Ok(true),
        Ok(false) if dir.join(MARKER).is_file() && dir.join(crate::cold::RUNS).is_dir() => Ok(true),
        Ok(false) => refuse("it holds other files; name a new or empty directory"),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        Err(error) if error.kind() == ErrorKind::NotADirectory => refuse("it is not a directory"),
        Err(error) => Err(error).at(dir),
    }
}

pub(crate) fn check_is_store(dir: &Path) -> Result<()> {
    if is_store(dir)? {
        Ok(())
    } else {
        Err(Error::NotFound(format!("there is no store at {}", dir.display())))
    }
}

/// Locks the store in `dir`, making the directory if need be. Returns its full path too.
pub(crate) fn lock(dir: &Path) -> Result<(PathBuf, Lock)> {
    let full = crate::cold::files::create_dir(dir)?;
    let path = full.join(LOCK);
    let mut file = File::options().append(true).create(true).open(&path).at(&path)?;
    wait_for(&file, dir)?;
    if file.metadata().at(&path)?.len() == 0 {
        file.write_all(&envelope::header(MAGIC)).at(&path)?;
        sync(&full)?;
    }
    Ok((full, Lock(file)))
}

/// Locks a store without writing to it. With no file to lock, it has no owner.
pub(crate) fn lock_untouched(dir: &Path) -> Result<Option<Lock>> {
    match File::open(dir.join(LOCK)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        file => file.at(dir).and_then(|file| wait_for(&file, dir).map(|()| Some(Lock(file)))),
    }
}

fn wait_for(file: &File, dir: &Path) -> Result<()> {
    let deadline = Instant::now() + PATIENCE;
    while let Err(error) = file.try_lock() {
        match error {
            TryLockError::Error(error) => return Err(error).at(&dir.join(LOCK)),
            TryLockError::WouldBlock if Instant::now() > deadline => {
                return Err(Error::Locked(dir.to_owned()));
            }
            TryLockError::WouldBlock => std::thread::sleep(Duration::from_millis(5)),
        }
    }
    Ok(())
}
