//! How a row's age and counts read as days pass.

use emberkv_api::Clock;
use serde::{Deserialize, Serialize};

use crate::layout::{AGE, CLICK, DECAYED_DAYS, SHOW};
use crate::rule::finite;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Ageing {
    /// Rows age with the table's clock, without being touched.
    Lazy,
    /// A shrink decays the counts, and a day-end save adds a day.
    Eager,
}

/// Ages that are looked up; an older row costs a `powf`.
const TABULATED_DAYS: i32 = 128;

#[derive(Clone, Debug)]
pub(crate) struct Calendar {
    ageing: Ageing,
    rate: f64,
    factors: Vec<f64>,
}

impl Calendar {
    pub fn new(ageing: Ageing, rate: f32) -> Self {
        let rate = f64::from(rate);
        let factors = (0..TABULATED_DAYS).map(|days| rate.powf(days.into())).collect();
        Self { ageing, rate, factors }
    }

    #[inline(always)]
    pub fn unseen_days(&self, row: &[f32], clock: Clock) -> f32 {
        match self.ageing {
            Ageing::Lazy => days_since(row[AGE], clock),
            Ageing::Eager => row[AGE],
        }
    }

    /// Show and click as of today.
    #[inline(always)]
    pub fn counts(&self, row: &[f32], clock: Clock) -> [f32; 2] {
        let stored = [row[SHOW], row[CLICK]];
        if self.ageing == Ageing::Eager {
            return stored;
        }
        let days = clock.now() - integer(row[AGE]) - integer(row[DECAYED_DAYS]);
        let factor = match self.factors.get(days as usize) {
            Some(&factor) => factor,
            None => self.rate.powf(days.into()),
        };
        stored.map(|count| (f64::from(count) * factor) as f32)
    }

    /// Show and click as of the last push, under lazy ageing.
    pub fn counts_at_last_push(&self, row: &[f32]) -> [f32; 2] {
        let factor = self.rate.powf(integer(row[DECAYED_DAYS]).into());
        [row[SHOW], row[CLICK]].map(|count| {
            if count == 0.0 { count } else { finite((f64::from(count) / factor) as f32) }
        })
    }

    /// Dates the row `age` days ago, and its counts today if they are `decayed` already.
    pub fn date(&self, row: &mut [f32], age: f32, decayed: bool, clock: Clock) {
        [row[AGE], row[DECAYED_DAYS]] = match self.ageing {
            Ageing::Lazy => {
                [days_ago(age as i32, clock), word(if decayed { age as i32 } else { 0 })]
            }
            Ageing::Eager => [age, word(0)],
        };
    }

    /// Dates the row, and the counts in it, today.
    #[inline(always)]
    pub fn touch(&self, row: &mut [f32], clock: Clock) {
        row[AGE] = if self.ageing == Ageing::Lazy { days_ago(0, clock) } else { 0.0 };
        row[DECAYED_DAYS] = word(0);
    }
}

/// The word that dates a row `days` before today.
#[inline(always)]
pub(crate) fn days_ago(days: i32, clock: Clock) -> f32 {
    word(clock.now() - days)
}

#[inline(always)]
pub(crate) fn days_since(date: f32, clock: Clock) -> f32 {
    (clock.now() - integer(date)) as f32
}

#[inline(always)]
fn integer(word: f32) -> i32 {
    word.to_bits() as i32
}

#[inline(always)]
fn word(integer: i32) -> f32 {
    f32::from_bits(integer as u32)
}
