//! A list of runs, newest first, and the policy that keeps it short.

use std::ops::{Deref, Range};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use emberkv_api::Result;

use super::files::Files;
use super::merge::Merge;
use super::record::{Shape, TOMBSTONE};
use super::run::Run;
use super::run_file::{RunFile, RunRecord};
use super::writer::RunWriter;

/// So many neighbours of like size merge into one.
const FAN_IN: usize = 6;
/// From this many runs on, the smallest neighbours merge whatever their sizes.
const MANY_RUNS: usize = 16;
/// A stack that is not being searched merges this many at once.
const BULK_FAN_IN: usize = 24;
/// Each input of a merge takes a buffer.
const MOST_INPUTS: usize = 48;
/// Records for each live row at which everything is merged.
const WASTEFUL: f32 = 1.33;
/// Where the live keys are not known, the same for all runs beside the oldest, in bytes or records.
const WASTEFUL_BY_SIZE: f32 = 1.5;
/// The runs, and the waste, at which writers begin to be slowed and at which they have to merge.
const DEPTH_BEHIND: Range<f32> = 20.0..36.0;
const WASTE_BEHIND: Range<f32> = 2.5..4.5;

/// A run of either kind.
pub(crate) trait Stacked {
    fn file(&self) -> &RunFile;

    fn record(&self) -> RunRecord {
        self.file().record
    }

    fn records(&self) -> u64;

    /// The disk space that it keeps in use.
    fn bytes(&self) -> u64 {
        self.record().bytes
    }
}

/// Who wants to merge.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Merger {
    Background,
    /// It is kept waiting, so it takes on a whole stack only as a last resort.
    Writer,
}

/// Neighbours that one merge is to replace. Until it ends, others merge only newer runs.
pub(crate) struct Claim<R: Stacked> {
    pub runs: Vec<Arc<R>>,
    pub has_oldest: bool,
}

impl<R: Stacked> Drop for Claim<R> {
    fn drop(&mut self) {
        self.runs.iter().for_each(|run| run.file().is_claimed.store(false, SeqCst));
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
        let start = start.expect("only the holder of its claim removes a run");
        *self = self[..start]
            .iter()
            .chain(&merged)
            .chain(&self[start + inputs.len()..])
            .cloned()
            .collect();
    }

    /// Puts `others` in the place of the `count` oldest runs.
    pub fn replace_oldest(&mut self, count: usize, others: &Self) {
        *self = self[..self.len() - count].iter().chain(&**others).cloned().collect();
    }

    /// Records for each of the `live` rows.
    pub fn waste(&self, live: u64) -> f32 {
        self.records() as f32 / live.max(1) as f32
    }

    /// The size beside that of the oldest run.
    pub fn waste_by_size(&self) -> f32 {
        self.last().map_or(0.0, |oldest| self.bytes() as f32 / oldest.bytes() as f32)
    }

    /// How far merging has fallen behind: above 0 writers are slowed, and from 1 they have to merge.
    pub fn backlog(&self, waste: f32) -> f32 {
        let along =
            |value: f32, range: Range<f32>| (value - range.start) / (range.end - range.start);
        let waste = if self.len() >= FAN_IN { waste } else { 0.0 };
        along(self.len() as f32, DEPTH_BEHIND).max(along(waste, WASTE_BEHIND))
    }

    /// The runs to merge next in a stack that is not being searched, and so may be deep.
    pub fn due_in_bulk(&self) -> Option<Range<usize>> {
        let newest = self.first()?.records();
        let alike = self.iter().take_while(|run| run.records() <= 2 * newest).count();
        (alike >= BULK_FAN_IN).then_some(0..alike)
    }

    /// Claims the runs to merge next. The caller holds the lock on the stack.
    pub fn claim(&self, waste: f32, merger: Merger) -> Option<Claim<R>> {
        let limit = if merger == Merger::Writer { WASTE_BEHIND.end } else { WASTEFUL };
        self.claim_due(waste > limit, R::records)
    }

    /// The same where the live keys are not known.
    pub fn claim_by_size(&self, merger: Merger) -> Option<Claim<R>> {
        let (bytes, records) = (self.waste_by_size(), self.waste(self.last()?.records()));
        let is_wasteful = match merger {
            Merger::Background => bytes.max(records) > WASTEFUL_BY_SIZE,
            Merger::Writer => bytes > WASTE_BEHIND.end,
        };
        self.claim_due(is_wasteful, R::bytes)
    }

    fn claim_due(&self, is_wasteful: bool, size: fn(&R) -> u64) -> Option<Claim<R>> {
        let free = self.iter().take_while(|run| !run.file().is_claimed.load(SeqCst));
        let sizes = Vec::from_iter(free.map(|run| size(run)));
        let range = match is_wasteful && sizes.len() == self.len() && self.len() > 1 {
            true => self.len().saturating_sub(MOST_INPUTS)..self.len(),
            false => neighbours(&sizes)?,
        };
        self[range.clone()].iter().for_each(|run| run.file().is_claimed.store(true, SeqCst));
        Some(Claim { has_oldest: range.end == self.len(), runs: self[range].to_vec() })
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
