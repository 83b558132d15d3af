//! The public handle of a cache: finding values in its two tiers.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use emberkv_api::{Bytes, Error, Result, Value};
use parking_lot::Mutex;

use super::disk::{Disk, Home, Part};
use super::memory::{Entry, Held, Memory};
use super::placeholders::Placeholders;
use super::record::{Header, KindName, kind_name};
use super::{CacheStats, Digest, Item, Lookup};
use crate::budget::Budget;
use crate::keyed::Now;
use crate::process::Process;

/// How often the disk is told that a value in memory is still in use.
const TOUCH_MILLIS: u64 = 60_000;

/// What a key stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    /// One operation.
    Operation,
    /// A block of statements.
    Block,
    /// A call of a function.
    Function,
}

/// What to look for, and how to treat its value.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Key {
    /// What tells it from other keys.
    pub digest: Digest,
    /// For the `dag-height` policy.
    pub height: u64,
    /// For the statistics.
    pub level: Level,
    /// What [`Cache::clear_group`] knows it by.
    pub group: Digest,
    /// Whether its value goes to disk even if computing it again would be as fast.
    pub always_on_disk: bool,
}

impl Key {
    /// The key of a block or a call, whose height is 1.
    pub fn at(level: Level, digest: Digest) -> Self {
        Self { digest, height: 1, level, group: Digest::default(), always_on_disk: false }
    }
}

impl From<&Item> for Key {
    fn from(item: &Item) -> Self {
        Self { height: item.height(), ..Self::at(Level::Operation, item.digest()) }
    }
}

/// A value that was found.
#[non_exhaustive]
pub struct Hit<V> {
    /// The value.
    pub value: V,
    /// The time that it took to compute.
    pub cost: Duration,
    origin: Option<Arc<str>>,
}

impl<V> Hit<V> {
    /// If the key is an alias, the item of the operation that really made the value.
    pub fn origin(&self) -> Result<Option<Item>> {
        self.origin.as_deref().map(Item::parse_log).transpose()
    }
}

pub(super) struct Tiers {
    pub memory: Arc<Memory>,
    pub disk: Disk,
    pub placeholders: Placeholders,
    /// The write that is under way behind the callers' backs.
    pub writer: Mutex<Option<JoinHandle<()>>>,
    threads: usize,
    pub process: Process,
}

impl Tiers {
    pub fn new(home: Box<dyn Home>, budget: &Arc<Budget>, threads: usize) -> Arc<Self> {
        let disk = Disk { home, policy: budget.policy, speeds: Default::default() };
        let (placeholders, writer) = Default::default();
        Arc::new(Self {
            memory: Memory::new(budget),
            disk,
            placeholders,
            writer,
            threads,
            process: Process::current(),
        })
    }

    pub fn count(&self, count: impl FnOnce(&mut CacheStats)) {
        count(&mut self.memory.state.lock().stats);
    }

    fn flush(&self) {
        if self.process.is_current()
            && let Some(writer) = self.writer.lock().take()
        {
            let _ = writer.join();
        }
    }
}

/// Waits for the last write when the last handle goes, and leaves a parent's state alone in a child.
pub(super) struct Handle(pub Arc<Tiers>);

impl Drop for Handle {
    fn drop(&mut self) {
        self.0.flush();
        if !self.0.process.is_current() {
            std::mem::forget(Arc::clone(&self.0));
        }
    }
}

/// Values under lineage keys, within a memory and a disk budget. Clones share it, and any number of
/// threads may use it at once. It never returns a damaged value, and may discard any.
#[derive(Clone)]
pub struct Cache {
    pub(super) handle: Arc<Handle>,
    pub(super) patience: Duration,
    /// Keeps its store open, even if a request from another process opened the tiers.
    pub(super) _store: Option<crate::Store>,
    #[cfg(feature = "matrix")]
    pub(crate) reuse: crate::Reuse,
}

impl std::fmt::Debug for Cache {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("Cache").field(&self.path()).finish()
    }
}

impl Cache {
    pub(super) fn of(tiers: Arc<Tiers>) -> Self {
        Self {
            handle: Arc::new(Handle(tiers)),
            patience: Duration::MAX,
            _store: None,
            #[cfg(feature = "matrix")]
            reuse: Default::default(),
        }
    }

