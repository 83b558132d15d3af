//! The entries on disk, in either home: checking them, and keeping them within their budget.

use std::path::Path;
use std::time::{Duration, Instant};

use emberkv_api::{Bytes, Error, Result};
use hashbrown::{HashMap, HashSet};

use super::Digest;
use super::record::Header;
use super::speeds::{Speeds, Transfer};
use crate::Policy;
use crate::keyed::Now;

pub(super) const DEFAULT_BUDGET: u64 = 10 << 30;
/// What finding and opening an entry takes.
const OPENING: Duration = Duration::from_micros(20);

/// Whatever keeps other processes from computing a key, until it is dropped.
pub(super) type Lock = Box<dyn Send + Sync>;

/// Where entries are stored. A damaged one gives [`Error::Corrupt`].
pub(super) trait Home: Send + Sync {
    fn path(&self) -> &Path;

    /// A number that changes with [`Self::invalidate`]. It fails if the home cannot be used.
    fn epoch(&self) -> Result<u64>;

    /// Tells every process that what it has in memory may have been removed.
    fn invalidate(&self) -> Result<()>;

    fn header(&self, key: Digest) -> Result<Option<Header>>;

    /// An entry's header, and its value or its log.
    fn read(&self, key: Digest, part: Part) -> Result<Option<(Header, Bytes)>>;

    fn write(&self, header: &Header, value: &[u8], log: &[u8]) -> Result<()>;

    /// Records a use.
    fn touch(&self, key: Digest) -> Result<()>;

    fn remove(&self, key: Digest) -> Result<()>;

    fn keys(&self) -> Result<Vec<Digest>>;

    /// Nothing if another process has the key.
    fn try_lock(&self, key: Digest) -> Result<Option<Lock>>;

    /// Tells other processes that the value of `key` will not come to disk.
    fn mark_unkept(&self, _key: Digest) {}

    fn is_unkept(&self, _key: Digest) -> bool {
        false
    }

    /// Runs `update` on the bytes in use, if they are known, while nobody else can.
    fn account(&self, update: &mut dyn FnMut(Option<u64>) -> Result<u64>) -> Result<u64>;

    fn budget(&self) -> Result<u64>;

    fn set_budget(&self, bytes: u64) -> Result<()>;

    /// Gives back the room of removed entries.
    fn reclaim(&self) -> Result<()> {
        Ok(())
    }

    /// Whether a large value should be written on another thread.
    fn writes_behind(&self) -> bool;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Part {
    Value,
    Log,
}

pub(super) struct Disk {
    pub home: Box<dyn Home>,
    pub policy: Policy,
    pub speeds: Speeds,
}

impl Disk {
    /// A part whose checksum is right, and the time that reading it took.
    pub fn read(&self, key: Digest, part: Part) -> Result<Option<(Header, Bytes, Duration)>> {
        let start = Instant::now();
        let Some((header, bytes)) = self.home.read(key, part)? else { return Ok(None) };
        let expected = if part == Part::Value { header.value_crc } else { header.log_crc };
        if crc32fast::hash(&bytes) != expected {
            return Err(Error::corrupt(
                self.home.path(),
                format!("the checksum of {key} is wrong"),
            ));
        }
        self.speeds.record(Transfer::Read, bytes.len(), header.is_sparse != 0, start.elapsed());
        Ok(Some((header, bytes, start.elapsed())))
    }

    /// Writes an entry and gets back within the budget. Returns the keys that this deleted.
    pub fn write(&self, header: Header, value: &[u8], log: &[u8]) -> Result<Vec<Digest>> {
        let (start, mut deleted) = (Instant::now(), Vec::new());
        let header =
            Header { value_crc: crc32fast::hash(value), log_crc: crc32fast::hash(log), ..header };
        self.home.write(&header, value, log)?;
        self.speeds.record(Transfer::Write, value.len(), header.is_sparse != 0, start.elapsed());
        let budget = self.home.budget()?;
        self.home.account(&mut |used| match used.map(|used| used + header.disk_bytes()) {
            Some(used) if used <= budget => Ok(used),
            _ => {
                let (kept, surplus) = self.divide(self.list()?, budget, false);
                deleted.extend(surplus.iter().map(|header| header.key));
                deleted.iter().try_for_each(|&key| self.home.remove(key))?;
                Ok(bytes_of(&kept))
            }
        })?;
        if !deleted.is_empty() {
            self.home.reclaim()?;
        }
        Ok(deleted)
    }

    /// Every entry. Those whose header is damaged are removed.
    pub fn list(&self) -> Result<Vec<Header>> {
        let header = |key| match self.home.header(key) {
            Err(Error::Corrupt { .. } | Error::Version(_)) => self.home.remove(key).err().map(Err),
            header => header.transpose(),
        };
        self.home.keys()?.into_iter().filter_map(header).collect()
    }

    /// The entries to keep and those to delete. If they are over `budget`, an eighth of it is freed
    /// too, so that this is seldom needed. With `idle`, so are those not worth the time to read.
    pub fn divide(
        &self,
        entries: Vec<Header>,
        budget: u64,
        idle: bool,
    ) -> (Vec<Header>, Vec<Header>) {
        // A value is worth what all its keys are, and was last used when any of them was.
        let (now, mut values) = (Now::new().0, HashMap::<Digest, (f64, u64, u64)>::new());
        for entry in &entries {
            let (worth, used, bytes) = values.entry(entry.holder).or_default();
            (*worth, *used, *bytes) =
                (*worth + entry.worth(now), entry.used.max(*used), *bytes + entry.disk_bytes());
        }
        let rank = |entry: &Header| {
            let (worth, used, bytes) = values[&entry.key];
            let per_byte = (worth / bytes as f64).to_bits();
            match self.policy {
                Policy::Cost => (per_byte, used),
                Policy::Lru => (used, per_byte),
                Policy::DagHeight => (!entry.height, per_byte),
            }
        };
        let mut holders: Vec<_> = entries.iter().filter(|entry| !entry.is_alias()).collect();
        holders.sort_by_cached_key(|entry| std::cmp::Reverse(rank(entry)));
        let is_over = holders.iter().map(|entry| values[&entry.key].2).sum::<u64>() > budget;
        let mut room = if is_over { budget - budget / 8 } else { budget };
        let stays = |entry: &&Header| {
            let (worth, _, bytes) = values[&entry.key];
            let reading = OPENING
                + self.speeds.estimate(
                    Transfer::Read,
                    entry.value_len as usize,
                    entry.is_sparse != 0,
                );
            let stays = bytes <= room && !(idle && worth < reading.as_secs_f64());
            room -= if stays { bytes } else { 0 };
            stays
        };
        let kept: HashSet<_> = holders.into_iter().filter(stays).map(|entry| entry.key).collect();
        entries.into_iter().partition(|entry| kept.contains(&entry.holder))
    }

    /// Removes the entries that `pick` puts second, and returns both lists.
    pub fn remove(
        &self,
        pick: impl Fn(Vec<Header>) -> (Vec<Header>, Vec<Header>),
    ) -> Result<(Vec<Header>, Vec<Header>)> {
        let mut lists = Default::default();
        self.home.account(&mut |_| {
            lists = pick(self.list()?);
            lists.1.iter().try_for_each(|entry: &Header| self.home.remove(entry.key))?;
            Ok(bytes_of(&lists.0))
        })?;
        Ok(lists)
    }
}

pub(super) fn bytes_of(entries: &[Header]) -> u64 {
    entries.iter().map(Header::disk_bytes).sum()
}
