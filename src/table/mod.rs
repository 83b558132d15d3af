//! What the store keeps of a table of either kind, whatever its accessor's type.
//!
//! A row table has shards and no values, and a keyed table the reverse.

mod image;
mod options;
mod revision;
mod underway;

use std::any::Any;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};

use emberkv_api::{Configured, Error, Result};

pub(crate) use image::{Cold, Image, ImageRecord, Meta};
pub(crate) use revision::{Effects, Reviser, Revision, may_change_rows};
pub(crate) use underway::{Conclusion, Made, Underway};

use crate::cold::files::Files;
use crate::cold::{Merger, Shape};
use crate::keyed::Values;
use crate::pass::Erased;
use crate::rows::{Salt, Shard};
use crate::sync::{Mutex, RwLock};

pub(crate) struct Core {
    pub name: String,
    pub salt: Salt,
    pub shape: Shape,
    pub shards: Vec<Arc<Shard>>,
    pub values: Option<Arc<Values>>,
    pub settings: Mutex<Settings>,
    /// Held by a pass or import from start to end.
    pub passing: Mutex<()>,
    /// Shared by each batch that writes, and exclusive for an import.
    pub writers: RwLock<()>,
    /// Shared by each merge, and exclusive for whoever else moves or removes runs.
    pub merging: RwLock<()>,
    /// Set to stop the pass that is under way.
    pub is_cancelled: AtomicBool,
    pub opened_as: OnceLock<Erased>,
    dropped: AtomicBool,
    /// Rises, under the lock of `settings`, whenever the options may have changed.
    edition: AtomicU64,
}

/// Runs that are merged in the background.
pub(crate) trait Merged {
    /// As for [`Stack::backlog`](crate::cold::Stack::backlog).
    fn backlog(&self) -> f32;

    /// Does a merge that is due, if one is. The caller shares the table's `merging`.
    fn merge(&self, merger: Merger, carry_on: &dyn Fn() -> Result<()>) -> Result<bool>;
}

pub(crate) struct Settings {
    pub meta: Meta,
    /// The accessor built from `meta.options`, once a handle has needed it.
    pub accessor: Option<Arc<dyn Any + Send + Sync>>,
    /// That of `meta.revision`, once a batch has needed it.
    pub reviser: Option<Reviser>,
    /// Whether a tag's lengths allow for `meta.revision`.
    pub is_counted: bool,
    pub underway: Option<Underway>,
}

impl Core {
    pub fn new(name: &str, Image { meta, shards, values }: Image, files: &Arc<Files>) -> Arc<Self> {
        let shape = Shape::new(&meta.widths, meta.typical_head);
        Arc::new(Self {
            name: name.to_owned(),
            salt: Salt(meta.salt),
            shards: shards.into_iter().map(|cold| Shard::new(cold, &shape, files)).collect(),
            shape,
            values: meta.widths.is_empty().then(|| Values::new(values, files)),
            settings: Mutex::new(Settings {
                meta,
                accessor: None,
                reviser: None,
                is_counted: false,
                underway: None,
            }),
            passing: Mutex::new(()),
            writers: RwLock::new(()),
            merging: RwLock::new(()),
            is_cancelled: AtomicBool::new(false),
            opened_as: OnceLock::new(),
            dropped: AtomicBool::new(false),
            edition: AtomicU64::new(0),
        })
    }

    pub fn meta(&self) -> Meta {
        self.settings.lock().meta.clone()
    }

    #[inline]
    pub fn edition(&self) -> u64 {
        self.edition.load(SeqCst)
    }

    pub fn accessor_and_edition<A: Configured>(&self) -> Result<(Arc<A>, u64)> {
        let mut settings = self.settings.lock();
        Ok((settings.accessor(&self.name)?, self.edition()))
    }

    /// Changes the table's description, and has its accessor built anew.
    pub fn revise<T>(&self, change: impl FnOnce(&mut Meta) -> T) -> T {
        let mut settings = self.settings.lock();
        (settings.accessor, settings.reviser) = (None, None);
        self.edition.fetch_add(1, SeqCst);
        change(&mut settings.meta)
    }

    pub fn rows(&self) -> u64 {
        self.shards.iter().map(|shard| shard.state.lock().cold.len).sum()
    }

    /// The rows or values stored, expired ones included. For a keyed table it may read every key.
    pub fn count(&self) -> Result<u64> {
        let Some(values) = &self.values else { return Ok(self.rows()) };
        let read = || {
            values
                .snapshot(std::ops::Bound::Unbounded)?
                .try_fold(0, |count, item| Ok(count + u64::from(!item?.is_tombstone)))
        };
        values.known_len().map_or_else(read, Ok)
    }

    pub fn wrong_kind(&self) -> Error {
        let kind = if self.values.is_some() { "keyed" } else { "row" };
        Error::bad_input(format!("`{}` is a {kind} table", self.name))
    }

    /// Each part that is merged on its own.
    pub fn parts(&self) -> impl Iterator<Item = &dyn Merged> {
        let shards = self.shards.iter().map(|shard| &**shard as &dyn Merged);
        shards.chain(self.values.iter().map(|values| &**values as &dyn Merged))
    }

    /// Writes out every change. The image is of one moment if no batch is writing.
    pub fn flush(&self, threads: usize) -> Result<Image> {
        let dirty = self.shards.iter().filter(|shard| shard.state.lock().dirty).count();
        let shards = crate::parallel::map(threads.min(dirty), &self.shards, |shard| shard.flush())?;
        let values =
            self.values.as_ref().map(|values| values.flush()).transpose()?.unwrap_or_default();
        Ok(Image { meta: self.meta(), shards, values })
    }

    /// The table without the changes that are only in memory.
    pub fn image(&self) -> Image {
        let shards = self.shards.iter().map(|shard| shard.state.lock().cold.clone()).collect();
        let values = self.values.as_ref().map(|values| values.runs()).unwrap_or_default();
        Image { meta: self.meta(), shards, values }
    }

    /// Fades the hits of past days, so that rows which have not been seen for two leave RAM first.
    pub fn age(&self, days: i32) {
        for shard in &self.shards {
            (0..2 * days.min(2)).for_each(|_| shard.state.lock().hot.index.decay());
        }
    }

    /// Stops writers and merges until the result is dropped. The caller holds `passing`.
    pub fn stop_writers(&self) -> impl Sized {
        (self.writers.write(), self.merging.write())
    }

    /// Waits for any pass to end, and stops all changes until the result is dropped.
    pub fn stop(&self) -> impl Sized {
        (self.passing.lock(), self.stop_writers())
    }

    /// Makes a row table hold `image` and nothing else.
    pub fn restore(&self, Image { meta, shards, .. }: Image) {
        self.revise(|old| *old = meta);
        self.shards.iter().zip(shards).for_each(|(shard, cold)| shard.reset(cold));
    }

    /// Lets go of the table's memory and files.
    pub fn release(&self) {
        self.values.iter().for_each(|values| values.install(Default::default()));
        for shard in &self.shards {
            let len = shard.state.lock().cold.len;
            shard.reset(Cold { len, ..Cold::default() });
        }
    }

    /// Empties the table, and fails every later call.
    pub fn discard(&self) {
        self.dropped.store(true, SeqCst);
        self.release();
        self.shards.iter().for_each(|shard| shard.reset(Cold::default()));
    }

    pub fn check(&self) -> Result<()> {
        if self.dropped.load(SeqCst) {
            return Err(Error::NotFound(format!("table `{}` has been dropped", self.name)));
        }
        Ok(())
    }
}