    pub(super) fn tiers(&self) -> &Arc<Tiers> {
        &self.handle.0
    }

    /// Its directory, or its store's.
    pub fn path(&self) -> &Path {
        self.tiers().disk.home.path()
    }

    /// The most threads that work on one operation.
    pub fn threads(&self) -> usize {
        self.tiers().threads
    }

    /// The tiers, once memory has dropped whatever another process may have cleared.
    pub(super) fn current(&self) -> Result<&Tiers> {
        let tiers = self.tiers();
        if !tiers.process.is_current() {
            return Err(Error::Closed(format!(
                "the cache {} was opened before a fork; open it again",
                self.path().display()
            )));
        }
        let (epoch, mut state) = (tiers.disk.home.epoch()?, tiers.memory.state.lock());
        if std::mem::replace(&mut state.epoch, epoch) != epoch {
            tiers.memory.clear(&mut state);
        }
        Ok(tiers)
    }

    /// The value of `item`. If there is none, one caller computes it while any others wait. An error
    /// is not cached.
    pub fn get_or_compute<V: Value>(
        &self,
        item: &Item,
        compute: impl FnOnce() -> Result<V>,
    ) -> Result<V> {
        match self.claim(item.into(), &|| Ok(()))? {
            Lookup::Hit(hit) => Ok(hit.value),
            Lookup::Miss(claim) => {
                let (value, cost) = (compute()?, claim.elapsed());
                claim.fill(&value, item, cost).map(|_| value)
            }
        }
    }

    /// The value of `key`, if it is there now.
    pub fn find<V: Value>(&self, key: Key) -> Result<Option<Hit<V>>> {
        match self.find_in_memory(key)? {
            None => self.find_on_disk(key),
            hit => Ok(hit),
        }
    }

    /// The same, without reading the disk.
    pub fn find_in_memory<V: Value>(&self, key: Key) -> Result<Option<Hit<V>>> {
        let (start, tiers) = (Instant::now(), self.current()?);
        let mut state = tiers.memory.state.lock();
        let is_it =
            |entry: &Entry| entry.key == key.digest && entry.value.kind == kind_name(V::KIND);
        let Some(entry) = state.entries.get(key.digest.short(), is_it) else {
            state.stats.probe_seconds += start.elapsed().as_secs_f64();
            return Ok(None);
        };
        let (bytes, cost, origin) = (entry.value.bytes.clone(), entry.cost, entry.origin.clone());
        let is_due =
            |then| Some(Now::new().0).filter(|now| then != 0 && now.abs_diff(then) > TOUCH_MILLIS);
        let is_due = entry.touched.try_update(Relaxed, Relaxed, is_due).is_ok();
        state.stats.memory_hits += 1;
        state.stats.probe_seconds += start.elapsed().as_secs_f64();
        count_hit(&mut state.stats, key.level, cost);
        drop(state);
        if is_due {
            let _ = tiers.disk.home.touch(key.digest);
        }
        Ok(V::from_bytes(bytes).ok().map(|value| Hit {
            value,
            cost,
            origin: origin.map(|(_, log)| log),
        }))
    }

    pub(super) fn find_on_disk<V: Value>(&self, key: Key) -> Result<Option<Hit<V>>> {
        let (tiers, epoch) = (self.tiers(), self.tiers().memory.state.lock().epoch);
        let Some((header, mut bytes)) = self.read_part(key.digest, Part::Value)? else {
            return Ok(None);
        };
        let (mut held, mut origin) = (None, None);
        if header.is_alias() {
            held =
                tiers.memory.state.lock().peek(header.holder).map(|entry| Arc::clone(&entry.value));
            let value = match &held {
                Some(held) => Some(held.bytes.clone()),
                None => self.read_part(header.holder, Part::Value)?.map(|(_, bytes)| bytes),
            };
            let Some((value, (_, log))) = value.zip(self.read_part(key.digest, Part::Log)?) else {
                return Ok(None);
            };
            (bytes, origin) = (value, Some(Arc::from(String::from_utf8_lossy(&log))));
        }
        let value = (header.kind == kind_name(V::KIND)).then(|| V::from_bytes(bytes.clone()).ok());
        let Some(value) = value.flatten() else { return Ok(None) };
        let _ = tiers.disk.home.touch(key.digest);
        tiers.count(|stats| {
            stats.disk_hits += 1;
            count_hit(stats, key.level, header.cost());
        });
        self.remember(
            key,
            (held, &bytes, header.kind),
            header.cost(),
            origin.clone().map(|log| (header.holder, log)),
            true,
        )?;
        // The entry may have been cleared while it was being read.
        let mut state = tiers.memory.state.lock();
        if state.epoch != epoch {
            tiers.memory.clear(&mut state);
        }
        Ok(Some(Hit { value, cost: header.cost(), origin }))
    }

