//! A sixteenth of a row table: a hot tier over a stack of runs, behind one lock.
//!
//! Shards share nothing but the budget. A row that is not dirty in the hot tier equals its newest
//! record in the runs, as revised if that is a frozen one.

use std::sync::Arc;

use emberkv_api::Result;

use super::hash::sort_by_hash;
use crate::budget::{Charge, Sorting, Tenant};
use crate::cold::files::Files;
use crate::cold::{Lookup, Merger, Run, RunWriter, Shape, Stack, TOMBSTONE, merge_runs};
use crate::hot::{Entry, Handle, Hot, Place};
use crate::simd::dispatch;
use crate::sync::Mutex;
use crate::table::{Cold, Merged, Reviser};

/// How many keys ahead a bucket is prefetched.
const LOOKAHEAD: usize = 40;
/// Deleted keys are written to their journal once so many are waiting.
const MOST_WAITING_DELETES: usize = 8192;

pub(crate) struct Shard {
    pub state: Mutex<State>,
    pub shape: Shape,
    pub files: Arc<Files>,
    charge: Charge,
}

pub(crate) struct State {
    pub hot: Hot,
    pub cold: Cold,
    /// Whether any entry may be dirty.
    pub dirty: bool,
    /// Hashes on their way to `cold.deleted`.
    pub deleted: Vec<u64>,
    pub hits: u64,
    pub misses: u64,
}

/// A thread's buffers for resolving keys.
#[derive(Default)]
pub(crate) struct Scratch {
    /// The entry of each key of the piece that was last resolved.
    pub places: Vec<Place>,
    /// The hash and position of each key that had none.
    missed: Vec<(u64, u32)>,
    spare: Vec<(u64, u32)>,
    lookup: Lookup,
}

impl Shard {
    pub fn new(cold: Cold, shape: &Shape, files: &Arc<Files>) -> Arc<Self> {
        let hot = Hot::new(&shape.widths());
        let state = State { hot, cold, dirty: false, deleted: Vec::new(), hits: 0, misses: 0 };
        let shard = Arc::new(Self {
            state: Mutex::new(state),
            shape: shape.clone(),
            files: Arc::clone(files),
            charge: Charge::new(&files.budget),
        });
        files.budget.enrol(Arc::<Self>::downgrade(&shard));
        shard
    }

    /// Gives each key an entry in the hot tier, and notes its place. Returns whether it evicted.
    #[inline(always)]
    pub fn resolve<T>(
        &self,
        state: &mut State,
        keys: &[(u64, T)],
        reviser: Option<&Reviser>,
        scratch: &mut Scratch,
    ) -> Result<bool> {
        let mut evicted = false;
        loop {
            probe(&mut state.hot, keys, scratch);
            let missing = scratch.missed.len();
            if missing == 0 || state.hot.has_room(missing) {
                break;
            }
            // Either way entries move, so the probing starts again.
            let budget = &self.files.budget;
            let turn = &mut *budget.turn_to_sort();
            if evicted {
                state.hot.grow(missing, &mut turn.others);
            } else if !state.hot.try_grow(missing, budget.free(), &mut turn.others) {
                self.evict(state, (budget.fair_size(state.hot.bytes()), missing), turn)?;
                evicted = true;
            }
        }
        state.hits += (keys.len() - scratch.missed.len()) as u64;
        if !scratch.missed.is_empty() {
            self.fetch(state, reviser, scratch)?;
        }
        Ok(evicted)
    }

