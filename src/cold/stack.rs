//! A list of runs, newest first, and the policy that keeps it short.

use std::ops::{Deref, Range};
use std::sync::Arc;

use emberkv_api::Result;

use super::files::Files;
use super::merge::Merge;
use super::record::{Shape, TOMBSTONE};
use super::run::Run;
use super::run_file::RunRecord;
use super::writer::RunWriter;

/// So many neighbours of like size merge into one.
const FAN_IN: usize = 6;
/// From this many runs on, the smallest neighbours merge whatever their sizes.
const MANY_RUNS: usize = 16;
/// From this many runs on, writers do the merging themselves.
const TOO_MANY_RUNS: usize = 24;
/// Each input of a merge takes a buffer.
const MOST_INPUTS: usize = 48;
/// Records per 100 live rows at which everything is merged, and at which writers have to help.
const WASTEFUL: u64 = 133;
const TOO_WASTEFUL: u64 = 300;

/// A run of either kind.
pub(crate) trait Stacked {
    fn record(&self) -> RunRecord;

    fn records(&self) -> u64;

    /// The disk space that it keeps in use.
    fn bytes(&self) -> u64 {
        self.record().bytes
    }
}

/// Cloning one is cheap, and gives a view that later changes do not reach.
pub(crate) struct Stack<R = Run>(Arc<[Arc<R>]>);

impl<R> Clone for Stack<R> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<R> Default for Stack<R> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<R> Deref for Stack<R> {
    type Target = [Arc<R>];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<R> FromIterator<Arc<R>> for Stack<R> {
    fn from_iter<I: IntoIterator<Item = Arc<R>>>(runs: I) -> Self {
        Self(runs.into_iter().collect())
    }
}

impl<R: Stacked> Stack<R> {
    pub fn catalogued(&self) -> Vec<RunRecord> {
        self.iter().map(|run| run.record()).collect()
    }

    pub fn bytes(&self) -> u64 {
        self.iter().map(|run| run.bytes()).sum()
    }

    pub fn records(&self) -> u64 {
        self.iter().map(|run| run.records()).sum()
    }

    pub fn push(&mut self, newest: Option<Arc<R>>) {
        *self = newest.iter().chain(&**self).cloned().collect();
    }

    /// Adds the runs of `other` that it lacks, underneath.
    pub fn include(&mut self, other: &Self) {
        let lacks = |run: &&Arc<R>| self.iter().all(|own| own.record().id != run.record().id);
        *self = self.iter().chain(other.iter().filter(lacks)).cloned().collect();
    }

    /// Puts `merged` in the place of `inputs`, over which newer runs may have been pushed.
    pub fn replace(&mut self, inputs: &[Arc<R>], merged: Option<Arc<R>>) {
        let start = self.iter().position(|run| Arc::ptr_eq(run, &inputs[0]));
        let start = start.expect("only the holder of the merge lock removes runs");
        *self = self[..start]
            .iter()
            .chain(&merged)
            .chain(&self[start + inputs.len()..])
            .cloned()
            .collect();
    }

    fn wastes(&self, live: Option<u64>, percent: u64) -> bool {
        self.len() > 1 && live.is_some_and(|live| self.records() * 100 > live * percent)
    }

    /// Whether merging has fallen so far behind that writers should wait for it.
    pub fn is_behind(&self, live: Option<u64>) -> bool {
        self.len() >= TOO_MANY_RUNS || self.len() >= FAN_IN && self.wastes(live, TOO_WASTEFUL)
    }

    /// The same, where the live keys are not known.
    pub fn is_behind_by_size(&self) -> bool {
        let is_wasteful = |oldest: &Arc<R>| self.bytes() * 100 > oldest.bytes() * TOO_WASTEFUL;
        self.len() >= TOO_MANY_RUNS || self.len() >= FAN_IN && self.last().is_some_and(is_wasteful)
    }

