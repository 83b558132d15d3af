//! Frames as text cells. The lines may come in any order, so a file is read whole.

use emberkv_api::Result;
use emberkv_matrix::files::{MOST_COLUMNS, Source, Target, cells};

use crate::input::PIECE_CELLS;
use crate::{Column, Field, Frame, Reader, Type};

/// Absent cells take room too, so a few lines must not stand for more than this.
const MOST_CELLS: usize = 1 << 31;

/// What a cell with no line holds.
fn absent(kind: Type) -> &'static [u8] {
    match kind {
        Type::Fp32 | Type::Fp64 => b"0.0",
        Type::Int32 | Type::Int64 => b"0",
        Type::Boolean => b"false",
        _ => b"",
    }
}

pub(super) fn open(source: &Source) -> Result<Reader> {
    let (stated, mut reach, mut found, mut text, mut notes) =
        (source.stated_shape(), (0, 0), Vec::new(), Vec::new(), Vec::new());
    cells::for_each_line(source, |line| {
        match cells::split(line)? {
            (0, 0, _) => {}
            (row @ -2..=-1, col, note) => {
                let (_, col) = cells::place(line, (1, col), (None, stated.1))?;
                reach.1 = reach.1.max(col + 1);
                notes.push((col, row == -1, String::from_utf8_lossy(note).into_owned()));
            }
            (row, col, value) => {
                let (row, col) = cells::place(line, (row, col), stated)?;
                reach = (reach.0.max(row + 1), reach.1.max(col + 1));
                found.push((row, col, text.len()..text.len() + value.len()));
                text.extend_from_slice(value);
            }
        }
        Ok(())
    })?;
    let (rows, cols) = (stated.0.unwrap_or(reach.0), stated.1.unwrap_or(reach.1));
    if cols > MOST_COLUMNS || rows.saturating_mul(cols.max(1)) > MOST_CELLS {
        return Err(source.error(format_args!(
            "{rows} × {cols} is over the limit of {MOST_CELLS} cells in {MOST_COLUMNS} columns"
        )));
    }
    found.sort_by_key(|&(row, col, _)| (row, col));
    if let Some([(row, col, _), _]) = found.array_windows().find(|[a, b]| (a.0, a.1) == (b.0, b.1))
    {
        return Err(source.error(format_args!(
            "the cell in row {}, column {} is given twice",
            row + 1,
            col + 1
        )));
    }
    let (mut fields, types) = (
        Field::defaults(cols),
        super::declared_types(source, cols)?.unwrap_or(vec![Type::String; cols]),
    );
    notes.into_iter().for_each(|(col, is_count, note)| fields[col].note(is_count, &note));
    let (head, height) = (Frame::empty(fields, &types)?, (PIECE_CELLS / cols.max(1)).max(1));
    let (like, file) = (head.clone(), source.clone());
    let block = move |top: usize| {
        let (len, start) = (height.min(rows - top), found.partition_point(|&(row, ..)| row < top));
        let mut texts: Vec<_> = types.iter().map(|&kind| vec![absent(kind); len]).collect();
        for (row, col, span) in found[start..].iter().take_while(|(row, ..)| *row < top + len) {
            texts[*col][row - top] = &text[span.clone()];
        }
        let column = |(col, texts): (usize, Vec<_>)| {
            Column::parse(types[col], texts.into_iter())
                .map_err(|fault| file.error(like.error(top, col, fault)))
        };
        Ok(Frame {
            columns: texts.into_iter().enumerate().map(column).collect::<Result<_>>()?,
            rows: len,
            ..like.clone()
        })
    };
    Ok(Reader::of_frames(head, (0..rows).step_by(height).map(block), Some(source.clone())))
}

fn write_value(text: &[u8], target: &mut Target) -> Result<()> {
    if text.trim_ascii().len() != text.len() || text.iter().any(|byte| b"\r\n".contains(byte)) {
        let cell = emberkv_matrix::files::quote(text);
        return Err(target.error(format_args!(
            "text cells cannot hold the line break or outer space in {cell}"
        )));
    }
    target.buffer.extend_from_slice(text);
    target.buffer.push(b'\n');
    target.drain()
}

pub(super) fn write_head(head: &Frame, target: &mut Target) -> Result<()> {
    for (number, field) in
        (1..).zip(head.fields.iter()).filter(|_| head.fields.iter().any(Field::has_notes))
    {
        for row in [-1, -2] {
            target.buffer.extend(format!("{row} {number} ").bytes());
            write_value(field.noted(row == -1).as_bytes(), target)?;
        }
    }
    Ok(())
}

pub(super) fn write(frame: &Frame, top: usize, target: &mut Target) -> Result<()> {
    let mut text = Vec::new();
    for row in 0..frame.rows {
        for (col, column) in frame.columns.iter().enumerate() {
            text.clear();
            column.write_text(row, &mut text);
            if text.is_empty() && !absent(column.kind).is_empty() {
                let cause = "text cells would turn this missing value into 0; use another format"
                    .to_owned();
                return Err(target.error(frame.error(top, col, (row, cause))));
            } else if text != absent(column.kind) {
                cells::write_place(top + row, col, &mut target.buffer);
                write_value(&text, target)?;
            }
        }
    }
    Ok(())
}
