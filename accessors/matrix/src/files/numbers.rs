//! Numbers as text: read as people write them, and written as Java does.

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
pub fn write<F: zmij::Float + Into<f64>>(value: F, out: &mut Vec<u8>) {
    let (wide, mut buffer): (f64, _) = (value.into(), zmij::Buffer::new());
    if !wide.is_finite() {
        return out.extend(buffer.format(value).replace("inf", "Infinity").bytes());
    }
    let text = buffer.format_finite(value);
    if wide == 0.0 || (1e-3..1e7).contains(&wide.abs()) {
        return out.extend_from_slice(text.as_bytes());
    }
    let (digits, power) = text.split_once('e').unwrap_or((text, "0"));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let (sign, whole) = whole.split_at(usize::from(wide < 0.0));
    let zeros =
        if whole == "0" { fraction.bytes().take_while(|&digit| digit == b'0').count() } else { 0 };
    let (first, rest, shift) = match whole {
        "0" => (&fraction[zeros..=zeros], ["", &fraction[zeros + 1..]], -1 - zeros as i32),
        _ => (&whole[..1], [&whole[1..], fraction], whole.len() as i32 - 1),
    };
    [sign, first, ".", rest[0], rest[1]]
        .iter()
        .for_each(|part| out.extend_from_slice(part.as_bytes()));
    while out.pop_if(|digit| *digit == b'0').is_some() {}
    out.extend_from_slice(if out.ends_with(b".") { b"0E" } else { b"E" });
    write_whole(power.parse().unwrap_or(0) + shift, out);
}

/// The same as a string.
pub fn text(value: f64) -> String {
    let mut out = Vec::new();
    write(value, &mut out);
    String::from_utf8_lossy_owned(out)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn floats_are_laid_out_as_in_java_and_read_back() {
        let values = [
            1e7,
            -1e-4,
            1.25e-5,
            1e-7,
            120_000_000.5,
            -3e21,
            1e100,
            0.001,
            -f64::INFINITY,
            f64::NAN,
        ];
        let expected =
            "1.0E7 -1.0E-4 1.25E-5 1.0E-7 1.200000005E8 -3.0E21 1.0E100 0.001 -Infinity NaN";
        assert_eq!(values.map(text).join(" "), expected);
        for value in (-320..308)
            .flat_map(|power| [1.0, -1.05, 7.0 / 3.0].map(|digits| digits * 10f64.powi(power)))
        {
            assert_eq!(text(value).parse(), Ok(value));
        }
    }
}
