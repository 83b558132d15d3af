//! A store: one directory, one owner, one memory budget and its tables.

mod background;
mod commit;
mod counters;
pub(crate) mod directory;
mod drain;
pub(crate) mod mailbox;
mod open;
mod pacing;
mod request;
mod shared;
mod stats;
pub(crate) mod tags;

use std::path::Path;
use std::sync::Arc;

pub(crate) use commit::Catalog;
pub use counters::Tally;
use emberkv_api::{Accessor, Configured, Error, Options, Result, RowAccessor};
pub use open::StoreOptions;
pub(crate) use request::Request;
pub(crate) use shared::Shared;
pub use stats::{DiskStats, Stats, TableStats};

use crate::sync::Mutex;
use crate::sync::thread::JoinHandle;
use crate::table::{Core, Image};
use crate::{Cache, RowTable, Table};

/// An open store. Clones and table handles share it, and the last of them to go closes it.
#[derive(Clone)]
pub struct Store(Arc<Owner>);

/// What callers hold. The background threads hold only [`Shared`], so they keep no store open.
struct Owner {
    shared: Arc<Shared>,
    /// `None` in the store that a background thread uses, which closes nothing.
    threads: Option<Mutex<Vec<JoinHandle<()>>>>,
}

impl Store {
    /// The way to open a store.
    pub fn options() -> StoreOptions {
        StoreOptions::default()
    }

    /// Opens the row table `name`, or creates it with `accessor`.
    ///
    /// An existing table keeps its stored options except for those that `accessor` chooses. If
    /// one of them shapes the data and differs, that is an error.
    pub fn row_table<A: RowAccessor>(&self, name: &str, accessor: A) -> Result<RowTable<A>> {
        let (core, altered) =
            self.find_or_create(name, &accessor, || Image::empty_rows(&accessor))?;
        let table = RowTable::new(self, core)?;
        altered.map(|options| table.alter(&options)).transpose()?;
        Ok(table)
    }

    /// Opens the keyed table `name`, or creates it with `accessor`. Options are as for
    /// [`Self::row_table`].
    pub fn table<A: Accessor>(&self, name: &str, accessor: A) -> Result<Table<A>> {
        let (core, altered) =
            self.find_or_create(name, &accessor, || Ok(Image::empty(&accessor)))?;
        let table = Table::new(self, core)?;
        altered.map(|options| table.alter(&options)).transpose()?;
        Ok(table)
    }

    /// Opens or creates a lineage cache in the table `name`, under this store's memory budget. The
    /// table's option `disk` is its disk budget.
    pub fn cache(&self, name: &str) -> Result<Cache> {
        Cache::in_table(self, name)
    }

    /// The table, and the options of `accessor` if they call for it to be altered.
    fn find_or_create<A: Configured>(
        &self,
        name: &str,
        accessor: &A,
        empty: impl FnOnce() -> Result<Image>,
    ) -> Result<(Arc<Core>, Option<Options>)> {
        let shared = self.shared();
        shared.check()?;
        check_name("table", name)?;
        let table = match shared.table(name) {
            Err(Error::NotFound(_)) if !shared.read_only => {
                let _roster = shared.roster.lock();
                let new = Core::new(name, empty()?, &shared.files);
                shared.check_open()?;
                Arc::clone(shared.tables.lock().entry(name.to_owned()).or_insert(new))
            }
            found => found?,
        };
        let (meta, chosen) = (table.meta(), accessor.chosen());
        let differs = meta.accessor::<A>(name, &chosen)?.options() != meta.options;
        Ok((table, (differs && !shared.read_only).then_some(chosen)))
    }

    /// Deletes a table and commits. A pass over it is cancelled.
    pub fn drop_table(&self, name: &str) -> Result<()> {
        let shared = self.shared();
        shared.check_writable()?;
        let _roster = shared.roster.lock();
        let table = shared.table(name)?;
        table.cancel_pass();
        let _stopped = table.stop();
        shared.exclusively(|| {
            table.check()?;
            shared.tables.lock().remove(name);
            table.discard();
            Ok(())
        })?;
        shared.commit_or_poison()
    }

    /// Stops the pass over a table, whoever began it. Returns whether there was one.
    pub fn cancel_pass(&self, table: &str) -> Result<bool> {
        Ok(self.shared().table(table)?.cancel_pass())
    }

