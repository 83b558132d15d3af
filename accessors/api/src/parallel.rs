//! Spreads jobs over threads. No thread outlives the call, so this is safe after a fork.

use std::sync::{OnceLock, mpsc};

use parking_lot::Mutex;

use crate::{Error, Result};

/// How many threads the process can run at once. Asking the system takes tens of microseconds.
pub fn cores() -> usize {
    static CORES: OnceLock<usize> = OnceLock::new();
    *CORES.get_or_init(|| std::thread::available_parallelism().map_or(1, usize::from))
}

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

/// Runs long jobs on up to `threads` threads, this one among them, and returns their results in order.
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

/// Runs jobs on up to `threads` others, while this thread gives `take` their results in order. Only
/// about two results for each thread are held at a time.
pub fn stream<J: Send, T: Send>(
    threads: usize,
    jobs: impl IntoIterator<Item = J, IntoIter: Send>,
    run: impl Fn(J) -> Result<T> + Sync,
    mut take: impl FnMut(T) -> Result<()>,
) -> Result<()> {
    let mut jobs = jobs.into_iter().fuse();
    let first = Vec::from_iter(jobs.by_ref().take(threads));
    let (threads, mut jobs) = (first.len(), first.into_iter().chain(jobs));
    if threads < 2 {
        return jobs.try_for_each(|job| take(run(job)?));
    }
    let (jobs, run) = (&Mutex::new(jobs), &run);
    std::thread::scope(|scope| {
        let (promise, promised) = mpsc::sync_channel(2 * threads);
        for promise in std::iter::repeat_n(promise, threads) {
            scope.spawn(move || {
                // A result gets its place in the line under the lock that its job is taken under.
                let next = || {
                    let (mut jobs, (give, result)) = (jobs.lock(), mpsc::sync_channel(1));
                    jobs.next().filter(|_| promise.send(result).is_ok()).map(|job| (job, give))
                };
                while let Some((job, give)) = next() {
                    let _ = give.send(run(job));
                }
            });
        }
        // A result is missing only after a panic, which the scope passes on.
        promised
            .into_iter()
            .map_while(|result| result.recv().ok())
            .try_for_each(|value| take(value?))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_keeps_its_order_and_stops_at_the_first_error() {
        for threads in [0, 1, 2, 7] {
            let (mut taken, started) = (Vec::new(), Mutex::new(0));
            let run = |job: u64| {
                *started.lock() += 1;
                std::thread::sleep(std::time::Duration::from_micros(job * 37 % 200));
                if job < 100 { Ok(job) } else { Err(Error::bad_input(job)) }
            };
            let keep = |job| {
                taken.push(job);
                Ok(())
            };
            let outcome = stream(threads, 0.., run, keep);
            assert!(outcome.is_err_and(|error| error.to_string() == "100"));
            assert_eq!(taken, Vec::from_iter(0..100));
            assert!(*started.lock() <= 102 + 3 * threads);
        }
    }
}
