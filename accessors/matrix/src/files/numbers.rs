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
