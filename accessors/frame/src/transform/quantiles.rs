//! Exact quantiles in bounded memory.
//!
//! Values are counted by a key that sorts as they do. When there are too many distinct keys, their low
//! bits are dropped. The frame is then read again, with only the ranges that hold a quantile in focus.

use serde::{Deserialize, Serialize};

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Quantiles {
    /// Keys with their counts, in order once `tidy` has run.
    counts: Vec<(u64, u64)>,
    /// Keys that are not in `counts` yet.
    fresh: Vec<u64>,
    dropped_bits: u32,
    /// The first and last key of each range in focus. If there are none, all is.
    focus: Vec<(u64, u64)>,
}

fn key(value: f64) -> u64 {
    let bits = (value + 0.0).to_bits();
    if bits >> 63 == 1 { !bits } else { bits | 1 << 63 }
}

fn value(key: u64) -> f64 {
    f64::from_bits(if key >> 63 == 1 { key ^ 1 << 63 } else { !key })
}

impl Quantiles {
    /// Takes in numbers, and keeps about `room` keys at most.
    pub fn add(&mut self, values: impl Iterator<Item = f64>, room: usize) {
        // All the keys between two ranges count as the first of them.
        let focused = |key: u64| match self
            .focus
            .partition_point(|&(first, _)| first <= key)
            .checked_sub(1)
        {
            Some(range) => key.min(self.focus[range].1.saturating_add(1)),
            None if self.focus.is_empty() => key,
            None => 0,
        };
        self.fresh.extend(values.map(key).map(focused));
        if self.fresh.len() >= room {
            self.tidy(room);
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.counts.extend(other.counts);
        self.fresh.extend(other.fresh);
        self.dropped_bits = self.dropped_bits.max(other.dropped_bits);
    }

    fn tidy(&mut self, room: usize) {
        self.fresh.sort_unstable();
        self.counts
            .extend(self.fresh.chunk_by(u64::eq).map(|equal| (equal[0], equal.len() as u64)));
        self.fresh.clear();
        self.counts.sort_by_key(|&(key, _)| key);
        loop {
            self.counts.iter_mut().for_each(|(key, _)| *key &= u64::MAX << self.dropped_bits);
            self.counts
                .dedup_by(|next, kept| (next.0 == kept.0).then(|| kept.1 += next.1).is_some());
            if self.counts.len() <= room {
                return;
            }
            self.dropped_bits += 1;
        }
    }

    /// The upper edge of each of so many bins of equal height, or else the state for another reading.
    /// Each reading narrows the ranges if `room` is at least four times the bins.
    pub fn edges(mut self, bins: usize) -> Result<Vec<f64>, Self> {
        self.tidy(usize::MAX);
        let total: u128 = self.counts.iter().map(|&(_, count)| u128::from(count)).sum();
        let (mut keys, mut seen) = (Vec::new(), 0);
        for &(key, count) in &self.counts {
            seen += u128::from(count);
            while keys.len() < bins
                && (total * (keys.len() as u128 + 1)).div_ceil(bins as u128) <= seen
            {
                keys.push(key);
            }
        }
        if self.dropped_bits == 0 {
            return Ok(keys.into_iter().map(value).collect());
        }
        keys.dedup();
        let focus =
            keys.into_iter().map(|key| (key, key | !(u64::MAX << self.dropped_bits))).collect();
        Err(Self { focus, ..Self::default() })
    }
}
