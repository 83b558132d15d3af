//! Telling the type of a text, and so of a column: SystemDS's detectSchema and dropInvalidType.

use std::sync::Arc;

use arrow_array::BooleanArray;
use arrow_buffer::BooleanBuffer;
use emberkv_api::{Error, Result, parallel};
use emberkv_matrix::files::numbers;

use crate::column::{cells, integer};
use crate::{Column, Field, Frame, Input, Type};

fn is_boolean(text: &[u8]) -> bool {
    match text {
        [b'0' | b'1' | b't' | b'f' | b'T' | b'F'] => true,
        [b'0' | b'1', b'.', zeros @ ..] => {
            !zeros.is_empty() && zeros.iter().all(|&byte| byte == b'0')
        }
        [b't' | b'T', rest @ ..] => rest == b"rue" || rest == b"RUE",
        [b'f' | b'F', rest @ ..] => rest == b"alse" || rest == b"ALSE",
        _ => false,
    }
}

fn integer_type(text: &[u8]) -> Option<Type> {
    if text.len() <= 9 && text.iter().all(u8::is_ascii_digit) {
        return Some(Type::Int32);
    }
    let number = i64::try_from(integer(text).filter(|_| text.len() <= 22)?).ok()?;
    Some(if i32::try_from(number).is_ok() { Type::Int32 } else { Type::Int64 })
}

fn float(text: &[u8]) -> Option<f64> {
    // Most text can be turned down without a branch for each byte.
    let is_plain =
        |all, byte: &u8| all & matches!(byte, b'0'..=b'9' | b'.' | b'-' | b'+' | b'e' | b'E');
    let could_be =
        text.len() <= 30 && (text.iter().fold(true, is_plain) || b"nNfFyY".contains(text.last()?));
    numbers::parse(could_be.then_some(text)?)
}

fn float_type(text: &[u8]) -> Option<Type> {
    let value = float(text)?;
    let is_short = text.len() <= 7 + usize::from(text[0] == b'-');
    let could_fit = is_short || text.len() < 13 && (1e-5..1e4).contains(&value);
    let is_word = text.last().is_some_and(u8::is_ascii_alphabetic);
    Some(if is_word || could_fit && numbers::widen(value as f32) == value {
        Type::Fp32
    } else {
        Type::Fp64
    })
}

/// The first rule that fits a text that is not empty, starting at the one for `from`.
fn type_of(text: &[u8], from: Type) -> Type {
    let first = match from {
        Type::Boolean => 1,
        Type::Int32 | Type::Int64 => 2,
        Type::Fp32 | Type::Fp64 => 3,
        Type::Character => 4,
        Type::Hash32 | Type::Hash64 => 5,
        Type::String => return Type::String,
    };
    let is_unit =
        || text.len() <= 3 && str::from_utf8(text).is_ok_and(|text| text.chars().count() == 1);
    let is_hex = || text.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    match text.len() {
        _ if first <= 1 && is_boolean(text) => Type::Boolean,
        _ if first <= 2
            && text[0] != b'+'
            && let Some(kind) = integer_type(text) =>
        {
            kind
        }
        _ if first <= 3
            && let Some(kind) = float_type(text) =>
        {
            kind
        }
        _ if first <= 4 && is_unit() => Type::Character,
        4..=8 if is_hex() => Type::Hash32,
        9..=16 if is_hex() => Type::Hash64,
        _ => Type::String,
    }
}

/// What a walk down a column has seen.
#[derive(Clone)]
struct Walk {
    kind: Option<Type>,
    has_missing: bool,
    /// The narrowest float and hash types that would hold its integers as they are.
    float: Type,
    hash: Type,
}

impl Walk {
    fn see(&mut self, text: &[u8]) {
        use Type::*;
        if text.is_empty() {
            self.has_missing = true;
            return;
        }
        let own = type_of(text, self.kind.unwrap_or(Boolean));
        if matches!(own, Boolean | Int32 | Int64 | Fp32 | Fp64)
            && let Some(number) = integer(text)
        {
            let float = if number as f32 as i128 == number
                && numbers::widen(number as f32) == number as f64
            {
                Fp32
            } else if number as f64 as i128 == number {
                Fp64
            } else {
                String
            };
            let hash = match text.len() {
                _ if !text.iter().all(u8::is_ascii_digit) => String,
                ..=8 => Hash32,
                9..=16 => Hash64,
                _ => String,
            };
            (self.float, self.hash) = (wider(self.float, float), wider(self.hash, hash));
        }
        self.kind = Some(match (self.kind.unwrap_or(own), own) {
            (Character, Character) => Character,
            (Character, _) | (_, Character) | (Fp32 | Fp64, Hash32 | Hash64) => String,
            (so_far, Fp32 | Fp64) => wider(wider(so_far, own), self.float),
            (so_far, Hash32 | Hash64) => wider(wider(so_far, own), self.hash),
            (so_far, _) => wider(so_far, own),
        });
    }
}

