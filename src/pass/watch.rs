//! How the caller of a long job follows it and stops it.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use emberkv_api::{Error, Result};

use crate::store::Shared;

#[derive(Clone, Copy, Default)]
pub(crate) struct Watch<'a> {
    /// Told, from any thread, of the work done and the work in all.
    pub progress: Option<&'a (dyn Fn(u64, u64) + Sync)>,
    pub cancel: Option<&'a AtomicBool>,
}

impl Watch<'_> {
    /// Fails once the job is cancelled or the store is closed.
    pub fn carry_on(&self, store: &Shared) -> Result<()> {
        if self.cancel.is_some_and(|flag| flag.load(Relaxed)) {
            return Err(Error::Cancelled);
        }
        store.check_open()
    }

    pub fn report(&self, store: &Shared, done: u64, total: u64) -> Result<()> {
        self.progress.inspect(|report| report(done, total));
        self.carry_on(store)
    }
}
