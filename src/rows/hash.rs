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

#[cfg(test)]
mod tests {
    use super::*;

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