    /// Removes a policy of a table. A pass that it has begun goes on.
    pub fn remove_policy(&self, table: &str, name: &str) -> Result<()> {
        self.shared().set_policy(&*self.shared().table(table)?, name, None)
    }

    /// Makes every finished call durable, against a kill or a power cut.
    pub fn commit(&self) -> Result<()> {
        self.shared().commit()
    }

    /// Commits, and keeps that commit of all row tables under `name`. This copies no rows.
    pub fn tag(&self, name: &str) -> Result<()> {
        self.shared().tag(name)
    }

    /// Returns every row table to the tag `name`, and commits. Row tables made since are dropped, and
    /// handles of the others go on working. All tags stay.
    pub fn restore(&self, name: &str) -> Result<()> {
        self.shared().restore(name, None)
    }

    /// Commits, and copies that commit and all tags to the new directory `to`, as a store of its own.
    /// On one file system this makes hard links and copies no data. Writers need not wait.
    pub fn snapshot(&self, to: impl AsRef<Path>) -> Result<()> {
        let shared = self.shared();
        shared.check_writable()?;
        // While this is held, the files of the commit and of the tags stay.
        let mut committer = shared.committer()?;
        shared.commit_with(&mut committer)?;
        crate::rescue::snapshot(&shared.disks, to.as_ref())
    }

    /// The tags that hold every row table just as it is now.
    pub fn current_tags(&self) -> Result<Vec<String>> {
        self.shared().check()?;
        let tables = self.shared().all_tables();
        let rows = tables.iter().filter(|table| table.values.is_none());
        self.shared()
            .tags_holding(&Vec::from_iter(rows.map(|table| (&*table.name, table.meta().stamp))))
    }

    /// Deletes a tag. Processes that have it open can go on reading it.
    pub fn delete_tag(&self, name: &str) -> Result<()> {
        self.shared().delete_tag(name)
    }

    /// The names of the tags of the store at `path`, which may be open in another process.
    pub fn tags_of(path: impl AsRef<Path>) -> Result<Vec<String>> {
        directory::check_is_store(path.as_ref())?;
        tags::list(path.as_ref())
    }

    /// What the store holds, and how its tiers are doing. To count the values of a keyed table it
    /// may read every key.
    pub fn stats(&self) -> Result<Stats> {
        self.shared().stats()
    }

    /// Commits and gives up the directory. Other handles of this store then fail.
    pub fn close(self) -> Result<()> {
        self.0.close()
    }

    fn lent(shared: &Arc<Shared>) -> Self {
        Self(Arc::new(Owner { shared: Arc::clone(shared), threads: None }))
    }

    pub(crate) fn shared(&self) -> &Shared {
        &self.0.shared
    }
}

impl std::fmt::Debug for Store {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("Store").field(&self.shared().dir).finish()
    }
}

impl Owner {
    fn close(&self) -> Result<()> {
        let Some(threads) = &self.threads else { return Ok(()) };
        if let Err(forked) = self.shared.check_process() {
            // The threads and the locks that they held are in the parent. Touch none of it.
            std::mem::forget(Arc::clone(&self.shared));
            std::mem::forget(threads.try_lock().map(|mut threads| threads.split_off(0)));
            return Err(forked);
        }
        // An owner that never stays long enough for a background merge must not pile up runs.
        if self.shared.check_writable().is_ok() {
            self.shared
                .all_tables()
                .iter()
                .for_each(|table| drop(self.shared.catch_up(table, 0.1)));
        }
        let mut threads = threads.lock();
        self.shared.close(|| threads.drain(..).for_each(|thread| drop(thread.join())))
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        if let Err(error) = self.close() {
            tracing::warn!(%error, "a dropped store could not commit");
        }
    }
}

/// Names become parts of paths, so they are kept plain.
pub(crate) fn check_name(what: &str, name: &str) -> Result<()> {
    let plain = name.chars().all(|letter| letter.is_alphanumeric() || "_-.".contains(letter));
    if plain && (1..=128).contains(&name.len()) && !name.starts_with(['.', '-']) {
        return Ok(());
    }
    Err(Error::bad_input(format!(
        "{name:?} cannot name a {what}; use 1 to 128 letters, digits, `_`, `-` and `.`, \
         not starting with `-` or `.`"
    )))
}
