//! Whether a value is worth writing to disk, by its measured cost and the disk's measured speed.

use std::time::Duration;

use parking_lot::Mutex;

const MIB: f64 = (1 << 20) as f64;
/// A shorter estimate is too small to trust, and a cheaper value not worth a file.
pub(super) const NOTABLE: Duration = Duration::from_millis(10);
const SMALLEST_TIMED: usize = 2 << 20;

#[derive(Clone, Copy)]
pub(super) enum Transfer {
    Read,
    Write,
}

/// MiB a second to read and to write, for dense and then for sparse values.
pub(super) struct Speeds(Mutex<[[f64; 2]; 2]>);

impl Default for Speeds {
    /// SystemDS's starting figures.
    fn default() -> Self {
        Self(Mutex::new([[500.0, 450.0], [400.0, 225.0]]))
    }
}

impl Speeds {
    pub fn estimate(&self, transfer: Transfer, bytes: usize, is_sparse: bool) -> Duration {
        Duration::from_secs_f64(
            bytes as f64 / MIB / self.0.lock()[usize::from(is_sparse)][transfer as usize],
        )
    }

    pub fn is_worth_writing(&self, bytes: usize, is_sparse: bool, cost: Duration) -> bool {
        let both = [Transfer::Read, Transfer::Write]
            .map(|transfer| self.estimate(transfer, bytes, is_sparse));
        cost >= NOTABLE && cost > both[0] + both[1]
    }

    pub fn record(&self, transfer: Transfer, bytes: usize, is_sparse: bool, time: Duration) {
        if bytes >= SMALLEST_TIMED && !time.is_zero() {
            let speed = &mut self.0.lock()[usize::from(is_sparse)][transfer as usize];
            *speed = speed.midpoint(bytes as f64 / MIB / time.as_secs_f64());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_written_if_it_took_longer_than_the_disk_would() {
        let speeds = Speeds::default();
        let worth = |bytes, is_sparse, ms| {
            speeds.is_worth_writing(bytes, is_sparse, Duration::from_millis(ms))
        };
        assert_eq!([9, 10].map(|ms| worth(8, false, ms)), [false, true]);
        // 90 MiB take 180 + 200 ms dense, and 225 + 400 ms sparse.
        assert_eq!([379, 381].map(|ms| worth(90 << 20, false, ms)), [false, true]);
        assert_eq!([624, 626].map(|ms| worth(90 << 20, true, ms)), [false, true]);
        speeds.record(Transfer::Write, 135 << 20, false, Duration::from_millis(100));
        assert_eq!([279, 281].map(|ms| worth(90 << 20, false, ms)), [false, true]);
    }
}
