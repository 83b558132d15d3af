//! Opening a store, and returning it to its last commit.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use emberkv_api::{AtPath, Error, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::commit::{Catalog, Committer};
use super::{Owner, Shared, Store, background, directory, tags};
use crate::budget::{Budget, Policy};
use crate::cold::RUNS;
use crate::cold::disks::Disks;
use crate::cold::files::{Files, create_dir, create_dir_durably};
use crate::cold::ledger::Ledger;
use crate::sync::Mutex;
use crate::table::{Core, ImageRecord};

const SMALLEST_BUDGET: usize = 8 << 20;
const MOST_THREADS: usize = 1024;

/// How to open a store. Only its data directories are stored, so the rest may differ from one open to the next.
#[derive(Clone, Debug)]
#[must_use]
pub struct StoreOptions {
    memory: Option<usize>,
    threads: Option<usize>,
    policy: Policy,
    create: bool,
    tag: Option<String>,
    commit_every: Duration,
    data_dirs: Vec<PathBuf>,
    run_policies: bool,
}

impl Default for StoreOptions {
    fn default() -> Self {
        Self {
            memory: None,
            threads: None,
            policy: Policy::default(),
            create: true,
            tag: None,
            commit_every: Duration::from_secs(60),
            data_dirs: Vec::new(),
            run_policies: true,
        }
    }
}

impl StoreOptions {
    /// The memory budget in bytes, at least 8 MiB. The default is a quarter of what the process
    /// may use.
    pub fn memory(self, bytes: usize) -> Self {
        Self { memory: Some(bytes), ..self }
    }

    /// The most threads that work on one batch or pass. The default is one for each core. A small
    /// budget allows fewer: two for a batch and one more for each 16 MiB, and for a pass one for each
    /// 32 MiB, or two.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// What decides which values leave memory first.
    pub fn policy(self, policy: Policy) -> Self {
        Self { policy, ..self }
    }

    /// Whether a missing store is created, as it is by default.
    pub fn create(self, create: bool) -> Self {
        Self { create, ..self }
    }

    /// Opens the store as it was at this tag, read-only. Any number of processes may do so, also
    /// while the store has an owner. The tag's stored options hold.
    pub fn tag(self, name: impl Into<String>) -> Self {
        Self { tag: Some(name.into()), ..self }
    }

    /// How often the store commits by itself; each minute by default. It waits longer if commits
    /// would take over a tenth of the time.
    pub fn commit_every(self, interval: Duration) -> Self {
        Self { commit_every: interval.min(Duration::from_secs(u32::MAX.into())), ..self }
    }

    /// Adds new or empty directories, on other disks, for the store to spread its data over. It remembers
    /// them. Name one again if it has moved.
    pub fn data_dirs(self, dirs: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        Self { data_dirs: dirs.into_iter().map(Into::into).collect(), ..self }
    }

    /// Whether this owner runs the tables' policies, as it does by default.
    pub fn run_policies(self, run_policies: bool) -> Self {
        Self { run_policies, ..self }
    }

    /// Opens the store in the directory `path`. One that holds anything else is left untouched.
    pub fn open(&self, path: impl AsRef<Path>) -> Result<Store> {
        let (path, (budget, _)) = (path.as_ref(), self.budget()?);
        if !directory::is_store(path)? && (!self.create || self.tag.is_some()) {
            directory::check_is_store(path)?;
        }
        allow_many_files();
        let (shared, threads) = match &self.tag {
            Some(tag) => (open_tag(self.disks(path)?.all()?, tag, budget)?, Vec::new()),
            None => {
                let shared = open_as_owner(path, &self.data_dirs, budget)?;
                (
                    Arc::clone(&shared),
                    background::start(&shared, self.commit_every, self.run_policies),
                )
            }
        };
        Ok(Store(Arc::new(Owner { shared, threads: Some(Mutex::new(threads)) })))
    }

