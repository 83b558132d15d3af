//! The keys that threads of this process are computing. Others wait on the key, not on the cache.

use std::sync::Arc;
use std::thread::ThreadId;
use std::time::Duration;

use hashbrown::HashMap;
use parking_lot::{Condvar, Mutex};

use super::Digest;

#[derive(Default)]
pub(super) struct Placeholders(Mutex<HashMap<Digest, Arc<Placeholder>>>);

pub(super) struct Placeholder {
    pub producer: ThreadId,
    /// Once it has ended: whether it is worth looking for the value, or taking over, again.
    outcome: Mutex<Option<bool>>,
    ended: Condvar,
}

impl Placeholder {
    /// The outcome, if there is one within `time`.
    pub fn wait(&self, time: Duration) -> Option<bool> {
        let mut outcome = self.outcome.lock();
        self.ended.wait_while_for(&mut outcome, |outcome| outcome.is_none(), time);
        *outcome
    }
}

impl Placeholders {
    /// Leaves a placeholder for this thread, or returns the one that is there.
    pub fn enter(&self, key: Digest) -> Option<Arc<Placeholder>> {
        let (producer, outcome, ended) =
            (std::thread::current().id(), Mutex::new(None), Condvar::new());
        let mut all = self.0.lock();
        let other = all.get(&key).cloned();
        all.entry(key).or_insert_with(|| Arc::new(Placeholder { producer, outcome, ended }));
        other
    }

    pub fn leave(&self, key: Digest, is_cacheable: bool) {
        if let Some(placeholder) = self.0.lock().remove(&key) {
            *placeholder.outcome.lock() = Some(is_cacheable);
            placeholder.ended.notify_all();
        }
    }
}