    /// Puts a value in memory under `key`, and under its origin's key if it has one. Returns whether it fits.
    pub(super) fn remember(
        &self,
        key: Key,
        (held, bytes, kind): (Option<Arc<Held>>, &Bytes, KindName),
        cost: Duration,
        origin: Option<(Digest, Arc<str>)>,
        is_on_disk: bool,
    ) -> Result<bool> {
        /// A 1 × 1 matrix, or a pickled number.
        const LARGEST_SCALAR: usize = 128;
        let (memory, is_new) = (&self.tiers().memory, held.is_none());
        let Some(value) = held.or_else(|| memory.hold(bytes, kind)) else { return Ok(false) };
        let touched = || if is_on_disk { Now::new().0 } else { 0 }.into();
        if let Some(&(key, _)) = origin.as_ref().filter(|_| is_new) {
            memory.insert(
                Entry {
                    key,
                    value: Arc::clone(&value),
                    cost,
                    origin: None,
                    touched: touched(),
                    is_pinned: false,
                },
                1,
            )?;
        }
        let is_pinned = bytes.len() <= LARGEST_SCALAR
            && (cost >= super::speeds::NOTABLE || key.level == Level::Function);
        memory
            .insert(
                Entry { key: key.digest, value, cost, origin, touched: touched(), is_pinned },
                key.height,
            )
            .map(|()| true)
    }

    /// A part of an entry on disk. A damaged entry is removed and counted.
    pub(super) fn read_part(&self, key: Digest, part: Part) -> Result<Option<(Header, Bytes)>> {
        let tiers = self.tiers();
        match tiers.disk.read(key, part) {
            Ok(found) => Ok(found.map(|(header, bytes, time)| {
                tiers.count(|stats| stats.read_seconds += time.as_secs_f64());
                (header, bytes)
            })),
            Err(error @ (Error::Corrupt { .. } | Error::Version(_))) => {
                tracing::warn!(%error, "a cache entry is computed again");
                tiers.count(|stats| stats.damaged += 1);
                let _ = tiers.disk.home.remove(key);
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    /// The cost of the value of `key`, if there is one. This is not a use of it.
    pub fn cost_of(&self, key: Digest) -> Result<Option<Duration>> {
        let tiers = self.current()?;
        let in_memory = tiers.memory.state.lock().peek(key).map(|entry| entry.cost);
        Ok(in_memory.or_else(|| Some(tiers.disk.home.header(key).ok()??.cost())))
    }

    #[cfg(feature = "matrix")]
    pub(crate) fn is_in_memory(&self, key: Digest) -> bool {
        self.tiers().memory.state.lock().peek(key).is_some()
    }

    #[cfg(feature = "matrix")]
    pub(crate) fn largest_in_memory(&self) -> usize {
        self.tiers().memory.largest()
    }

    #[cfg(feature = "matrix")]
    pub(crate) fn count_rewrite(&self) {
        self.tiers().count(|stats| stats.rewrites += 1);
    }

    /// Waits until the values that are on their way to disk are there. Dropping the cache does too.
    pub fn flush(&self) {
        self.tiers().flush();
    }
}

fn count_hit(stats: &mut CacheStats, level: Level, cost: Duration) {
    stats.saved_seconds += cost.as_secs_f64();
    *match level {
        Level::Operation => &mut stats.operation_hits,
        Level::Block => &mut stats.block_hits,
        Level::Function => &mut stats.function_hits,
    } += 1;
}
