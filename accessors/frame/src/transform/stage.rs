//! Turning one column of a chunk into one `f64` for each cell.

use std::ops::Range;

use emberkv_api::Result;
use emberkv_matrix::files::{numbers, quote};

use super::spec::Coding;
use crate::input::Chunk;
use crate::{Column, Type};

/// The NaN of a missing cell, which omit has to tell from that of an unseen token or of the text `NaN`.
pub(super) const MISSING: f64 = f64::from_bits(0x7ff8_0000_0000_e3be);

#[inline]
pub(super) fn is_missing(staged: f64) -> bool {
    staged.to_bits() == MISSING.to_bits()
}

/// Stages a column as `coding` needs it. `token` gives the id of a token that is not empty.
#[inline]
pub(super) fn stage(
    chunk: &Chunk,
    col: usize,
    coding: Coding,
    out: &mut [f64],
    mut token: impl FnMut(usize, &[u8], Range<usize>) -> f64,
) -> Result<()> {
    match coding {
        Coding::Recode => chunk.for_each_text(col, |row, text, span| {
            out[row] = if span.is_empty() { MISSING } else { token(row, text, span) };
            Ok(())
        }),
        Coding::Hash(buckets) => {
            let kind = chunk.column(col)?.as_ref().map_or(Type::String, Column::kind);
            chunk.for_each_text(col, |row, text, span| {
                out[row] = if span.is_empty() {
                    MISSING
                } else {
                    bucket(&text[span], kind, buckets).unwrap_or(f64::NAN)
                };
                Ok(())
            })
        }
        _ if let Some(numbers) = chunk.column(col)?.as_ref().and_then(Column::numbers) => {
            out.iter_mut().zip(&numbers).for_each(|(out, number)| *out = number.unwrap_or(MISSING));
            Ok(())
        }
        _ => chunk.for_each_text(col, |row, text, span| {
            out[row] = numbers::short_whole(text, &span, MISSING)
                .map_or_else(|| number(&text[span]), Ok)?;
            Ok(())
        }),
    }
}

pub(super) fn number(cell: &[u8]) -> Result<f64, String> {
    let value = numbers::value(cell.trim_ascii()).filter(|_| cell.trim_ascii() != b"NA");
    value.ok_or_else(|| {
        format!("{} is not a number; recode, hash or dummycode a column of text", quote(cell))
    })
}

/// The bucket, from 1, by Java's `hashCode` of the value of `kind` that has this text.
pub(super) fn bucket(cell: &[u8], kind: Type, buckets: u32) -> Option<f64> {
    let fold = |bits: u64| (bits ^ bits >> 32) as u32;
    let step = |hash: u32, unit: u16| hash.wrapping_mul(31).wrapping_add(unit.into());
    let text = || str::from_utf8(cell).ok();
    let hash = match kind {
        Type::String if cell.is_ascii() => cell.iter().map(|&byte| byte.into()).fold(0, step),
        Type::String | Type::Character => text()?.encode_utf16().fold(0, step),
        Type::Int32 => crate::column::integer(cell)? as u32,
        Type::Int64 => fold(crate::column::integer(cell)? as u64),
        Type::Fp32 => text()?.parse::<f32>().ok()?.to_bits(),
        Type::Fp64 => fold(numbers::parse(cell)?.to_bits()),
        Type::Boolean => numbers::value(cell)? as u32,
        Type::Hash32 | Type::Hash64 => fold(u64::from_str_radix(text()?, 16).ok()?),
    };
    Some((hash.cast_signed().unsigned_abs() % buckets + 1).into())
}
