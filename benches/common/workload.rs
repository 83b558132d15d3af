//! The keys and pushes that the row benchmarks share.

pub const BATCH: usize = 26_624;
const ZIPF_EXPONENT: f64 = 1.05;

/// How often each row is asked for.
#[derive(Clone, Copy, Debug)]
pub enum Skew {
    Zipf,
    Uniform,
}

impl Skew {
    /// A row number below `rows`.
    fn draw(self, rows: u64, random: &mut fastrand::Rng) -> u64 {
        let Self::Zipf = self else { return random.u64(..rows) };
        // Rejection sampling under the continuous power law (Hörmann and Derflinger, 1996).
        let power = 1.0 - ZIPF_EXPONENT;
        let area = |x: f64| x.powf(power) / power;
        let (low, high) = (area(1.5) - 1.0, area(rows as f64 + 0.5));
        loop {
            let drawn = low + random.f64() * (high - low);
            let rank = (drawn * power).powf(1.0 / power).round().clamp(1.0, rows as f64);
            if drawn >= area(rank + 0.5) - rank.powf(-ZIPF_EXPONENT) {
                return rank as u64 - 1;
            }
        }
    }

    /// The keys of `count` batches. Popular rows are spread over the order of loading.
    pub fn batches(self, rows: u64, count: usize, key: fn(u64) -> u64, seed: u64) -> Vec<u64> {
        let mut random = fastrand::Rng::with_seed(seed);
        (0..count * BATCH)
            .map(|_| key(self.draw(rows, &mut random) * 2_654_435_761 % rows))
            .collect()
    }
}

/// A random-looking key for each row number.
pub fn scattered(row: u64) -> u64 {
    fastrand::Rng::with_seed(row).u64(..)
}

/// The values of one batch: 26 slots, one show each, a click in four, and random gradients.
pub fn pushes(dim: usize, embedding_gradients: bool, seed: u64) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut values = Vec::with_capacity(BATCH * (4 + dim));
    for at in 0..BATCH {
        values.extend([(at % 26) as f32, 1.0, f32::from(random.u8(..4) == 0), random.f32() - 0.5]);
        values.extend((0..dim).map(|_| if embedding_gradients { random.f32() - 0.5 } else { 0.0 }));
    }
    values
}

/// The options under which every row is a full embedding from its first push, as the peer's are.
pub fn full_rows(dim: usize) -> emberkv::Result<emberkv::Ctr> {
    emberkv::Ctr::default()
        .with("embedx_dim", dim)?
        .with("embedx_threshold", 0)?
        .with("embedx_sgd.initial_range", 0)?
        .with("delete_threshold", 0)
}

/// A line of `/proc/self/status`, in bytes.
#[allow(dead_code, reason = "not every benchmark measures memory")]
pub fn status(field: &str) -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.trim_end_matches("kB").trim().parse::<u64>().unwrap() << 10
}
