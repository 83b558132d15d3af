//! Encoding a whole input on several threads, within a memory budget.
//!
//! Each thread summarises the pieces that it takes, and keeps their staged cells while those fit. If they
//! do not, the input is read again to be applied.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use emberkv_api::{Buffer, Error, Result, parallel};
use emberkv_matrix::Matrix;
use parking_lot::Mutex;

use super::emit::{Ids, Staged};
use super::encoder::Learnt;
use super::spec::Coding;
use super::summary::ColumnSummary;
use super::{Encoder, Plan, Spec};
use crate::frame::Names;
use crate::{Frame, Input, Reader};

/// Staged cells lie in buffers that grow to this size, which gets them huge pages.
const LARGEST_ARENA: usize = 8 << 20;
/// What one more thread holds in pieces and their results.
const MEMORY_PER_THREAD: usize = 8 << 20;

/// What an encoding may use, and what it is to make.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Work {
    /// The most threads.
    pub threads: usize,
    /// The bytes that it may hold, apart from distinct tokens and from a matrix that is returned whole.
    pub memory: usize,
    /// Whether the matrix is sparse. By default it is if dummycoding leaves most cells 0.
    pub sparse: Option<bool>,
}

impl Default for Work {
    fn default() -> Self {
        Self { threads: emberkv_api::parallel::cores(), memory: usize::MAX, sparse: None }
    }
}

impl Work {
    fn threads(&self) -> usize {
        self.threads.clamp(1, 2 + self.memory / MEMORY_PER_THREAD)
    }
}

/// One thread's share of a reading.
#[derive(Default)]
struct Worker {
    summaries: Vec<ColumnSummary>,
    arenas: Vec<Buffer>,
    /// The cells in use in the last arena.
    used: usize,
    /// For each piece, its number, arena, first cell and rows.
    pieces: Vec<[usize; 4]>,
    /// For each column, the code of each of its tokens.
    codes: Vec<Vec<u32>>,
}

/// An input on its way to becoming a matrix.
pub struct Encoding {
    input: Input,
    encoder: Encoder,
    work: Work,
    /// The columns that were learnt, and their staged cells if those were kept.
    cols: Vec<usize>,
    workers: Option<Vec<Worker>>,
}

impl Worker {
    fn room_for(&mut self, cells: usize, left: &AtomicUsize) -> Result<bool> {
        let last = self.arenas.last().map_or(0, |arena| arena.len());
        if self.arenas.is_empty() || 8 * (self.used + cells) > last {
            let bytes = (4 * last).min(LARGEST_ARENA).max(8 * cells);
            let has_room =
                left.try_update(Relaxed, Relaxed, |left| left.checked_sub(bytes)).is_ok();
            if !has_room {
                left.store(0, Relaxed);
                (self.arenas, self.pieces) = Default::default();
            }
            self.arenas.push(Buffer::new(if has_room { bytes } else { 8 * cells })?);
            self.used = 0;
        }
        Ok(left.load(Relaxed) > 0)
    }
}

impl Encoding {
    /// Reads `input` and learns what `spec` asks for.
    pub fn learn(input: &Input, spec: &Spec, work: Work) -> Result<Self> {
        let (input, plan) = Self::plan(input, spec)?;
        Self::learn_columns(input, plan.clone(), (0..plan.cols()).collect(), work)
    }

    /// What `spec` asks of `input`, and the input as it must then be read.
    pub fn plan(input: &Input, spec: &Spec) -> Result<(Input, Plan)> {
        let input = if spec.has_names() { input.clone().with_header() } else { input.clone() };
        let plan = spec.plan(input.open()?.head()).map_err(|cause| input.blame(cause))?;
        Ok((input, plan))
    }

