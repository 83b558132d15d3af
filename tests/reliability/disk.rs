//! A directory tree, and beside it a record of what has been synced, from which a power cut is made.
//!
//! The record has a file for each inode: a file's bytes, or a directory's entries.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use walkdir::os::unix::MetadataExt as _;

use crate::files_in;

/// Each name's inode, and whether that is a directory.
type Entries = BTreeMap<String, (u64, bool)>;

pub struct Disk(pub PathBuf);

fn entries(dir: &Path) -> Entries {
    let entry = |entry: fs::DirEntry| {
        let found = entry.metadata().ok()?;
        Some((entry.file_name().into_string().unwrap(), (found.ino(), found.is_dir())))
    };
    fs::read_dir(dir).into_iter().flatten().flatten().filter_map(entry).collect()
}

impl Disk {
    pub fn new(place: &Path) -> Self {
        let disk = Self(place.to_owned());
        disk.start_with(Path::new(""));
        disk
    }

    /// Makes `tree` the root, with all of it synced.
    fn start_with(&self, tree: &Path) {
        let _ = [self.root(), self.0.join("synced")].map(fs::remove_dir_all);
        fs::rename(tree, self.root()).or_else(|_| fs::create_dir(self.root())).unwrap();
        fs::create_dir(self.0.join("synced")).unwrap();
        files_in(&self.root()).for_each(|entry| self.sync(entry.path()));
    }

    pub fn root(&self) -> PathBuf {
        self.0.join("root")
    }

    fn record(&self, inode: u64) -> PathBuf {
        self.0.join(format!("synced/{inode}"))
    }

    pub fn sync(&self, path: &Path) {
        let found = fs::metadata(path).unwrap();
        let bytes = if found.is_dir() {
            serde_json::to_vec(&entries(path)).unwrap()
        } else {
            fs::read(path).unwrap()
        };
        fs::write(self.record(found.ino()), bytes).unwrap();
    }

    /// Keeps what was synced. Each other entry, and each other page of a file, is kept with the chance `luck`.
    pub fn cut_power(&self, luck: f64, random: &mut fastrand::Rng) {
        let live: BTreeMap<_, _> = files_in(&self.root())
            .map(|entry| (entry.metadata().unwrap().ino(), entry.into_path()))
            .collect();
        let after = self.0.join("after");
        let mut pending = vec![(after.clone(), (fs::metadata(self.root()).unwrap().ino(), true))];
        while let Some((path, (inode, is_dir))) = pending.pop() {
            let synced = fs::read(self.record(inode)).unwrap_or_default();
            if is_dir {
                fs::create_dir(&path).unwrap();
                let mut kept: Entries = serde_json::from_slice(&synced).unwrap_or_default();
                let now = live.get(&inode).map_or_else(|| kept.clone(), |dir| entries(dir));
                kept.retain(|name, _| now.contains_key(name) || random.f64() >= luck);
                kept.extend(now.into_iter().filter(|_| random.f64() < luck));
                pending.extend(kept.into_iter().map(|(name, entry)| (path.join(name), entry)));
                continue;
            }
            let (now, mut bytes) = (
                live.get(&inode).map_or_else(|| synced.clone(), |file| fs::read(file).unwrap()),
                synced,
            );
            if random.f64() < luck {
                bytes.resize(now.len(), 0);
            }
            for (page, newer) in
                bytes.chunks_mut(4096).zip(now.chunks(4096)).filter(|_| random.f64() < luck)
            {
                let len = page.len().min(newer.len());
                page[..len].copy_from_slice(&newer[..len]);
            }
            fs::write(path, bytes).unwrap();
        }
        self.start_with(&after);
    }
}
