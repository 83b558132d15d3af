//! How a job that reads a table through reports its progress, keeps to its rate and makes way for batches.

use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use emberkv_api::Result;

use super::Watch;
use crate::cold::placement::{URGENCY, Urgency};
use crate::store::Shared;
use crate::table::Image;

/// A thread this much nicer gets a tenth of a core that another wants, and all of an idle one.
#[cfg(target_os = "linux")]
const NICENESS: i32 = 10;
/// A job that waits for its rate looks this often for whether it has been cancelled.
const LONGEST_SLEEP: Duration = Duration::from_millis(20);

thread_local! {
    static HAS_MADE_WAY: Cell<bool> = const { Cell::new(false) };
}

/// Told of the records read. An error stops the job.
pub(super) type Tick<'a> = dyn Fn(u64) -> Result<()> + Sync + 'a;

/// Runs `work` on a new thread, since one that has made way cannot get its priority back.
pub(super) fn in_background<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let outcome = std::thread::scope(|scope| scope.spawn(work).join());
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Counts the records read of `image`, at up to `rate` bytes a second. It is for [`in_background`].
pub(super) fn ticker<'a>(
    store: &'a Shared,
    image: &Image,
    watch: Watch<'a>,
    rate: Option<u64>,
) -> impl Fn(u64) -> Result<()> + Sync + use<'a> {
    let (done, total, start) = (AtomicU64::new(0), image.records(), Instant::now());
    let seconds = rate.map_or(0.0, |rate| image.bytes() as f64 / rate as f64);
    move |records| {
        URGENCY.set(Urgency::Pass);
        if store.is_in_use.load(Relaxed) && !HAS_MADE_WAY.replace(true) {
            // Elsewhere a priority is the whole process's.
            #[cfg(target_os = "linux")]
            let _ = rustix::process::getpriority_process(None)
                .and_then(|own| rustix::process::setpriority_process(None, own.max(NICENESS)));
        }
        let done = (done.fetch_add(records, Relaxed) + records).min(total);
        watch.report(store, done, total)?;
        let early = || seconds * done as f64 / total.max(1) as f64 - start.elapsed().as_secs_f64();
        while let early @ 1e-3.. = early() {
            std::thread::sleep(Duration::from_secs_f64(early.min(LONGEST_SLEEP.as_secs_f64())));
            watch.carry_on(store)?;
        }
        Ok(())
    }
}
