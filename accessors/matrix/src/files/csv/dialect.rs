//! Works out from a file's first rows what neither the caller nor a `.mtd` file has said: the
//! separator, a title, a header, empty margins and the decimal mark.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use emberkv_api::{Error, Result};

use super::{Text, scan};
use crate::files::{Format, MOST_COLUMNS, Source, numbers, quote};

const SAMPLE_ROWS: usize = 200;

pub(super) struct Dialect {
    pub separator: u8,
    /// The cells in a row, and those that are not an empty margin.
    pub cols: usize,
    pub used: Range<usize>,
    pub names: Option<Vec<String>>,
    /// Whether a `.mtd` file describes it, so that a row of empty cells is a row.
    pub is_exact: bool,
    /// For each cell in a row, its decimal mark if its numbers need rewriting, as `1.234,5` and `1,234.5` do.
    decimal_marks: Vec<Option<u8>>,
}

/// One of the first rows.
struct Sample {
    cells: Vec<Vec<u8>>,
    /// Where it is in the text.
    span: Range<usize>,
}

impl Sample {
    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    fn cell(&self, col: usize) -> &[u8] {
        self.cells.get(col).map_or(&[], Vec::as_slice)
    }
}

/// The first rows from `start` on, as far as they parse.
fn samples(text: &[u8], start: usize, separator: u8) -> impl Iterator<Item = Sample> {
    let mut rest = &text[start..];
    std::iter::from_fn(move || {
        let (start, mut cells) = (text.len() - rest.len(), Vec::new());
        let keep = |out: &mut Vec<u8>, _| {
            cells.extend((cells.len() <= MOST_COLUMNS).then(|| std::mem::take(out)))
        };
        scan::row(&mut rest, separator, false, &mut Vec::new(), keep).ok()?;
        Some(Sample { cells, span: start..text.len() - rest.len() })
    })
    .fuse()
}

fn filled_samples(text: &[u8], start: usize, separator: u8) -> Vec<Sample> {
    samples(text, start, separator).filter(|row| row.filled() > 0).take(SAMPLE_ROWS).collect()
}

/// The most common number of cells, and how many rows have it.
fn usual_width(rows: &[Sample]) -> (usize, usize) {
    let mut votes = BTreeMap::new();
    rows.iter().for_each(|row| *votes.entry(row.cells.len()).or_insert(0) += 1);
    votes.into_iter().max_by_key(|&(width, count)| (count, width)).unwrap_or_default()
}

fn likeliest_separator(text: &[u8], start: usize) -> u8 {
    let fit = |&separator: &u8| {
        let rows = filled_samples(text, start, separator);
        let (width, count) = usual_width(&rows);
        // Commas turn up inside cells far more often than the others do.
        (width > 1 && 2 * count >= rows.len(), count, separator != b',', width)
    };
    b",|;\t".iter().copied().max_by_key(fit).filter(|best| fit(best).0).unwrap_or(b',')
}

/// A number with its decimal mark as a point and without marks between thousands.
fn plain_number(cell: &[u8], decimal: u8, thousands: u8) -> Option<Vec<u8>> {
    let (whole, fraction) =
        cell.split_at(cell.iter().position(|&byte| byte == decimal).unwrap_or(cell.len()));
    let mut groups = whole.strip_prefix(b"-").unwrap_or(whole).split(|&byte| byte == thousands);
    let is_first = |group: &[u8]| (1..=3).contains(&group.len()) && group[0] != b'0';
    if whole.contains(&thousands)
        && !(is_first(groups.next()?) && groups.all(|group| group.len() == 3))
    {
        return None;
    }
    let whole = whole.iter().copied().filter(|&byte| byte != thousands);
    let fraction = fraction.iter().map(|&byte| if byte == decimal { b'.' } else { byte });
    Some(whole.chain(fraction).collect()).filter(|plain: &Vec<u8>| numbers::parse(plain).is_some())
}

fn is_value(cell: &[u8]) -> bool {
    cell == b"NA"
        || numbers::parse(cell).is_some()
        || cell.len() > 1 && numbers::truth(cell).is_some()
        || plain_number(cell, b',', b'.').or_else(|| plain_number(cell, b'.', b',')).is_some()
}

