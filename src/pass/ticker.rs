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
/// A job that rests looks this often for whether it has been cancelled.
const LONGEST_SLEEP: Duration = Duration::from_millis(20);

/// In times the work before it.
const LONGEST_REST: f32 = 7.0;

thread_local! {
    static HAS_MADE_WAY: Cell<bool> = const { Cell::new(false) };
    static LAST_TICK: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// Told of the records read. An error stops the job.
pub(super) type Tick<'a> = dyn Fn(u64) -> Result<()> + Sync + 'a;

/// Runs `work` on a new thread, since one that has made way cannot get its priority back.
pub(super) fn in_background<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let outcome = std::thread::scope(|scope| scope.spawn(work).join());
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Batches have come since the last tick. A lower priority leaves them the processor, and resting for
/// `rest` times as long as the work took spares what no priority covers: the disk, and work in the kernel.
fn make_way(rest: f32) {
    if !HAS_MADE_WAY.replace(true) {
        // Elsewhere a priority is the whole process's.
        #[cfg(target_os = "linux")]
        let _ = rustix::process::getpriority_process(None)
            .and_then(|own| rustix::process::setpriority_process(None, own.max(NICENESS)));
    }
    LAST_TICK
        .get()
        .inspect(|last| std::thread::sleep(last.elapsed().min(LONGEST_SLEEP).mul_f32(rest)));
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
    // Beside batches it takes an eighth of the cores, and a quarter of those that they cannot use.
    let cores = emberkv_api::parallel::cores();
    let share = cores as f32 / 8.0 + cores.saturating_sub(store.threads) as f32 / 4.0;
    let rest = (store.threads as f32 / share - 1.0).clamp(0.0, LONGEST_REST);
    move |records| {
        URGENCY.set(Urgency::Pass);
        if store.is_in_use.swap(false, Relaxed) {
            make_way(rest);
        }
        LAST_TICK.set(Some(Instant::now()));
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
