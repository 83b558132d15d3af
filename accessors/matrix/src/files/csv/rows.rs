//! A piece of a CSV file, split into cells.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use emberkv_api::{Error, Result};

use super::dialect::Dialect;
use super::scan;

/// Zeros after the text, so that a reader can load a whole word at any cell.
const SLACK: usize = 16;

/// Whole rows of text.
pub struct Piece {
    pub(super) text: Vec<u8>,
    pub(super) path: Arc<Path>,
    pub(super) line: u64,
    pub(super) dialect: Arc<Dialect>,
}

/// Rows of cells, without quotes, padding or decimal commas.
pub struct Rows {
    /// Each cell and one byte after it.
    text: Vec<u8>,
    /// Where each cell starts, and the end.
    bounds: Vec<u32>,
    cols: usize,
    len: usize,
    has_padding: bool,
    path: Arc<Path>,
    first_line: u64,
    /// Each row's line, unless they follow one another.
    lines: Vec<u64>,
}

impl Piece {
    /// Splits it into cells, and checks that each row has as many as the first.
    pub fn split(self) -> Result<Rows> {
        let Self { text, path, line, dialect } = self;
        let (cols, lines) = (dialect.used.len(), Vec::new());
        let mut rows = Rows {
            text,
            bounds: vec![0],
            cols,
            len: 0,
            has_padding: false,
            path,
            first_line: line,
            lines,
        };
        if !rows.split_plain(&dialect) {
            rows.split_any(&dialect)?;
        }
        rows.text.extend([0; SLACK]);
        Ok(rows)
    }
}

impl Rows {
    /// Splits text that has nothing unusual, in place. Returns false for any other.
    fn split_plain(&mut self, dialect: &Dialect) -> bool {
        let (text, cols) = (&self.text, self.cols);
        let has = |byte| memchr::memchr(byte, text).is_some();
        if cols != dialect.cols || cols == 0 || dialect.mends_numbers(text) || has(b'"') {
            return false;
        }
        let scan::Plain { bounds, lines, has_padding } = scan::plain(text, dialect.separator);
        let is_sound = |row: usize| {
            let line = &text[bounds[row * cols] as usize..bounds[(row + 1) * cols] as usize];
            let is_blank = line.iter().all(|&byte| byte == dialect.separator || byte <= b' ');
            line.ends_with(b"\n") && (dialect.is_exact || !is_blank)
        };
        if bounds.len() != lines * cols + 1 || !(0..lines).all(is_sound) {
            return false;
        }
        (self.bounds, self.len, self.has_padding) = (bounds, lines, has_padding);
        true
    }

    fn split_any(&mut self, dialect: &Dialect) -> Result<()> {
        let source = std::mem::take(&mut self.text);
        let (mut rest, mut next_line) = (&source[..], self.first_line);
        self.text.reserve(source.len() + SLACK);
        while !rest.is_empty() {
            let (before, line, row_start) = (rest, next_line, (self.text.len(), self.bounds.len()));
            let (mut cells, mut is_blank, mut fault) = (0, true, None);
            let finish = |text: &mut Vec<u8>, start: usize| {
                let is_used = dialect.used.contains(&cells);
                cells += 1;
                is_blank &= text.len() == start;
                if is_used {
                    fault = fault.take().or(dialect.mend_number(text, start, cells - 1).err());
                    text.push(b',');
                    self.bounds.push(text.len() as u32);
                } else if text.len() > start {
                    fault = Some(format!(
                        "cell {cells} is outside the {} columns of the first rows",
                        self.cols
                    ));
                }
            };
            let refuse = |cause: &str| Error::bad_line(&self.path, line, cause);
            scan::row(&mut rest, dialect.separator, dialect.is_exact, &mut self.text, finish)
                .map_err(refuse)?;
            next_line +=
                memchr::memchr_iter(b'\n', &before[..before.len() - rest.len()]).count() as u64;
            // A lone pair of quotes is how a file of one column tells a missing cell from a blank line.
            if is_blank
                && !((dialect.is_exact || before.starts_with(b"\"\"") && cells == 1)
                    && cells == dialect.cols)
            {
                self.text.truncate(row_start.0);
                self.bounds.truncate(row_start.1);
            } else if cells < dialect.used.end || cells > dialect.cols && fault.is_some() {
                return Err(refuse(&format!(
                    "it has {cells} cells, and the first rows have {}",
                    dialect.cols
                )));
            } else {
                fault.map_or(Ok(()), |fault| Err(refuse(&fault)))?;
                self.lines.push(line);
            }
        }
        self.len = self.lines.len();
        Ok(())
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The text that [`Self::spans`] point into. At least 16 bytes follow any cell.
    pub fn text(&self) -> &[u8] {
        &self.text
    }

    /// Where each cell of one column is.
    #[inline]
    pub fn spans(&self, col: usize) -> impl ExactSizeIterator<Item = Range<usize>> + Clone {
        (0..self.len).map(move |row| self.span(row, col))
    }

    /// The same, all at once.
    pub fn column(&self, col: usize) -> Vec<Range<usize>> {
        if self.has_padding {
            return self.spans(col).collect();
        }
        let (bounds, cols) = (&self.bounds[col.min(self.bounds.len())..], self.cols);
        (0..self.len)
            .map(|row| bounds[row * cols] as usize..bounds[row * cols + 1] as usize - 1)
            .collect()
    }

    #[inline(always)]
    fn span(&self, row: usize, col: usize) -> Range<usize> {
        let bounds = &self.bounds[row * self.cols + col..][..2];
        let (mut start, mut end) = (bounds[0] as usize, bounds[1] as usize - 1);
        if self.has_padding {
            start = end - self.text[start..end].trim_ascii_start().len();
            end = start + self.text[start..end].trim_ascii_end().len();
        }
        start..end
    }

    /// One cell.
    #[inline]
    pub fn cell(&self, row: usize, col: usize) -> &[u8] {
        &self.text[self.span(row, col)]
    }

    /// Bad input that names the file and the line of a row.
    pub fn error(&self, row: usize, cause: impl std::fmt::Display) -> Error {
        let line = self.lines.get(row).copied().unwrap_or(self.first_line + row as u64);
        Error::bad_line(&self.path, line, cause)
    }
}
