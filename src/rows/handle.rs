//! The public handle of a row table.

use std::marker::PhantomData;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use emberkv_api::{Clock, Error, Options, Result, Role, RowAccessor, Rows, Step, Survey};

use super::batch::{self, Operation};
use super::checks::{check_batch, check_length, check_values, encode_rows};
use super::operations::{Decoding, Deleting, Pulling, Pushing, Setting, Warming};
use super::scan::RowScan;
use crate::pass::{Erased, Watch};
use crate::store::{Shared, Store};
use crate::table::{Core, Meta, Underway};
use crate::{Export, Exported, Import, Imported, Pass, PassPolicy, Report};

/// A table of fixed-width rows under `u64` keys. Any number of threads may use it at once.
///
/// A batch is committed wholly or not at all, but batches from different threads may interleave
/// row by row.
pub struct RowTable<A> {
    store: Store,
    table: Arc<Core>,
    accessor: PhantomData<fn() -> A>,
}

/// What may come with a batch of pushes.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct PushOptions {
    /// As for [`RowTable::push_with_mark`].
    pub mark: Option<u64>,
    /// The rate for this batch alone, in place of the table's. This is how a schedule is followed.
    pub learning_rate: Option<f32>,
    /// Whether the pushes of a key are folded into one first, as by [`RowTable::merge_repeats`].
    pub merge: bool,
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
        handle.table.opened_as.get_or_init(Erased::of_rows::<A>);
        Ok(handle)
    }

    /// Reads `keys` into `values`, which has the accessor's pull width for each.
    pub fn pull(&self, keys: &[u64], values: &mut [f32]) -> Result<()> {
        self.select(keys, values, !self.shared().read_only)
    }

    /// A pull that creates no row, whatever the table's options.
    pub fn peek(&self, keys: &[u64], values: &mut [f32]) -> Result<()> {
        self.select(keys, values, false)
    }

    /// Brings the rows of `keys` into memory. Call it from another thread, a batch ahead.
    pub fn prefetch(&self, keys: &[u64]) -> Result<()> {
        self.check()?;
        self.batch(false, keys, std::iter::repeat(()), |_| Ok(Warming))
    }

    fn select(&self, keys: &[u64], values: &mut [f32], may_create: bool) -> Result<()> {
        let accessor = self.accessor()?;
        let (width, creates) = (accessor.pull_width(), may_create && accessor.creates_on_pull());
        check_length("pull", keys.len(), width, values.len())?;
        self.batch(creates, keys, values.chunks_exact_mut(width), |meta| {
            Ok(Pulling { accessor: &*accessor, salt: self.table.salt, clock: meta.clock, creates })
        })
    }

    /// Updates `keys` by `values`, which has the accessor's push width for each. Repeats of a key
    /// are applied one after another. A batch with a bad value changes nothing.
    pub fn push(&self, keys: &[u64], values: &[f32]) -> Result<()> {
        self.push_with(keys, values, PushOptions::default())
    }

    /// Pushes, and commits `mark` with the rows, so that a job can resume where the store did.
    /// Each mark must be above the one before.
    pub fn push_with_mark(&self, keys: &[u64], values: &[f32], mark: u64) -> Result<()> {
        self.push_with(keys, values, PushOptions { mark: Some(mark), ..PushOptions::default() })
    }

    /// Pushes with any of the options.
    pub fn push_with(&self, keys: &[u64], values: &[f32], options: PushOptions) -> Result<()> {
        let (accessor, PushOptions { mark, learning_rate, merge }) = (self.accessor()?, options);
        check_batch(&*accessor, keys, values, options)?;
        let width = accessor.push_width();
        if merge {
            let (distinct, sums) = self.merge_repeats(keys, values)?;
            // A sum is finite only if its terms are. Those are looked at to name the one at fault.
            let is_sound = values.chunks_exact(width).all(|push| accessor.check_push(push).is_ok());
            let check_terms = || check_values(&*accessor, keys, values);
            return if is_sound { Ok(()) } else { check_terms() }
                .and_then(|()| {
                    self.push_with(&distinct, &sums, PushOptions { merge: false, ..options })
                })
                .or_else(|error| check_terms().and(Err(error)));
        }
        check_values(&*accessor, keys, values)?;
        let stepping = OnceLock::new();
        self.batch(true, keys, 0.., |meta| {
            if let (Some(mark), Some(last)) = (mark, meta.mark)
                && mark <= last
            {
                return Err(Error::bad_input(format!(
                    "mark {mark} is not above the table's mark, {last}; resume after that"
                )));
            }
            let built = accessor.for_step(&Step::new(meta.batches, learning_rate))?;
            meta.mark = mark.or(meta.mark);
            meta.batches += 1;
            Ok(Pushing {
                accessor: built.map_or(&*accessor, |built| stepping.get_or_init(|| built)),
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

    /// Folds the pushes of each key into one, as a dense optimizer would see them. Returns the keys
    /// in order of first appearance, and their pushes.
    pub fn merge_repeats(&self, keys: &[u64], values: &[f32]) -> Result<(Vec<u64>, Vec<f32>)> {
        crate::sharding::merge_repeats(&*self.accessor()?, keys, values)
    }

    /// Replaces whole rows, given as [`Self::get_rows`] returns them. A bad one changes nothing.
    pub fn set_rows(&self, keys: &[u64], rows: &[impl AsRef<[f32]>]) -> Result<()> {
        let accessor = self.accessor()?;
        self.set_stored(keys, |clock| encode_rows(&*accessor, clock, keys, rows))
    }

    pub(crate) fn set_stored(
        &self,
        keys: &[u64],
        rows: impl FnOnce(Clock) -> Result<Rows>,
    ) -> Result<()> {
        self.batch(true, keys, 0.., |meta| {
            Ok(Setting { shape: &self.table.shape, rows: rows(meta.clock)? })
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
        let (start, _writers) = (Instant::now(), writes.then(|| table.writers.read()));
        let (gate, mut settings) = loop {
            let (gate, settings) = (store.enter(), table.settings.lock());
            if !(writes && settings.underway.as_ref().is_some_and(Underway::is_armed)) {
                break (gate, settings);
            }
            drop((settings, gate));
            store.exclusively(|| store.engage(table))?;
        };
        store.check_open()?;
        table.check()?;
        let (reviser, operation) = (settings.reviser::<A>()?, prepare(&mut settings.meta)?);
        if writes {
            settings.meta.restamp();
        }
        drop(settings);
        let work = || batch::run(store, table, keys, items, &operation, reviser.as_ref());
        let evicted = if writes { store.all_or_poison(work) } else { work() }?;
        drop(gate);
        if evicted && !store.read_only {
            store.pace(table, start);
        }
        Ok(())
    }

    /// Every key and whole row as of this call, in no particular order.
    pub fn scan(&self) -> Result<RowScan<A>> {
        let (accessor, image) = self.shared().snapshot(&self.table)?;
        RowScan::new(accessor, image, &self.table)
    }

    /// Runs a pass and commits it. Batches go on meanwhile, and count as coming after it.
    pub fn compact(&self, pass: Pass<'_, A::Save>) -> Result<Report> {
        self.check()?;
        crate::pass::over_rows::<A>(self.shared(), &self.table, pass)
    }

    /// Stores a pass for the store's owner to run in the background, in place of any of that name.
    pub fn set_policy(&self, name: &str, policy: PassPolicy<A::Save>) -> Result<()> {
        self.check()?;
        self.shared().set_policy(&self.table, name, Some(policy.named()))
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
        self.survey_until(&AtomicBool::new(false))
    }

    /// The same, giving up with [`Error::Cancelled`] soon after `cancel` is set.
    pub fn survey_until(&self, cancel: &AtomicBool) -> Result<Survey> {
        crate::pass::survey::<A>(
            self.shared(),
            &self.table,
            Watch { cancel: Some(cancel), ..Watch::default() },
        )
    }

    /// Returns this table alone to a tag, and commits.
    pub fn restore(&self, tag: &str) -> Result<()> {
        self.check()?;
        self.shared().restore(tag, Some(&self.table))
    }

    /// A number that stands for the table's rows, day and options as they are now. Each change
    /// draws a new one, and a restore brings the tag's back.
    pub fn stamp(&self) -> Result<u64> {
        self.check().map(|()| self.table.settings.lock().meta.stamp)
    }

    /// The tags that hold this table as it was at `stamp`.
    pub fn tags_at(&self, stamp: u64) -> Result<Vec<String>> {
        self.check()?;
        self.shared().tags_holding(&[(&self.table.name, stamp)])
    }

    /// The number of rows. Those that a shrink drops are counted until its pass ends.
    pub fn len(&self) -> u64 {
        self.unless_forked(|| {
            // If this fails, so will the next call that can say why.
            let _ = self.table.recount(self.shared());
            self.table.rows()
        })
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
            if accessor.options_in_files(Role::Changes).iter().any(differs) {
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

    pub(crate) fn meta(&self) -> Result<Meta> {
        self.check().map(|()| self.table.meta())
    }

    pub(crate) fn core(&self) -> &Core {
        &self.table
    }

    fn clock(&self) -> Clock {
        self.unless_forked(|| self.table.settings.lock().meta.clock)
    }

    /// A forked child has no table, and may have inherited a lock that nobody will release.
    fn unless_forked<T: Default>(&self, read: impl FnOnce() -> T) -> T {
        if self.shared().check_process().is_ok() { read() } else { T::default() }
    }

    pub(crate) fn shared(&self) -> &Shared {
        self.store.shared()
    }

    fn check(&self) -> Result<()> {
        self.shared().check()?;
        self.table.check()
    }
}
