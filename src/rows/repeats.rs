//! Folds the pushes of a batch into one for each key.

use emberkv_api::{RowAccessor, words};

use super::hash::Salt;
use crate::simd::dispatch;

/// The distinct keys in order of first appearance, and their merged pushes.
pub(crate) fn merge<A: RowAccessor>(
    accessor: &A,
    keys: &[u64],
    values: &[f32],
) -> (Vec<u64>, Vec<f32>) {
    let width = accessor.push_width();
    dispatch(
        #[inline(always)]
        || {
            let (distinct, places) = number(keys);
            let mut merged = vec![0.0; distinct.len() * width];
            // Whether a key is new is unpredictable, so a block's firsts are sorted from its repeats.
            let mut seen = 0;
            for (places, values) in places.chunks(64).zip(values.chunks(64 * width)) {
                let mut firsts = 0u64;
                for (at, &place) in places.iter().enumerate() {
                    firsts |= u64::from(place == seen) << at;
                    seen += u32::from(place == seen);
                }
                let push = |at: usize| &values[at * width..][..width];
                for at in bits(firsts) {
                    words::copy(push(at), &mut merged[places[at] as usize * width..][..width]);
                }
                for at in bits(!firsts & u64::MAX >> (64 - places.len())) {
                    accessor.merge(&mut merged[places[at] as usize * width..][..width], push(at));
                }
            }
            (distinct, merged)
        },
    )
}

/// The positions of the set bits, lowest first.
#[inline(always)]
fn bits(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let at = (mask != 0).then(|| mask.trailing_zeros() as usize)?;
        mask &= mask - 1;
        Some(at)
    })
}

/// The distinct keys, and each key's place among them. Unlike a general map, this does not
/// branch on whether the key is new.
#[inline(always)]
pub(crate) fn number(keys: &[u64]) -> (Vec<u64>, Vec<u32>) {
    const EMPTY: u32 = u32::MAX;
    let (salt, mask) = (Salt(fastrand::u64(..)), (2 * keys.len()).next_power_of_two() - 1);
    let (mut slots, mut distinct, mut len) = (vec![EMPTY; mask + 1], vec![0; keys.len()], 0);
    let mut places: Vec<_> = keys.iter().map(|&key| salt.hash(key) as u32).collect();
    for (place, &key) in places.iter_mut().zip(keys) {
        // An empty slot stands for the next place, which already holds the key.
        distinct[len as usize] = key;
        let mut slot = *place as usize & mask;
        while distinct[slots[slot].min(len) as usize] != key {
            slot = (slot + 1) & mask;
        }
        *place = slots[slot].min(len);
        slots[slot] = *place;
        len += u32::from(*place == len);
    }
    distinct.truncate(len as usize);
    (distinct, places)
}
