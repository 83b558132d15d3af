//! The public handle of a row table.

use std::marker::PhantomData;
use std::sync::{Arc, OnceLock};

use emberkv_api::{Clock, Error, Options, Result, Role, RowAccessor, Survey};

use super::batch::{self, Decoding, Deleting, Operation, Pulling, Pushing};
use super::scan::RowScan;
use crate::store::{Shared, Store};
use crate::table::Core;
use crate::table::Meta;
use crate::{Export, Exported, Import, Imported, Pass, Report, simd};

/// A table of fixed-width rows under `u64` keys. Any number of threads may use it at once.
///
/// A batch is committed wholly or not at all, but batches from different threads may interleave
/// row by row.
pub struct RowTable<A> {
    store: Store,
    table: Arc<Core>,
    accessor: PhantomData<fn() -> A>,
}

impl<A> Clone for RowTable<A> {
    fn clone(&self) -> Self {
        Self { store: self.store.clone(), table: Arc::clone(&self.table), accessor: PhantomData }
    }
}

impl<A> std::fmt::Debug for RowTable<A> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("RowTable").field(&self.table.name).finish()
    }
}

impl<A: RowAccessor> RowTable<A> {
    pub(crate) fn new(store: &Store, table: Arc<Core>) -> Result<Self> {
        if table.values.is_some() {
            return Err(table.wrong_kind());
        }
        let handle = Self { store: store.clone(), table, accessor: PhantomData };
        handle.table.meta().check_widths(&handle.table.name, &*handle.accessor()?)?;
        Ok(handle)
    }

    /// Reads `keys` into `values`, which has the accessor's pull width for each.
    pub fn pull(&self, keys: &[u64], values: &mut [f32]) -> Result<()> {
        let accessor = self.accessor()?;
        let (width, creates) =
            (accessor.pull_width(), accessor.creates_on_pull() && !self.shared().read_only);
        check_length("pull", keys.len(), width, values.len())?;
        self.batch(creates, keys, values.chunks_exact_mut(width), |meta| {
            Ok(Pulling { accessor: &*accessor, salt: self.table.salt, clock: meta.clock, creates })
        })
    }

    /// Updates `keys` by `values`, which has the accessor's push width for each. Repeats of a key
    /// are applied one after another. A batch with a bad value changes nothing.
    pub fn push(&self, keys: &[u64], values: &[f32]) -> Result<()> {
        self.push_batch(keys, values, None)
    }

    /// Pushes, and commits `mark` with the rows, so that a job can resume where the store did.
    /// Each mark must be above the one before.
    pub fn push_with_mark(&self, keys: &[u64], values: &[f32], mark: u64) -> Result<()> {
        self.push_batch(keys, values, Some(mark))
    }

    fn push_batch(&self, keys: &[u64], values: &[f32], mark: Option<u64>) -> Result<()> {
        let accessor = self.accessor()?;
        let width = accessor.push_width();
        check_length("push", keys.len(), width, values.len())?;
        check_values(&*accessor, keys, values)?;
        self.batch(true, keys, 0.., |meta| {
            if let (Some(mark), Some(last)) = (mark, meta.mark)
                && mark <= last
            {
                return Err(Error::bad_input(format!(
                    "mark {mark} is not above the table's mark, {last}; resume after that"
                )));
            }
            meta.mark = mark.or(meta.mark);
            meta.batches += 1;
            Ok(Pushing {
                accessor: &*accessor,
                keys,
                values,
                width,
                salt: self.table.salt,
                clock: meta.clock,
                batch: meta.batches - 1,
                kinds: meta.widths.len(),
                repeats: OnceLock::new(),
            })
        })
    }

    /// Deletes `keys`, and returns how many of them had a row.
    pub fn delete(&self, keys: &[u64]) -> Result<usize> {
        self.check()?;
        let mut existed = vec![false; keys.len()];
        self.batch(true, keys, existed.iter_mut(), |_| Ok(Deleting(PhantomData)))?;
        Ok(existed.into_iter().filter(|&existed| existed).count())
    }

    /// The whole row of each key, in the order of the accessor's fields.
    pub fn get_rows(&self, keys: &[u64]) -> Result<Vec<Option<Vec<f32>>>> {
        let (accessor, mut rows) = (self.accessor()?, vec![None; keys.len()]);
        self.batch(false, keys, rows.iter_mut(), |meta| {
            Ok(Decoding { accessor: &*accessor, clock: meta.clock })
        })?;
        Ok(rows)
    }

    /// Runs the operation that `prepare` makes, all of it between two commits.
    fn batch<O: Operation>(
        &self,
        writes: bool,
        keys: &[u64],
        items: impl Iterator<Item = O::Item>,
        prepare: impl FnOnce(&mut Meta) -> Result<O>,
    ) -> Result<()> {
        let (store, table) = (self.shared(), &*self.table);
        if writes && store.read_only {
            return store.check_writable();
        }
        let writers = writes.then(|| table.writers.read());
        let gate = store.gate.read();
        store.check_open()?;
        table.check()?;
        let operation = prepare(&mut table.settings.lock().meta)?;
        let work = || batch::run(store, table, keys, items, &operation);
        let evicted = if writes { store.all_or_poison(work) } else { work() }?;
        drop(gate);
        if evicted {
            store.wake_merger();
            if writers.is_some() {
                store.catch_up(table);
            }
        }
        Ok(())
    }

