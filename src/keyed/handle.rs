//! The public handle of a keyed table.

use std::borrow::{Borrow, Cow};
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use bytes::{Buf, Bytes};
use emberkv_api::{Accessor, Cost, Options, Result};

use super::batch::Batch;
use super::item::{Item, Now};
use super::scan::Scan;
use super::values::Values;
use crate::store::{Shared, Store};
use crate::table::Core;
use crate::{Export, Exported, Import, Imported, Pass, PassPolicy, Report};

/// A table of values under keys of up to 1 KiB. Any number of threads may use it at once.
///
/// A write is visible at once, and durable after the store's next commit.
pub struct Table<A> {
    store: Store,
    core: Arc<Core>,
    values: Arc<Values>,
    /// The accessor, for as long as the table's options have this edition.
    known: (Arc<A>, u64),
}

impl<A> Clone for Table<A> {
    fn clone(&self) -> Self {
        Self {
            store: self.store.clone(),
            core: Arc::clone(&self.core),
            values: Arc::clone(&self.values),
            known: self.known.clone(),
        }
    }
}

impl<A> std::fmt::Debug for Table<A> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("Table").field(&self.core.name).finish()
    }
}

impl<A: Accessor> Table<A> {
    pub(crate) fn new(store: &Store, core: Arc<Core>) -> Result<Self> {
        let values = core.values.clone().ok_or_else(|| core.wrong_kind())?;
        let known = core.accessor_and_edition()?;
        core.opened_as.get_or_init(crate::pass::Erased::of_values::<A>);
        Ok(Self { store: store.clone(), core, values, known })
    }

    /// The value of `key`.
    pub fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<A::Value>> {
        let (accessor, key) = (self.in_force()?, key.as_ref());
        let decode = |bytes| accessor.decode(bytes).map_err(|error| Item::blame(key, error));
        self.get_bytes(&accessor, key)?.map(decode).transpose()
    }

    pub(crate) fn get_bytes(&self, accessor: &A, key: &[u8]) -> Result<Option<Bytes>> {
        self.fetch(accessor, key, usize::MAX)
    }

    /// The same, but a large value stays out of the hot tier.
    pub(crate) fn get_cold(&self, key: &[u8]) -> Result<Option<Bytes>> {
        self.fetch(&*self.in_force()?, key, 0)
    }

    #[inline]
    fn fetch(&self, accessor: &A, key: &[u8], largest_kept: usize) -> Result<Option<Bytes>> {
        let (item, missed) = self.values.get(key, largest_kept, |bytes| accessor.cost(bytes))?;
        // A table that has just been closed is empty, and that must not pass for an answer.
        if missed {
            self.check()?;
            self.values.make_room()?;
        }
        match item.filter(|item| item.is_live(accessor.lifetime(), Now::new)) {
            Some(Item { blob: None, mut bytes, key_len, .. }) => {
                bytes.advance(key_len.into());
                Ok(Some(bytes))
            }
            item => item.map(|item| item.value()).transpose(),
        }
    }

    /// Sets the value of `key`.
    pub fn put(&self, key: impl AsRef<[u8]>, value: &A::Input) -> Result<()> {
        let item = self.item(&*self.in_force()?, key.as_ref(), value, usize::MAX)?;
        self.write(|| Ok([item]))
    }

    /// Sets the value of `key` to bytes that have yet to be checked.
    #[cfg(feature = "cli")]
    pub(crate) fn put_bytes(&self, key: &[u8], bytes: &Bytes) -> Result<()> {
        let accessor = self.accessor()?;
        accessor.validate(bytes).map_err(|error| Item::blame(key, error))?;
        self.write(|| {
            Ok([(Item::new(key, bytes, Now::new(), &self.values.files)?, accessor.cost(bytes))])
        })
    }

    /// Deletes `key`, whether or not it has a value.
    pub fn delete(&self, key: impl AsRef<[u8]>) -> Result<()> {
        self.check()?;
        let tombstone = self.tombstone(key.as_ref())?;
        self.write(|| Ok([tombstone]))
    }

    /// Replaces the value of `key` with what `change` makes of it, or deletes it for `None`. No
    /// other write to the table comes in between, so `change` must not write to it. It waits for a shrink
    /// that may change values.
    pub fn update<V: Borrow<A::Input>>(
        &self,
        key: impl AsRef<[u8]>,
        change: impl FnOnce(Option<A::Value>) -> Option<V>,
    ) -> Result<()> {
        self.try_update(key, |value| Ok(change(value)))
    }

    /// The same, but if `change` fails the value stays as it was.
    pub fn try_update<V: Borrow<A::Input>>(
        &self,
        key: impl AsRef<[u8]>,
        change: impl FnOnce(Option<A::Value>) -> Result<Option<V>>,
    ) -> Result<()> {
        let (accessor, key) = (self.accessor()?, key.as_ref());
        let _unrevised = accessor.shrinks().then(|| self.values.revising.read());
        self.write(|| match change(self.get(key)?)? {
            Some(value) => Ok([self.item(&accessor, key, value.borrow(), usize::MAX)?]),
            None => Ok([self.tombstone(key)?]),
        })
    }

