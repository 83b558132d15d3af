//! The durable record of commits: the catalog in sled, and its copy in the marker.
//!
//! This is the only module that touches sled, and it holds the guards that sled 0.34 needs. sled
//! can silently return to an older state after damage, so open believes it only if it matches the
//! marker or is exactly one commit ahead.

use std::collections::HashSet;
use std::fs;
use std::io::ErrorKind;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use emberkv_api::{AtPath, Error, Result};

use super::envelope::{self, Magic};
use super::files::{replace_durably, sync};

pub(crate) const MARKER: &str = "MARKER";
const SLED: &str = "sled";
const MAGIC: &Magic = b"emberCAT";
const CATALOG_KEY: &[u8] = b"catalog";
/// sled overshoots its cache, and only the catalog is read from it.
const SLED_CACHE_BYTES: u64 = 512 << 10;

/// A commit's number and its catalog. Commit 0 is a new store, and has no catalog.
#[derive(Default, PartialEq)]
pub(crate) struct Commit(pub u64, pub Vec<u8>);

impl Commit {
    fn seal(&self) -> Vec<u8> {
        envelope::seal(MAGIC, &[&self.0.to_le_bytes(), &self.1[..]].concat())
    }

    fn unseal(path: &Path, sealed: &[u8]) -> Result<Self> {
        let parts = envelope::unseal(path, MAGIC, sealed)?.split_first_chunk();
        let (number, catalog) = parts.ok_or_else(|| Error::corrupt(path, "it is too short"))?;
        Ok(Self(u64::from_le_bytes(*number), catalog.to_vec()))
    }
}

/// sled syncs its file when it is dropped, and panics if that fails. By then every commit is durable
/// or has been reported as failed.
struct Sled(Option<sled::Db>);

impl std::ops::Deref for Sled {
    type Target = sled::Db;

    fn deref(&self) -> &sled::Db {
        self.0.as_ref().expect("it is taken only by `drop`")
    }
}

impl Drop for Sled {
    fn drop(&mut self) {
        let _ = catch_unwind(AssertUnwindSafe(|| drop(self.0.take())));
    }
}

pub(crate) struct Ledger {
    dir: PathBuf,
    db: Sled,
    last: Commit,
    /// The files that sled keeps large nodes in, as far as they have been synced.
    synced_blobs: HashSet<PathBuf>,
}

impl Ledger {
    /// Opens or starts the ledger of the store in `dir`, whose lock the caller holds.
    pub fn open(dir: &Path) -> Result<Self> {
        let marker = read_marker(dir)?;
        if marker.0 == 0 {
            return Self::start(dir);
        }
        let (db, last) = open_sled_at(&dir.join(SLED), Some(&marker))?;
        let mut ledger = Self { dir: dir.to_owned(), db, last, synced_blobs: HashSet::new() };
        if ledger.last != marker {
            ledger.make_durable()?;
        }
        Ok(ledger)
    }

    /// Starts a ledger with no commits.
    pub fn start(dir: &Path) -> Result<Self> {
        let sled_path = dir.join(SLED);
        write_marker(dir, &Commit::default())?;
        // sled cannot recover from a cut first start.
        if sled_path.exists() {
            fs::remove_dir_all(&sled_path).at(&sled_path)?;
        }
        let (db, last) = open_sled(&sled_path)?;
        Ok(Self { dir: dir.to_owned(), db, last, synced_blobs: HashSet::new() })
    }

    pub fn last(&self) -> &Commit {
        &self.last
    }

    /// Makes `catalog` the next commit. The files that it lists must be durable already.
    pub fn commit(&mut self, catalog: Vec<u8>) -> Result<()> {
        self.last = Commit(self.last.0 + 1, catalog);
        let stored = self.db.insert(CATALOG_KEY, self.last.seal());
        stored.map_err(|error| translate(&self.dir.join(SLED), error))?;
        self.make_durable()
    }

    fn make_durable(&mut self) -> Result<()> {
        // sled's flush only starts the writes, and it never syncs its blobs.
        let sled_path = self.dir.join(SLED);
        self.db.flush().map_err(|error| translate(&sled_path, error))?;
        let blob_dir = sled_path.join("blobs");
        let blobs = list(&blob_dir)?;
        if !blobs.is_subset(&self.synced_blobs) {
            // sled may remove a blob that it no longer needs at any time.
            let new = blobs.difference(&self.synced_blobs);
            new.into_iter().try_for_each(|blob| {
                sync(blob).or_else(|error| if blob.exists() { Err(error) } else { Ok(()) })
            })?;
            sync(&blob_dir)?;
        }
        self.synced_blobs = blobs;
        sync(&sled_path.join("db"))?;
        write_marker(&self.dir, &self.last)
    }
}

