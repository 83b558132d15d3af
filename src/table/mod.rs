//! What the store keeps of a table of either kind, whatever its accessor's type.
//!
//! A row table has shards and no values, and a keyed table the reverse.

mod image;
mod options;

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use emberkv_api::{Configured, Error, Result};
use parking_lot::{Mutex, RwLock};

pub(crate) use image::{Cold, Image, ImageRecord, Meta};

use crate::cold::Shape;
use crate::cold::files::Files;
use crate::keyed::Values;
use crate::pass::Intent;
use crate::rows::{Salt, Shard};

pub(crate) struct Core {
    pub name: String,
    pub salt: Salt,
    pub shape: Shape,
    pub shards: Vec<Arc<Shard>>,
    pub values: Option<Arc<Values>>,
    pub settings: Mutex<Settings>,
    /// Shared by each batch that writes, and exclusive for a pass.
    pub writers: RwLock<()>,
    /// A save that is about to be published, and the table as it will then be.
    pub intent: Mutex<Option<(Intent, Image)>>,
    dropped: AtomicBool,
    /// Rises, under the lock of `settings`, whenever the options may have changed.
    revision: AtomicU64,
}

/// Runs that are merged in the background.
pub(crate) trait Merged {
    /// Held by whoever may remove runs: a merge or a pass.
    fn merging(&self) -> &Mutex<()>;

    /// Whether merging has fallen so far behind that writers should wait for it.
    fn is_behind(&self) -> bool;

    /// Does the merge that is due, if one is. The caller holds [`Self::merging`].
    fn merge(&self, carry_on: &dyn Fn() -> Result<()>) -> Result<bool>;
}

pub(crate) struct Settings {
    pub meta: Meta,
    /// The accessor built from `meta.options`, once a handle has needed it.
    pub accessor: Option<Arc<dyn Any + Send + Sync>>,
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
            settings: Mutex::new(Settings { meta, accessor: None }),
            writers: RwLock::new(()),
            intent: Mutex::new(None),
            dropped: AtomicBool::new(false),
            revision: AtomicU64::new(0),
        })
    }

    pub fn meta(&self) -> Meta {
        self.settings.lock().meta.clone()
    }

    #[inline]
    pub fn revision(&self) -> u64 {
        self.revision.load(SeqCst)
    }

    pub fn accessor_and_revision<A: Configured>(&self) -> Result<(Arc<A>, u64)> {
        let mut settings = self.settings.lock();
        Ok((settings.accessor(&self.name)?, self.revision()))
    }

    /// Changes the table's description, and has its accessor built anew.
    pub fn revise<T>(&self, change: impl FnOnce(&mut Meta) -> T) -> T {
        let mut settings = self.settings.lock();
        settings.accessor = None;
        self.revision.fetch_add(1, SeqCst);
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

    /// Fades the hits of past days, so that rows which have not been seen for two leave RAM first.
    pub fn age(&self, days: i32) {
        for shard in &self.shards {
            (0..2 * days.min(2)).for_each(|_| shard.state.lock().hot.index.decay());
        }
    }

    /// Stops writers and merges until the result is dropped.
    pub fn freeze(&self) -> impl Sized {
        let writers = self.writers.write();
        (self.parts().map(|part| part.merging().lock()).collect::<Vec<_>>(), writers)
    }

    /// Makes a row table hold `image` and nothing else.
    pub fn restore(&self, Image { meta, shards, .. }: Image) {
        self.revise(|old| *old = meta);
        self.shards.iter().zip(shards).for_each(|(shard, cold)| shard.reset(cold));
    }

    /// Lets go of the table's memory and files.
    pub fn release(&self) {
        self.values.iter().for_each(|values| values.install(Default::default(), false));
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
