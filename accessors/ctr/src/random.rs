//! Repeatable random numbers: each is a function of a seed and of what it is drawn for.

/// SplitMix64's step and output function (Steele, Lea and Flood, 2014).
#[derive(Clone, Copy)]
pub(crate) struct Draw(u64);

impl Draw {
    #[inline(always)]
    pub fn new(seed: u64) -> Self {
        Self(0).and(seed)
    }

    /// An independent draw for each `detail`.
    #[inline(always)]
    pub fn and(self, detail: u64) -> Self {
        let mut z = self.0.wrapping_add(detail.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        Self(z ^ (z >> 31))
    }

    /// The sum of four uniform numbers, with mean 0 and deviation 1. That is close to normal, and
    /// needs no function whose last bit differs between systems.
    #[inline(always)]
    pub fn bell(self) -> f32 {
        const PAIRS: u64 = 0x0000_ffff_0000_ffff;
        let pairs = (self.0 & PAIRS) + (self.0 >> 16 & PAIRS);
        let sum = (pairs + (pairs >> 32)) as i32;
        (sum - 2 * 0xffff) as f32 * (3f32.sqrt() / 65536.0)
    }

    /// Uniform in [0, 1).
    #[inline(always)]
    pub fn unit(self) -> f32 {
        (self.0 >> 40) as i32 as f32 / (1 << 24) as f32
    }
}
