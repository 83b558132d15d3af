//! CSV, by RFC 4180 and as spreadsheets save it.
//!
//! One thread cuts the text into pieces of whole rows, and any thread can split a piece into cells.

mod dialect;
mod rows;
mod scan;

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use dialect::Dialect;
use emberkv_api::{AtPath, Error, Result, open_text};
pub use rows::{Piece, Rows};

use super::Source;

/// A piece and the ends of its cells stay in a core's own cache.
const PIECE_BYTES: usize = 256 << 10;
/// Work on a piece costs something for each column, so a wide file has larger ones.
const PIECE_BYTES_PER_COLUMN: usize = 512;
const LARGEST_PIECE: usize = 2 << 20;
const LONGEST_ROW: usize = 16 << 20;
const TOO_LONG: &str = "the row is longer than 16 MiB; is a quote left open?";

/// The pieces of a CSV file or of all its parts, in order.
pub struct Csv {
    source: Source,
    dialect: Arc<Dialect>,
    part: Text,
    next_part: usize,
}

/// The unread text of one file.
struct Text {
    path: Arc<Path>,
    reader: Box<dyn Read + Send>,
    pending: Vec<u8>,
    /// The number of the first line of `pending`.
    line: u64,
    is_read: bool,
    ends_with_returns: bool,
}

impl Text {
    fn open(path: &Path, source: &Source) -> Result<Self> {
        let mut skip = source.how.skip.unwrap_or(0);
        let (reader, pending) = (open_text(File::open(path).at(path)?, path)?, Vec::new());
        let mut text = Self {
            path: path.into(),
            reader,
            pending,
            line: 1,
            is_read: false,
            ends_with_returns: false,
        };
        text.read(PIECE_BYTES)?;
        while !text.is_read
            && memchr::memchr2_iter(b'\n', b'\r', &text.pending).nth(8).is_none()
            && text.pending.len() <= 2 * LONGEST_ROW
        {
            text.read(text.pending.len())?;
        }
        let lone = |at: &usize| text.pending.get(at + 1) != Some(&b'\n');
        let returns = memchr::memchr_iter(b'\r', &text.pending).filter(lone).count();
        text.ends_with_returns = source.description.is_none()
            && returns > memchr::memchr_iter(b'\n', &text.pending).count();
        text.mend_ends(0);
        while skip > 0 && !text.pending.is_empty() {
            let (end, line) = (memchr::memchr_iter(b'\n', &text.pending).nth(skip - 1), text.line);
            text.take(end.map_or(text.pending.len(), |end| end + 1));
            skip -= (text.line - line) as usize;
            text.read(PIECE_BYTES)?;
        }
        Ok(text)
    }

    fn mend_ends(&mut self, from: usize) {
        if self.ends_with_returns {
            self.pending[from..]
                .iter_mut()
                .filter(|byte| **byte == b'\r')
                .for_each(|byte| *byte = b'\n');
        }
    }

    fn read(&mut self, bytes: usize) -> Result<()> {
        let (before, mut filled) = (self.pending.len(), self.pending.len());
        self.pending.resize(before + if self.is_read { 0 } else { bytes }, 0);
        while filled < self.pending.len() && !self.is_read {
            match self.reader.read(&mut self.pending[filled..]) {
                Ok(read) => (filled, self.is_read) = (filled + read, read == 0),
                Err(error) if error.kind() == std::io::ErrorKind::Interrupted => {}
                Err(error) if error.raw_os_error().is_some() => return Err(error).at(&self.path),
                Err(error) => {
                    return Err(
                        self.error(format_args!("the data after here is cut or damaged ({error})"))
                    );
                }
            }
        }
        self.pending.truncate(filled);
        self.mend_ends(before);
        if self.is_read && self.pending.last().is_some_and(|&last| last != b'\n') {
            self.pending.push(b'\n');
        }
        Ok(())
    }

    fn error(&self, cause: impl std::fmt::Display) -> Error {
        Error::bad_line(&self.path, self.line, cause)
    }

    /// Takes the first `len` bytes.
    fn take(&mut self, len: usize) -> Vec<u8> {
        let rest = self.pending.split_off(len);
        self.line += memchr::memchr_iter(b'\n', &self.pending).count() as u64;
        std::mem::replace(&mut self.pending, rest)
    }
}

