//! Text cells: a row, a column and a value on each line.

use std::fs::File;

use emberkv_api::{AtPath, Line, Lines, Result};

use super::{Source, numbers, quote};

/// The lines of each part.
pub(crate) fn parts(source: &Source) -> impl Iterator<Item = Result<Lines>> {
    source.parts.iter().map(|part| Lines::new(File::open(part).at(part)?, part))
}

/// Gives `each` every line of every part that is not blank.
pub fn for_each_line(source: &Source, mut each: impl FnMut(&Line<'_>) -> Result<()>) -> Result<()> {
    for lines in parts(source) {
        let mut lines = lines?;
        while let Some(line) = lines.next_line()? {
            each(&line)?;
        }
    }
    Ok(())
}

/// The two whole numbers that start a line, and the rest of it.
pub fn split<'a>(line: &Line<'a>) -> Result<(i64, i64, &'a [u8])> {
    let mut rest = line.text;
    let mut index = |what: &str| {
        let text = rest.trim_ascii_start();
        let digits = text.iter().take(12).map_while(|byte| char::from(*byte).to_digit(10));
        let (len, plain) =
            digits.fold((0, 0), |(len, sum), digit| (len + 1, 10 * sum + i64::from(digit)));
        if len > 0 && text.get(len) == Some(&b' ') {
            rest = &text[len..];
            return Ok(plain);
        }
        let end = text.iter().position(u8::is_ascii_whitespace).unwrap_or(text.len());
        rest = &text[end..];
        let whole = numbers::parse(&text[..end]).filter(|number| number.fract() == 0.0);
        let refuse = || {
            line.error(format_args!("the {what} is {}, not a whole number", quote(&text[..end])))
        };
        whole.map(|whole| whole as i64).ok_or_else(refuse)
    };
    Ok((index("row")?, index("column")?, rest.trim_ascii()))
}

/// Checks a place that is counted from 1 against the `shape` so far as it is known, and counts it from 0.
pub fn place(
    line: &Line<'_>,
    (row, col): (i64, i64),
    shape: (Option<usize>, Option<usize>),
) -> Result<(usize, usize)> {
    let check = |what: &str, index: i64, len: Option<usize>| {
        let last = len.unwrap_or(usize::MAX).min(i32::MAX as usize) as i64;
        let refuse = || line.error(format_args!("{what} {index} is not from 1 to {last}"));
        (1..=last).contains(&index).then(|| index as usize - 1).ok_or_else(refuse)
    };
    Ok((check("row", row, shape.0)?, check("column", col, shape.1)?))
}

/// Appends the start of the line of a place that is counted from 0.
pub fn write_place(row: usize, col: usize, out: &mut Vec<u8>) {
    for index in [row, col] {
        numbers::write_whole(index + 1, out);
        out.push(b' ');
    }
}
