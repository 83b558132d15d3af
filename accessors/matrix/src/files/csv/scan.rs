//! Finding cells and rows in text.
//!
//! A quote opens a cell only at its start, so that `5" disk` is plain text.

use wide::u8x16;

/// Whether a byte is blank space around a cell.
#[inline]
fn is_padding(byte: u8, separator: u8) -> bool {
    byte != separator && matches!(byte, b' ' | b'\t' | b'\r')
}

/// Where the quoted cell whose text starts at `at` has its closing quote.
fn closing_quote(text: &[u8], mut at: usize) -> Option<usize> {
    loop {
        at += memchr::memchr(b'"', &text[at..])?;
        if text.get(at + 1) != Some(&b'"') {
            return Some(at);
        }
        at += 2;
    }
}

/// The length of the whole rows at the start of `text`.
pub(super) fn whole_rows(text: &[u8], separator: u8) -> usize {
    let (mut at, mut whole) = (0, 0);
    loop {
        let quote = memchr::memchr(b'"', &text[at..]).map_or(text.len(), |found| at + found);
        whole = memchr::memrchr(b'\n', &text[at..quote]).map_or(whole, |found| at + found + 1);
        let before = text[..quote].iter().rfind(|&&byte| !is_padding(byte, separator));
        let opens = before.is_none_or(|&byte| byte == separator || byte == b'\n');
        match quote < text.len() {
            true if !opens => at = quote + 1,
            true if let Some(end) = closing_quote(text, quote + 1) => at = end + 1,
            _ => return whole,
        }
    }
}

/// Splits the first row off `text`, which ends in a newline. Each cell is appended to `out` without
/// its quotes or padding, and then `finish` is told where it starts. A CRLF in quotes becomes a newline
/// unless it `keeps_returns`.
pub(super) fn row(
    text: &mut &[u8],
    separator: u8,
    keeps_returns: bool,
    out: &mut Vec<u8>,
    mut finish: impl FnMut(&mut Vec<u8>, usize),
) -> Result<(), &'static str> {
    let unpadded =
        |text: &[u8]| text.iter().take_while(|&&byte| is_padding(byte, separator)).count();
    loop {
        let (start, cell) = (out.len(), &text[unpadded(text)..]);
        let end = if cell.first() == Some(&b'"') {
            let close = closing_quote(cell, 1).ok_or("a quote is never closed")?;
            let mut inside = cell[1..close].iter();
            while let Some(&byte) = inside.next() {
                out.push(byte);
                if byte == b'"'
                    || byte == b'\r' && !keeps_returns && inside.as_slice().first() == Some(&b'\n')
                {
                    *out.last_mut().expect("just pushed") = *inside.next().unwrap_or(&byte);
                }
            }
            close + 1 + unpadded(&cell[close + 1..])
        } else {
            let end = cell
                .iter()
                .position(|&byte| byte == separator || byte == b'\n')
                .unwrap_or(cell.len());
            out.extend_from_slice(cell[..end].trim_ascii_end());
            end
        };
        finish(out, start);
        *text = cell.get(end + 1..).unwrap_or_default();
        match cell.get(end) {
            Some(b'\n') => return Ok(()),
            Some(&byte) if byte == separator => {}
            _ => {
                return Err(
                    "there is text after a closing quote; inside quotes, write a quote twice",
                );
            }
        }
    }
}

/// What one pass over text without quotes finds.
pub(super) struct Plain {
    /// 0, and the position after each separator and newline.
    pub bounds: Vec<u32>,
    pub lines: usize,
    pub has_padding: bool,
}

pub(super) fn plain(text: &[u8], separator: u8) -> Plain {
    let mut found =
        Plain { bounds: Vec::with_capacity(text.len() / 3), lines: 0, has_padding: false };
    found.bounds.push(0);
    let (blocks, rest) = text.as_chunks::<64>();
    let mut last = [b'0'; 64];
    last[..rest.len()].copy_from_slice(rest);
    for (block, after) in blocks.iter().chain([&last]).zip((1..).step_by(64)) {
        let (mut separators, mut newlines, mut low) = (0, 0, 0);
        for (at, &lanes) in block.as_chunks().0.iter().enumerate() {
            let lanes = u8x16::from_array(lanes);
            let equal = |other: u8x16| u64::from(lanes.simd_eq(other).to_bitmask()) << (16 * at);
            separators |= equal(u8x16::splat(separator));
            newlines |= equal(u8x16::splat(b'\n'));
            low |= equal(lanes.min(u8x16::splat(b' ')));
        }
        let mut ends = separators | newlines;
        found.has_padding |= low & !ends != 0;
        found.lines += newlines.count_ones() as usize;
        // Writing a fixed number and taking some back spares a branch for each cell.
        let len = found.bounds.len() + ends.count_ones() as usize;
        while ends != 0 {
            found.bounds.extend(std::array::from_fn::<u32, 16, _>(|_| {
                let bound = after + ends.trailing_zeros();
                ends &= ends.wrapping_sub(1);
                bound
            }));
        }
        found.bounds.truncate(len);
    }
    found
}
