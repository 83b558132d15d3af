//! Threads that help with batches. The calling thread always takes part.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use emberkv_api::parallel::Queue;
pub(crate) use emberkv_api::parallel::map;
use emberkv_api::{Error, Result};

/// Threads that stand by to help with batches, which are too short to start a thread for.
pub(crate) struct Helpers {
    pool: Option<rayon::ThreadPool>,
    /// The threads at work on batches, callers included.
    busy: AtomicUsize,
}

impl Helpers {
    /// Helpers that bring one caller up to `threads`.
    pub fn new(threads: usize) -> Result<Self> {
        let builder = rayon::ThreadPoolBuilder::new().thread_name(|n| format!("emberkv-{n}"));
        let pool = (threads > 1).then(|| builder.num_threads(threads - 1).build()).transpose();
        let refused = |cause| Error::bad_input(format!("cannot start {threads} threads: {cause}"));
        Ok(Self { pool: pool.map_err(refused)?, busy: AtomicUsize::new(0) })
    }

    /// Runs `jobs` with up to `wanted` helpers, fewer if other callers are using the cores.
    pub fn run<J: Send>(
        &self,
        wanted: usize,
        jobs: impl Iterator<Item = J> + Send,
        run: impl Fn(J) -> Result<()> + Sync,
    ) -> Result<()> {
        let Some(pool) = self.pool.as_ref().filter(|_| wanted > 0) else {
            return jobs.into_iter().try_for_each(run);
        };
        let helpers =
            wanted.min(pool.current_num_threads().saturating_sub(self.busy.load(Relaxed)));
        let queue = Queue::new(jobs);
        self.busy.fetch_add(1 + helpers, Relaxed);
        pool.in_place_scope(|scope| {
            (0..helpers).for_each(|_| scope.spawn(|_| queue.work(&run)));
            queue.work(&run);
        });
        self.busy.fetch_sub(1 + helpers, Relaxed);
        queue.outcome()
    }
}
