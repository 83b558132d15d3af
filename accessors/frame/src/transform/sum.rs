//! A sum without rounding, so that a mean does not depend on how a column was split.

use serde::{Deserialize, Serialize};

/// Enough 32-bit places for every `f64`, and for the carries of 2⁴⁰ of them.
const PLACES: usize = 68;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct ExactSum {
    /// Place i counts 2^(32 i − 1074). It is empty until the first number.
    places: Vec<i128>,
    infinities: f64,
    count: u64,
}

impl ExactSum {
    pub fn add(&mut self, value: f64) {
        self.count += 1;
        if !value.is_finite() {
            self.infinities += value;
            return;
        }
        let (exponent, fraction) =
            ((value.to_bits() >> 52 & 0x7ff) as usize, value.to_bits() & ((1 << 52) - 1));
        let (shift, digits) =
            (exponent.saturating_sub(1), i128::from(fraction | u64::from(exponent > 0) << 52));
        self.places.resize(PLACES, 0);
        self.places[shift / 32] += if value < 0.0 { -digits } else { digits } << (shift % 32);
    }

    pub fn merge(&mut self, other: &Self) {
        self.places.resize(self.places.len().max(other.places.len()), 0);
        self.places.iter_mut().zip(&other.places).for_each(|(own, other)| *own += other);
        (self.infinities, self.count) =
            (self.infinities + other.infinities, self.count + other.count);
    }

    /// Nothing if there were no numbers.
    pub fn mean(&self) -> Option<f64> {
        let carried = |sign: i128| {
            let mut carry = 0;
            let place = |&place: &i128| {
                let sum = sign * place + carry;
                carry = sum >> 32;
                sum as u32
            };
            (Vec::from_iter(self.places.iter().map(place)), carry)
        };
        let sign = if carried(1).1 < 0 { -1 } else { 1 };
        let digits = carried(sign).0;
        let top = digits.iter().rposition(|&digit| digit != 0).map_or(0, |top| top + 1);
        let low = top.saturating_sub(4);
        let leading =
            digits[low..top].iter().rev().fold(0, |sum, &digit| sum << 32 | u128::from(digit));
        // In two steps, since the whole power of two may be out of range.
        let half = 2f64.powi(16 * low as i32 - 537);
        (self.count > 0).then(|| {
            sign as f64 * (leading as f64 / self.count as f64) * half * half + self.infinities
        })
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn nothing_is_lost_to_rounding_or_overflow() {
        let mean = |values: &[f64]| {
            let mut sum = super::ExactSum::default();
            values.iter().for_each(|&value| sum.add(value));
            sum.mean()
        };
        assert_eq!(mean(&[1e100, -4.5, -1e100]), Some(-1.5));
        assert_eq!(
            [mean(&[f64::MAX; 4]), mean(&[5e-324]), mean(&[0.0]), mean(&[])],
            [Some(f64::MAX), Some(5e-324), Some(0.0), None]
        );
    }
}
