//! Hands the store's events to Python's `logging`, when a call returns.
//!
//! A background thread must not wait for the GIL, as its holder may be waiting for that thread.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use log::{Level, LevelFilter, Log, Metadata, Record};
use parking_lot::Mutex;
use pyo3::prelude::*;

/// More are dropped until the next call.
const MOST_WAITING: usize = 1000;

struct Events {
    waiting: Mutex<Vec<(Level, String)>>,
    has_any: AtomicBool,
}

static EVENTS: Events = Events { waiting: Mutex::new(Vec::new()), has_any: AtomicBool::new(false) };

impl Log for Events {
    fn enabled(&self, event: &Metadata<'_>) -> bool {
        event.target().starts_with("emberkv")
    }

    fn log(&self, event: &Record<'_>) {
        // A forked child may have inherited the lock.
        let patience = std::time::Duration::from_millis(1);
        let waiting =
            self.enabled(event.metadata()).then(|| self.waiting.try_lock_for(patience)).flatten();
        if let Some(mut waiting) = waiting.filter(|waiting| waiting.len() < MOST_WAITING) {
            waiting.push((event.level(), event.args().to_string()));
            self.has_any.store(true, Relaxed);
        }
    }

    fn flush(&self) {}
}

pub fn listen() {
    let _ = log::set_logger(&EVENTS).map(|()| log::set_max_level(LevelFilter::Debug));
}

#[inline]
pub fn deliver(py: Python<'_>) -> PyResult<()> {
    let Some(mut waiting) =
        EVENTS.has_any.load(Relaxed).then(|| EVENTS.waiting.try_lock()).flatten()
    else {
        return Ok(());
    };
    EVENTS.has_any.store(false, Relaxed);
    let events = std::mem::take(&mut *waiting);
    drop(waiting);
    let logger = py.import("logging")?.call_method1("getLogger", ("emberkv",))?;
    // Python numbers its levels from 40 down in tens, and Rust from 1 up.
    events.into_iter().try_for_each(|(level, text)| {
        logger.call_method1("log", (50 - 10 * level as u8, text)).map(drop)
    })
}
