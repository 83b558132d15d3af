//! The shared home: a directory that any number of processes read and write.
//!
//! An entry is one file, published by a rename. Nothing is synced, because a damaged entry is only a
//! miss. Locks are POSIX locks on single bytes of the state file: the system frees them when their
//! process dies, and a forked child does not inherit them.

use std::collections::HashSet;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, IoSlice, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use emberkv_api::{AtPath, Buffer, Bytes, Error, Result};
use parking_lot::Mutex;

use super::Digest;
use super::disk::{DEFAULT_BUDGET, Home, Lock, Part};
use super::record::Header;
use crate::cold::envelope::{self, Magic};
use crate::process::Process;

const STATE: &str = "EMBERKV-CACHE";
const VALUES: &str = "values";
const UNFINISHED: &str = "new";
const MAGIC: &Magic = b"emberCAC";
/// Where the state file has the bytes in use and the budget, each in an envelope. The file's length
/// beyond them is the epoch.
const USED_AT: u64 = 0;
const BUDGET_AT: u64 = 24;
const SHORTEST_STATE: u64 = 48;
/// An unfinished file of this age has lost its writer.
const ABANDONED: Duration = Duration::from_secs(600);

/// Closing any descriptor of a file frees all of a process's locks on it, so each is opened once.
static STATES: Mutex<Vec<Weak<State>>> = Mutex::new(Vec::new());

pub(crate) fn is_cache(path: &Path) -> bool {
    path.join(STATE).is_file()
}

struct State {
    file: File,
    identity: (u64, u64),
    process: Process,
    /// POSIX locks do not keep threads apart.
    accounting: Mutex<()>,
    held: Mutex<HashSet<i64>>,
}

/// A lock on one byte of the state file.
struct Locked(Arc<State>, i64);

impl State {
    fn lock(&self, command: i32, kind: i32, at: i64) -> io::Result<()> {
        #[allow(unsafe_code)]
        // SAFETY: zeros are a valid `flock`, and the call only reads it.
        let status = unsafe {
            let range =
                libc::flock { l_type: kind as _, l_start: at, l_len: 1, ..std::mem::zeroed() };
            libc::fcntl(self.file.as_raw_fd(), command, &range)
        };
        if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    }

    fn number(&self, at: u64, path: &Path) -> Result<Option<u64>> {
        let mut sealed = [0; 24];
        let _ = self.file.read_at(&mut sealed, at).at(path)?;
        match envelope::unseal(path, MAGIC, &sealed) {
            Err(Error::Corrupt { .. }) => Ok(None),
            payload => payload.map(|payload| payload.try_into().ok().map(u64::from_le_bytes)),
        }
    }

    fn set_number(&self, at: u64, number: u64) -> io::Result<()> {
        self.file.write_all_at(&envelope::seal(MAGIC, &number.to_le_bytes()), at)
    }
}

impl Drop for Locked {
    fn drop(&mut self) {
        let _ = self.0.lock(libc::F_SETLK, libc::F_UNLCK as _, self.1);
        self.0.held.lock().remove(&self.1);
    }
}

/// Fails if another user could put entries in `path`. A pickled one would run as this user.
pub(super) fn check_private(path: &Path) -> Result<()> {
    let (found, shown) = (path.metadata().at(path)?, path.display());
    if ![0, rustix::process::geteuid().as_raw()].contains(&found.uid()) {
        return Err(Error::bad_input(format!(
            "{shown} belongs to another user, so it cannot hold a cache"
        )));
    } else if found.mode() & 0o022 != 0 {
        return Err(Error::bad_input(format!(
            "others can write to {shown}, and so could have their code run; use `chmod go-w` or another directory"
        )));
    }
    Ok(())
}

pub(super) struct Directory {
    path: PathBuf,
    state: Mutex<Arc<State>>,
    budget: Option<u64>,
}

impl Directory {
    pub fn open(path: &Path, budget: Option<u64>) -> Result<Self> {
        let path = std::path::absolute(path).at(path)?;
        if path.join("EMBERKV").exists() {
            return Err(Error::bad_input(format!(
                "{} is a store; open it and use its cache(name)",
                path.display()
            )));
        }
        Ok(Self { state: Mutex::new(prepare(&path, budget)?), path, budget })
    }

