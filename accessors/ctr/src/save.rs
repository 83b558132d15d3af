//! The kinds of save of a CTR table.

use emberkv_api::{Result, Role, SaveKind, Scan, choose};

use crate::Ctr;

/// Which rows a save holds. A row is *servable* if its score is at least `base_threshold` and it
/// was seen within `delta_keep_days`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Save {
    /// Every row (Paddle's mode 0).
    Checkpoint,
    /// Servable rows that gained `delta_threshold` in score since they were last served (mode 1).
    Delta,
    /// Every servable row (mode 2).
    Base,
    /// Every row; under eager ageing, a day then passes (mode 3).
    DayEnd,
    /// Servable rows shown more often than the least shown of the top `cache_rate` of the table.
    Hot,
    /// Servable rows whose show is above this.
    HotAbove(f32),
    /// Exactly the rows changed, and the keys deleted, since the last such save.
    Changes,
}

impl SaveKind for Save {
    fn parse(name: &str) -> Result<Self> {
        use Save::*;
        let kinds = [Checkpoint, Delta, Base, DayEnd, Hot, Changes];
        choose("save", name, kinds.map(|kind| (kind.name(), kind)))
    }

    fn name(&self) -> &'static str {
        match self {
            Self::Checkpoint => "checkpoint",
            Self::Delta => "delta",
            Self::Base => "base",
            Self::DayEnd => "day-end",
            Self::Hot | Self::HotAbove(_) => "hot",
            Self::Changes => "changes",
        }
    }

    fn whole() -> Option<Self> {
        Some(Self::Checkpoint)
    }

    fn role(&self) -> Role {
        match self {
            Self::Checkpoint | Self::DayEnd => Role::Whole,
            Self::Delta => Role::Delta,
            Self::Base => Role::Base,
            Self::Hot | Self::HotAbove(_) => Role::Extract,
            Self::Changes => Role::Changes,
        }
    }
}

/// The k-th largest show, where k is `cache_rate` of the rows.
///
/// Floats that are not negative sort as their bits do, so two reads of the table settle the upper
/// and then the lower 16 bits, in constant memory.
pub(crate) fn hot_threshold(ctr: &Ctr, rows: &Scan<'_>) -> Result<f32> {
    let tally = |digit: &dyn Fn(u32) -> Option<u32>| {
        let mut counts = vec![0u64; 1 << 16];
        rows.for_each(|row| {
            if let Some(digit) = digit(ctr.calendar.counts(row, rows.clock)[0].abs().to_bits()) {
                counts[digit as usize] += 1;
            }
        })
        .map(|()| counts)
    };
    // The digit of the `rank`-th largest, and its rank among those with that digit.
    let locate = |counts: &[u64], mut rank: u64| {
        for (digit, &count) in counts.iter().enumerate().rev() {
            if rank <= count {
                return (digit as u32, rank);
            }
            rank -= count;
        }
        (0, rank)
    };
    let counts = tally(&|bits| Some(bits >> 16))?;
    let total: u64 = counts.iter().sum();
    let rank = (total as f32 * ctr.settings.cache_rate) as u64;
    let (upper, rank) = locate(&counts, rank.min(total).max(1));
    let (lower, _) = locate(&tally(&|bits| (bits >> 16 == upper).then_some(bits & 0xffff))?, rank);
    Ok(f32::from_bits(upper << 16 | lower))
}
