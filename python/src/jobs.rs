//! The arguments of a pass, import or export, which are the same for every kind of table.

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use emberkv::api::SaveKind;
use emberkv::{Error, Export, Import, Pass, PassPolicy, Result};
use pyo3::prelude::*;

use crate::calls::Size;

type Progress<'a> = &'a (dyn Fn(u64, u64) + Sync);

/// Read from the Python class of the same name.
#[derive(FromPyObject)]
pub struct Job {
    pub kind: String,
    pub progress: Option<Py<PyAny>>,
    path: Option<PathBuf>,
    format: Option<String>,
    precision: Option<String>,
    servers: u32,
    day: Option<u32>,
    force: bool,
    shrink: bool,
    save: Option<String>,
    dry_run: bool,
    shard: (usize, usize),
    rate: Option<Size>,
    /// If there is one, the pass is stored and not run.
    policy: Option<Recurrence>,
    skip_non_finite: bool,
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Recurrence {
    name: String,
    every: Duration,
    keep: Option<usize>,
    set_day: bool,
}

/// `start`, with `set` applied if there is a `value`.
fn with<B, T: Clone>(start: B, value: &Option<T>, set: impl FnOnce(B, T) -> B) -> B {
    match value.clone() {
        Some(value) => set(start, value),
        None => start,
    }
}

impl Job {
    pub fn pass<'a, S: SaveKind>(
        &self,
        progress: Progress<'a>,
        cancel: &'a AtomicBool,
    ) -> Result<Pass<'a, S>> {
        let mut pass = Pass::new().servers(self.servers).progress(progress).cancel_on(cancel);
        pass = with(pass, &self.day, if self.force { Pass::force_day } else { Pass::day });
        pass = with(with(pass, &self.format, Pass::format), &self.precision, Pass::precision);
        pass = if self.shrink { pass.shrink() } else { pass };
        pass = if self.dry_run { pass.dry_run() } else { pass };
        pass =
            with(pass, &self.rate.as_ref().map(|rate| rate.bytes("rate")).transpose()?, Pass::rate);
        match (&self.save, &self.path) {
            (Some(kind), Some(to)) => Ok(pass.save(S::parse(kind)?, to)),
            (None, None) => Ok(pass),
            _ => Err(Error::bad_input("give both `save` and `to`, or neither")),
        }
    }

    pub fn policy<S>(&self, pass: Pass<'_, S>) -> (&str, PassPolicy<S>) {
        let Recurrence { name, every, keep, set_day } =
            self.policy.as_ref().expect("its kind says so");
        let policy = with(PassPolicy::every(*every, pass), keep, PassPolicy::keep);
        (name, if *set_day { policy.set_day() } else { policy })
    }

    pub fn import<'a>(&self, progress: Progress<'a>, cancel: &'a AtomicBool) -> Import<'a> {
        let import =
            Import::new(self.path.clone().unwrap_or_default()).progress(progress).cancel_on(cancel);
        let import = import.shard(self.shard.0, self.shard.1);
        let import =
            with(import, &self.day, if self.force { Import::force_day } else { Import::day });
        with(
            if self.skip_non_finite { import.skip_non_finite() } else { import },
            &self.format,
            Import::format,
        )
    }

    pub fn export<'a>(&self, progress: Progress<'a>, cancel: &'a AtomicBool) -> Export<'a> {
        let export = Export::new(self.path.clone().unwrap_or_default()).servers(self.servers);
        let export =
            with(with(export, &self.format, Export::format), &self.precision, Export::precision);
        export.progress(progress).cancel_on(cancel)
    }
}

/// Runs a [`Job`] on a table of either kind, and gives its report as JSON.
macro_rules! run_job {
    ($table:expr, $job:expr, $watch:expr) => {{
        let (progress, cancel) = (&|done, total| $watch.report(done, total), &$watch.cancel);
        match &*$job.kind {
            "import" => json(&$table.import_from($job.import(progress, cancel))?),
            "export" => json(&$table.export_to($job.export(progress, cancel))?),
            "policy" => {
                let (name, policy) = $job.policy($job.pass(progress, cancel)?);
                json(&$table.set_policy(name, policy)?)
            }
            _ => json(&$table.compact($job.pass(progress, cancel)?)?),
        }
    }};
}
pub(crate) use run_job;