impl Dialect {
    /// The dialect, and where the first row of data starts.
    pub fn of(source: &Source, part: &Text) -> Result<(Self, usize)> {
        let (text, how, stated) = (&part.pending[..], &source.how, source.description.as_ref());
        let mut start = 0;
        let mut separator = how
            .separator
            .map(String::from)
            .or(stated.map(|mtd| mtd.sep.clone().unwrap_or(",".into())));
        // Excel reads and some programs write this first line.
        if let ([b's', b'e', b'p', b'=', named, b'\r' | b'\n', ..], None) = (text, stated) {
            (start, separator) = (
                memchr::memchr(b'\n', text).map_or(0, |end| end + 1),
                separator.or(Some(char::from(*named).into())),
            );
        }
        let separator = match separator.as_deref().map(str::as_bytes) {
            Some(&[byte]) if !b"\"\r\n".contains(&byte) => byte,
            Some(other) => {
                return Err(source.error(format_args!("{} cannot separate cells", quote(other))));
            }
            None if source.format == Format::Tsv => b'\t',
            None => likeliest_separator(text, start),
        };
        let mut rows = match stated {
            Some(_) => samples(text, start, separator).take(SAMPLE_ROWS).collect(),
            None => filled_samples(text, start, separator),
        };
        let line = |row: &Sample| {
            part.line + memchr::memchr_iter(b'\n', &text[..row.span.start]).count() as u64
        };
        if stated.is_none() && how.skip.is_none() {
            let cause = "this may be a title, or a header with too few cells; give --skip LINES for a title, or check --sep";
            rows.drain(
                ..titles(&rows, how.header)
                    .ok_or_else(|| Error::bad_line(&part.path, line(&rows[0]), cause))?,
            );
        }
        let blank_lines =
            rows.iter().take_while(|row| row.cells == [b""] && source.stated_shape().1 != Some(1));
        rows.drain(..blank_lines.count());
        let Some(first) = rows.first() else {
            let cols = source.stated_shape().1.unwrap_or(0).min(MOST_COLUMNS);
            let (names, decimal_marks) = (None, vec![None; cols]);
            return Ok((
                Self {
                    separator,
                    cols,
                    used: 0..cols,
                    names,
                    is_exact: stated.is_some(),
                    decimal_marks,
                },
                start,
            ));
        };
        let cols = first.cells.len();
        if cols > MOST_COLUMNS {
            return Err(
                source.error(format_args!("it has over the limit of {MOST_COLUMNS} columns"))
            );
        }
        let words: Vec<_> =
            first.cells.iter().map(|cell| String::from_utf8_lossy(cell).into_owned()).collect();
        let said = how.header.or(stated.map(|mtd| mtd.header.unwrap_or(false)));
        let has_header = said.or_else(|| has_header(&rows)).ok_or_else(|| {
            Error::bad_line(
                &part.path,
                line(first),
                "this may be a header or a row; give --header yes or --header no",
            )
        })?;
        if has_header && first.cells.iter().any(|cell| str::from_utf8(cell).is_err()) {
            return Err(Error::bad_line(
                &part.path,
                line(first),
                "it is not UTF-8; save the file as that",
            ));
        }
        let is_used = |col: &usize| {
            stated.is_some() || !has_header || rows.iter().any(|row| !row.cell(*col).is_empty())
        };
        let used = (0..cols).find(is_used).unwrap_or(0)
            ..(0..cols).rfind(is_used).map_or(0, |last| last + 1);
        let body = &rows[usize::from(has_header)..];
        let decimal_marks = match how.decimal {
            Some('.' | ',') => vec![how.decimal.map(|mark| mark as u8); cols],
            Some(other) => return Err(Error::bad_input(format!("the decimal mark is `.` or `,`, not `{other}`"))),
            None if stated.is_some() => vec![None; cols],
            None => decimal_marks(body, cols, separator).map_err(|(row, cell)| {
                let cause = format!("{} may have a decimal mark or one between thousands; give --decimal , or --decimal .", quote(cell));
                Error::bad_line(&part.path, line(row), cause)
            })?,
        };
        let (names, start) = match has_header {
            true => (Some(words[used.clone()].to_vec()), first.span.end),
            false => (None, first.span.start),
        };
        Ok((
            Self { separator, cols, used, names, is_exact: stated.is_some(), decimal_marks },
            start,
        ))
    }

