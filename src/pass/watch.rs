//! How the caller of a long job follows it and stops it.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use emberkv_api::{Error, Result};

use crate::store::Shared;
use crate::table::Core;

#[derive(Clone, Copy, Default)]
pub(crate) struct Watch<'a> {
    /// Told, from any thread, of the work done and the work in all.
    pub progress: Option<&'a (dyn Fn(u64, u64) + Sync)>,
    pub cancel: Option<&'a AtomicBool>,
    /// The table's own flag, by which others can stop its pass.
    pub also_cancel: Option<&'a AtomicBool>,
}

impl<'a> Watch<'a> {
    pub fn of(self, table: &'a Core) -> Self {
        Self { also_cancel: Some(&table.is_cancelled), ..self }
    }

    /// Takes the table's `passing`. The wait can be cancelled.
    pub fn wait_for_turn<'t>(
        &self,
        store: &Shared,
        table: &'t Core,
    ) -> Result<impl Sized + use<'t>> {
        loop {
            if let Some(turn) = table.passing.try_lock() {
                table.is_cancelled.store(false, Relaxed);
                return store.check_open().and(table.check()).map(|()| turn);
            }
            self.carry_on(store)?;
            crate::sync::thread::sleep(std::time::Duration::from_millis(2));
        }
    }

    /// Fails once the job is cancelled or the store is closed.
    pub fn carry_on(&self, store: &Shared) -> Result<()> {
        // Each thread that works on a job comes by here.
        crate::heap::release_at_exit(2 * store.budget.buffer_memory());
        if self.cancel.into_iter().chain(self.also_cancel).any(|flag| flag.load(Relaxed)) {
            return Err(Error::Cancelled);
        }
        store.check_open()
    }

    pub fn report(&self, store: &Shared, done: u64, total: u64) -> Result<()> {
        self.progress.inspect(|report| report(done, total));
        self.carry_on(store)
    }
}
