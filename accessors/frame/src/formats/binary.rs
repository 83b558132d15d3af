//! SystemDS's binary frame blocks.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, ArrowPrimitiveType, BooleanArray, PrimitiveArray, new_null_array};
use bytes::BufMut;
use emberkv_api::{Error, Result};
use emberkv_matrix::files::sequence::{self, Fields};
use emberkv_matrix::files::{MOST_COLUMNS, Source, Target};

use crate::{Column, Field, Frame, Reader, Type};

pub(super) const HEIGHT: usize = 1000;
pub(super) const CLASSES: [&str; 2] =
    ["org.apache.hadoop.io.LongWritable", "org.apache.sysds.runtime.frame.data.FrameBlock"];
/// A column with no data takes no bytes in the file, so its size has to have a limit.
const MOST_EMPTY_CELLS: usize = 1 << 24;

/// The tags of arrays.
const BIT_SET: u8 = 2;
const RAGGED: u8 = 8;
const OPTIONAL: u8 = 9;
const DICTIONARY: u8 = 10;
const PLAIN: [(u8, Type); 9] = [
    (0, Type::String),
    (1, Type::Boolean),
    (3, Type::Int32),
    (4, Type::Int64),
    (5, Type::Fp32),
    (6, Type::Fp64),
    (7, Type::Character),
    (11, Type::Hash64),
    (12, Type::Hash32),
];

pub(super) fn open(source: &Source) -> Result<Reader> {
    let (file, mut parts) = (source.clone(), source.parts.clone().into_iter());
    let (mut reader, mut early, mut top) =
        (None::<sequence::Reader>, BTreeMap::<usize, Frame>::new(), 1);
    // Blocks that come before their turn wait in memory.
    let mut next = move || loop {
        if let Some(block) = early.remove(&top) {
            top += block.rows;
            return Ok(Some(block));
        }
        let record = |fields: &mut Fields<'_>| Ok((fields.long_count()?, read_block(fields)?));
        match reader.as_mut().map(|reader| reader.next(record)).transpose()?.flatten() {
            Some((first, block)) if first < top || early.insert(first, block.clone()).is_some() => {
                return Err(file.error(format_args!("two blocks have row {first}")));
            }
            Some(_) => {}
            None => match parts.next() {
                Some(part) => reader = Some(sequence::Reader::open(&part)?.expect(CLASSES[1])?),
                None if early.is_empty() => return Ok(None),
                None => return Err(file.error(format_args!("no block starts at row {top}"))),
            },
        }
    };
    let first = next()?.ok_or_else(|| source.error("it has no blocks"))?;
    let (head, file) = (first.rows(0..0), source.clone());
    let (fields, types) = (Arc::clone(&head.fields), head.types());
    let alike = move |block: Result<Frame>| match block? {
        block if block.columns.len() == types.len() => {
            Frame { fields: Arc::clone(&fields), ..block }
                .cast(&types)
                .map_err(|cause| file.error(cause))
        }
        _ => Err(file.error("its blocks differ in their columns")),
    };
    let blocks = [Ok(first)].into_iter().chain(std::iter::from_fn(move || next().transpose()));
    Ok(Reader::of_frames(head, blocks.map(alike), Some(source.clone())))
}

fn utf(fields: &mut Fields<'_>) -> Result<String> {
    let len = u16::from_be_bytes(fields.take()?);
    Ok(cesu8::from_java_cesu8(fields.items::<1>(len.into())?.as_flattened())
        .map_err(Error::bad_input)?
        .into_owned())
}

fn read_block(fields: &mut Fields<'_>) -> Result<Frame> {
    let (rows, cols, is_plain) = (fields.count()?, fields.count()?, fields.byte()? != 0);
    if cols > MOST_COLUMNS.min(fields.0.len())
        || rows * cols > MOST_EMPTY_CELLS.max(8 * fields.0.len())
    {
        return Err(Error::bad_input(format!(
            "a block of {rows} × {cols} is too large for its record"
        )));
    }
    let (mut names, mut columns) = (Field::defaults(cols), Vec::new());
    for field in &mut names {
        let number = fields.byte()?.cast_signed();
        let kind = match number.unsigned_abs() {
            1 | 2 => Some(Type::Int32),
            9 => Some(Type::String),
            number => PLAIN.iter().map(|&(_, kind)| kind).find(|&kind| kind as u8 == number),
        };
        let kind = kind
            .ok_or_else(|| Error::bad_input(format!("a column has the unknown type {number}")))?;
        if !is_plain {
            (field.name, field.distinct) =
                (utf(fields)?, i64::from_be_bytes(fields.take()?).try_into().ok());
            field.impute = Some(utf(fields)?).filter(|value| !value.is_empty());
        }
        let is_empty = number < 0 || rows == 0;
        columns.push(if is_empty {
            Column { kind, array: new_null_array(&kind.arrow(), rows) }
        } else {
            read_array(fields, rows, 0)?
        });
    }
    Frame::new(names, columns)
}