    /// Every key and whole row as of this call, in no particular order.
    pub fn scan(&self) -> Result<RowScan<A>> {
        let (accessor, image) = self.shared().snapshot(&self.table)?;
        Ok(RowScan::new(accessor, image, &self.table))
    }

    /// Runs a pass and commits it. Writers to this table wait meanwhile.
    pub fn compact(&self, pass: Pass<'_, A::Save>) -> Result<Report> {
        self.check()?;
        crate::pass::over_rows::<A>(self.shared(), &self.table, pass)
    }

    /// Loads rows from files, and commits. Writers to this table wait meanwhile.
    pub fn import_from(&self, import: Import<'_>) -> Result<Imported> {
        self.check()?;
        crate::pass::import::<A>(self.shared(), &self.table, import)
    }

    /// Writes every row as of this call to files. It changes nothing, and writers go on.
    pub fn export_to(&self, export: Export<'_>) -> Result<Exported> {
        crate::pass::export::<A>(self.shared(), &self.table, export)
    }

    /// The accessor's counts and histograms, for which it reads the whole table.
    pub fn survey(&self) -> Result<Survey> {
        crate::pass::survey::<A>(self.shared(), &self.table)
    }

    /// The number of rows.
    pub fn len(&self) -> u64 {
        self.unless_forked(|| self.table.rows())
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The mark of the last push that had one.
    pub fn mark(&self) -> Option<u64> {
        self.unless_forked(|| self.table.settings.lock().meta.mark)
    }

    /// The day that was last set.
    pub fn day(&self) -> Option<u32> {
        self.clock().day()
    }

    /// Sets the day, a count of days that never goes back. The first day that is set ages nothing.
    /// A step that would expire every row is refused.
    pub fn set_day(&self, day: u32) -> Result<()> {
        self.advance(day, false)
    }

    /// Sets the day even if that expires every row.
    pub fn force_day(&self, day: u32) -> Result<()> {
        self.advance(day, true)
    }

    fn advance(&self, day: u32, force: bool) -> Result<()> {
        let accessor = self.accessor()?;
        self.change(|meta| {
            let clock = crate::pass::advanced(accessor.longest_day_step(), meta.clock, day, force)?;
            self.table.age(clock.now() - meta.clock.now());
            meta.clock = clock;
            Ok(())
        })
    }

    /// Changes options, other than those that shape the data, for every handle of this table.
    pub fn alter(&self, options: &Options) -> Result<()> {
        self.change(|meta| {
            let accessor: A = meta.accessor(&self.table.name, options)?;
            meta.check_widths(&self.table.name, &accessor)?;
            let options = accessor.options();
            let differs = |name: &&str| options.get(name) != meta.options.get(name);
            if meta.last_changes.is_some()
                && accessor.options_in_files(Role::Changes).iter().any(differs)
            {
                // Every row now reads differently.
                self.table
                    .shards
                    .iter()
                    .for_each(|shard| shard.state.lock().cold.journal_every_row());
            }
            meta.options = options;
            Ok(())
        })
    }

    /// Changes the table's description while no batch is under way.
    pub(crate) fn change(&self, change: impl FnOnce(&mut Meta) -> Result<()>) -> Result<()> {
        self.shared().change(&self.table, change)
    }

    /// The accessor, with the table's options.
    pub fn accessor(&self) -> Result<Arc<A>> {
        self.check()?;
        self.table.settings.lock().accessor(&self.table.name)
    }

    #[cfg(feature = "ctr")]
    pub(crate) fn job(&self) -> Option<String> {
        self.table.meta().job
    }

    fn clock(&self) -> Clock {
        self.unless_forked(|| self.table.settings.lock().meta.clock)
    }

    /// A forked child has no table, and may have inherited a lock that nobody will release.
    fn unless_forked<T: Default>(&self, read: impl FnOnce() -> T) -> T {
        if self.shared().check_process().is_ok() { read() } else { T::default() }
    }

    fn shared(&self) -> &Shared {
        self.store.shared()
    }

    fn check(&self) -> Result<()> {
        self.shared().check()?;
        self.table.check()
    }
}

fn check_length(call: &str, keys: usize, width: usize, floats: usize) -> Result<()> {
    if keys.checked_mul(width) == Some(floats) {
        return Ok(());
    }
    Err(Error::bad_input(format!(
        "a {call} of {keys} keys needs {keys} × {width} floats, but the batch has {floats}"
    )))
}

fn check_values<A: RowAccessor>(accessor: &A, keys: &[u64], values: &[f32]) -> Result<()> {
    let width = accessor.push_width();
    // No early exit inside a block, so that the scan is vectorised.
    let sound = simd::dispatch(
        #[inline(always)]
        || {
            values.chunks(64 * width).all(|block| {
                block.iter().fold(true, |finite, value| finite & value.is_finite())
                    && block.chunks_exact(width).all(|push| accessor.check_push(push).is_ok())
            })
        },
    );
    if sound {
        return Ok(());
    }
    keys.iter().zip(values.chunks_exact(width)).enumerate().try_for_each(|(at, (key, push))| {
        let checked = match push.iter().position(|value| !value.is_finite()) {
            Some(column) => Err(format!("value {column} is {}", push[column])),
            None => accessor.check_push(push).map_err(str::to_owned),
        };
        checked.map_err(|cause| {
            Error::bad_input(format!("key {key}, at position {at} of the batch: {cause}"))
        })
    })
}