    /// Reads the missed keys from the runs. One that has no row is remembered as absent.
    fn fetch(
        &self,
        state: &mut State,
        reviser: Option<&Reviser>,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let Scratch { places, missed, spare, lookup } = scratch;
        let State { hot, cold, .. } = state;
        sort_by_hash(missed, spare, |&(hash, _)| hash);
        let (entries, rows) = (hot.index.len(), hot.rows());
        dispatch(
            #[inline(always)]
            || -> Result<()> {
                lookup.clear();
                for repeats in missed.chunk_by(|a, b| a.0 == b.0) {
                    lookup.want(repeats[0].0, repeats[0].1);
                }
                let frozen = cold.frozen_runs();
                for (runs, under, reviser) in
                    [(&cold.rows[..], frozen, None), (frozen, &[], reviser)]
                {
                    lookup.search(
                        runs,
                        under,
                        &self.shape,
                        #[inline(always)]
                        |at, record| {
                            let mut handle = Handle::ABSENT;
                            if record.kind != TOMBSTONE {
                                handle = hot.take(record.kind);
                                self.shape.unpack(record.body, hot.row_mut(handle));
                                if reviser.is_some_and(|keep| !keep(hot.row_mut(handle))) {
                                    hot.release(std::mem::replace(&mut handle, Handle::ABSENT));
                                }
                            }
                            let entry = Entry { hash: record.hash, handle, hits: 1 };
                            places[at as usize] = hot.index.insert(entry);
                        },
                    )?;
                }
                for (hash, at) in lookup.not_found() {
                    let entry = Entry { hash, handle: Handle::ABSENT, hits: 1 };
                    places[at as usize] = hot.index.insert(entry);
                }
                Ok(())
            },
        )?;
        for pair in missed.windows(2).filter(|pair| pair[0].0 == pair[1].0) {
            places[pair[1].1 as usize] = places[pair[0].1 as usize];
        }
        let (entries, rows) = (hot.index.len() - entries, hot.rows() - rows);
        state.hits += (missed.len() - entries) as u64;
        state.misses += entries as u64;
        self.charge.record_misses(Hot::miss_cost(rows, entries - rows));
        Ok(())
    }

    /// Brings the bill and the journal of deletes up to date after work on the hot tier.
    #[inline]
    pub fn settle(&self, state: &mut State) -> Result<()> {
        self.charge.set(state.hot.bytes());
        if state.deleted.len() >= MOST_WAITING_DELETES {
            self.journal_deletes(state)
        } else {
            Ok(())
        }
    }

    /// `goal` is the bytes to live in, and the keys to make room for.
    fn evict(&self, state: &mut State, goal: (usize, usize), turn: &mut Sorting) -> Result<()> {
        let Sorting { dirty, others, spare, output } = turn;
        dispatch(
            #[inline(always)]
            || {
                let eviction =
                    state.hot.plan_eviction(goal, self.files.budget.policy, dirty, others);
                sort_by_hash(dirty, spare, |entry| entry.hash);
                self.write_out(state, dirty, output)?;
                state.hot.evict(eviction);
                self.settle(state)
            },
        )
    }

    /// Writes the sorted `entries` as a new run.
    #[inline(always)]
    fn write_out(&self, state: &mut State, entries: &[Entry], output: &mut Vec<u8>) -> Result<()> {
        let mut rows = RunWriter::new(Some(&self.files), &self.shape).through(output);
        for (at, &Entry { hash, handle, .. }) in entries.iter().enumerate() {
            if let Some(later) = entries.get(at + LOOKAHEAD) {
                state.hot.prefetch_row(later.handle);
            }
            match handle.kind() {
                TOMBSTONE if state.cold.rows.is_empty() && state.cold.frozen.is_none() => {}
                TOMBSTONE => rows.tombstone(hash)?,
                kind => rows.row(hash, kind, state.hot.row(handle))?,
            }
        }
        let (rows, _) = rows.finish()?;
        if let Some(changed) = &mut state.cold.changed {
            changed.push(self.journal_run(entries.iter().map(|entry| entry.hash))?);
        }
        state.cold.rows.push(rows);
        Ok(())
    }

    fn journal_run(&self, hashes: impl Iterator<Item = u64>) -> Result<Option<Arc<Run>>> {
        let mut writer = RunWriter::new(Some(&self.files), &self.shape);
        hashes.into_iter().try_for_each(|hash| writer.tombstone(hash))?;
        Ok(writer.finish()?.0)
    }

    fn journal_deletes(&self, state: &mut State) -> Result<()> {
        if let Some(journal) = &mut state.cold.deleted {
            state.deleted.sort_unstable();
            state.deleted.dedup();
            journal.push(self.journal_run(state.deleted.iter().copied())?);
        }
        state.deleted = Vec::new();
        Ok(())
    }

