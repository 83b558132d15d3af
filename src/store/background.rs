//! The threads that look after a store: they merge runs, commit, run policies and answer requests.

use std::sync::Arc;
use std::time::{Duration, Instant};

use emberkv_api::Result;

use super::{Shared, Store, mailbox};
use crate::cold::Merger;
use crate::cold::placement::{URGENCY, Urgency};
use crate::sync::plain::{Condvar, Mutex};
use crate::sync::thread::{Builder, JoinHandle};
use crate::table::Merged;

/// After a merge has failed, as on a full disk, the next try waits this long.
const RETRY_AFTER: Duration = Duration::from_secs(5);
/// How often the runs that a failed pass left frozen are looked for. Whoever cancelled it gets some rest.
const SETTLE_EVERY: Duration = Duration::from_secs(600);
/// A table's accessor may become known, and the clock may be set, without a signal.
const LOOK_FOR_POLICIES: Duration = Duration::from_secs(1);
const PUBLISH_EVERY: Duration = Duration::from_secs(1);

/// A flag that one thread sleeps on.
#[derive(Default)]
struct Signal {
    raised: Mutex<bool>,
    changed: Condvar,
}

impl Signal {
    pub fn raise(&self) {
        *self.raised.lock().expect("no holder panics") = true;
        self.changed.notify_one();
    }

    pub fn wait(&self, longest: Duration) {
        let raised = self.raised.lock().expect("no holder panics");
        let waited = self.changed.wait_timeout_while(raised, longest, |raised| !*raised);
        *waited.expect("no holder panics").0 = false;
    }
}

/// One for each thread.
#[derive(Default)]
pub(super) struct Signals {
    merge: Signal,
    commit: Signal,
    passes: Signal,
    requests: Signal,
}

impl Signals {
    pub fn raise_all(&self) {
        [&self.merge, &self.commit, &self.passes, &self.requests]
            .into_iter()
            .for_each(Signal::raise);
    }
}

pub(super) fn start(
    shared: &Arc<Shared>,
    commit_every: Duration,
    runs_policies: bool,
) -> Vec<JoinHandle<()>> {
    let spawn = |name: &str, work: fn(&Arc<Shared>, Duration)| {
        let (shared, thread) = (Arc::clone(shared), Builder::new().name(name.to_owned()));
        thread.spawn(move || work(&shared, commit_every)).expect("the system can start a thread")
    };
    let mut threads = vec![
        spawn("emberkv-merge", |shared, _| keep_merging(shared)),
        spawn("emberkv-commit", |shared, interval| keep_committing(shared, interval)),
        spawn("emberkv-listen", |shared, _| keep_listening(shared)),
    ];
    threads
        .extend(runs_policies.then(|| spawn("emberkv-policy", |shared, _| keep_passing(shared))));
    threads
}

fn keep_committing(shared: &Shared, interval: Duration) {
    let mut pause = interval;
    loop {
        shared.signals.commit.wait(pause);
        if shared.check_open().is_err() {
            return;
        }
        let start = Instant::now();
        // The changes are still in memory, so a commit that cannot write them out would only fail
        // again. Callers must hear that they are no longer being kept.
        if let Err(error) = shared.commit_or_poison() {
            tracing::error!(%error, "a timed commit failed");
        }
        crate::heap::release_freed_memory();
        pause = interval.max(start.elapsed() * 9);
    }
}

fn keep_merging(shared: &Shared) {
    URGENCY.set(Urgency::Merge);
    let mut retry_at = Instant::now();
    while shared.check_open().is_ok() {
        let mut merged = false;
        let tables = if Instant::now() < retry_at { Vec::new() } else { shared.all_tables() };
        for (table, part) in
            tables.iter().flat_map(|table| table.parts().map(move |part| (table, part)))
        {
            let Some(_merging) = table.merging.try_read() else { continue };
            match shared.merge(part, Merger::Background) {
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
            shared.signals.merge.wait(RETRY_AFTER);
        }
    }
}

/// Answers requests, and publishes metrics now and then.
fn keep_listening(shared: &Arc<Shared>) {
    let (store, mut published) = (Store::lent(shared), Instant::now());
    std::thread::scope(|scope| {
        while shared.check_open().is_ok() {
            mailbox::answer_new(&store, scope);
            if published.elapsed() > PUBLISH_EVERY {
                shared.publish_metrics();
                published = Instant::now();
            }
            shared.signals.requests.wait(mailbox::POLL);
        }
    });
}

fn keep_passing(shared: &Shared) {
    let mut settled = Instant::now();
    while shared.check_open().is_ok() {
        let pause = shared.run_due_policy();
        if settled.elapsed() > SETTLE_EVERY {
            if let Err(error) =
                shared.all_tables().iter().try_for_each(|table| table.settle_if_idle(shared))
            {
                tracing::warn!(%error, "what a failed pass left could not be cleared up");
            }
            settled = Instant::now();
        }
        shared.signals.passes.wait(pause.min(LOOK_FOR_POLICIES));
    }
}

impl Shared {
    /// Does a merge of `part` if one is due. The caller shares its table's `merging`.
    pub(super) fn merge(&self, part: &dyn Merged, merger: Merger) -> Result<bool> {
        let carry_on = || if merger == Merger::Background { self.check_open() } else { Ok(()) };
        let (start, merged) = (Instant::now(), part.merge(merger, &carry_on)?);
        merged.then(|| self.counters.merges.add(start.elapsed()));
        Ok(merged)
    }

    pub fn wake_merger(&self) {
        self.signals.merge.raise();
    }

    pub fn wake_passes(&self) {
        self.signals.passes.raise();
    }
}