    /// Learns only some columns. Then only [`Self::staged`] and those columns' metadata mean anything.
    pub fn learn_columns(
        input: Input,
        mut plan: Plan,
        cols: Vec<usize>,
        work: Work,
    ) -> Result<Self> {
        let mut is_wanted = vec![false; plan.cols()];
        cols.iter().for_each(|&col| is_wanted[col] = true);
        plan.steps
            .iter_mut()
            .zip(is_wanted)
            .filter(|(_, is_wanted)| !is_wanted)
            .for_each(|(step, _)| *step = Default::default());
        let mut learnt: Vec<_> = (0..plan.cols()).map(|_| Learnt::default()).collect();
        let (mut open, mut workers) =
            (Vec::from_iter(cols.iter().map(|&col| (col, ColumnSummary::default()))), None);
        // Only quantiles that do not fit in memory take more than one reading.
        for reading in 0.. {
            let (mut done, is_kept) = summarise(
                input.open()?,
                &plan,
                &open,
                work,
                if reading == 0 { work.memory / 2 } else { 0 },
            )?;
            let mut summaries: Vec<_> = done
                .iter_mut()
                .map(|worker| std::mem::take(&mut worker.summaries).into_iter())
                .collect();
            let by_column = Vec::from_iter(open.drain(..).map(|(col, _)| {
                (col, Vec::from_iter(summaries.iter_mut().filter_map(Iterator::next)))
            }));
            let merged = parallel::map(done.len(), by_column, |(col, summaries)| {
                Ok((col, merge(summaries, &plan, col)))
            })?;
            done.iter_mut().for_each(|worker| worker.codes.resize(plan.cols(), Vec::new()));
            for (col, outcome) in merged {
                match outcome {
                    Ok((found, codes)) => {
                        done.iter_mut()
                            .zip(codes)
                            .for_each(|(worker, codes)| worker.codes[col] = codes);
                        learnt[col] = found;
                    }
                    Err(again) => open.push((col, *again)),
                }
            }
            workers = workers.or(is_kept.then_some(done));
            if open.is_empty() {
                break;
            }
        }
        let encoder = Encoder::of(plan, learnt).map_err(|cause| input.blame(cause))?;
        Ok(Self { input, encoder, work, cols, workers })
    }

    /// Applies `encoder` to `input`, and learns nothing. If both have names, columns are found by name.
    pub fn apply(input: &Input, encoder: &Encoder, work: Work) -> Self {
        Self {
            input: input.clone(),
            encoder: encoder.clone(),
            work,
            cols: (0..encoder.plan.cols()).collect(),
            workers: None,
        }
    }

    /// The same with the encoder that `spec` and a metadata frame describe.
    pub fn with_metadata(input: &Input, spec: &Spec, metadata: &Frame, work: Work) -> Result<Self> {
        let input = if spec.has_names() { input.clone().with_header() } else { input.clone() };
        let encoder = Encoder::new(spec, metadata, input.open()?.head())
            .map_err(|cause| input.blame(cause))?;
        Ok(Self::apply(&input, &encoder, work))
    }

    /// What has been learnt.
    pub fn encoder(&self) -> &Encoder {
        &self.encoder
    }

    /// The pieces that were kept, in order.
    fn kept(&self) -> Option<Vec<Staged<'_>>> {
        let mut places: Vec<_> = self
            .workers
            .as_ref()?
            .iter()
            .flat_map(|worker| worker.pieces.iter().map(move |&place| (place, worker)))
            .collect();
        places.sort_unstable_by_key(|&([number, ..], _)| number);
        let cols = 0..self.cols.len();
        Some(Vec::from_iter(places.into_iter().map(|([_, arena, start, rows], worker)| {
            let cells: &[f64] = &bytemuck::cast_slice(&worker.arenas[arena])[start..];
            let columns = cols.clone().map(|at| cells[at * rows..][..rows].into()).collect();
            self.encoder.staged(rows, cols.clone(), columns, Ids::Foreign(&worker.codes))
        })))
    }

    /// Starts reading the input again, and finds each column in it.
    fn reopen(&self) -> Result<(Reader, Vec<usize>)> {
        let (reader, fields) = (self.input.open()?, &self.encoder.plan.fields);
        let (head, named) = (reader.head(), self.encoder.head()?.has_names());
        let places = if named
            && head.has_names()
            && head
                .fields
                .iter()
                .map(|field| &field.name)
                .ne(fields.iter().map(|field| &field.name))
        {
            let names = Names::of(&head.fields);
            fields.iter().map(|field| names.find(&field.name)).collect()
        } else if head.columns.len() == fields.len() {
            Ok((0..fields.len()).collect())
        } else {
            Err(Error::bad_input(format!(
                "the frame has {} columns, and the encoder has {}",
                head.columns.len(),
                fields.len()
            )))
        };
        Ok((reader, places.map_err(|cause| self.input.blame(cause))?))
    }

    /// The whole matrix.
    pub fn matrix(&self) -> Result<Matrix> {
        let (cols, threads) = (0..self.cols.len(), self.work.threads());
        if let (None, Input::Frame(frame)) = (&self.workers, &self.input)
            && !self.work.sparse.unwrap_or_else(|| self.encoder.is_sparse())
            && !self.encoder.omits()
        {
            return self.encoder.emit_directly(frame, &self.reopen()?.1, threads);
        }
        let read = || {
            let (reader, places) = self.reopen()?;
            reader.collect(threads, |_, chunk| {
                self.encoder.stage(&chunk, cols.clone(), |col| places[col])
            })
        };
        self.encoder.emit(&self.kept().map_or_else(read, Ok)?, cols, self.work.sparse, threads)
    }

    /// Gives `take` the matrix a few rows at a time.
    pub fn for_each_block(&self, mut take: impl FnMut(Matrix) -> Result<()>) -> Result<()> {
        let emit = |staged| self.encoder.emit(&[staged], 0..self.cols.len(), self.work.sparse, 1);
        if let Some(pieces) = self.kept() {
            return pieces.into_iter().try_for_each(|piece| take(emit(piece)?));
        }
        let (reader, places) = self.reopen()?;
        reader.stream(
            self.work.threads(),
            |_, chunk| emit(self.encoder.stage(&chunk, 0..places.len(), |col| places[col])?),
            take,
        )
    }

    /// Each learnt column, as [`Encoder::assemble`] takes it. It needs [`Work::memory`] to have no limit.
    pub fn staged(&self) -> Result<Vec<Matrix>> {
        let pieces =
            self.kept().ok_or_else(|| Error::bad_input("the staged columns were not kept"))?;
        parallel::map(self.work.threads(), self.cols.iter().enumerate(), |(at, &col)| {
            Matrix::dense_with(pieces.iter().map(|piece| piece.rows).sum(), 1, |mut out| {
                for piece in &pieces {
                    let codes = self.encoder.codes_of(piece, col);
                    for (out, &value) in out
                        .split_off_mut(..piece.rows)
                        .unwrap_or_default()
                        .iter_mut()
                        .zip(&*piece.columns[at])
                    {
                        *out = codes
                            .filter(|_| !value.is_nan())
                            .map_or(value, |codes| codes[value as usize].into());
                    }
                }
                Ok(())
            })
        })
    }
}