    fn state(&self) -> Arc<State> {
        Arc::clone(&self.state.lock())
    }

    fn place(&self, key: Digest) -> PathBuf {
        self.path.join(format!("{VALUES}/{key}"))
    }

    /// It is cleared away as an abandoned file is.
    fn mark(&self, key: Digest) -> PathBuf {
        self.path.join(format!("{UNFINISHED}/{STATE}-{key}"))
    }

    fn open_entry(&self, key: Digest) -> Result<Option<(File, Header, PathBuf)>> {
        let path = self.place(key);
        let Some(file) = unless_absent(File::open(&path)).at(&path)? else { return Ok(None) };
        let (mut sealed, found) = ([0; Header::SEALED_LEN], file.metadata().at(&path)?);
        let _ = file.read_at(&mut sealed, 0).at(&path)?;
        let header = Header::unseal(&path, key, &sealed)?;
        if found.len().checked_sub(header.value_len)
            != header.log_len.checked_add(sealed.len() as u64)
        {
            return Err(Error::corrupt(&path, "it has the wrong size"));
        }
        let used = (found.mtime() * 1000 + found.mtime_nsec() / 1_000_000).max(0) as u64;
        Ok(Some((file, Header { used, ..header }, path)))
    }

    fn exclusively<T>(&self, work: impl FnOnce(&State) -> Result<T>) -> Result<T> {
        let state = self.state();
        let _threads = state.accounting.lock();
        while let Err(error) = state.lock(libc::F_SETLKW, libc::F_WRLCK as _, 0) {
            if error.kind() != ErrorKind::Interrupted {
                return Err(error).at(&self.path);
            }
        }
        let _processes = Locked(Arc::clone(&state), 0);
        work(&state)
    }
}

fn unless_absent<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// Makes whatever the directory lacks, and opens its state file.
fn prepare(dir: &Path, budget: Option<u64>) -> Result<Arc<State>> {
    for part in [dir, &dir.join(VALUES), &dir.join(UNFINISHED)] {
        DirBuilder::new().recursive(true).mode(0o700).create(part).at(part)?;
        check_private(part)?;
    }
    for entry in fs::read_dir(dir.join(UNFINISHED)).at(dir)?.flatten() {
        let age = entry
            .metadata()
            .and_then(|found| found.modified())
            .ok()
            .and_then(|time| time.elapsed().ok());
        if entry.file_name().to_string_lossy().starts_with(STATE)
            && age.is_some_and(|age| age > ABANDONED)
        {
            let _ = fs::remove_file(entry.path());
        }
    }
    let (path, mut states) = (dir.join(STATE), STATES.lock());
    states.retain(|state| state.strong_count() > 0);
    let identity = |found: fs::Metadata| (found.dev(), found.ino());
    let present = path.metadata().map(identity).ok();
    let is_it = |state: &Arc<State>| Some(state.identity) == present && state.process.is_current();
    let state = match states.iter().filter_map(Weak::upgrade).find(is_it) {
        Some(state) => state,
        None => {
            let file = File::options()
                .read(true)
                .write(true)
                .create(true)
                .truncate(false)
                .mode(0o600)
                .open(&path)
                .at(&path)?;
            let identity = identity(file.metadata().at(&path)?);
            let state = Arc::new(State {
                file,
                identity,
                process: Process::current(),
                accounting: Mutex::default(),
                held: Mutex::default(),
            });
            states.push(Arc::downgrade(&state));
            state
        }
    };
    let stored = state.number(BUDGET_AT, &path)?;
    if stored.is_none() || budget.is_some_and(|budget| Some(budget) != stored) {
        state.set_number(BUDGET_AT, budget.unwrap_or(DEFAULT_BUDGET)).at(&path)?;
    }
    Ok(state)
}

impl Home for Directory {
    fn path(&self) -> &Path {
        &self.path
    }

