//! The reversible mix that turns a table's keys into evenly spread hashes.

use crate::cold::SHARD_BITS;

pub(crate) const SHARDS: usize = 1 << SHARD_BITS;

/// The constants of SplitMix64's output function, and their inverses modulo 2⁶⁴.
const MULTIPLIERS: [u64; 2] = [0xbf58_476d_1ce4_e5b9, 0x94d0_49bb_1331_11eb];
const INVERSES: [u64; 2] = [0x96de_1b17_3f11_9089, 0x3196_42b2_d24d_8ec3];

/// The salt is random, so no choice of keys crowds a shard or a bucket.
#[derive(Clone, Copy)]
pub(crate) struct Salt(pub u64);

impl Salt {
    #[inline(always)]
    pub fn hash(self, key: u64) -> u64 {
        mix(key ^ self.0, MULTIPLIERS)
    }

    #[inline(always)]
    pub fn key(self, hash: u64) -> u64 {
        mix(hash, [INVERSES[1], INVERSES[0]]) ^ self.0
    }
}

/// A shift by half the word undoes itself, so the same steps run both ways.
#[inline(always)]
fn mix(word: u64, multipliers: [u64; 2]) -> u64 {
    let fold = |word: u64| word ^ word >> 32;
    multipliers.into_iter().fold(fold(word), |word, by| fold(word.wrapping_mul(by)))
}

#[inline(always)]
pub(crate) fn shard_of(hash: u64) -> usize {
    (hash >> (64 - SHARD_BITS)) as usize
}

/// Sorts items of one shard. Hashes are evenly spread, so dealing the items into about as many
/// bins leaves little to compare.
pub(crate) fn sort_by_hash<T: Copy>(
    items: &mut Vec<T>,
    spare: &mut Vec<T>,
    hash: impl Fn(&T) -> u64,
) {
    if items.len() < 32 {
        return items.sort_unstable_by_key(hash);
    }
    let bits = items.len().bit_width().min(18);
    let bin = |item: &T| (hash(item) << SHARD_BITS >> (64 - bits)) as usize;
    let mut starts = vec![0u32; 1 << bits];
    items.iter().for_each(|item| starts[bin(item)] += 1);
    let (mut sum, mut fullest) = (0, 0);
    for start in &mut starts {
        fullest = fullest.max(*start);
        sum += std::mem::replace(start, sum);
    }
    spare.resize(items.len(), items[0]);
    for item in &*items {
        let next = &mut starts[bin(item)];
        spare[*next as usize] = *item;
        *next += 1;
    }
    std::mem::swap(items, spare);
    if fullest > 32 {
        // Keys that were taken from a scan are not evenly spread.
        return items
            .chunk_by_mut(|a, b| bin(a) == bin(b))
            .for_each(|bin| bin.sort_unstable_by_key(&hash));
    }
    for mut at in 1..items.len() {
        while at > 0 && hash(&items[at - 1]) > hash(&items[at]) {
            items.swap(at - 1, at);
            at -= 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hashes_sort_whether_they_are_spread_or_bunched() {
        for (len, spread) in [(5, 60), (3000, 60), (3000, 50), (3000, 8)] {
            let mut hashes: Vec<_> =
                (0..len).map(|_| 5 << 60 | fastrand::u64(..1 << spread)).collect();
            let mut expected = hashes.clone();
            expected.sort_unstable();
            sort_by_hash(&mut hashes, &mut vec![1; 9], |&hash| hash);
            assert_eq!(hashes, expected);
        }
    }

    #[test]
    fn patterned_keys_spread_over_shards_and_buckets_and_come_back() {
        for shift in [0, 16, 32, 48] {
            let (salt, mut counts) = (Salt(0x1234_5678_9abc_def0), [0; SHARDS * 16]);
            for key in (0..1u64 << 16).map(|n| n << shift) {
                let hash = salt.hash(key);
                assert_eq!(salt.key(hash), key);
                counts[shard_of(hash) * 16 + (hash as u32 >> 28) as usize] += 1;
            }
            assert!(counts.iter().all(|count| (180..340).contains(count)), "{counts:?}");
        }
    }
}
