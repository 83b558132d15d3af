//! Works out from the first lines of a log what each of its columns is.

use emberkv_api::{Error, Result, choose};

use super::cells::{clicked, number};

const MOST_COLUMNS: usize = 1_000_000;
/// Criteo's logs have this many counts, and then this many hashes of eight hex digits.
const CRITEO: (usize, usize) = (13, 26);

/// What the caller says about a log's columns. Each is a name from the header, a number counted
/// from 1, or a range of numbers such as `2-14`.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ColumnChoices {
    /// The label. By default it is the column named `label` or `click`, or else the first.
    pub label: Option<String>,
    /// The columns that hold counts. By default those named like `I1`, or Criteo's thirteen.
    pub counts: Option<Vec<String>>,
    /// The columns to leave out. By default the one named `id`.
    pub ignored: Option<Vec<String>>,
}

/// What a column holds. A feature carries its field: its place among the columns other than the label.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Column {
    Label,
    Ignored,
    Category(u32),
    Count(u32),
}

pub(super) struct Columns {
    pub kinds: Vec<Column>,
    /// The header in lower case, or nothing.
    pub names: Vec<String>,
    /// The rows up to and including the header.
    pub preamble: usize,
}

type Row = Vec<Vec<u8>>;

impl Columns {
    /// `rows` are the first few, and at least one.
    pub fn of(rows: &[Row], choices: &ColumnChoices) -> Result<Self> {
        let header = find_header(rows, choices);
        let names: Vec<_> =
            header.iter().flat_map(|&at| &rows[at]).map(|cell| lower(cell)).collect();
        let width = rows[header.unwrap_or(0)].len();
        if width > MOST_COLUMNS {
            return Err(Error::bad_input("it has over a million columns"));
        }
        let data = &rows[header.map_or(0, |at| at + 1)..];
        // Without a header, one odd line must not set the width for all the others.
        let mut widths: Vec<_> = data.iter().map(Vec::len).filter(|_| header.is_none()).collect();
        widths.sort_unstable();
        let width =
            widths.get(widths.len() / 2).filter(|_| widths.len() > 2).map_or(width, |&usual| usual);

        let named = |wanted: &str| names.iter().position(|name| name == wanted);
        let select = |choices: &[String]| -> Result<Vec<bool>> {
            let mut chosen = vec![false; width];
            for choice in choices.iter().filter(|choice| !matches!(choice.trim(), "" | "none")) {
                chosen[resolve(choice, &names, width)?].fill(true);
            }
            Ok(chosen)
        };
        let label = match &choices.label {
            Some(choice) => resolve(choice, &names, width)?.start,
            None => named("label").or(named("click")).unwrap_or(0),
        };
        // A spreadsheet or data frame leaves its row numbers, and spare columns, without a name.
        let features: Vec<_> = (0..width)
            .filter(|&at| at != label && names.get(at).is_none_or(|name| !name.is_empty()))
            .collect();
        let ignored = choices.ignored.as_deref().map(select).transpose()?;
        let counts = choices.counts.as_deref().map(select).transpose()?;
        let like_criteo = is_like_criteo(data, &features);

        let mut kinds = vec![Column::Ignored; width];
        kinds[label] = Column::Label;
        for (field, &at) in features.iter().enumerate() {
            let name = names.get(at).map_or("", String::as_str);
            let usually_a_count = like_criteo && field < CRITEO.0
                || name.strip_prefix('i').is_some_and(|rest| rest.parse::<u32>().is_ok());
            if !ignored.as_ref().map_or(name == "id", |ignored| ignored[at]) {
                let is_count = counts.as_ref().map_or(usually_a_count, |counts| counts[at]);
                kinds[at] = if is_count { Column::Count } else { Column::Category }(field as u32);
            }
        }
        Ok(Self { kinds, names, preamble: header.map_or(0, |at| at + 1) })
    }
}

fn lower(cell: &[u8]) -> String {
    String::from_utf8_lossy(cell).to_lowercase()
}

/// The header is the row of names just above the first example. Rows above it are a title.
fn find_header(rows: &[Row], choices: &ColumnChoices) -> Option<usize> {
    let is_text =
        |row: &Row| row.iter().all(|cell| number(cell).is_none() && clicked(cell).is_none());
    let is_label = |name: String| match &choices.label {
        Some(label) if label.parse::<usize>().is_err() => name == label.to_lowercase(),
        _ => name == "label" || name == "click",
    };
    let filled = |row: &Row| row.iter().filter(|cell| !cell.is_empty()).count();
    let label_at =
        choices.label.as_ref().and_then(|label| label.parse::<usize>().ok()).unwrap_or(1);
    let is_example =
        |row: &Row| row.get(label_at.wrapping_sub(1)).is_some_and(|cell| clicked(cell).is_some());
    let above = &rows[..rows.iter().position(is_example).unwrap_or(rows.len())];
    let names_label = |row: &Row| filled(row) > 1 && row.iter().any(|cell| is_label(lower(cell)));
    let fits_next = |at: usize| rows.get(at + 1).is_none_or(|next| next.len() == rows[at].len());
    let candidates = || (0..above.len()).filter(|&at| filled(&rows[at]) > 1);
    candidates()
        .find(|&at| names_label(&rows[at]) && fits_next(at))
        .or_else(|| candidates().find(|&at| is_text(&rows[at]) && fits_next(at)))
        .or_else(|| candidates().find(|&at| names_label(&rows[at])))
}

fn is_like_criteo(rows: &[Row], features: &[usize]) -> bool {
    let is_hash = |cell: &[u8]| cell.len() == 8 && cell.iter().all(u8::is_ascii_hexdigit);
    let hashes = |row: &Row| {
        let cells = features[CRITEO.0..].iter().filter_map(|&at| row.get(at));
        cells.filter(|cell| is_hash(cell)).count()
    };
    features.len() == CRITEO.0 + CRITEO.1
        && 2 * rows.iter().map(hashes).sum::<usize>() > rows.len() * CRITEO.1
}

/// The columns that `choice` means.
fn resolve(choice: &str, names: &[String], width: usize) -> Result<std::ops::Range<usize>> {
    let choice = choice.trim().to_lowercase();
    let (first, last) = choice.split_once('-').unwrap_or((&choice, &choice));
    match (first.parse::<usize>(), last.parse::<usize>()) {
        (Ok(first), Ok(last)) if 1 <= first && first <= last && last <= width => {
            Ok(first - 1..last)
        }
        (Ok(_), Ok(_)) => Err(Error::bad_input(format!(
            "there is no column {choice}; they run from 1 to {width}"
        ))),
        _ if names.is_empty() => {
            Err(Error::bad_input(format!("no header names a column `{choice}`; give its number")))
        }
        _ => choose("column", &choice, names.iter().map(String::as_str).zip(0..))
            .map(|at| at..at + 1),
    }
}
