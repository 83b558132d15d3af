//! The state that a store's callers and background threads share, and whether it still works.
//!
//! Locks are taken in this order: `roster`, a table's `passing`, `revising`, `writers` and `merging`,
//! `committer`, `gate`, `tables`, a table's `settings`, a shard's `state`.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, OnceLock};

use emberkv_api::{Error, Result, RowAccessor, choose};

use super::background::Signals;
use super::commit::Committer;
use super::counters::Counters;
use crate::budget::Budget;
use crate::cold::disks::Disks;
use crate::cold::files::Files;
use crate::parallel::Helpers;
use crate::process::Process;
use crate::sync::{Mutex, RwLock};
use crate::table::{Core, Image, Meta};

pub(crate) struct Shared {
    pub dir: PathBuf,
    pub disks: Disks,
    pub budget: Arc<Budget>,
    pub files: Arc<Files>,
    /// For a pass, import or flush, in which each thread has buffers of its own.
    pub threads: usize,
    pub helpers: Helpers,
    /// Shared by each batch. Whoever holds it exclusively sees every table between batches.
    pub gate: RwLock<()>,
    pub tables: Mutex<BTreeMap<String, Arc<Core>>>,
    /// Held by whoever adds or removes tables.
    pub(super) roster: Mutex<()>,
    /// The lineage caches in use, by the id of their tables.
    pub caches: crate::lineage::OpenCaches,
    /// Whether this is a tag.
    pub read_only: bool,
    /// `None` in a tag, and once the store is closed.
    pub(super) committer: Mutex<Option<Committer>>,
    pub(super) signals: Signals,
    pub counters: Counters,
    /// Whether a batch has come since a pass last looked.
    pub is_in_use: AtomicBool,
    pub(super) process: Process,
    pub(super) closed: AtomicBool,
    /// Why the state in memory can no longer be committed.
    pub(super) poison: OnceLock<String>,
}

impl Shared {
    /// A store with no `committer` is read-only.
    pub(super) fn new(
        disks: Disks,
        files: Arc<Files>,
        tables: BTreeMap<String, Arc<Core>>,
        committer: Option<Committer>,
    ) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            dir: disks.roots[0].clone(),
            disks,
            budget: Arc::clone(&files.budget),
            helpers: Helpers::new(files.budget.batch_threads())?,
            threads: files.budget.pass_threads(),
            files,
            gate: RwLock::default(),
            tables: Mutex::new(tables),
            roster: Mutex::default(),
            caches: Default::default(),
            read_only: committer.is_none(),
            committer: Mutex::new(committer),
            signals: Signals::default(),
            counters: Counters::default(),
            is_in_use: AtomicBool::new(false),
            process: Process::current(),
            closed: AtomicBool::new(false),
            poison: OnceLock::new(),
        }))
    }

    /// Fails if the store cannot be used. Call it before taking any lock, as a forked child may
    /// have inherited one that nobody will release.
    pub fn check(&self) -> Result<()> {
        self.check_process()?;
        self.check_open()
    }

    pub fn check_process(&self) -> Result<()> {
        if self.process.is_current() {
            return Ok(());
        }
        Err(self.unusable("was opened before a fork; use it only in the process that opened it"))
    }

    pub fn check_open(&self) -> Result<()> {
        if self.closed.load(SeqCst) {
            return Err(self.unusable("is closed"));
        }
        self.check_poison()
    }

    pub fn check_writable(&self) -> Result<()> {
        self.check()?;
        if self.read_only {
            return Err(Error::bad_input(format!(
                "{} is open at a tag, and so is read-only",
                self.dir.display()
            )));
        }
        Ok(())
    }

    pub(super) fn check_poison(&self) -> Result<()> {
        self.poison.get().map_or(Ok(()), |cause| {
            Err(self.unusable(format_args!(
                "stopped after a failure ({cause}); put that right and reopen it, at its last commit"
            )))
        })
    }

    pub(super) fn unusable(&self, why: impl Display) -> Error {
        Error::Closed(format!("the store {} {why}", self.dir.display()))
    }

    /// Runs work that must not be committed half done. If it fails or panics, nothing more is.
    pub fn all_or_poison<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        struct Unfinished<'a>(&'a OnceLock<String>);
        impl Drop for Unfinished<'_> {
            fn drop(&mut self) {
                let _ = self.0.set("a panic during a write".to_owned());
            }
        }
        let unfinished = Unfinished(&self.poison);
        let outcome = work();
        std::mem::forget(unfinished);
        outcome.inspect_err(|error| drop(self.poison.set(error.to_string())))
    }

    /// Passes the gate for one batch.
    #[inline]
    pub fn enter(&self) -> impl Sized {
        if !self.is_in_use.load(Relaxed) {
            self.is_in_use.store(true, Relaxed);
        }
        self.gate.read()
    }

    /// Waits for the merges of `table` and for all batches, and keeps more from starting.
    pub fn hold_still<'a>(&'a self, table: &'a Core) -> impl Sized {
        (table.merging.write(), self.gate.write())
    }

    /// Brings any pass over `table` into force. The caller holds the gate exclusively.
    pub fn engage(&self, table: &Core) -> Result<()> {
        self.all_or_poison(|| {
            table.engage(self.threads);
            Ok(())
        })
    }

    /// Runs `work` while no batch is under way.
    pub fn exclusively<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let _gate = self.gate.write();
        self.check_open()?;
        work()
    }

    /// Changes a table's description while no batch is under way.
    pub fn change(&self, table: &Core, change: impl FnOnce(&mut Meta) -> Result<()>) -> Result<()> {
        self.check_writable()?;
        let _writers = table.writers.write();
        self.exclusively(|| {
            table.check().and_then(|()| self.engage(table))?;
            table.revise(|meta| change(meta).map(|()| meta.restamp()))
        })
    }

    /// Commits a change that is already in force, and that must not stay so if the caller hears of
    /// a failure.
    pub fn commit_or_poison(&self) -> Result<()> {
        self.all_or_poison(|| self.commit())
    }

    /// A table's accessor, and all its rows as runs, at one moment.
    pub fn snapshot<A: RowAccessor>(&self, table: &Core) -> Result<(Arc<A>, Image)> {
        self.check()?;
        table.flush(self.threads)?;
        self.wake_merger();
        self.exclusively(|| {
            table.check()?;
            let accessor = table.settings.lock().accessor(&table.name)?;
            Ok((accessor, table.flush(self.threads)?))
        })
    }

    pub fn table(&self, name: &str) -> Result<Arc<Core>> {
        self.check()?;
        let tables = self.tables.lock();
        let known = tables.iter().map(|(name, table)| (name.as_str(), table));
        choose("table", name, known).cloned().map_err(|error| Error::NotFound(error.to_string()))
    }

    pub fn all_tables(&self) -> Vec<Arc<Core>> {
        self.tables.lock().values().cloned().collect()
    }

    /// Stops the background threads by way of `join`, commits and lets go of the directory.
    pub(super) fn close(&self, join: impl FnOnce()) -> Result<()> {
        if self.closed.swap(true, SeqCst) {
            return Ok(());
        }
        self.signals.raise_all();
        join();
        // A pass in another thread sees that the store is closed, and ends.
        let (_roster, tables) = (self.roster.lock(), self.all_tables());
        let _stopped: Vec<_> = tables.iter().map(|table| table.stop()).collect();
        let committed = self.commit();
        self.publish_metrics();
        let mut committer = self.committer.lock();
        let _gate = self.gate.write();
        self.files.release();
        tables.iter().for_each(|table| table.release());
        *committer = None;
        committed
    }
}