fn read_array(fields: &mut Fields<'_>, rows: usize, depth: usize) -> Result<Column> {
    fn numbers<T: ArrowPrimitiveType, const N: usize>(
        kind: Type,
        items: &[[u8; N]],
        read: fn([u8; N]) -> T::Native,
    ) -> Column {
        Column::new(kind, PrimitiveArray::<T>::from_iter_values(items.iter().copied().map(read)))
    }
    let tag = fields.byte()?;
    let booleans = |bits: Vec<bool>| Column::new(Type::Boolean, BooleanArray::from(bits));
    Ok(match PLAIN.iter().find(|(known, _)| *known == tag).map(|&(_, kind)| kind) {
        Some(Type::String) => {
            fields.take::<8>()?;
            Column::of_texts((0..rows).map(|_| utf(fields)).collect::<Result<Vec<_>>>()?)
        }
        Some(Type::Boolean) => {
            booleans(fields.items(rows)?.iter().map(|&[byte]| byte != 0).collect())
        }
        Some(kind @ Type::Int32) => {
            numbers::<Int32Type, _>(kind, fields.items(rows)?, i32::from_be_bytes)
        }
        Some(kind @ Type::Int64) => {
            numbers::<Int64Type, _>(kind, fields.items(rows)?, i64::from_be_bytes)
        }
        Some(kind @ Type::Fp32) => {
            numbers::<Float32Type, _>(kind, fields.items(rows)?, f32::from_be_bytes)
        }
        Some(kind @ Type::Fp64) => {
            numbers::<Float64Type, _>(kind, fields.items(rows)?, f64::from_be_bytes)
        }
        Some(kind @ Type::Character) => {
            numbers::<UInt16Type, _>(kind, fields.items(rows)?, u16::from_be_bytes)
        }
        Some(kind @ Type::Hash64) => {
            numbers::<UInt64Type, _>(kind, fields.items(rows)?, u64::from_be_bytes)
        }
        Some(kind @ Type::Hash32) => {
            numbers::<UInt32Type, _>(kind, fields.items(rows)?, u32::from_be_bytes)
        }
        None if tag == BIT_SET => {
            let (_, count) = (fields.count()?, fields.count()?);
            let words = fields.items(count)?;
            let bit = |row: usize| {
                words
                    .get(row / 64)
                    .is_some_and(|&word| u64::from_be_bytes(word) >> (row % 64) & 1 == 1)
            };
            booleans((0..rows).map(bit).collect())
        }
        None if tag == RAGGED && depth < 3 => {
            let (_, len) = (fields.count()?, fields.count()?.min(rows));
            let start = read_array(fields, len, depth + 1)?;
            let rest = new_null_array(start.array.data_type(), rows - len);
            Column {
                array: arrow_select::concat::concat(&[&start.array, &rest])
                    .map_err(Error::bad_input)?,
                ..start
            }
        }
        None if tag == OPTIONAL && depth < 3 => {
            let (values, present) =
                (read_array(fields, rows, depth + 1)?, read_array(fields, rows, 3)?);
            let present = present
                .array
                .as_boolean_opt()
                .ok_or_else(|| Error::bad_input("an optional array lacks its booleans"))?;
            let array = arrow_select::nullif::nullif(
                &values.array,
                &BooleanArray::new(!present.values(), None),
            );
            Column { array: array.map_err(Error::bad_input)?, ..values }
        }
        None if tag == DICTIONARY => {
            return Err(Error::bad_input("dictionary-compressed columns (tag 10) cannot be read"));
        }
        None => {
            return Err(Error::bad_input(format!(
                "an array has the unknown or misplaced tag {tag}"
            )));
        }
    })
}

fn write_utf(text: &str, out: &mut Vec<u8>) -> Result<()> {
    let bytes = cesu8::to_java_cesu8(text);
    let refuse = |_| {
        Error::bad_input(format!(
            "{} is over the format's limit of 65,535 bytes",
            emberkv_matrix::files::quote(text.as_bytes())
        ))
    };
    out.put_u16(bytes.len().try_into().map_err(refuse)?);
    out.put_slice(&bytes);
    Ok(())
}

/// Only the first block has names and notes.
pub(super) fn write(block: &Frame, top: usize, target: &mut Target) -> Result<()> {
    let is_plain = top > 0 || !super::csv::has_header(block);
    sequence::write_record(&[top + 1], target, |out| {
        out.put_u32(block.rows as u32);
        out.put_u32(block.columns.len() as u32);
        out.put_u8(is_plain.into());
        for (field, column) in block.fields.iter().zip(&block.columns) {
            out.put_u8(column.kind as u8);
            if !is_plain {
                write_utf(&field.name, out)?;
                out.put_u64(field.distinct.unwrap_or(u64::MAX));
                write_utf(field.impute.as_deref().unwrap_or_default(), out)?;
            }
            if block.rows > 0 {
                write_array(column, out)?;
            }
        }
        Ok(())
    })
}

fn write_array(Column { kind, array }: &Column, out: &mut Vec<u8>) -> Result<()> {
    let present = array.nulls().filter(|nulls| nulls.null_count() > 0 && *kind != Type::String);
    out.extend(present.map(|_| OPTIONAL));
    out.extend(PLAIN.iter().find(|(_, known)| known == kind).map(|(tag, _)| tag));
    match kind {
        Type::String => {
            out.put_u64(64 * array.len() as u64);
            array
                .as_string_view()
                .iter()
                .try_for_each(|cell| write_utf(cell.unwrap_or_default(), out))?;
        }
        Type::Boolean => out.extend(array.as_boolean().values().iter().map(u8::from)),
        _ => {
            let (data, width) = (array.to_data(), array.data_type().primitive_width().unwrap_or(1));
            let values = &data.buffers()[0][data.offset() * width..][..array.len() * width];
            out.extend(values.chunks(width).flat_map(|value| value.iter().rev()));
        }
    }
    present.map_or(Ok(()), |present| {
        write_array(
            &Column::new(Type::Boolean, BooleanArray::new(present.inner().clone(), None)),
            out,
        )
    })
}