/// Reads the columns in `blanks` once. Returns the workers, and whether their cells fitted in `keep` bytes.
fn summarise(
    reader: Reader,
    plan: &Plan,
    blanks: &[(usize, ColumnSummary)],
    work: Work,
    keep: usize,
) -> Result<(Vec<Worker>, bool)> {
    let new = || Worker {
        summaries: blanks.iter().map(|(_, blank)| blank.clone()).collect(),
        ..Worker::default()
    };
    let (idle, left) = (Mutex::new(Vec::new()), AtomicUsize::new(keep));
    let by_height =
        plan.steps.iter().filter(|step| matches!(step.coding, Coding::EquiHeight(_))).count();
    // A key takes up to 64 bytes while they are sorted, and all of them get a quarter of the memory.
    let room = (work.memory / 256 / work.threads() / by_height.max(1)).max(1024);
    reader.collect(work.threads(), |number, chunk| {
        // Pieces may start out of turn, and a worker has to meet its own in order.
        let mut all = idle.lock();
        let free = all.iter().position(|(last, _)| *last < number);
        let mut worker = free.map_or_else(new, |at| all.swap_remove(at).1);
        drop(all);
        let (rows, cells) = (chunk.len(), chunk.len() * blanks.len());
        let is_kept = worker.room_for(cells, &left)?;
        let Worker { summaries, arenas, used, pieces, .. } = &mut worker;
        pieces.extend(is_kept.then_some([number, arenas.len() - 1, *used, rows]));
        let out: &mut [f64] =
            &mut bytemuck::cast_slice_mut(arenas.last_mut().expect("room was made"))[*used..]
                [..cells];
        for ((summary, &(col, _)), out) in
            summaries.iter_mut().zip(blanks).zip(out.chunks_mut(rows.max(1)))
        {
            summary.add((&chunk, col, (number as u64) << 32), &plan.steps[col], room, out)?;
        }
        *used += if is_kept { cells } else { 0 };
        idle.lock().push((number, worker));
        Ok(())
    })?;
    Ok((idle.into_inner().into_iter().map(|(_, worker)| worker).collect(), left.into_inner() > 0))
}

/// What the workers' summaries of a column tell, and the codes of each worker's tokens.
fn merge(
    summaries: Vec<ColumnSummary>,
    plan: &Plan,
    col: usize,
) -> Result<(Learnt, Vec<Vec<u32>>), Box<ColumnSummary>> {
    let mut summaries = summaries.into_iter();
    let mut all = summaries.next().unwrap_or_default();
    let ids: Vec<_> = summaries.map(|other| all.merge(other)).collect();
    let learnt = all.learn(&plan.steps[col])?;
    let own = &learnt.tokens.codes;
    let others = ids
        .into_iter()
        .map(|ids| ids.into_iter().filter_map(|id| own.get(id as usize).copied()).collect());
    let codes = [own.clone()].into_iter().chain(others).collect();
    Ok((learnt, codes))
}