    /// Starts a batch of writes that take effect together.
    pub fn batch(&self) -> Result<Batch<'_, A>> {
        let room = self.shared().budget.buffer_memory();
        Ok(Batch { table: self, accessor: self.accessor()?, items: Vec::new(), room })
    }

    pub(super) fn item(
        &self,
        accessor: &A,
        key: &[u8],
        value: &A::Input,
        largest_held: usize,
    ) -> Result<(Item, Cost)> {
        let bytes = accessor.encode(value).map_err(|error| Item::blame(key, error))?;
        let (files, now) = (&self.values.files, Now::new());
        let largest = largest_held.min(files.budget.largest_hot_value());
        Ok((Item::holding_at_most(largest, key, &bytes, now, files)?, accessor.cost(&bytes)))
    }

    pub(super) fn tombstone(&self, key: &[u8]) -> Result<(Item, Cost)> {
        Ok((Item::tombstone(key, &self.values.files)?, Cost::default()))
    }

    /// Keeps out others who build a batch from what they read.
    #[cfg(feature = "matrix")]
    pub(crate) fn turn(&self) -> impl Sized {
        self.values.series.lock()
    }

    /// Writes the items that `prepare` makes, with no other write since it began.
    pub(super) fn write<I: IntoIterator<Item = (Item, Cost)>>(
        &self,
        prepare: impl FnOnce() -> Result<I>,
    ) -> Result<()> {
        let store = self.shared();
        store.check_writable()?;
        let _writers = self.core.writers.read();
        let writing = self.values.writing.lock();
        let (items, gate) = (prepare()?, store.enter());
        self.check()?;
        self.values.write(items);
        drop((gate, writing));
        // The write has been made, so an error now has to take it back with the rest.
        if let Some(start) = store.all_or_poison(|| self.values.make_room())? {
            store.pace(&self.core, start);
        }
        Ok(())
    }

    /// Every key and value as of this call, in order of key.
    pub fn scan(&self) -> Result<Scan<A>> {
        self.range::<&[u8]>(..)
    }

    /// The keys in `range` and their values as of this call, in order of key.
    pub fn range<K: AsRef<[u8]>>(&self, range: impl RangeBounds<K>) -> Result<Scan<A>> {
        let accessor = self.accessor()?;
        let merge = Some(self.values.snapshot(range.start_bound().map(K::as_ref))?);
        self.check()?;
        Ok(Scan {
            accessor,
            merge,
            end: range.end_bound().map(|key| key.as_ref().to_vec()),
            now: Now::new(),
        })
    }

    /// The keys that start with `prefix` and their values as of this call, in order of key.
    pub fn prefix(&self, prefix: impl AsRef<[u8]>) -> Result<Scan<A>> {
        let start = prefix.as_ref().to_vec();
        let end = start
            .iter()
            .rposition(|&byte| byte < u8::MAX)
            .map(|last| [&start[..last], &[start[last] + 1]].concat());
        self.range((Bound::Included(start), end.map_or(Bound::Unbounded, Bound::Excluded)))
    }

    /// The number of values. Unless the table has just been compacted, this reads every key.
    pub fn len(&self) -> Result<u64> {
        match (self.accessor()?.lifetime(), self.values.known_len()) {
            (None, Some(len)) => self.check().map(|()| len),
            _ => self.scan()?.keys().try_fold(0, |len, key| key.map(|_| len + 1)),
        }
    }

    /// Whether there are no values.
    pub fn is_empty(&self) -> Result<bool> {
        Ok(self.scan()?.keys().next().transpose()?.is_none())
    }

    /// Runs a pass and commits it. Writes go on meanwhile, and count as coming after it. A save is
    /// JSON Lines.
    pub fn compact(&self, pass: Pass<'_, A::Save>) -> Result<Report> {
        self.check()?;
        crate::pass::over_values::<A>(self.shared(), &self.core, pass)
    }

    /// Stores a pass for the store's owner to run in the background, in place of any of that name.
    pub fn set_policy(&self, name: &str, policy: PassPolicy<A::Save>) -> Result<()> {
        self.check()?;
        self.shared().set_policy(&self.core, name, Some(policy.named()))
    }

    /// Loads values from JSON Lines, and commits. Writers to this table wait meanwhile.
    pub fn import_from(&self, import: Import<'_>) -> Result<Imported> {
        self.check()?;
        let imported =
            crate::pass::import_values::<A>(self.shared(), &self.core, &self.values, import)?;
        Ok(Imported { imported, rows: self.len()?, ..Imported::default() })
    }

    /// Writes every value as of this call as JSON Lines. It changes nothing, and writers go on.
    pub fn export_to(&self, export: Export<'_>) -> Result<Exported> {
        crate::pass::export_values(self.shared(), &self.core, self.scan()?, export)
    }

    /// Changes options, other than those that shape the data, for every handle of this table.
    pub fn alter(&self, options: &Options) -> Result<()> {
        self.shared().change(&self.core, |meta| {
            meta.options = meta.accessor::<A>(&self.core.name, options)?.options();
            Ok(())
        })
    }

    /// The accessor, with the table's options.
    pub fn accessor(&self) -> Result<Arc<A>> {
        self.check()?;
        self.core.settings.lock().accessor(&self.core.name)
    }

    /// The same, without a lock unless the table has been altered since this handle was made.
    #[inline]
    fn in_force(&self) -> Result<Cow<'_, Arc<A>>> {
        if self.core.edition() != self.known.1 {
            return self.accessor().map(Cow::Owned);
        }
        self.check().map(|()| Cow::Borrowed(&self.known.0))
    }

    pub(crate) fn shared(&self) -> &Shared {
        self.store.shared()
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.shared().check()?;
        self.core.check()
    }
}