    /// Writes out every change, and returns the runs that now hold the whole shard.
    pub fn flush(&self) -> Result<Cold> {
        let state = &mut *self.state.lock();
        if state.dirty {
            let Sorting { dirty, others, output, .. } = &mut *self.files.budget.turn_to_sort();
            dispatch(
                #[inline(always)]
                || {
                    state.hot.list_dirty(dirty);
                    sort_by_hash(dirty, others, |entry| entry.hash);
                    self.write_out(state, dirty, output)
                },
            )?;
            self.journal_deletes(state)?;
            state.hot.index.for_each_handle(|handle| *handle = handle.dirty(false));
            state.dirty = false;
        }
        Ok(state.cold.clone())
    }

    /// Makes the shard hold `cold` and nothing else.
    pub fn reset(&self, cold: Cold) {
        let state = &mut *self.state.lock();
        (state.hot, state.cold) = (Hot::new(&self.shape.widths()), cold);
        (state.dirty, state.deleted) = (false, Vec::new());
        self.charge.set(0);
    }
}

impl Merged for Shard {
    fn backlog(&self) -> f32 {
        let state = self.state.lock();
        state.cold.with_waste().map(|(stack, waste)| stack.backlog(waste)).fold(0.0, f32::max)
    }

    fn merge(&self, merger: Merger, carry_on: &dyn Fn() -> Result<()>) -> Result<bool> {
        let state = self.state.lock();
        let claim = |(which, (stack, waste)): (usize, (&Stack, f32))| {
            Some((which, stack.claim(waste, merger)?))
        };
        let Some((which, claim)) = state.cold.with_waste().enumerate().find_map(claim) else {
            return Ok(false);
        };
        // A journal needs every key. Among rows, one is needed while an older run exists.
        let keep_tombstones = which > 0 || !claim.has_oldest || state.cold.frozen.is_some();
        drop(state);
        let merged = merge_runs(&claim.runs, keep_tombstones, &self.files, &self.shape, carry_on)?;
        // A merge that found nothing to drop is of new rows, which are there to stay.
        let is_all_new = |run: &&Arc<Run>| {
            run.records == claim.runs.iter().map(|input| input.records).sum::<u64>()
        };
        merged.iter().filter(is_all_new).for_each(|run| run.file.start_sync());
        let mut state = self.state.lock();
        state.cold.unfrozen_mut().nth(which).expect("the same stack").replace(&claim.runs, merged);
        // Deleting the inputs takes time, and nobody should wait for it.
        drop(state);
        Ok(true)
    }
}

impl Cold {
    /// Each stack that may be merged, with its waste if that is known.
    fn with_waste(&self) -> impl Iterator<Item = (&Stack, f32)> {
        self.unfrozen().zip([self.rows.waste(self.len), 0.0, 0.0, 0.0])
    }
}

#[inline(always)]
fn probe<T>(hot: &mut Hot, keys: &[(u64, T)], scratch: &mut Scratch) {
    scratch.missed.clear();
    scratch.places.resize(keys.len(), Place::default());
    keys.iter().take(LOOKAHEAD).for_each(|(hash, _)| hot.index.prefetch(*hash));
    for (at, ((hash, _), place)) in keys.iter().zip(&mut scratch.places).enumerate() {
        if let Some((later, _)) = keys.get(at + LOOKAHEAD) {
            hot.index.prefetch(*later);
        }
        match hot.index.hit(*hash) {
            Some(found) => *place = found,
            None => scratch.missed.push((*hash, at as u32)),
        }
    }
}

impl Tenant for Shard {
    fn charge(&self) -> &Charge {
        &self.charge
    }

    fn shed(&self, bytes: usize) -> Result<()> {
        let state = &mut *self.state.lock();
        let goal = (state.hot.bytes().saturating_sub(bytes), 0);
        self.evict(state, goal, &mut self.files.budget.turn_to_sort())
    }
}
