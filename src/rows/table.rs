//! The part of a row table that does not depend on its accessor's type.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use emberkv_api::{Error, Result};
use parking_lot::{Mutex, RwLock};

use super::hash::Salt;
use super::image::{Cold, Image, Meta};
use super::shard::Shard;
use crate::cold::Shape;
use crate::cold::files::Files;
use crate::pass::Intent;

pub(crate) struct Table {
    pub name: String,
    pub salt: Salt,
    pub shape: Shape,
    pub shards: Vec<Arc<Shard>>,
    pub settings: Mutex<Settings>,
    /// Shared by each batch that writes, and exclusive for a pass.
    pub writers: RwLock<()>,
    /// A save that is about to be published, and the table as it will then be.
    pub intent: Mutex<Option<(Intent, Image)>>,
    dropped: AtomicBool,
}

pub(crate) struct Settings {
    pub meta: Meta,
    /// The accessor built from `meta.options`, once a handle has needed it.
    pub accessor: Option<Arc<dyn Any + Send + Sync>>,
}

impl Table {
    pub fn new(name: &str, Image { meta, shards }: Image, files: &Arc<Files>) -> Arc<Self> {
        let shape = Shape::new(&meta.widths, meta.typical_head);
        Arc::new(Self {
            name: name.to_owned(),
            salt: Salt(meta.salt),
            shards: shards.into_iter().map(|cold| Shard::new(cold, &shape, files)).collect(),
            shape,
            settings: Mutex::new(Settings { meta, accessor: None }),
            writers: RwLock::new(()),
            intent: Mutex::new(None),
            dropped: AtomicBool::new(false),
        })
    }

    pub fn meta(&self) -> Meta {
        self.settings.lock().meta.clone()
    }

    pub fn len(&self) -> u64 {
        self.shards.iter().map(|shard| shard.state.lock().cold.len).sum()
    }

    /// Writes out every change. The image is of one moment if no batch is writing.
    pub fn flush(&self, threads: usize) -> Result<Image> {
        let dirty = self.shards.iter().filter(|shard| shard.state.lock().dirty).count();
        let shards = crate::parallel::map(threads.min(dirty), &self.shards, |shard| shard.flush())?;
        Ok(Image { meta: self.meta(), shards })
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
        (self.shards.iter().map(|shard| shard.merging.lock()).collect::<Vec<_>>(), writers)
    }

    /// Makes the table hold `image` and nothing else.
    pub fn restore(&self, Image { meta, shards }: Image) {
        *self.settings.lock() = Settings { meta, accessor: None };
        self.shards.iter().zip(shards).for_each(|(shard, cold)| shard.reset(cold));
    }

    /// Lets go of the table's memory and files.
    pub fn release(&self) {
        for shard in &self.shards {
            let len = shard.state.lock().cold.len;
            shard.reset(Cold { len, ..Cold::default() });
        }
    }

    /// Empties the table, and fails every later call.
    pub fn discard(&self) {
        self.dropped.store(true, SeqCst);
        self.shards.iter().for_each(|shard| shard.reset(Cold::default()));
    }

    pub fn check(&self) -> Result<()> {
        if self.dropped.load(SeqCst) {
            return Err(Error::NotFound(format!("table `{}` has been dropped", self.name)));
        }
        Ok(())
    }
}