    /// The length of the header, if a later part starts with it again.
    pub fn repeated_header(&self, part: &Text) -> Result<usize> {
        let (Some(names), Some(row)) =
            (&self.names, samples(&part.pending, 0, self.separator).next())
        else {
            return Ok(0);
        };
        let (cells, names) =
            (self.used.clone().map(|col| row.cell(col)), names.iter().map(String::as_bytes));
        if cells.clone().eq(names.clone()) {
            Ok(row.span.end)
        } else if HashSet::<_>::from_iter(cells) == HashSet::from_iter(names) {
            Err(part.error("its columns are in another order than those of the first part"))
        } else {
            Ok(0)
        }
    }

    /// Where the last line of `text` starts, if that is not blank, and whether it is labelled as totals.
    pub fn last_row(&self, text: &[u8]) -> Option<(usize, bool)> {
        let end = text.iter().rposition(|&byte| byte > b' ' && byte != self.separator)?;
        let start = memchr::memrchr(b'\n', &text[..end]).map_or(0, |before| before + 1);
        let row = samples(text, start, self.separator).next()?;
        let label = row.cells.iter().find(|cell| !cell.is_empty())?.to_ascii_lowercase();
        let is_label = [&b"total"[..], b"totals", b"grand total", b"sum"]
            .contains(&label.strip_suffix(b":").unwrap_or(&label));
        Some((start, is_label && row.cells.iter().any(|cell| is_value(cell))))
    }

    /// Whether [`Self::mend_number`] could change or refuse a cell of this text without quotes.
    pub fn mends_numbers(&self, text: &[u8]) -> bool {
        let has = |byte| memchr::memchr(byte, text).is_some();
        self.decimal_marks.contains(&Some(b',')) && has(b'.')
            || self.decimal_marks.iter().any(Option::is_some) && self.separator != b',' && has(b',')
    }

    /// Rewrites the cell from `start` on as a plain number, if it is one with other marks.
    pub fn mend_number(&self, text: &mut Vec<u8>, start: usize, col: usize) -> Result<(), String> {
        let cell = &text[start..];
        let Some(decimal) =
            self.decimal_marks[col].filter(|_| cell.iter().any(|byte| b".,".contains(byte)))
        else {
            return Ok(());
        };
        match plain_number(cell, decimal, if decimal == b',' { b'.' } else { b',' }) {
            Some(plain) => drop(text.splice(start.., plain)),
            None if numbers::parse(cell).is_some() => {
                return Err(format!(
                    "{} has a decimal point, and the file has decimal commas",
                    quote(cell)
                ));
            }
            None => {}
        }
        Ok(())
    }
}

/// How many of the first rows are a title: sparse lines of text above something fuller. `None` if
/// the rows do not tell a title from a header.
fn titles(rows: &[Sample], header: Option<bool>) -> Option<usize> {
    let (width, _) = usual_width(rows);
    let is_remark = |row: &&Sample| {
        let is_sparse = row.filled() == 1 || row.cells.len() < width && row.filled() <= 2;
        is_sparse
            && width > 1
            && row.cells.iter().find(|cell| !cell.is_empty()).is_some_and(|cell| !is_value(cell))
    };
    let count = rows.iter().take_while(is_remark).count();
    let (Some(last), Some(next)) = (rows[..count].last(), rows.get(count)) else { return Some(0) };
    let is_clear = last.span.end < next.span.start || has_header(&rows[count..]) == Some(true);
    if !is_clear && last.cells.len() < width && (header == Some(true) || last.filled() > 1) {
        return None;
    }
    // Rows as wide as the rest could be data, or a header with an empty corner, unless a header comes after them.
    let is_likely = header == Some(true) && (width > 2 || !last.cell(0).is_empty());
    let is_header = !next.cells.iter().any(|cell| is_value(cell)) && header != Some(false);
    Some(match is_header && (is_clear || is_likely) {
        true => count,
        false => rows[..count].iter().take_while(|row| row.cells.len() < width).count(),
    })
}

