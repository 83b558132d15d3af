//! What each kind of batch does to a key, once it has an entry in the hot tier.

use std::collections::HashMap;
use std::sync::OnceLock;

use emberkv_api::{Clock, Push, RowAccessor, Rows, words};

use super::batch::Operation;
use super::hash::Salt;
use super::shard::State;
use crate::cold::Shape;
use crate::hot::{Handle, Place};
use crate::region::prefetch_row;

#[inline(always)]
fn create<A: RowAccessor>(accessor: &A, state: &mut State, key: u64, clock: Clock) -> Handle {
    let handle = state.hot.take(1);
    let row = state.hot.row_mut(handle);
    words::clear(row);
    accessor.create(key, row, clock);
    state.cold.len += 1;
    handle
}

#[inline(always)]
fn store(state: &mut State, place: Place, handle: Handle) {
    *state.hot.index.handle(place) = handle.dirty(true);
    state.dirty = true;
}

pub(super) struct Pulling<'a, A> {
    pub accessor: &'a A,
    pub salt: Salt,
    pub clock: Clock,
    pub creates: bool,
}

impl<'a, A: RowAccessor> Operation for Pulling<'a, A> {
    type Item = &'a mut [f32];

    #[inline(always)]
    fn prefetch(&self, out: &Self::Item) {
        prefetch_row(out, 0, out.len());
    }

    #[inline(always)]
    fn apply(&self, state: &mut State, hash: u64, place: Place, out: &mut Self::Item) {
        let mut handle = *state.hot.index.handle(place);
        if handle.kind() == 0 {
            if !self.creates {
                return self.accessor.select_missing(self.salt.key(hash), out);
            }
            handle = create(self.accessor, state, self.salt.key(hash), self.clock);
            store(state, place, handle);
        }
        self.accessor.select(state.hot.row(handle), self.clock, out);
    }
}

pub(super) struct Pushing<'a, A> {
    pub accessor: &'a A,
    pub keys: &'a [u64],
    pub values: &'a [f32],
    pub width: usize,
    pub salt: Salt,
    pub clock: Clock,
    pub batch: u64,
    pub kinds: usize,
    pub repeats: OnceLock<Vec<u32>>,
}

impl<A> Pushing<'_, A> {
    fn repeat(&self, position: usize) -> u32 {
        let count = || {
            let mut seen = HashMap::with_capacity(self.keys.len());
            self.keys
                .iter()
                .map(|key| *seen.entry(key).and_modify(|n| *n += 1).or_insert(0))
                .collect()
        };
        self.repeats.get_or_init(count)[position]
    }
}

impl<A: RowAccessor> Operation for Pushing<'_, A> {
    /// The key's position in the batch.
    type Item = usize;

    #[inline(always)]
    fn prefetch(&self, position: &usize) {
        prefetch_row(self.values, position * self.width, self.width);
    }

    #[inline(always)]
    fn apply(&self, state: &mut State, hash: u64, place: Place, &mut position: &mut usize) {
        let (key, repeat) = (self.salt.key(hash), || self.repeat(position));
        let values = &self.values[position * self.width..][..self.width];
        let push = Push::new(key, values, self.clock, self.batch, &repeat);
        let mut handle = *state.hot.index.handle(place);
        if handle.kind() == 0 {
            if !self.accessor.admit(&push) {
                return;
            }
            handle = create(self.accessor, state, key, self.clock);
        }
        if self.accessor.update(state.hot.row_mut(handle), &push) {
            assert!(handle.kind() < self.kinds, "the accessor widened a row past its last width");
            handle = state.hot.widen(handle);
            self.accessor.widen(key, state.hot.row_mut(handle));
        }
        store(state, place, handle);
    }
}

/// Notes for each key whether it had a row.
pub(super) struct Deleting<'a>(pub std::marker::PhantomData<&'a ()>);

impl<'a> Operation for Deleting<'a> {
    type Item = &'a mut bool;

    fn apply(&self, state: &mut State, hash: u64, place: Place, existed: &mut Self::Item) {
        let handle = *state.hot.index.handle(place);
        if handle.kind() != 0 {
            state.hot.release(handle);
            state.cold.len -= 1;
            if state.cold.deleted.is_some() {
                state.deleted.push(hash);
            }
            store(state, place, Handle::ABSENT);
            **existed = true;
        }
    }
}

pub(super) struct Decoding<'a, A> {
    pub accessor: &'a A,
    pub clock: Clock,
}

impl<'a, A: RowAccessor> Operation for Decoding<'a, A> {
    type Item = &'a mut Option<Vec<f32>>;

    fn apply(&self, state: &mut State, _hash: u64, place: Place, out: &mut Self::Item) {
        let handle = *state.hot.index.handle(place);
        if handle.kind() != 0 {
            self.accessor.decode(state.hot.row(handle), self.clock, out.insert(Vec::new()));
        }
    }
}

/// Replaces whole rows.
pub(super) struct Setting<'a> {
    pub shape: &'a Shape,
    pub rows: Rows,
}

impl Operation for Setting<'_> {
    /// The key's position in the batch.
    type Item = usize;

    fn apply(&self, state: &mut State, _hash: u64, place: Place, position: &mut usize) {
        let (old, (_, row)) = (*state.hot.index.handle(place), self.rows.get(*position));
        if old.kind() == 0 {
            state.cold.len += 1;
        } else {
            state.hot.release(old);
        }
        let handle = state.hot.take(self.shape.kind_of(row.len()));
        state.hot.row_mut(handle).copy_from_slice(row);
        store(state, place, handle);
    }
}

/// Only brings rows into memory.
pub(super) struct Warming;

impl Operation for Warming {
    type Item = ();

    fn apply(&self, _state: &mut State, _hash: u64, _place: Place, (): &mut ()) {}
}
