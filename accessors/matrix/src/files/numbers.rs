//! Numbers as text: read as people write them, and written as Java does.

use std::fmt::LowerExp;
use std::io::Write;

/// The number in a trimmed cell.
#[inline]
pub fn parse(cell: &[u8]) -> Option<f64> {
    // Most cells are short whole numbers.
    if (1..=15).contains(&cell.len()) {
        let digit =
            |sum: u64, byte: &u8| byte.is_ascii_digit().then(|| sum * 10 + u64::from(byte - b'0'));
        if let Some(whole) = cell.iter().try_fold(0, digit) {
            return Some(whole as i64 as f64);
        }
    }
    fast_float2::parse(cell).ok()
}

/// The truth in `true`, `false`, `t` or `f`, in any case.
pub fn truth(cell: &[u8]) -> Option<bool> {
    let is = |word: &[u8]| cell.eq_ignore_ascii_case(word) || cell.eq_ignore_ascii_case(&word[..1]);
    (is(b"true") || is(b"false")).then(|| is(b"true"))
}

/// The number in a cell, with 1 and 0 for true and false, and NaN for `NA`.
#[inline]
pub fn value(cell: &[u8]) -> Option<f64> {
    parse(cell)
        .or_else(|| truth(cell).map(f64::from))
        .or_else(|| (cell == b"NA").then_some(f64::NAN))
}

/// Appends the shortest digits that give the float back, laid out as Java's `toString` has them.
pub fn write<F: zmij::Float + LowerExp + Into<f64>>(value: F, out: &mut Vec<u8>) {
    let wide: f64 = value.into();
    if wide == 0.0 || (1e-3..1e7).contains(&wide.abs()) {
        return out.extend_from_slice(zmij::Buffer::new().format_finite(value).as_bytes());
    }
    let text = format!("{value:e}");
    let _ = match text.split_once('e') {
        Some((digits, power)) if digits.contains('.') => write!(out, "{digits}E{power}"),
        Some((digits, power)) => write!(out, "{digits}.0E{power}"),
        None => write!(out, "{}", text.replace("inf", "Infinity")),
    };
}

/// The same as a string.
pub fn text(value: f64) -> String {
    let mut out = Vec::new();
    write(value, &mut out);
    String::from_utf8_lossy(&out).into_owned()
}

/// Appends a whole number.
#[inline]
pub fn write_whole(value: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

/// The `f64` that has the same shortest digits.
pub fn widen(value: f32) -> f64 {
    let is_exact = value.fract() == 0.0 && value.abs() < 1e7 || !value.is_finite();
    if is_exact {
        value.into()
    } else {
        parse(zmij::Buffer::new().format_finite(value).as_bytes()).unwrap_or(f64::NAN)
    }
}

/// The number at `span` if that is up to 8 digits, or `empty` if it is none. All the digits are taken at
/// once, since a loop over them would be mispredicted for nearly every cell.
#[inline(always)]
pub fn short_whole(text: &[u8], span: &std::ops::Range<usize>, empty: f64) -> Option<f64> {
    const ONES: u64 = u64::MAX / 255;
    let word = u64::from_le_bytes(*text[span.start..].first_chunk().filter(|_| span.len() <= 8)?);
    let digits = (word ^ (0x30 * ONES)).unbounded_shl(64 - 8 * span.len() as u32);
    if (digits.wrapping_add(0x76 * ONES) | digits) & (0x80 * ONES) != 0 {
        return None;
    }
    let pairs = (digits * 10 + (digits >> 8)) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
    let whole = f64::from(fours as u32 * 10_000 + (fours >> 32) as u32);
    Some(f64::from_bits(std::hint::select_unpredictable(
        span.is_empty(),
        empty.to_bits(),
        whole.to_bits(),
    )))
}
