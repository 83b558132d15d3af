//! Turns the values that a file gives for a row into a stored row.

use emberkv_api::{Clock, RowAccessor};

use crate::Ctr;
use crate::layout::{CLICK, DELTA_SCORE, EMBED_W, SHOW, SLOT, decoded};

impl Ctr {
    /// The reverse of `decode`. `decayed` says that the counts are as of today, and not as of the
    /// row's last push.
    pub(crate) fn encode(
        &self,
        values: &[f32],
        decayed: bool,
        clock: Clock,
        row: &mut Vec<f32>,
    ) -> Result<(), String> {
        if !values.iter().fold(true, |finite, value| finite & value.is_finite()) {
            return Err("a value is not finite; --skip-non-finite leaves such rows out".to_owned());
        }
        if values[decoded::SHOW] < 0.0 || values[decoded::CLICK] < 0.0 {
            return Err("show or click is negative".to_owned());
        }
        let age = values[decoded::AGE];
        if !(0.0..=Clock::LAST_DAY as f32).contains(&age) || age as u32 as f32 != age {
            return Err(format!("{age} is not a number of days; check the format"));
        }
        row.clear();
        row.resize(EMBED_W, 0.0);
        row.extend_from_slice(&values[decoded::EMBED_W..]);
        (row[SLOT], row[DELTA_SCORE]) = (values[decoded::SLOT], values[decoded::DELTA_SCORE]);
        (row[SHOW], row[CLICK]) = (values[decoded::SHOW], values[decoded::CLICK]);
        self.calendar.date(row, age, decayed, clock);
        Ok(())
    }

    /// The values of an extended row that has never been pushed, with every weight at zero.
    pub(crate) fn untrained(&self) -> Vec<f32> {
        let (mut row, mut values) = (vec![0.0; self.extended], Vec::new());
        self.create(0, &mut row[..self.short], Clock::default());
        self.settings.embedx_sgd.start(&mut row[self.short + self.dim()..]);
        self.decode(&row, Clock::default(), &mut values);
        values
    }
}