    /// Fails as [`Self::open`] would for these options or this path, but touches nothing.
    #[cfg(all(feature = "cli", feature = "ctr"))]
    pub(crate) fn check_arguments(&self, path: &Path) -> Result<()> {
        self.resources().and(directory::is_store(path)).map(drop)
    }

    #[cfg(all(feature = "cli", feature = "ctr"))]
    pub(crate) fn memory_if_unset(self, bytes: usize) -> Self {
        Self { memory: self.memory.or(Some(bytes)), ..self }
    }

    #[cfg(feature = "cli")]
    pub(crate) fn names_data_dirs(&self) -> bool {
        !self.data_dirs.is_empty()
    }

    /// Where the store at `path` has its files. This changes nothing.
    pub(crate) fn disks(&self, path: &Path) -> Result<Disks> {
        directory::check_is_store(path)?;
        Disks::find(&path.canonicalize().at(path)?, &self.data_dirs)
    }

    /// A new budget, and the threads that were asked for.
    pub(crate) fn budget(&self) -> Result<(Arc<Budget>, usize)> {
        self.resources()
            .map(|(memory, threads)| (Budget::new(memory, threads, self.policy), threads))
    }

    fn resources(&self) -> Result<(usize, usize)> {
        let memory =
            self.memory.unwrap_or_else(|| (crate::process::memory().0 / 4).max(SMALLEST_BUDGET));
        if memory < SMALLEST_BUDGET {
            return Err(Error::bad_input(format!(
                "memory must be at least 8 MiB, not {memory} bytes"
            )));
        }
        match self.threads.unwrap_or_else(emberkv_api::parallel::cores) {
            threads @ 1..=MOST_THREADS => Ok((memory, threads)),
            other => Err(Error::bad_input(format!(
                "threads must be from 1 to {MOST_THREADS}, not {other}"
            ))),
        }
    }
}

fn open_as_owner(path: &Path, data_dirs: &[PathBuf], budget: Arc<Budget>) -> Result<Arc<Shared>> {
    let (dir, lock) = directory::lock(path)?;
    let ledger = Ledger::open(&dir)?;
    let catalog = Catalog::parse(ledger.last(), &dir)?;
    // This makes the store's own directory durable too, before its first commit.
    let create = if ledger.last().0 == 0 { create_dir_durably } else { create_dir };
    let disks =
        create(&dir.join(RUNS)).and_then(|_| Disks::find(&dir, data_dirs)?.all()?.attach())?;
    let files = Files::new(disks.each(RUNS), catalog.next_run, budget);
    let (mut tables, mut listed) = (BTreeMap::new(), HashMap::new());
    for (name, record) in &catalog.tables {
        let published = match &record.intent {
            Some((intent, after)) => intent.recover()?.then_some(after),
            None => None,
        };
        let image = published.unwrap_or(&record.image).open(&files)?;
        listed.extend(image.files());
        tables.insert(name.clone(), Core::new(name, image, &files));
    }
    let kept = listed.values().map(|file| file.path.clone()).collect();
    let shared =
        Shared::new(disks, files, tables, Some(Committer { ledger, listed, _lock: lock }))?;
    // This records how each interrupted save ended, before the other outcome's files go.
    shared.commit()?;
    shared.files.remove_all_but(&kept)?;
    tags::clear_unfinished(&shared.disks)?;
    Ok(shared)
}

fn open_tag(disks: Disks, tag: &str, budget: Arc<Budget>) -> Result<Arc<Shared>> {
    let (files, records) = tags::open(&disks, tag, budget)?;
    let open = |(name, record): (&String, &ImageRecord)| {
        Ok((name.clone(), Core::new(name, record.open(&files)?, &files)))
    };
    let tables = records.iter().map(open).collect::<Result<_>>()?;
    Shared::new(disks, files, tables, None)
}

/// A busy table keeps a few hundred runs open, and the usual soft limit is 1,024 files.
fn allow_many_files() {
    let limit = getrlimit(Resource::Nofile);
    let wanted = limit.maximum.unwrap_or(u64::MAX).min(1 << 16);
    if limit.current.is_some_and(|current| current < wanted) {
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), ..limit });
    }
}
