//! Spreads jobs over threads. The calling thread always takes part, and no thread outlives the
//! call, so this is safe after a fork.

use parking_lot::Mutex;

use crate::{Error, Result};

/// Jobs that any number of threads take from in turn, until all are done or one has failed.
pub struct Queue<I> {
    jobs: Mutex<std::iter::Enumerate<I>>,
    failure: Mutex<Option<(usize, Error)>>,
}

impl<I: Iterator> Queue<I> {
    /// A queue of `jobs`.
    pub fn new(jobs: I) -> Self {
        Self { jobs: Mutex::new(jobs.enumerate()), failure: Mutex::new(None) }
    }

    /// Runs jobs on this thread.
    pub fn work(&self, run: impl Fn(I::Item) -> Result<()>) {
        while self.failure.lock().is_none() {
            let Some((number, job)) = self.jobs.lock().next() else { break };
            if let Err(error) = run(job) {
                let mut failure = self.failure.lock();
                failure.take_if(|(other, _)| number < *other);
                failure.get_or_insert((number, error));
            }
        }
    }

    /// The error of the earliest job that failed.
    pub fn outcome(self) -> Result<()> {
        self.failure.into_inner().map_or(Ok(()), |(_, error)| Err(error))
    }
}

/// Runs long jobs on up to `threads` threads, and returns their results in order.
pub fn map<J, T: Send>(
    threads: usize,
    jobs: impl IntoIterator<Item = J, IntoIter: Send>,
    run: impl Fn(J) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let (jobs, results) = (jobs.into_iter(), Mutex::new(Vec::new()));
    let threads = threads.min(jobs.size_hint().1.unwrap_or(usize::MAX));
    let queue = Queue::new(jobs.enumerate());
    let work = || queue.work(|(at, job)| run(job).map(|value| results.lock().push((at, value))));
    std::thread::scope(|scope| {
        for _ in 1..threads {
            scope.spawn(work);
        }
        work();
    });
    queue.outcome()?;
    let mut results = results.into_inner();
    results.sort_unstable_by_key(|&(at, _)| at);
    Ok(results.into_iter().map(|(_, value)| value).collect())
}
