//! Passes that are stored with a table, and that the store's owner runs when they are due.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use emberkv_api::{AtPath, Error, Result, Role, SaveKind};
use serde::{Deserialize, Serialize};

use super::manifest::{Id, Manifest};
use super::staging::{foreign_file, numbered};
use super::{Pass, Plan, Watch};
use crate::keyed::Now;
use crate::store::{Shared, check_name};
use crate::table::{Core, Meta};

/// A policy that is always due leaves this gap for passes that wait for its table.
const TURN_FOR_OTHERS: Duration = Duration::from_millis(10);
const DAY_MILLIS: u64 = 86_400_000;
/// A pass that failed is tried again after this long, or when it is next due if that is sooner.
const RETRY_MILLIS: u64 = 600_000;

/// A pass, and how often to run it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[must_use]
pub struct PassPolicy<S> {
    pub(crate) every_seconds: f64,
    pub(crate) keep: Option<usize>,
    pub(crate) set_day: bool,
    #[serde(flatten)]
    pub(crate) plan: Plan<S>,
}

/// A policy as its table has it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StoredPolicy {
    /// What it runs.
    #[serde(flatten)]
    pub policy: PassPolicy<String>,
    /// The store that it was set on. In a copy it does not run, as both would save to one place.
    pub store: PathBuf,
    /// When it was set, or last began, in milliseconds since 1970.
    pub last_run: u64,
    /// Why that pass failed, if it did.
    pub last_error: Option<String>,
    /// No save of this policy has a lower number.
    first_save: u64,
}

impl<S> PassPolicy<S> {
    /// Runs `pass` once in each `interval`, starting one interval from now.
    pub fn every(interval: Duration, pass: Pass<'_, S>) -> Self {
        Self { every_seconds: interval.as_secs_f64(), keep: None, set_day: false, plan: pass.plan }
    }

    /// Deletes its saves but for the last so many. With a base go the deltas that built on it.
    pub fn keep(self, saves: usize) -> Self {
        Self { keep: Some(saves), ..self }
    }

    /// Has each pass set the table's day to today's, in UTC.
    pub fn set_day(self) -> Self {
        Self { set_day: true, ..self }
    }

    pub(crate) fn named(self) -> PassPolicy<String>
    where
        S: SaveKind,
    {
        let Self { every_seconds, keep, set_day, plan } = self;
        let Ok(plan) = plan.try_map(|kind| Ok::<_, !>(kind.name().to_owned()));
        PassPolicy { every_seconds, keep, set_day, plan }
    }
}

impl PassPolicy<String> {
    fn role(&self, table: &Core) -> Result<Option<Role>> {
        self.plan.save.as_ref().map(|(kind, _)| (table.erased()?.role_of)(kind)).transpose()
    }

    fn check(&self, store: &Shared, table: &Core) -> Result<()> {
        let to = self.plan.save.as_ref().map(|(_, to)| to.to_str());
        let is_numbered = to.flatten().is_some_and(|to| to.contains("{n}"));
        let builds_on_others = matches!(self.role(table)?, Some(Role::Delta | Role::Changes));
        let faults = [
            (
                table.meta().accessor == <crate::lineage::Entries as emberkv_api::Configured>::NAME,
                "a cache trims itself",
            ),
            (self.every_seconds < 0.001, "its interval must be at least a millisecond"),
            (
                self.plan.day.is_some() || self.plan.dry_run,
                "its pass cannot have a fixed day or be a dry run",
            ),
            (
                self.plan.rate == Some(0) || self.keep == Some(0),
                "its rate, and the saves to keep, must be above 0",
            ),
            (
                to.flatten().is_some_and(|to| store.disks.locate(to.as_ref()).is_some()),
                "its path is inside the store",
            ),
            (to == Some(None), "its path is not UTF-8"),
            (
                !is_numbered && (builds_on_others || self.keep.is_some()),
                "it needs a save with {n} in its path",
            ),
        ];
        let fault = faults.into_iter().find(|(is_so, _)| *is_so);
        fault.map_or(Ok(()), |(_, cause)| {
            Err(Error::bad_input(format!("cannot set the policy: {cause}")))
        })
    }
}

impl StoredPolicy {
    fn due_at(&self) -> u64 {
        let every = (self.policy.every_seconds * 1000.0) as u64;
        self.last_run.saturating_add(if self.last_error.is_some() {
            every.min(RETRY_MILLIS)
        } else {
            every
        })
    }

    /// Its saves that are still there, oldest first.
    fn saves(&self, name: &str, meta: &Meta) -> Vec<(PathBuf, Manifest)> {
        let Some((_, to)) = &self.policy.plan.save else { return Vec::new() };
        let own = |number| {
            let path = numbered(&to.to_string_lossy(), number);
            let save = Manifest::read(&path).ok()??;
            (save.table_id == Id(meta.id)
                && save.number == number
                && save.policy.as_deref() == Some(name))
            .then_some((path, save))
        };
        (self.first_save..=meta.saves).filter_map(own).collect()
    }
}

