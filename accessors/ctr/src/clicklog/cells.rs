//! Splits the lines of a log into cells.

use std::collections::HashMap;
use std::ops::Range;

use csv_core::{ReadRecordResult, ReaderBuilder};

pub(super) struct Splitter {
    separator: u8,
    quoted: csv_core::Reader,
    /// The last line, without its quotes if it had any.
    text: Vec<u8>,
    cells: Vec<Range<usize>>,
}

impl Splitter {
    pub fn new(separator: u8) -> Self {
        let quoted = ReaderBuilder::new().delimiter(separator).build();
        Self { separator, quoted, text: Vec::new(), cells: Vec::new() }
    }

    /// The splitter that cuts most of `lines` into one same number of cells.
    pub fn for_lines(lines: &[Vec<u8>]) -> Self {
        let agreement = |&separator: &u8| {
            let (mut splitter, mut votes) = (Self::new(separator), HashMap::new());
            for line in lines {
                splitter.split(line);
                *votes.entry(splitter.len()).or_insert(0) += 1;
            }
            let votes = votes.into_iter().filter(|&(cells, _)| cells > 1);
            // A cell may hold commas, but hardly tabs.
            votes
                .map(|(cells, count)| (2 * count > lines.len(), separator == b'\t', count, cells))
                .max()
        };
        Self::new(b"|;,\t".iter().copied().max_by_key(agreement).unwrap_or(b'\t'))
    }

    pub fn split(&mut self, line: &[u8]) {
        self.cells.clear();
        self.text.clear();
        self.text.extend_from_slice(line);
        let mut start = 0;
        if memchr::memchr(b'"', line).is_none() {
            for end in memchr::memchr_iter(self.separator, line).chain([line.len()]) {
                self.cells.push(start..end);
                start = end + 1;
            }
            return;
        }
        let mut ends = vec![0; line.len() + 2];
        self.text.push(0);
        self.quoted.reset();
        let (state, _, written, mut count) =
            self.quoted.read_record(line, &mut self.text, &mut ends);
        if state == ReadRecordResult::InputEmpty {
            count += self.quoted.read_record(b"", &mut self.text[written..], &mut ends[count..]).3;
        }
        for &end in &ends[..count] {
            self.cells.push(std::mem::replace(&mut start, end)..end);
        }
    }

    pub fn len(&self) -> usize {
        self.cells.len()
    }

    /// The cells of the last line, without the spaces around them.
    pub fn cells(&self) -> impl Iterator<Item = &[u8]> {
        self.cells.iter().map(|cell| self.text[cell.clone()].trim_ascii())
    }
}

pub(super) fn number(cell: &[u8]) -> Option<f64> {
    fast_float2::parse(cell).ok().filter(|number: &f64| number.is_finite())
}

/// Whether the label in `cell` says that there was a click.
pub(super) fn clicked(cell: &[u8]) -> Option<bool> {
    match number(cell) {
        Some(label) => (label == 0.0 || label == 1.0).then_some(label == 1.0),
        None => str::from_utf8(cell).ok()?.to_ascii_lowercase().parse().ok(),
    }
}
