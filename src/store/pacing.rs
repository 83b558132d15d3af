//! Slows writers that outrun merging, a little more with each run that piles up.

use std::time::{Duration, Instant};

use emberkv_api::Result;

use super::Shared;
use crate::cold::Merger;
use crate::table::Core;

/// With a full backlog a call takes this many times as long.
const MOST_SLOWED: f32 = 8.0;
/// A call that was held up for other reasons is not punished in proportion.
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

impl Shared {
    /// Follows a call that began at `start` and may have written a run.
    pub fn pace(&self, table: &Core, start: Instant) {
        let worked = start.elapsed();
        // The call has taken effect, so a failure is left for later calls to report.
        let backlog = self.all_or_poison(|| self.catch_up(table, 1.0)).unwrap_or(0.0);
        if backlog > 0.0 {
            let pause = worked.mul_f32(MOST_SLOWED.powf(backlog.min(1.0)) - 1.0).min(LONGEST_PAUSE);
            self.counters.pauses.add(pause);
            std::thread::sleep(pause);
        }
    }

    /// Has this thread merge wherever the backlog is `limit` or more. Returns the largest that is left.
    pub fn catch_up(&self, table: &Core, limit: f32) -> Result<f32> {
        self.wake_merger();
        table.parts().try_fold(0.0, |worst: f32, part| {
            loop {
                let backlog = part.backlog();
                // The caller may be inside the gate, where it cannot wait for this lock.
                let turn = (backlog >= limit).then(|| table.merging.try_read()).flatten();
                if turn.is_none() || !self.merge(part, Merger::Writer)? {
                    return Ok(worst.max(backlog));
                }
            }
        })
    }
}