impl Shared {
    /// Stores a policy, or removes it for `None`, and commits.
    pub fn set_policy(
        &self,
        table: &Core,
        name: &str,
        policy: Option<PassPolicy<String>>,
    ) -> Result<()> {
        self.check_writable()?;
        check_name("policy", name)?;
        let Some(mut policy) = policy else {
            let removed = table.settings.lock().meta.policies.remove(name);
            let unknown =
                || Error::NotFound(format!("table `{}` has no policy `{name}`", table.name));
            return removed.ok_or_else(unknown).and_then(|_| self.commit_or_poison());
        };
        policy.plan.anchor()?;
        policy
            .check(self, table)
            .and_then(|()| (table.erased()?.check_output)(self, table, &policy.plan))?;
        self.dir
            .to_str()
            .ok_or_else(|| Error::bad_input("a policy needs a store whose path is UTF-8"))?;
        let mut settings = table.settings.lock();
        // A program that sets its policies each time it starts must not put them off.
        let (last_run, first_save) = match settings.meta.policies.get(name) {
            Some(old) => (old.last_run, old.first_save),
            None => (Now::new().0, settings.meta.saves + 1),
        };
        let stored = StoredPolicy {
            policy,
            store: self.dir.clone(),
            last_run,
            last_error: None,
            first_save,
        };
        settings.meta.policies.insert(name.to_owned(), stored);
        drop(settings);
        self.wake_passes();
        self.commit_or_poison()
    }

    /// Runs the policy that has been due for longest. Returns how long to wait before the next.
    pub fn run_due_policy(&self) -> Duration {
        let mut all = Vec::new();
        for table in self.all_tables().into_iter().filter(|table| table.erased().is_ok()) {
            let Meta { policies, needs_base, .. } = table.meta();
            for (name, stored) in
                policies.into_iter().filter(|(_, stored)| stored.store == self.dir)
            {
                // After a restore, deltas wait for a base.
                let is_awaited = needs_base
                    && stored.last_error.is_none()
                    && stored.policy.role(&table).is_ok_and(|role| role == Some(Role::Base));
                all.push((
                    if is_awaited { 0 } else { stored.due_at() },
                    table.clone(),
                    name,
                    stored.policy,
                ));
            }
        }
        let now = Now::new().0;
        match all.into_iter().min_by_key(|(due_at, ..)| *due_at) {
            Some((due_at, table, name, policy)) if due_at <= now => {
                if let Err(error) = self.run_policy(&table, &name, policy, now)
                    && self.check_open().is_ok()
                {
                    tracing::warn!(table = table.name, policy = name, %error, "a policy's pass failed");
                    if let Some(stored) = table.settings.lock().meta.policies.get_mut(&name) {
                        let is_failure = !matches!(error, Error::Cancelled);
                        (stored.last_run, stored.last_error) =
                            (Now::new().0, is_failure.then(|| error.to_string()));
                    }
                }
                TURN_FOR_OTHERS
            }
            next => next.map_or(Duration::MAX, |(due_at, ..)| Duration::from_millis(due_at - now)),
        }
    }

    fn run_policy(
        &self,
        table: &Core,
        name: &str,
        mut policy: PassPolicy<String>,
        now: u64,
    ) -> Result<()> {
        let today = ((now / DAY_MILLIS) as u32).max(table.meta().clock.day().unwrap_or(0));
        policy.plan.day = policy.set_day.then_some((today, false));
        let pass = Pass { plan: policy.plan, watch: Watch::default(), policy: Some(name) };
        (table.erased()?.compact)(self, table, pass)?;
        // The pass stands whatever happens now, and the next one clears up again.
        if let Err(error) = policy.keep.map_or(Ok(()), |keep| prune(table, name, keep)) {
            tracing::warn!(table = table.name, policy = name, %error, "an old save could not be deleted");
        }
        Ok(())
    }
}

/// Deletes all but the last `keep` saves of the policy `name`, and the deltas that then lack a base.
fn prune(table: &Core, name: &str, keep: usize) -> Result<()> {
    let meta = table.meta();
    let saves = meta.policies.get(name).map(|stored| stored.saves(name, &meta)).unwrap_or_default();
    let Some(surplus @ 1..) = saves.len().checked_sub(keep) else { return Ok(()) };
    let (oldest_kept, mut pruned) = (&saves[surplus].1, BTreeMap::new());
    for (other, stored) in &meta.policies {
        let is_delta = || stored.policy.role(table).is_ok_and(|role| role == Some(Role::Delta));
        if other == name || oldest_kept.role == Role::Base && is_delta() {
            let old = stored
                .saves(other, &meta)
                .into_iter()
                .filter(|(_, save)| save.number < oldest_kept.number);
            old.into_iter().try_for_each(|(path, save)| remove(&path, &save))?;
            pruned.insert(other, oldest_kept.number.max(stored.first_save));
        }
    }
    for (name, stored) in &mut table.settings.lock().meta.policies {
        stored.first_save = pruned.get(name).copied().unwrap_or(stored.first_save);
    }
    Ok(())
}

/// A save is never seen half deleted, and stays if someone has put files of their own in it.
fn remove(path: &Path, save: &Manifest) -> Result<()> {
    if foreign_file(path, Some(save))?.is_some() {
        return Ok(());
    }
    let hidden = path.with_file_name(format!(".{}.emberkv-deleting", String::from(save.table_id)));
    let _ = fs::remove_dir_all(&hidden);
    fs::rename(path, &hidden).and_then(|()| fs::remove_dir_all(&hidden)).at(path)
}
