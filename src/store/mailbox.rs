//! Carries requests to a store's owner, as files in the store's directory.
//!
//! The asker writes `REQUEST-…` and the owner `REQUEST-….reply`, a line of JSON at a time. Each locks
//! its own file, so the other can tell when it is gone. A request whose asker is gone is cancelled.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::Scope;
use std::time::Duration;

use emberkv_api::{Error, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Request, Store};
use crate::pass::Watch;

const PREFIX: &str = "REQUEST-";
const REPLY: &str = "reply";
pub(super) const POLL: Duration = Duration::from_millis(100);
const LONGEST_REQUEST: u64 = 1 << 20;

#[derive(Serialize, Deserialize)]
enum Line {
    Progress(u64, u64),
    Done(Value),
    BadInput(String),
    Corrupt(PathBuf, String),
    Failed(String),
}

impl From<Result<Value>> for Line {
    fn from(outcome: Result<Value>) -> Self {
        match outcome {
            Ok(answer) => Self::Done(answer),
            Err(Error::BadInput(cause)) => Self::BadInput(cause),
            Err(Error::Corrupt { path, cause }) => Self::Corrupt(path, cause),
            Err(other) => Self::Failed(other.to_string()),
        }
    }
}

fn write_line(mut file: &File, line: &impl Serialize) -> std::io::Result<()> {
    file.write_all(format!("{}\n", serde_json::to_string(line)?).as_bytes())
}

fn is_deserted(file: &File) -> bool {
    file.try_lock_shared().and_then(|()| file.unlock().map_err(fs::TryLockError::Error)).is_ok()
}

/// Starts a thread for each new request.
pub(super) fn answer_new<'scope>(store: &'scope Store, scope: &'scope Scope<'scope, '_>) {
    for entry in fs::read_dir(&store.shared().dir).into_iter().flatten().flatten() {
        if entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes())
            && let Some((request, asker, reply)) = take(&entry.path())
        {
            let _ = std::thread::Builder::new()
                .spawn_scoped(scope, move || answer(store, request, &asker, &reply));
        }
    }
}

/// A new request, its file and the file for the reply. Clears away those that nobody waits for.
fn take(path: &Path) -> Option<(Result<Request>, File, File)> {
    if path.extension().is_some() {
        let _ = (!path.with_extension("").exists()).then(|| fs::remove_file(path));
        return None;
    }
    let (asker, mut text) = (File::open(path).ok()?, Vec::new());
    (&asker).take(LONGEST_REQUEST).read_to_end(&mut text).ok()?;
    if !text.is_empty() && is_deserted(&asker) {
        return fs::remove_file(path).ok().and(None);
    }
    let request = serde_json::from_slice(text.strip_suffix(b"\n")?).map_err(|cause| {
        Error::bad_input(format!("the store's owner may be of another release: {cause}"))
    });
    let reply = File::create_new(path.with_extension(REPLY)).ok()?;
    // The asker may just have had its answer, and have cleared the first reply away.
    (path.exists() && reply.lock().is_ok()).then_some((request, asker, reply))
}

fn answer(store: &Store, request: Result<Request>, asker: &File, reply: &File) {
    let (cancel, figures) = (AtomicBool::new(false), parking_lot::Mutex::new((0, 0)));
    let watch = Watch {
        progress: Some(&|done, total| *figures.lock() = (done, total)),
        cancel: Some(&cancel),
        ..Watch::default()
    };
    let (running, ended) = mpsc::channel::<()>();
    let outcome = std::thread::scope(|scope| {
        let _ = write_line(reply, &Line::Progress(0, 0));
        let worker = scope
            .spawn(move || (request.and_then(|request| request.serve(store, watch)), running).0);
        while ended.recv_timeout(POLL) == Err(RecvTimeoutError::Timeout) {
            let (done, total) = *figures.lock();
            let _ = write_line(reply, &Line::Progress(done, total));
            cancel.fetch_or(is_deserted(asker), Relaxed);
        }
        worker.join()
    });
    let line =
        outcome.map_or_else(|_| Line::Failed("the store's owner panicked".to_owned()), Line::from);
    let _ = write_line(reply, &line);
}

/// Has the owner of the store in `dir` serve `request`. `None` means that it did not take it in time.
#[cfg(feature = "cli")]
pub(crate) fn ask(
    dir: &Path,
    request: &Request,
    patience: Duration,
    progress: &dyn Fn(u64, u64),
) -> Result<Option<Value>> {
    use std::io::{BufRead, BufReader};
    use std::os::unix::fs::PermissionsExt;

    use emberkv_api::AtPath;

    // The owner may be another user, and the directory's permissions say who can look.
    let own = tempfile::Builder::new().prefix(PREFIX).tempfile_in(dir).at(dir)?;
    own.as_file().set_permissions(fs::Permissions::from_mode(0o644)).at(dir)?;
    own.as_file().lock().and_then(|()| write_line(own.as_file(), request)).at(dir)?;
    let (path, start) = (own.path().with_extension(REPLY), std::time::Instant::now());
    while path.metadata().ok().is_none_or(|reply| reply.len() == 0) {
        if start.elapsed() > patience {
            return Ok(None);
        }
        std::thread::sleep(POLL / 10);
    }
    let (mut reply, mut text) = (BufReader::new(File::open(&path).at(&path)?), Vec::new());
    let outcome = loop {
        let has_left = is_deserted(reply.get_ref());
        reply.read_until(b'\n', &mut text).at(&path)?;
        if !text.ends_with(b"\n") {
            if has_left {
                break Err(Error::Closed(format!(
                    "the owner of {} ended before it had answered",
                    dir.display()
                )));
            }
            std::thread::sleep(POLL / 10);
            continue;
        }
        match serde_json::from_slice(&std::mem::take(&mut text)).at(&path)? {
            Line::Progress(done, total) => progress(done, total),
            Line::Done(answer) => break Ok(Some(answer)),
            Line::BadInput(cause) => break Err(Error::BadInput(cause)),
            Line::Corrupt(path, cause) => break Err(Error::Corrupt { path, cause }),
            Line::Failed(cause) => break Err(Error::Closed(cause)),
        }
    };
    // The request goes first, or the owner would take it again.
    drop(own);
    let _ = fs::remove_file(path);
    outcome
}
