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

    /// Uniform in [0, 1).
    #[inline(always)]
    pub fn unit(self) -> f32 {
        (self.0 >> 40) as i32 as f32 / (1 << 24) as f32
    }
}