    fn epoch(&self) -> Result<u64> {
        let mut state = self.state.lock();
        let mut found = rustix::fs::fstat(&state.file).at(&self.path)?;
        // Deleting the directory is a way to clear it.
        if found.st_nlink == 0 {
            *state = prepare(&self.path, self.budget)?;
            found = rustix::fs::fstat(&state.file).at(&self.path)?;
        }
        Ok((found.st_size as u64).wrapping_add(state.identity.1 << 32))
    }

    fn invalidate(&self) -> Result<()> {
        let grow = |file: &File| file.set_len(file.metadata()?.len().max(SHORTEST_STATE) + 1);
        self.exclusively(|state| grow(&state.file).at(&self.path))
    }

    fn header(&self, key: Digest) -> Result<Option<Header>> {
        Ok(self.open_entry(key)?.map(|(_, header, _)| header))
    }

    fn read(&self, key: Digest, part: Part) -> Result<Option<(Header, Bytes)>> {
        let Some((file, header, path)) = self.open_entry(key)? else { return Ok(None) };
        let (after, len) = if part == Part::Value {
            (0, header.value_len)
        } else {
            (header.value_len, header.log_len)
        };
        let mut buffer = Buffer::new(len as usize)?;
        file.read_exact_at(&mut buffer, Header::SEALED_LEN as u64 + after).at(&path)?;
        Ok(Some((header, buffer.into())))
    }

    fn write(&self, header: &Header, value: &[u8], log: &[u8]) -> Result<()> {
        let (path, sealed) = (self.place(header.key), header.seal());
        if [VALUES, UNFINISHED].iter().any(|part| !self.path.join(part).exists()) {
            prepare(&self.path, None)?;
        }
        let mut file = tempfile::Builder::new()
            .prefix(STATE)
            .tempfile_in(self.path.join(UNFINISHED))
            .at(&path)?;
        let mut rest = &mut [&sealed, value, log].map(IoSlice::new)[..];
        while !rest.is_empty() {
            let written = file.write_vectored(rest).at(&path)?;
            IoSlice::advance_slices(&mut rest, written);
        }
        file.persist(&path).map(drop).at(&path)
    }

    fn touch(&self, key: Digest) -> Result<()> {
        let path = self.place(key);
        unless_absent(File::open(&path).and_then(|file| file.set_modified(SystemTime::now())))
            .map(drop)
            .at(&path)
    }

    fn remove(&self, key: Digest) -> Result<()> {
        unless_absent(fs::remove_file(self.place(key))).map(drop).at(&self.place(key))
    }

    fn keys(&self) -> Result<Vec<Digest>> {
        let entries = unless_absent(fs::read_dir(self.path.join(VALUES))).at(&self.path)?;
        Ok(entries
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
            .collect())
    }

    fn try_lock(&self, key: Digest) -> Result<Option<Lock>> {
        let (state, at) = (self.state(), (key.short() >> 2) as i64 + 1);
        if !state.held.lock().insert(at) {
            return Ok(None);
        }
        let locked = Locked(state, at);
        match locked.0.lock(libc::F_SETLK, libc::F_WRLCK as _, at) {
            Ok(()) => Ok(Some(Box::new(locked))),
            Err(error) if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) => {
                Ok(None)
            }
            Err(error) => Err(error).at(&self.path),
        }
    }

    fn mark_unkept(&self, key: Digest) {
        let _ = File::create(self.mark(key));
    }

    fn is_unkept(&self, key: Digest) -> bool {
        self.mark(key).exists()
    }

    fn account(&self, update: &mut dyn FnMut(Option<u64>) -> Result<u64>) -> Result<u64> {
        self.exclusively(|state| {
            let used = update(state.number(USED_AT, &self.path)?)?;
            state.set_number(USED_AT, used).at(&self.path).map(|()| used)
        })
    }

    fn budget(&self) -> Result<u64> {
        Ok(self.state().number(BUDGET_AT, &self.path)?.or(self.budget).unwrap_or(DEFAULT_BUDGET))
    }

    fn set_budget(&self, bytes: u64) -> Result<()> {
        self.state().set_number(BUDGET_AT, bytes).at(&self.path)
    }

    fn writes_behind(&self) -> bool {
        true
    }
}
