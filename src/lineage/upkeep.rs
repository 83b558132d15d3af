//! Looking through a cache, and removing entries from it.

use emberkv_api::{Bytes, Checkpoint, Result};

use super::cache::Tiers;
use super::disk::{Part, bytes_of};
use super::record::Header;
use super::{Cache, CacheStats, Digest, Item, Listed};
use crate::budget::Tenant;
use crate::{Pass, Report};

impl Cache {
    /// The entries on disk, the last used first.
    pub fn list(&self) -> Result<Vec<Listed>> {
        self.flush();
        let mut entries = self.current()?.disk.list()?;
        entries.sort_by_key(|entry| (std::cmp::Reverse(entry.used), entry.key));
        Ok(entries.iter().map(Listed::from).collect())
    }

    /// How the value of an entry on disk was made. Items far from it are [opaque](Item::opaque).
    pub fn lineage(&self, key: Digest) -> Result<Option<Item>> {
        self.log(key)?.map(|log| Item::parse_log(&String::from_utf8_lossy(&log))).transpose()
    }

    pub(crate) fn log(&self, key: Digest) -> Result<Option<Bytes>> {
        self.flush();
        self.current()
            .and_then(|_| self.read_part(key, Part::Log))
            .map(|found| found.map(|(_, log)| log))
    }

    pub(crate) fn stored_bytes(&self, key: Digest) -> Result<Option<Bytes>> {
        Ok(self.read_part(key, Part::Value)?.map(|(_, bytes)| bytes))
    }

    /// Removes the value of `key`, for every process.
    pub fn forget(&self, key: Digest) -> Result<()> {
        self.flush();
        let home = &self.current()?.disk.home;
        home.remove(key).and_then(|()| home.invalidate())
    }

    /// Removes a value that the caller found it could not use, and counts it as damaged.
    pub fn reject(&self, key: Digest) -> Result<()> {
        self.forget(key).map(|()| self.tiers().count(|stats| stats.damaged += 1))
    }

    /// Removes the values of one [group](super::Key::group), for every process.
    pub fn clear_group(&self, group: Digest) -> Result<()> {
        self.clear_all_but(|entry| entry.group != group)
    }

    /// Removes every value, for every process.
    pub fn clear(&self) -> Result<()> {
        self.clear_all_but(|_| false)
    }

    fn clear_all_but(&self, stays: impl Fn(&Header) -> bool) -> Result<()> {
        self.flush();
        let disk = &self.current()?.disk;
        disk.remove(|entries| entries.into_iter().partition(&stays))
            .and_then(|_| disk.home.invalidate())
    }

    /// Stores a new disk budget. The next write or shrink applies it.
    pub fn set_disk_budget(&self, bytes: u64) -> Result<()> {
        self.current()?.disk.home.set_budget(bytes)
    }

    /// Runs a pass over the entries on disk.
    ///
    /// A shrink drops those that are over the disk budget, or have been idle for so long that they are
    /// not worth their bytes. A save writes each value and its log to a new directory.
    pub fn compact(&self, pass: Pass<'_, Checkpoint>) -> Result<Report> {
        crate::pass::over_cache(self, pass)
    }

    /// The entries that a shrink, if there is one, keeps and drops.
    pub(crate) fn plan(&self, shrink: bool) -> Result<[Vec<Listed>; 2]> {
        self.flush();
        let disk = &self.current()?.disk;
        let (kept, dropped) = if shrink {
            disk.divide(disk.list()?, disk.home.budget()?, true)
        } else {
            (disk.list()?, Vec::new())
        };
        Ok([kept, dropped].map(|entries| entries.iter().map(Listed::from).collect()))
    }

    pub(crate) fn drop_from_disk(&self, dropped: &[Listed]) -> Result<()> {
        let (tiers, keys) = (
            self.current()?,
            hashbrown::HashSet::<_>::from_iter(dropped.iter().map(|entry| entry.key)),
        );
        tiers
            .disk
            .remove(|entries| entries.into_iter().partition(|entry| !keys.contains(&entry.key)))?;
        keys.into_iter().for_each(|key| tiers.memory.state.lock().record_deletion(key));
        if !dropped.is_empty() {
            tiers.disk.home.invalidate()?;
        }
        tiers.disk.home.reclaim()
    }

    /// What it has done and what it holds.
    pub fn stats(&self) -> Result<CacheStats> {
        self.flush();
        let Tiers { disk, memory, .. } = self.current()?;
        let disk_bytes =
            disk.home.account(&mut |used| used.map_or_else(|| Ok(bytes_of(&disk.list()?)), Ok))?;
        let (disk_budget, state) = (disk.home.budget()?, memory.state.lock());
        let (memory_entries, memory_bytes) =
            (state.entries.len() as u64, memory.charge().bytes() as u64);
        Ok(CacheStats {
            memory_entries,
            memory_bytes,
            disk_bytes,
            disk_budget,
            ..state.stats.clone()
        })
    }
}
