//! The two threads that look after a store: one merges runs, and one commits now and then.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::Shared;
use crate::table::Core;

/// After a merge has failed, as on a full disk, the next try waits this long.
const RETRY_AFTER: Duration = Duration::from_secs(5);

/// A flag that one thread sleeps on.
#[derive(Default)]
pub(super) struct Signal {
    raised: Mutex<bool>,
    changed: Condvar,
}

impl Signal {
    pub fn raise(&self) {
        *self.raised.lock() = true;
        self.changed.notify_one();
    }

    fn wait(&self, longest: Duration) {
        let mut raised = self.raised.lock();
        self.changed.wait_while_for(&mut raised, |raised| !*raised, longest);
        *raised = false;
    }
}

pub(super) fn start(shared: &Arc<Shared>, commit_every: Duration) -> Vec<JoinHandle<()>> {
    let spawn = |name: &str, work: fn(&Shared, Duration)| {
        let shared = Arc::clone(shared);
        let thread = std::thread::Builder::new().name(name.to_owned());
        thread.spawn(move || work(&shared, commit_every)).expect("the system can start a thread")
    };
    vec![
        spawn("emberkv-merge", |shared, _| keep_merging(shared)),
        spawn("emberkv-commit", keep_committing),
    ]
}

fn keep_committing(shared: &Shared, interval: Duration) {
    let mut pause = interval;
    loop {
        shared.timer.wait(pause);
        if shared.check_open().is_err() {
            return;
        }
        let start = Instant::now();
        // The changes are still in memory, so a commit that cannot write them out would only fail
        // again. Callers must hear that they are no longer being kept.
        if let Err(error) = shared.commit_or_poison() {
            tracing::error!(%error, "a timed commit failed");
        }
        pause = interval.max(start.elapsed() * 9);
    }
}

fn keep_merging(shared: &Shared) {
    let mut retry_at = Instant::now();
    while shared.check_open().is_ok() {
        let mut merged = false;
        let tables = if Instant::now() < retry_at { Vec::new() } else { shared.all_tables() };
        for part in tables.iter().flat_map(|table| table.parts()) {
            let Some(_merging) = part.merging().try_lock() else { continue };
            match part.merge(&|| shared.check_open()) {
                Ok(did) => merged |= did,
                Err(_) if shared.check_open().is_err() => return,
                Err(error) => {
                    tracing::warn!(%error, "a merge failed");
                    retry_at = Instant::now() + RETRY_AFTER;
                }
            }
        }
        drop(tables);
        if !merged {
            shared.merger.wait(RETRY_AFTER);
        }
    }
}

impl Shared {
    pub fn wake_merger(&self) {
        self.merger.raise();
    }

    /// Makes a writer merge wherever the background thread has fallen too far behind.
    /// Its own batch is already in, so a failure is left for later calls to report.
    pub fn catch_up(&self, table: &Core) {
        for part in table.parts() {
            if part.is_behind() {
                let _merging = part.merging().lock();
                let merge = || self.all_or_poison(|| part.merge(&|| Ok(())));
                while part.is_behind() && self.check_open().is_ok() && merge().unwrap_or(false) {}
            }
        }
    }
}
