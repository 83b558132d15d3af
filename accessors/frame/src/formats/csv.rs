//! Frames as CSV.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use emberkv_api::{Error, Result};
use emberkv_matrix::files::csv::{self, Csv, Rows, write_cell};
use emberkv_matrix::files::{Source, Target, numbers};

use crate::column::Fault;
use crate::input::{self, Chunk};
use crate::texts::Texts;
use crate::{Column, Field, Frame, Reader, Type};

/// The labels of the lines of notes, and whether those are counts.
const NOTES: [(&str, bool); 2] = [("#Meta·MV", false), ("#Meta·ND", true)];

struct File {
    source: Source,
    head: Frame,
    is_declared: bool,
    /// The columns that have only numbers and `NA`. It takes a reading of the whole file to tell.
    numeric: OnceLock<Vec<bool>>,
}

pub(crate) struct Piece(csv::Piece, Arc<File>);

/// Rows of text, with the columns in which `NA` is missing.
pub(crate) struct Cells {
    pub rows: Rows,
    file: Arc<File>,
    has_na: Vec<bool>,
}

/// The file after its header and notes.
fn start(source: &Source) -> Result<(Csv, Vec<Field>)> {
    let mut csv = Csv::open(source)?;
    let mut fields = Field::defaults(csv.cols());
    for (field, name) in
        fields.iter_mut().zip(csv.names().unwrap_or_default()).filter(|(_, name)| !name.is_empty())
    {
        field.name.clone_from(name);
    }
    for (label, is_count) in NOTES {
        let notes = csv.take_labelled(label).unwrap_or_default();
        fields.iter_mut().zip(notes).for_each(|(field, note)| field.note(is_count, &note));
    }
    Ok((csv, fields))
}

pub(super) fn open(source: &Source) -> Result<Reader> {
    let (csv, fields) = start(source)?;
    let declared = super::declared_types(source, fields.len())?;
    let head = Frame::empty(fields, declared.as_ref().unwrap_or(&vec![Type::String; csv.cols()]))?;
    let file = Arc::new(File {
        source: source.clone(),
        head: head.clone(),
        is_declared: declared.is_some(),
        numeric: OnceLock::new(),
    });
    let pieces = csv.map(move |piece| Ok(input::Piece::Text(Piece(piece?, Arc::clone(&file)))));
    Ok(Reader { head, pieces: Box::new(pieces), source: Some(source.clone()) })
}

fn is_numeric(rows: &Rows, col: usize) -> bool {
    rows.spans(col)
        .map(|span| &rows.text()[span])
        .all(|cell| cell.is_empty() || cell == b"NA" || numbers::parse(cell).is_some())
}

impl File {
    fn is_numeric(&self, col: usize) -> bool {
        self.numeric.get_or_init(|| {
            let mut numeric = vec![true; self.head.columns.len()];
            // The reading that is under way reports any error.
            let pieces = start(&self.source).into_iter().flat_map(|(csv, _)| csv);
            for rows in pieces.map_while(|piece| piece.ok()?.split().ok()) {
                numeric
                    .iter_mut()
                    .enumerate()
                    .for_each(|(col, so_far)| *so_far = *so_far && is_numeric(&rows, col));
            }
            numeric
        })[col]
    }
}

impl Piece {
    pub fn split(self) -> Result<Chunk> {
        let (rows, file) = (self.0.split()?, self.1);
        let may_have_na = !file.is_declared && memchr::memmem::find(rows.text(), b"NA").is_some();
        let has_na = |col| {
            may_have_na
                && rows.spans(col).any(|span| &rows.text()[span] == b"NA")
                && is_numeric(&rows, col)
                && file.is_numeric(col)
        };
        let has_na = (0..file.head.columns.len()).map(has_na).collect();
        let cells = Cells { rows, file, has_na };
        if str::from_utf8(cells.rows.text()).is_err() {
            cells.to_frame()?;
        }
        Ok(Chunk::Text(cells))
    }
}

impl Cells {
    #[inline]
    pub fn spans(&self, col: usize) -> impl ExactSizeIterator<Item = Range<usize>> {
        let (has_na, text) = (self.has_na[col], self.rows.text());
        self.rows
            .spans(col)
            .map(move |span| if has_na && &text[span.clone()] == b"NA" { 0..0 } else { span })
    }

    pub fn texts(&self, col: usize) -> Texts<'_> {
        let spans =
            if self.has_na[col] { self.spans(col).collect() } else { self.rows.column(col) };
        Texts { bytes: self.rows.text().into(), spans }
    }

    pub fn error(&self, col: usize, (row, cause): Fault) -> Error {
        self.rows.error(row, format_args!("column `{}`: {cause}", self.file.head.fields[col].name))
    }

    pub fn kind(&self, col: usize) -> Type {
        self.file.head.columns[col].kind
    }

    pub fn column(&self, col: usize) -> Result<Column> {
        Column::parse(self.kind(col), self.spans(col).map(|span| &self.rows.text()[span]))
            .map_err(|fault| self.error(col, fault))
    }

    pub fn to_frame(&self) -> Result<Frame> {
        // Checking the text as a whole spares checking each cell.
        let text = str::from_utf8(self.rows.text()).ok();
        let column = |col| match text.filter(|_| self.kind(col) == Type::String) {
            Some(text) => Ok(Column::of_spans(text, &self.texts(col).spans)),
            None => self.column(col),
        };
        Frame::new(
            Arc::clone(&self.file.head.fields),
            (0..self.has_na.len()).map(column).collect::<Result<_>>()?,
        )
    }
}

pub(super) fn has_header(head: &Frame) -> bool {
    head.has_names() || head.fields.iter().any(Field::has_notes)
}

fn write_row<T: AsRef<[u8]>>(cells: impl Iterator<Item = T>, separator: u8, text: &mut Vec<u8>) {
    for (col, cell) in cells.enumerate() {
        text.extend((col > 0).then_some(separator));
        write_cell(cell.as_ref(), separator, text);
    }
    text.push(b'\n');
}

pub(super) fn write_head(head: &Frame, target: &mut Target) {
    let (separator, text) = (target.separator(), &mut target.buffer);
    if has_header(head) {
        write_row(head.fields.iter().map(|field| &field.name), separator, text);
    }
    for (label, is_count) in NOTES.into_iter().filter(|_| head.fields.iter().any(Field::has_notes))
    {
        text.extend(label.bytes().chain([separator]));
        write_row(head.fields.iter().map(|field| field.noted(is_count)), separator, text);
    }
}

pub(super) fn write(frame: &Frame, target: &mut Target) -> Result<()> {
    let separator = target.separator();
    target.print(frame.clone().pieces(input::PIECE_CELLS / 2), |piece, text| {
        let columns = Vec::from_iter(piece.columns.iter().map(Texts::of));
        for row in 0..piece.rows {
            write_row(columns.iter().map(|texts| texts.cell(row)), separator, text);
        }
        Ok(())
    })
}
