//! Opening a cache in either home.

use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::Duration;

use emberkv_api::Result;
use hashbrown::HashMap;
use parking_lot::Mutex;

use super::cache::{Cache, Tiers};
use super::directory::{Directory, check_private};
use super::table::{Entries, InTable};
use crate::{Policy, Store, StoreOptions};

/// Lets all handles of one table share their memory and placeholders.
#[derive(Default)]
pub(crate) struct OpenCaches(Mutex<HashMap<u64, Weak<Tiers>>>);

impl OpenCaches {
    /// The counts of the cache in the table with this id, without its sizes.
    pub fn stats(&self, id: u64) -> Option<super::CacheStats> {
        let tiers = self.0.lock().get(&id)?.upgrade()?;
        Some(tiers.memory.state.lock().stats.clone())
    }
}

/// How to open a shared cache.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct CacheOptions {
    resources: StoreOptions,
    disk: Option<u64>,
}

impl From<StoreOptions> for CacheOptions {
    /// The memory, threads and policy of a store.
    fn from(resources: StoreOptions) -> Self {
        Self { resources, disk: None }
    }
}

impl CacheOptions {
    /// This process's memory budget, as for [`StoreOptions::memory`].
    pub fn memory(self, bytes: usize) -> Self {
        Self { resources: self.resources.memory(bytes), ..self }
    }

    /// The disk budget of all processes together. It is stored, and starts as 10 GiB.
    pub fn disk(self, bytes: u64) -> Self {
        Self { disk: Some(bytes), ..self }
    }

    /// The most threads on one operation. The default is one for each core.
    pub fn threads(self, threads: usize) -> Self {
        Self { resources: self.resources.threads(threads), ..self }
    }

    /// What decides which values go first, from memory and from disk.
    pub fn policy(self, policy: Policy) -> Self {
        Self { resources: self.resources.policy(policy), ..self }
    }

    /// Opens or creates the cache in the directory `path`, which only its owner may be able to write.
    pub fn open(&self, path: impl AsRef<Path>) -> Result<Cache> {
        let (budget, threads) = self.resources.budget()?;
        Ok(Cache::of(Tiers::new(
            Box::new(Directory::open(path.as_ref(), self.disk)?),
            &budget,
            threads,
        )))
    }
}

impl Cache {
    /// The way to open a shared cache.
    pub fn options() -> CacheOptions {
        CacheOptions::default()
    }

    /// Opens a cache that any number of processes can use at once, with the default options.
    pub fn shared(path: impl AsRef<Path>) -> Result<Self> {
        Self::options().open(path)
    }

    pub(crate) fn in_table(store: &Store, name: &str) -> Result<Self> {
        let (table, shared) = (store.table(name, Entries::default())?, store.shared());
        let (id, mut open) = (shared.table(name)?.meta().id, shared.caches.0.lock());
        let tiers = open.get(&id).and_then(Weak::upgrade);
        let tiers = tiers.unwrap_or_else(|| {
            Tiers::new(Box::new(InTable::new(table)), &shared.budget, shared.threads)
        });
        open.insert(id, Arc::downgrade(&tiers));
        Ok(Self { _store: Some(store.clone()), ..Self::of(tiers) })
    }

    /// A handle that waits this long for a key that someone else is computing, and then computes it
    /// too. By default it waits for as long as they live.
    #[must_use]
    pub fn waiting_at_most(&self, time: Duration) -> Self {
        Self { patience: time, ..self.clone() }
    }

    /// Fails if another user can write to its directory. Call it before running what it holds.
    pub fn check_private(&self) -> Result<()> {
        check_private(self.path())
    }
}
