//! The durable record of commits: the catalog in sled, and its copy in the marker.
//!
//! This is the only module that touches sled, and it holds the guards that sled 0.34 needs. sled
//! can silently return to an older state after damage, so open believes it only if it matches the
//! marker or is exactly one commit ahead.

use std::collections::HashSet;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use emberkv_api::{AtPath, Error, Result};

use super::envelope::{self, Magic};
use super::files::sync;

pub(crate) const MARKER: &str = "MARKER";
const SLED: &str = "sled";
const MAGIC: &Magic = b"emberCAT";
const CATALOG_KEY: &[u8] = b"catalog";
/// sled overshoots its cache, and only the catalog is read from it.
const SLED_CACHE_BYTES: u64 = 512 << 10;

/// A commit's number and its catalog. Commit 0 is a new store, and has no catalog.
#[derive(Default, PartialEq)]
struct Commit(u64, Vec<u8>);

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

pub(crate) struct Ledger {
    dir: PathBuf,
    db: sled::Db,
    last: Commit,
    /// The files that sled keeps large nodes in, as far as they have been synced.
    synced_blobs: HashSet<PathBuf>,
}

impl Ledger {
    /// Opens or starts the ledger of the store in `dir`, whose lock the caller holds.
    pub fn open(dir: &Path) -> Result<Self> {
        let (marker_path, sled_path) = (dir.join(MARKER), dir.join(SLED));
        let marker = match fs::read(&marker_path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                if sled_path.exists() || dir.join(super::RUNS).exists() {
                    return Err(Error::corrupt(&marker_path, "it is missing"));
                }
                write_marker(dir, &Commit::default())?;
                Commit::default()
            }
            sealed => Commit::unseal(&marker_path, &sealed.at(&marker_path)?)?,
        };
        if marker.0 == 0 && sled_path.exists() {
            // The store was never opened in full, and sled cannot recover from a cut first start.
            fs::remove_dir_all(&sled_path).at(&sled_path)?;
        } else if marker.0 > 0 && !sled_path.join("db").exists() {
            return Err(Error::corrupt(&sled_path.join("db"), "it is missing"));
        }
        let (db, last) = std::panic::catch_unwind(|| open_sled(&sled_path))
            .unwrap_or_else(|_| Err(Error::corrupt(&sled_path, "sled cannot read it")))?;
        let mut ledger = Self { dir: dir.to_owned(), db, last, synced_blobs: HashSet::new() };
        if ledger.last.0 == marker.0 + 1 {
            ledger.make_durable()?;
        } else if ledger.last != marker {
            let cause = format!("it holds commit {}, not the marker's {}", ledger.last.0, marker.0);
            return Err(Error::corrupt(&sled_path, cause));
        }
        Ok(ledger)
    }

    pub fn number(&self) -> u64 {
        self.last.0
    }

    pub fn catalog(&self) -> &[u8] {
        &self.last.1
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

fn open_sled(path: &Path) -> Result<(sled::Db, Commit)> {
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
            outcome => break outcome.map_err(|error| translate(path, error))?,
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
    let (staged, marker) = (dir.join("MARKER.new"), dir.join(MARKER));
    fs::write(&staged, commit.seal()).at(&staged)?;
    sync(&staged)?;
    fs::rename(&staged, &marker).at(&marker)?;
    sync(dir)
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