impl Csv {
    /// Works out how the file is laid out.
    pub fn open(source: &Source) -> Result<Self> {
        let mut part = Text::open(&source.parts[0], source)?;
        let (dialect, body) = Dialect::of(source, &part)?;
        part.take(body);
        if dialect.cols == 0 && part.pending.len() > LONGEST_ROW {
            return Err(part.error(TOO_LONG));
        }
        Ok(Self { source: source.clone(), dialect: Arc::new(dialect), part, next_part: 1 })
    }

    /// The number of columns.
    pub fn cols(&self) -> usize {
        self.dialect.used.len()
    }

    /// The header's cells.
    pub fn names(&self) -> Option<&[String]> {
        self.dialect.names.as_deref()
    }

    /// Takes the next row if its first cell is `label`, and returns its other cells.
    pub fn take_labelled(&mut self, label: &str) -> Option<Vec<String>> {
        let (mut rest, mut cells) = (self.part.pending.strip_prefix(label.as_bytes())?, Vec::new());
        let keep =
            |cell: &mut Vec<u8>, _| cells.push(String::from_utf8_lossy_owned(std::mem::take(cell)));
        scan::row(&mut rest, self.dialect.separator, self.dialect.is_exact, &mut Vec::new(), keep)
            .ok()?;
        self.part.take(self.part.pending.len() - rest.len());
        Some(cells.split_off(1))
    }

    /// The length of the end of a file, once any row of totals is gone from it.
    fn without_totals(
        part: &mut Text,
        dialect: &Dialect,
        has_totals: Option<bool>,
    ) -> Result<usize> {
        match (dialect.last_row(&part.pending), has_totals) {
            (Some((start, _)), Some(true)) => part.pending.truncate(start),
            (Some((start, true)), None) if !dialect.is_exact => {
                part.take(start);
                return Err(part.error("this may be a row of totals; give --totals yes to leave it out, or --totals no"));
            }
            _ => {}
        }
        Ok(part.pending.len())
    }

    fn next_piece(&mut self) -> Result<Option<Piece>> {
        let size = (self.cols() * PIECE_BYTES_PER_COLUMN).clamp(PIECE_BYTES, LARGEST_PIECE);
        loop {
            let part = &mut self.part;
            let len = match part.is_read {
                true => Self::without_totals(part, &self.dialect, self.source.how.totals)?,
                false if part.pending.len() < size / 2 => 0,
                // Something stays behind, so that the last row is known for the last.
                false => scan::whole_rows(
                    &part.pending[..part.pending.len() - 4096],
                    self.dialect.separator,
                ),
            };
            if len > 0 {
                let (path, line) = (Arc::clone(&part.path), part.line);
                return Ok(Some(Piece {
                    text: part.take(len),
                    path,
                    line,
                    dialect: Arc::clone(&self.dialect),
                }));
            } else if part.pending.len() > LONGEST_ROW {
                return Err(part.error(TOO_LONG));
            } else if !part.is_read {
                part.read(size.max(part.pending.len()))?;
                continue;
            }
            let Some(path) = self.source.parts.get(self.next_part) else { return Ok(None) };
            (self.part, self.next_part) = (Text::open(path, &self.source)?, self.next_part + 1);
            self.part.take(self.dialect.repeated_header(&self.part)?);
        }
    }
}

impl Iterator for Csv {
    type Item = Result<Piece>;

    fn next(&mut self) -> Option<Result<Piece>> {
        self.next_piece().transpose()
    }
}

/// Appends a cell, in quotes if a reader needs them.
#[inline]
pub fn write_cell(cell: &[u8], separator: u8, out: &mut Vec<u8>) {
    // Whatever needs quotes is, or starts with, a byte below the minus sign.
    if cell.iter().fold(true, |plain, &byte| plain & (byte >= b'-') & (byte != separator)) {
        return out.extend_from_slice(cell);
    }
    let is_special = |byte: &u8| *byte == separator || b"\"\n\r".contains(byte);
    // A line that starts with `#Meta` holds a frame's notes.
    if cell.trim_ascii().len() == cell.len()
        && !cell.starts_with(b"#Meta")
        && !cell.iter().any(is_special)
    {
        return out.extend_from_slice(cell);
    }
    out.push(b'"');
    for &byte in cell {
        out.extend(std::iter::repeat_n(byte, 1 + usize::from(byte == b'"')));
    }
    out.push(b'"');
}