fn wider(a: Type, b: Type) -> Type {
    use Type::*;
    let rank = |kind| {
        [Boolean, Int32, Int64, Fp32, Fp64, Hash32, Hash64, String]
            .iter()
            .position(|&known| known == kind)
    };
    if rank(a) < rank(b) { b } else { a }
}

/// One row with the name of each column's type, and `·n` after it if cells are missing.
pub fn detect_schema(input: &Input, threads: usize) -> Result<Frame> {
    let reader = input.open()?;
    let start = Walk { kind: None, has_missing: false, float: Type::Fp32, hash: Type::Hash32 };
    let mut walks = vec![start; reader.head().columns.len()];
    reader.map_blocks(threads, Ok, |block| {
        for (walk, column) in
            walks.iter_mut().zip(&block.columns).filter(|(walk, _)| walk.kind != Some(Type::String))
        {
            cells(&column.texts()).for_each(|text| walk.see(text));
        }
        Ok(())
    })?;
    let name = |walk: &Walk| match walk.kind {
        Some(kind) if kind == Type::String || !walk.has_missing => kind.name().to_owned(),
        kind => format!("{}·n", kind.map_or("UNKNOWN", Type::name)),
    };
    Frame::new(
        Field::defaults(walks.len()),
        walks.iter().map(|walk| Column::of_texts([name(walk)])).collect(),
    )
}

/// The types in a schema: a row of their names, with or without a header.
pub fn read_schema(input: &Input) -> Result<Vec<Type>> {
    let mut input = input.clone();
    if let Input::File(source) = &mut input
        && source.description.is_none()
    {
        source.how.header.get_or_insert(false);
    }
    let frame = input.to_frame(1)?;
    if !(1..=2).contains(&frame.rows) {
        return Err(input
            .blame(Error::bad_input(format!("a schema is one row of types, not {}", frame.rows))));
    }
    let parse = |(col, column): (usize, &Column)| {
        let refuse =
            |cause: Error| input.blame(frame.error(0, col, (frame.rows - 1, cause.to_string())));
        Type::parse(column.texts().value(frame.rows - 1)).map_err(refuse)
    };
    frame.columns.iter().enumerate().map(parse).collect()
}

fn fits(text: &[u8], kind: Type) -> bool {
    let text = text.trim_ascii();
    let is_truth = || numbers::truth(text).is_some();
    match kind {
        _ if text.is_empty() => false,
        Type::Int32 => integer_type(text) == Some(kind) || is_truth(),
        Type::Int64 => integer_type(text).is_some() || is_truth(),
        Type::Fp32 | Type::Fp64 => float(text).is_some() || is_truth(),
        Type::Boolean => is_boolean(text) || is_truth(),
        _ => type_of(&text.to_ascii_lowercase(), Type::Boolean) == kind,
    }
}

/// `frame` with each cell that does not fit its column's type in `schema` made missing.
pub fn drop_invalid(frame: &Frame, schema: &[Type], threads: usize) -> Result<Frame> {
    if schema.len() != frame.columns.len() {
        let (types, cols) = (schema.len(), frame.columns.len());
        return Err(Error::bad_input(format!(
            "the schema has {types} types, and the frame has {cols} columns"
        )));
    }
    let clean = |(column, &kind): (&Column, &Type)| {
        if kind == Type::String
            || kind == column.kind && !matches!(kind, Type::Hash32 | Type::Hash64 | Type::Character)
        {
            return Ok(column.clone());
        }
        let texts = column.texts();
        let invalid =
            BooleanBuffer::collect_bool(frame.rows, |row| !fits(texts.value(row).as_bytes(), kind));
        let array = arrow_select::nullif::nullif(&column.array, &BooleanArray::new(invalid, None));
        Ok(Column { array: array.map_err(Error::bad_input)?, ..*column })
    };
    Frame::new(
        Arc::clone(&frame.fields),
        parallel::map(threads, frame.columns.iter().zip(schema), clean)?,
    )
}
