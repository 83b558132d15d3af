//! Works through a batch: splits it by shard, makes its rows hot and applies an operation to each.
//!
//! The keys of one shard stay in batch order, so threads and budgets cannot change a result.

use std::cell::Cell;
use std::sync::OnceLock;

use emberkv_api::Result;

use super::hash::{SHARDS, shard_of};
use super::shard::{Scratch, Shard, State};
use crate::budget::Tenant;
use crate::hot::Place;
use crate::simd::dispatch;
use crate::store::Shared;
use crate::table::{Core, Reviser};

/// A larger batch is split by shard in parts of this many keys, which bounds the buffers.
const KEYS_AT_ONCE: usize = 1 << 16;
/// Waking a helper takes about as long as this many keys that are all in memory.
const KEYS_PER_HELPER: usize = 2048;
/// How many keys ahead a row is prefetched.
const LOOKAHEAD: usize = 20;

thread_local! {
    static SCRATCH: Cell<Scratch> = Cell::default();
}

/// What a batch does to each of its keys.
pub(super) trait Operation: Sync {
    /// What comes with each key.
    type Item: Send;

    fn prefetch(&self, _item: &Self::Item) {}

    fn apply(&self, state: &mut State, hash: u64, place: Place, item: &mut Self::Item);
}

/// Returns whether a shard had to evict.
pub(super) fn run<O: Operation>(
    store: &Shared,
    table: &Core,
    keys: &[u64],
    mut items: impl Iterator<Item = O::Item>,
    operation: &O,
    reviser: Option<&Reviser>,
) -> Result<bool> {
    let evicted = OnceLock::new();
    // The rows of one piece must fit in a small part of a shard's memory.
    let piece = (store.budget.total() / 128 / (16 + 4 * table.shape.widest())).clamp(1, 4096);
    for keys in keys.chunks(KEYS_AT_ONCE) {
        let expected = if keys.len() < 64 { 0 } else { keys.len() / (SHARDS / 2) };
        let mut by_shard: [Vec<_>; SHARDS] = std::array::from_fn(|_| Vec::with_capacity(expected));
        for (&key, item) in keys.iter().zip(&mut items) {
            let hash = table.salt.hash(key);
            by_shard[shard_of(hash)].push((hash, item));
        }
        // Callers start at different shards, so that they do not queue up behind each other.
        let first = shard_of(table.salt.hash(keys[keys.len() / 2]));
        by_shard.rotate_left(first);
        let shards = table.shards[first..].iter().chain(&table.shards);
        let jobs = shards.zip(&mut by_shard).filter(|(_, keys)| !keys.is_empty());
        store.helpers.run(keys.len() / KEYS_PER_HELPER, jobs, |(shard, keys)| {
            for keys in keys.chunks_mut(piece) {
                if run_piece(shard, keys, operation, reviser)? {
                    let _ = evicted.set(());
                    store.budget.rebalance(Some(shard.charge()))?;
                } else if store.budget.overdraft() > 0 {
                    let _ = evicted.set(());
                    store.budget.rebalance(None)?;
                }
            }
            Ok(())
        })?;
        if evicted.get().is_some() && keys.len() == KEYS_AT_ONCE {
            // A very large batch must not pile up runs.
            store.catch_up(table, 1.0)?;
        }
    }
    Ok(evicted.get().is_some())
}

fn run_piece<O: Operation>(
    shard: &Shard,
    keys: &mut [(u64, O::Item)],
    operation: &O,
    reviser: Option<&Reviser>,
) -> Result<bool> {
    SCRATCH.with(|cell| {
        let (mut scratch, state) = (cell.take(), &mut *shard.state.lock());
        let evicted = dispatch(
            #[inline(always)]
            || {
                let evicted = shard.resolve(state, keys, reviser, &mut scratch)?;
                let places = &scratch.places[..keys.len()];
                for ahead in 0..keys.len() + LOOKAHEAD {
                    if let Some(&place) = places.get(ahead) {
                        let handle = *state.hot.index.handle(place);
                        state.hot.prefetch_row(handle);
                        operation.prefetch(&keys[ahead].1);
                    }
                    if let Some(at) = ahead.checked_sub(LOOKAHEAD) {
                        let (hash, item) = &mut keys[at];
                        operation.apply(state, *hash, places[at], item);
                    }
                }
                Ok(evicted)
            },
        );
        cell.set(scratch);
        shard.settle(state).and(evicted)
    })
}
