//! How a call into the store is made: without the GIL, and with its error turned into Python's.

use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use emberkv::{Error, Options, Result};
use pyo3::exceptions::{PyOSError, PyRuntimeError};
use pyo3::import_exception;
use pyo3::prelude::*;
use serde::Serialize;

import_exception!(emberkv._errors, BadInputError);
import_exception!(emberkv._errors, CancelledError);
import_exception!(emberkv._errors, ClosedError);
import_exception!(emberkv._errors, CorruptError);
import_exception!(emberkv._errors, LockedError);
import_exception!(emberkv._errors, NotFoundError);
import_exception!(emberkv._errors, VersionError);

/// How often a long call looks for Ctrl-C.
const POLL: Duration = Duration::from_millis(50);

thread_local! {
    /// Whether the store holds a lock on this thread's behalf, and has called back into Python.
    static IN_CALLBACK: Cell<bool> = const { Cell::new(false) };
}

pub fn raise(error: Error) -> PyErr {
    let message = error.to_string();
    match error {
        Error::BadInput(_) => BadInputError::new_err(message),
        Error::NotFound(_) => NotFoundError::new_err(message),
        Error::Corrupt { .. } => CorruptError::new_err(message),
        Error::Locked(_) => LockedError::new_err(message),
        Error::Version(_) => VersionError::new_err(message),
        Error::Closed(_) => ClosedError::new_err(message),
        Error::Cancelled => CancelledError::new_err(message),
        Error::Io { path, source } => match source.raw_os_error() {
            Some(number) => PyOSError::new_err((number, source.to_string(), path.into_os_string())),
            None => PyOSError::new_err(message),
        },
        _ => PyRuntimeError::new_err(message),
    }
}

fn check_not_in_callback() -> PyResult<()> {
    if IN_CALLBACK.get() {
        return Err(BadInputError::new_err("the function given to `modify` cannot use a store"));
    }
    Ok(())
}

pub fn short<T: Send>(py: Python<'_>, work: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
    check_not_in_callback()?;
    let outcome = py.detach(work);
    crate::events::deliver(py).and(outcome.map_err(raise))
}

/// The same for work that may wait or take a while. It is given a function to call now and then, which
/// fails after Ctrl-C.
pub fn patient<T: Send>(
    py: Python<'_>,
    work: impl FnOnce(&dyn Fn() -> Result<()>) -> Result<T> + Send,
) -> PyResult<T> {
    let raised = OnceLock::new();
    let outcome = short(py, || {
        let looked = Cell::new(Instant::now());
        work(&|| {
            if looked.get().elapsed() > POLL {
                looked.set(Instant::now());
                if let Err(error) = Python::attach(|py| py.check_signals()) {
                    let _ = raised.set(error);
                    return Err(Error::Cancelled);
                }
            }
            Ok(())
        })
    });
    raised.into_inner().map_or(outcome, Err)
}

/// Runs Python code from within [`short`]. A call back into a store could wait for ever, so it fails.
pub fn call_back<T>(run: impl FnOnce(Python<'_>) -> T) -> T {
    IN_CALLBACK.set(true);
    let outcome = Python::attach(run);
    IN_CALLBACK.set(false);
    outcome
}

/// What a long call shares with the thread that waits for it.
#[derive(Default)]
pub struct Watch {
    pub cancel: AtomicBool,
    done: AtomicU64,
    total: AtomicU64,
}

impl Watch {
    pub fn report(&self, done: u64, total: u64) {
        self.done.store(done, Relaxed);
        self.total.store(total, Relaxed);
    }

    pub fn carry_on(&self) -> Result<()> {
        if self.cancel.load(Relaxed) { Err(Error::Cancelled) } else { Ok(()) }
    }
}

/// Runs `work` on a thread of its own, since only this one can hear signals. An exception from a
/// signal's handler or from `progress` cancels it.
pub fn long<T: Send>(
    py: Python<'_>,
    progress: Option<&Py<PyAny>>,
    work: impl FnOnce(&Watch) -> Result<T> + Send,
) -> PyResult<T> {
    check_not_in_callback()?;
    let watch = &Watch::default();
    let look = |py: Python<'_>| {
        py.check_signals()?;
        let figures = (watch.done.load(Relaxed), watch.total.load(Relaxed));
        progress.filter(|_| figures.1 > 0).map_or(Ok(()), |tell| tell.call1(py, figures).map(drop))
    };
    let outcome = py.detach(|| {
        std::thread::scope(|scope| {
            let (running, ended) = mpsc::channel::<()>();
            let worker = scope.spawn(move || (work(watch), running).0);
            let mut heard = Ok(());
            while heard.is_ok() && ended.recv_timeout(POLL) == Err(RecvTimeoutError::Timeout) {
                heard = Python::attach(look);
            }
            watch.cancel.store(heard.is_err(), Relaxed);
            let outcome = worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            heard.and(outcome.map_err(raise))
        })
    });
    crate::events::deliver(py).and(outcome)
}

pub fn options(json: &str) -> Result<Options> {
    serde_json::from_str::<serde_json::Value>(json)
        .map(|fields| Options::of(&fields))
        .map_err(Error::bad_input)
}

pub fn json(report: &impl Serialize) -> Result<String> {
    serde_json::to_string(report).map_err(Error::bad_input)
}

/// A number of bytes, or text such as `2GiB`.
#[derive(FromPyObject)]
pub enum Size {
    Bytes(u64),
    Text(String),
}

impl Size {
    pub fn bytes(&self, name: &str) -> Result<u64> {
        match self {
            Self::Bytes(bytes) => Ok(*bytes),
            Self::Text(text) => text.parse().map(|bytesize::ByteSize(bytes)| bytes).map_err(|_| {
                Error::bad_input(format!("{name} is {text:?}, not a size such as \"2GiB\""))
            }),
        }
    }
}

/// The next items of a scan, until their sizes add up to `room`.
pub fn take<T>(
    scan: impl Iterator<Item = Result<T>>,
    mut room: usize,
    size: impl Fn(&T) -> usize,
) -> Result<Vec<T>> {
    let mut items = Vec::new();
    for item in scan {
        let item = item?;
        room = room.saturating_sub(size(&item));
        items.push(item);
        if room == 0 {
            break;
        }
    }
    Ok(items)
}