    /// The runs to merge next in a stack that is not being searched, and so may be deep.
    pub fn due_in_bulk(&self) -> Option<Range<usize>> {
        let newest = self.first()?.records();
        let alike = self.iter().take_while(|run| run.records() <= 2 * newest).count();
        (alike >= TOO_MANY_RUNS).then_some(0..alike)
    }

    /// The runs to merge next, given the number of `live` rows if that is known.
    pub fn due(&self, live: Option<u64>) -> Option<Range<usize>> {
        if self.wastes(live, WASTEFUL) {
            return Some(self.len().saturating_sub(MOST_INPUTS)..self.len());
        }
        neighbours(&self.iter().map(|run| run.records()).collect::<Vec<_>>())
    }

    /// The runs to merge next where the live keys are not known: all of them once the young ones
    /// come to half of the oldest, in bytes or in records.
    pub fn due_by_size(&self) -> Option<Range<usize>> {
        let oldest = self.last().filter(|_| self.len() > 1)?;
        if 2 * self.bytes() > 3 * oldest.bytes() || 2 * self.records() > 3 * oldest.records() {
            return Some(self.len().saturating_sub(MOST_INPUTS)..self.len());
        }
        neighbours(&self.iter().map(|run| run.bytes()).collect::<Vec<_>>())
    }
}

fn neighbours(sizes: &[u64]) -> Option<Range<usize>> {
    let alike = |start: usize| {
        let like_first = sizes[start..].iter().take_while(|&&size| size <= 2 * sizes[start]);
        start..start + like_first.take(MOST_INPUTS).count()
    };
    let windows = (0..=sizes.len().checked_sub(FAN_IN)?).map(|start| start..start + FAN_IN);
    let smallest = windows.min_by_key(|window| sizes[window.clone()].iter().sum::<u64>());
    // A large run is not rewritten just to take in a few small ones under it.
    let worthwhile = |range: &Range<usize>| {
        range.len() >= FAN_IN && sizes[range.clone()].iter().sum::<u64>() >= 3 * sizes[range.start]
    };
    (0..sizes.len()).map(alike).find(worthwhile).or(smallest.filter(|_| sizes.len() >= MANY_RUNS))
}

/// Merges `inputs` into one run. `carry_on` is asked now and then, and can stop it with an error.
pub(crate) fn merge_runs(
    inputs: &[Arc<Run>],
    keep_tombstones: bool,
    files: &Arc<Files>,
    shape: &Shape,
    carry_on: &dyn Fn() -> Result<()>,
) -> Result<Option<Arc<Run>>> {
    let (mut merge, mut writer) = (Merge::new(inputs, shape)?, RunWriter::new(Some(files), shape));
    crate::simd::dispatch(
        #[inline(always)]
        || {
            for count in 1u64.. {
                let Some(record) = merge.next()? else { break };
                if keep_tombstones || record.kind != TOMBSTONE {
                    writer.copy(record)?;
                }
                if count % (1 << 14) == 0 {
                    carry_on()?;
                }
            }
            Ok(writer.finish()?.0)
        },
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_history_of_flushes_leaves_few_runs_and_rewrites_little() {
        let histories: [fn(u64) -> u64; 4] =
            [|_| 1000, |n| 1 + n * n % 997, |n| 5000 - n, |n| if n % 2 == 0 { 1 } else { 100_000 }];
        for flush_size in histories {
            let (mut sizes, mut flushed, mut merged) = (Vec::new(), 0, 0);
            for n in 0..4000 {
                sizes.insert(0, flush_size(n));
                flushed += sizes[0];
                while let Some(range) = neighbours(&sizes) {
                    let sum: u64 = sizes[range.clone()].iter().sum();
                    sizes.splice(range, [sum]);
                    merged += sum;
                }
                assert!(sizes.len() < MANY_RUNS);
            }
            assert!(merged < 10 * flushed, "{merged} rewritten for {flushed}");
        }
    }
}
