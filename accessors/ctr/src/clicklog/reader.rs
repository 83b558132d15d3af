//! Turns the lines of a click log into labels and feature keys.

use std::fs::File;
use std::io::Seek;
use std::path::Path;

use emberkv_api::{AtPath, Error, Lines, Result};
use xxhash_rust::xxh3::xxh3_64;

use super::cells::{Splitter, clicked, number};
use super::columns::{Column, ColumnChoices, Columns};
use crate::quoting::quoted;

/// How much of a log is read to tell its separator, header and counts.
const SAMPLE_LINES: usize = 100;
const SAMPLE_BYTES: usize = 1 << 20;

/// The key of `value` in field number `field`: its 64-bit XXH3 hash, plus `field` times
/// `0x9e3779b97f4a7c15`, modulo 2⁶⁴.
pub fn feature_key(field: u32, value: &[u8]) -> u64 {
    // The field cannot be the hash's seed: short values then collide across neighbouring fields.
    xxh3_64(value).wrapping_add(u64::from(field).wrapping_mul(0x9e37_79b9_7f4a_7c15))
}

/// A count up to 2 is the category of its digits. A larger one is `b` and ⌊ln² count⌋.
fn count_key(field: u32, count: f64) -> u64 {
    let (prefix, bucket) = if count > 2.0 { ("b", count.ln().powi(2)) } else { ("", count) };
    let (mut digits, mut text) = (itoa::Buffer::new(), [b'b'; 24]);
    let digits = digits.format(bucket.floor() as i64).as_bytes();
    text[prefix.len()..][..digits.len()].copy_from_slice(digits);
    feature_key(field, &text[..prefix.len() + digits.len()])
}

/// Some examples, each with one key for each field.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Examples {
    /// Whether each was clicked.
    pub clicks: Vec<bool>,
    /// Their keys, example by example.
    pub keys: Vec<u64>,
}

impl Examples {
    /// Removes every example.
    pub fn clear(&mut self) {
        self.clicks.clear();
        self.keys.clear();
    }
}

/// Reads a log whose cells are separated by tabs, commas, semicolons or bars.
pub struct LogReader {
    lines: Lines,
    splitter: Splitter,
    columns: Columns,
    /// The header's text, which files that were joined together repeat.
    header: Vec<u8>,
}

impl LogReader {
    /// Starts at the top of `file`, which errors call `name`.
    pub fn new(mut file: File, name: &Path, choices: &ColumnChoices) -> Result<Self> {
        let refuse = |cause: &dyn std::fmt::Display| {
            Error::bad_input(format!("{}: {cause}", name.display()))
        };
        file.rewind().at(name)?;
        let mut lines = Lines::new(file.try_clone().at(name)?, name)?;
        let (mut sample, mut bytes) = (Vec::new(), 0);
        while sample.len() < SAMPLE_LINES && bytes < SAMPLE_BYTES {
            let Some(line) = lines.next_line()? else { break };
            if line.text.contains(&0) {
                return Err(line.error("it is not text; a log is plain text, gzip or zstd"));
            }
            bytes += line.text.len();
            sample.push(line.text.to_vec());
        }
        let mut splitter = Splitter::for_lines(&sample);
        let mut rows = Vec::new();
        sample.retain(|line| {
            splitter.split(line);
            let is_filled = splitter.cells().any(|cell| !cell.is_empty());
            rows.extend(
                is_filled.then(|| splitter.cells().map(<[u8]>::to_vec).collect::<Vec<_>>()),
            );
            is_filled
        });
        if rows.is_empty() {
            return Err(refuse(&"it has no examples"));
        }
        let columns = Columns::of(&rows, choices).map_err(|cause| refuse(&cause))?;
        let header = sample[..columns.preamble].last().cloned().unwrap_or_default();

        file.rewind().at(name)?;
        let mut reader = Self { lines: Lines::new(file, name)?, splitter, columns, header };
        if reader.fields().is_empty() {
            return Err(refuse(&"it has no feature columns; separate them with tabs or commas"));
        }
        if reader.columns.preamble > 0 {
            while reader.lines.next_line()?.is_some_and(|line| line.text != reader.header) {}
        }
        Ok(reader)
    }

    /// The number of each feature's field, in the order of an example's keys.
    pub fn fields(&self) -> Vec<u32> {
        self.features().map(|(_, field)| field).collect()
    }

    /// The features' names in lower case, if the log has a header.
    pub fn names(&self) -> Vec<String> {
        self.features().filter_map(|(at, _)| self.columns.names.get(at).cloned()).collect()
    }

    fn features(&self) -> impl Iterator<Item = (usize, u32)> {
        self.columns.kinds.iter().enumerate().filter_map(|(at, kind)| match *kind {
            Column::Category(field) | Column::Count(field) => Some((at, field)),
            Column::Label | Column::Ignored => None,
        })
    }

    /// Adds the next example to `examples`. False at the end of the log.
    pub fn read(&mut self, examples: &mut Examples) -> Result<bool> {
        while let Some(line) = self.lines.next_line()? {
            self.splitter.split(line.text);
            if line.text == self.header || self.splitter.cells().all(<[u8]>::is_empty) {
                continue;
            }
            let (found, expected) = (self.splitter.len(), self.columns.kinds.len());
            if found != expected {
                let is_open = memchr::memchr_iter(b'"', line.text).count() % 2 == 1;
                let hint = if is_open {
                    "; a quote is not closed, and a cell cannot span lines"
                } else {
                    ""
                };
                return Err(line.error(format!("expected {expected} columns, found {found}{hint}")));
            }
            for (at, (cell, kind)) in self.splitter.cells().zip(&self.columns.kinds).enumerate() {
                let refuse = |what: &str, flag: &str| {
                    let (column, cell) = (at + 1, quoted(cell));
                    line.error(format!("column {column} should hold {what}, not {cell}; if it is not meant to, use {flag}"))
                };
                match *kind {
                    Column::Ignored => {}
                    Column::Label => examples
                        .clicks
                        .push(clicked(cell).ok_or_else(|| refuse("the label, 0 or 1", "--label"))?),
                    Column::Count(field) if !cell.is_empty() => {
                        let count = number(cell).ok_or_else(|| refuse("a count", "--counts"))?;
                        examples.keys.push(count_key(field, count));
                    }
                    Column::Count(field) | Column::Category(field) => {
                        examples.keys.push(feature_key(field, cell))
                    }
                }
            }
            return Ok(true);
        }
        Ok(false)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_values_in_different_fields_have_different_keys() {
        let keys = (0..50)
            .flat_map(|field| (0..2000).map(move |n| feature_key(field, n.to_string().as_bytes())));
        assert_eq!(keys.collect::<std::collections::HashSet<_>>().len(), 100_000);
    }
}