/// The commit in the marker. A store that was never opened in full has commit 0.
pub(crate) fn read_marker(dir: &Path) -> Result<Commit> {
    let path = dir.join(MARKER);
    match fs::read(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let has_begun = dir.join(SLED).exists() || dir.join(super::RUNS).exists();
            if has_begun {
                Err(Error::corrupt(&path, "it is missing"))
            } else {
                Ok(Commit::default())
            }
        }
        sealed => Commit::unseal(&path, &sealed.at(&path)?),
    }
}

/// The commit that an open would find in sled. Opening writes, so this opens a copy.
pub(crate) fn read_sled_copy(dir: &Path, marker: Option<&Commit>) -> Result<Commit> {
    if marker.is_some_and(|marker| marker.0 == 0) {
        return Ok(Commit::default());
    }
    let (original, scratch) = (dir.join(SLED), tempfile::tempdir().at(&std::env::temp_dir())?);
    for entry in walkdir::WalkDir::new(&original).into_iter().flatten() {
        let copy =
            scratch.path().join(entry.path().strip_prefix(&original).unwrap_or(entry.path()));
        if entry.file_type().is_dir() {
            fs::create_dir_all(copy)
        } else {
            fs::read(entry.path()).and_then(|bytes| fs::write(copy, bytes))
        }
        .at(entry.path())?;
    }
    match open_sled_at(scratch.path(), marker) {
        Err(Error::Corrupt { path, cause }) => {
            Err(Error::corrupt(&original.join(path.strip_prefix(&scratch).unwrap_or(&path)), cause))
        }
        Ok((_, Commit(0, _))) => Err(Error::corrupt(&original, "it holds no commit")),
        outcome => outcome.map(|(_, last)| last),
    }
}

/// Opens a sled that has had commits, and checks it against the marker.
fn open_sled_at(path: &Path, marker: Option<&Commit>) -> Result<(Sled, Commit)> {
    if !path.join("db").exists() {
        return Err(Error::corrupt(&path.join("db"), "it is missing"));
    }
    let (db, last) = open_sled(path)?;
    match marker.filter(|&marker| last != *marker && last.0 != marker.0 + 1) {
        Some(marker) => Err(Error::corrupt(
            path,
            format!("it holds commit {}, not the marker's {}", last.0, marker.0),
        )),
        None => Ok((db, last)),
    }
}

fn open_sled(path: &Path) -> Result<(Sled, Commit)> {
    catch_unwind(|| open_sled_or_panic(path)).unwrap_or_else(|_| {
        // A disk that fails is not damage.
        sync(&path.join("db")).and(Err(Error::corrupt(path, "sled cannot read it")))
    })
}

fn open_sled_or_panic(path: &Path) -> Result<(Sled, Commit)> {
    if path.exists() {
        // sled takes a snapshot that it did not finish for damage.
        let unfinished = |file: &&PathBuf| file.extension().is_some_and(|end| end == "generating");
        list(path)?
            .iter()
            .filter(unfinished)
            .try_for_each(|file| fs::remove_file(file).at(file))?;
    }
    let config =
        sled::Config::new().path(path).cache_capacity(SLED_CACHE_BYTES).flush_every_ms(None);
    // sled's own lock can outlive its last handle by a moment.
    let deadline = Instant::now() + Duration::from_secs(2);
    let db = loop {
        match config.open() {
            Err(sled::Error::Io(error))
                if error.to_string().contains("acquire lock") && Instant::now() < deadline =>
            {
                std::thread::sleep(Duration::from_millis(2));
            }
            outcome => break Sled(Some(outcome.map_err(|error| translate(path, error))?)),
        }
    };
    // Opening writes a configuration and a snapshot, which later opens rely on.
    list(path)?.iter().filter(|file| file.exists()).try_for_each(|file| sync(file))?;
    sync(path)?;
    let last = match db.get(CATALOG_KEY).map_err(|error| translate(path, error))? {
        Some(sealed) => Commit::unseal(path, &sealed)?,
        None => Commit::default(),
    };
    Ok((db, last))
}

fn write_marker(dir: &Path, commit: &Commit) -> Result<()> {
    replace_durably(&dir.join(MARKER), &commit.seal())
}

fn list(dir: &Path) -> Result<HashSet<PathBuf>> {
    fs::read_dir(dir).at(dir)?.map(|entry| Ok(entry.at(dir)?.path())).collect()
}

fn translate(path: &Path, error: sled::Error) -> Error {
    match error {
        sled::Error::Io(source) if source.raw_os_error().is_some() => {
            Error::Io { path: path.to_owned(), source }
        }
        other => Error::corrupt(path, other),
    }
}
