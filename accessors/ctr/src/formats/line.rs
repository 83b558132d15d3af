//! One line of a part file, in either of Paddle's layouts.
//!
//! ```text
//! Common    key slot age delta_score show click embed_w state… [embedx_w… state…]
//! Downpour  key days delta_score show click embed_w g2sum slot [g2sum embedx_w…]
//! ```
//!
//! Old Downpour lines have no slot. Everything here goes to and from the Common order, which is
//! also that of a decoded row.

use emberkv_api::{Clock, Error, Result};

use crate::ageing::Ageing;
use crate::filed::{Columns, Filed};
use crate::layout::decoded;
use crate::quoting::quoted;
use crate::rule::Kind;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Layout {
    Common,
    /// `days` is the row's age, and its counts are as of now.
    DownpourAge,
    /// `days` is the day of the row's last push, and its counts are as of that day.
    DownpourDay,
}

/// The values in a short Downpour line.
const SHORT: usize = 7;

impl Layout {
    pub fn check(self, table: &dyn Filed) -> Result<()> {
        let Some(table) = table.as_ctr() else { return Ok(()) };
        let rules = [table.settings.embed_sgd.rule, table.settings.embedx_sgd.rule];
        if self != Self::Common && rules != [Kind::Adagrad; 2] {
            return Err(Error::bad_input(
                "Downpour lines have room only for the adagrad rule; use the paddle format",
            ));
        }
        if self == Self::DownpourDay && table.settings.ageing == Ageing::Eager {
            return Err(Error::bad_input(
                "downpour-day needs lazy ageing; an eager table keeps no days",
            ));
        }
        Ok(())
    }

    /// Turns the decoded form of `row` into the values of a line.
    pub fn arrange(
        self,
        table: &dyn Filed,
        row: &[f32],
        clock: Clock,
        values: &mut [f32],
    ) -> Result<()> {
        if self == Self::DownpourDay
            && let Some(table) = table.as_ctr()
        {
            let age = values[decoded::AGE];
            let day = clock.day().map_or(0.0, |today| today as f32) - age;
            if day < 1.0 && age > 0.0 {
                return Err(Error::bad_input(
                    "a row's last push was before day 1, which downpour-day cannot say; use downpour",
                ));
            }
            values[decoded::AGE] = day;
            [values[decoded::SHOW], values[decoded::CLICK]] =
                table.calendar.counts_at_last_push(row);
        }
        if self != Self::Common {
            let (short, extension) = values.split_at_mut(SHORT);
            short.rotate_left(1);
            extension.rotate_right(extension.len().min(1));
        }
        Ok(())
    }

    /// Puts the values of a line in the order of a decoded row, with an age.
    pub fn restore(
        self,
        columns: &Columns,
        clock: Clock,
        values: &mut Vec<f32>,
    ) -> Result<(), String> {
        let found = values.len();
        if self != Self::Common
            && !columns.lens.contains(&found)
            && columns.lens.contains(&(found + 1))
        {
            values.insert(SHORT - 1, -1.0);
        }
        columns.check_len(values.len())?;
        if self == Self::Common {
            return Ok(());
        }
        let (short, extension) = values.split_at_mut(SHORT);
        short.rotate_right(1);
        extension.rotate_left(extension.len().min(1));
        let days = &mut values[decoded::AGE];
        if self == Self::DownpourDay && *days > 0.0 && days.is_finite() {
            let today =
                clock.day().ok_or("the line has a day and the table has none; set the day")?;
            if *days > today as f32 {
                return Err(format!("day {days} is after the table's day, {today}"));
            }
            *days = today as f32 - *days;
        }
        Ok(())
    }
}

/// Appends a line. Each value is the shortest text that reads back as the same `f32`.
pub(super) fn print(key: u64, values: &[f32], line: &mut Vec<u8>) {
    line.extend_from_slice(itoa::Buffer::new().format(key).as_bytes());
    // Copying digits straight after they were written would stall, so several are written first.
    let mut buffers = [(); 16].map(|()| zmij::Buffer::new());
    for values in values.chunks(buffers.len()) {
        let mut texts = [""; 16];
        for ((text, buffer), &value) in texts.iter_mut().zip(&mut buffers).zip(values) {
            let digit = usize::from(value as u8);
            let is_digit = digit < 10 && (digit as f32).to_bits() == value.to_bits();
            *text =
                if is_digit { &"0123456789"[digit..=digit] } else { buffer.format_finite(value) };
        }
        for text in &texts[..values.len()] {
            line.push(b' ');
            line.extend_from_slice(text.strip_suffix(".0").unwrap_or(text).as_bytes());
        }
    }
    line.push(b'\n');
}

pub(super) fn parse_key(text: &[u8]) -> Result<u64, String> {
    let key = lexical_core::parse(text);
    key.map_err(|_| format!("the key {} is not an unsigned 64-bit integer", quoted(text)))
}

/// Returns the key of a line, and sets `values` to the rest.
pub(super) fn parse(line: &[u8], values: &mut Vec<f32>) -> Result<u64, String> {
    fn word(text: &[u8]) -> &[u8] {
        &text[..text.iter().position(u8::is_ascii_whitespace).unwrap_or(text.len())]
    }
    let line = line.trim_ascii();
    let (key, mut rest) = match lexical_core::parse_partial(line) {
        Ok((key, len @ 1..)) if line.get(len) == Some(&b' ') => (key, &line[len..]),
        _ => (parse_key(word(line))?, &line[word(line).len()..]),
    };
    values.clear();
    while !rest.is_empty() {
        // Ages and counts are mostly one digit.
        if let [b' ', digit @ b'0'..=b'9', b' ', ..] = rest {
            values.push(f32::from(digit - b'0'));
            rest = &rest[2..];
            continue;
        }
        rest = rest.trim_ascii_start();
        match fast_float2::parse_partial::<f32, _>(rest) {
            Ok((value, len)) if rest.get(len).is_none_or(u8::is_ascii_whitespace) => {
                values.push(value);
                rest = &rest[len..];
            }
            _ => {
                return Err(format!(
                    "value {} is {}, not a number",
                    values.len() + 1,
                    quoted(word(rest))
                ));
            }
        }
    }
    Ok(key)
}