/// Whether `first` looks like years, or like the numbers that pandas gives to columns.
fn counts_columns(first: &Sample, body: &[Sample]) -> bool {
    let labels = &first.cells[usize::from(!is_value(first.cell(0)))..];
    let whole = |cell: &Vec<u8>| str::from_utf8(cell).ok()?.parse::<u16>().ok().map(u32::from);
    let Some(start) = labels.first().and_then(whole) else { return false };
    let has_fractions = || body.iter().flat_map(|row| &row.cells).any(|cell| cell.contains(&b'.'));
    let is_from_pandas =
        start == 0 && (first.cell(0).is_empty() || labels.len() > 2 && has_fractions());
    labels.len() > 1
        && (is_from_pandas || (1900..2100).contains(&start))
        && (start..).zip(labels).all(|(number, cell)| whole(cell) == Some(number))
}

/// Whether the first row names the columns, if the rows tell.
fn has_header(rows: &[Sample]) -> Option<bool> {
    let (first, body) = rows.split_first()?;
    let below =
        |col: usize| body.iter().map(move |row| row.cell(col)).filter(|cell| !cell.is_empty());
    let is_flag = |cell: &[u8]| numbers::truth(cell).is_some();
    // A few bad cells leave it a column of values.
    let holds_values =
        |col: usize| 4 * below(col).filter(|cell| is_value(cell)).count() > 3 * below(col).count();
    let cells = first.cells.iter().enumerate().filter(|(_, cell)| !cell.is_empty());
    let (values, words): (Vec<_>, Vec<_>) =
        cells.partition(|&(col, cell)| is_value(cell) || is_flag(cell) && below(col).all(is_flag));
    if counts_columns(first, body) {
        return None;
    }
    let mut seen = HashSet::new();
    let repeats =
        words.iter().any(|&(col, word)| !seen.insert(word) || below(col).any(|cell| cell == word));
    match (words.iter().any(|&(col, _)| holds_values(col)), values.is_empty()) {
        (true, true) => Some(true),
        // Either some names are numbers, or the first row has a bad cell.
        (true, false) => None,
        (false, true) if !repeats => None,
        (false, _) => Some(false),
    }
}

/// The decimal mark of each column that needs rewriting. The error is a cell that can be read two ways.
fn decimal_marks(
    rows: &[Sample],
    cols: usize,
    separator: u8,
) -> Result<Vec<Option<u8>>, (&Sample, &[u8])> {
    let (mut commas, mut points, mut doubt, mut any_doubt) = (false, false, None, None);
    let mut readings = Vec::new();
    for col in 0..cols {
        let cells = rows
            .iter()
            .map(|row| (row, row.cell(col)))
            .filter(|(_, cell)| !cell.is_empty() && cell != b"NA");
        let is_pointed = cells.clone().all(|(_, cell)| plain_number(cell, b'.', b',').is_some());
        let marked = |marks: &[u8]| {
            cells.clone().find(|(_, cell)| cell.iter().any(|byte| marks.contains(byte)))
        };
        let numbers =
            cells.clone().filter(|(_, cell)| plain_number(cell, b',', b'.').is_some()).count();
        let (filled, with_comma) = (cells.clone().count(), marked(b","));
        let could_be = numbers == filled;
        // A few bad cells do not keep the others from being read.
        let is_mostly = !is_pointed && with_comma.is_some() && 2 * numbers >= filled;
        readings.push((could_be || is_mostly, is_pointed && with_comma.is_some()));
        match (could_be, is_pointed) {
            // Between commas, `"1,2"` is as likely to be a list.
            (true, false)
                if separator == b','
                    && let Some(doubt) = with_comma =>
            {
                return Err(doubt);
            }
            (true, false) => commas = true,
            (false, true) => points = true,
            (true, true) => {
                doubt = doubt.or(marked(if separator == b';' { b".," } else { b"," }));
                any_doubt = any_doubt.or(marked(b".,"));
            }
            _ => {}
        }
    }
    match if commas { any_doubt } else { doubt } {
        Some(doubt) if commas == points => Err(doubt),
        _ => Ok(Vec::from_iter(readings.into_iter().map(|reading| match reading {
            (true, _) if commas => Some(b','),
            (_, has_thousands) => has_thousands.then_some(b'.'),
        }))),
    }
}
