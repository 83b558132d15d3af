//! Turning one column of a chunk into one `f64` for each cell.

use arrow_array::Array;
use emberkv_api::Result;
use emberkv_matrix::files::{numbers, quote};

use super::spec::Coding;
use crate::input::Chunk;
use crate::texts::Texts;
use crate::{Column, Type};

/// The NaN of a missing cell, which omit has to tell from that of an unseen token or of the text `NaN`.
pub(super) const MISSING: f64 = f64::from_bits(0x7ff8_0000_0000_e3be);

#[inline]
pub(super) fn is_missing(staged: f64) -> bool {
    staged.to_bits() == MISSING.to_bits()
}

/// Stages a column as `coding` needs it. `tokens` stages one that is recoded. Numbers are hashed as the
/// type that was `learnt`.
pub(super) fn stage(
    chunk: &Chunk,
    col: usize,
    (coding, learnt): (Coding, Option<Type>),
    out: &mut [f64],
    tokens: impl FnOnce(&Texts<'_>, Type, &mut [f64]),
) -> Result<()> {
    let column = chunk.column(col)?;
    let is_numeric = !matches!(coding, Coding::Recode | Coding::Hash(_));
    if let Some(numbers) = column.as_ref().filter(|_| is_numeric).and_then(Column::numbers) {
        out.copy_from_slice(numbers.values());
        for row in
            numbers.nulls().iter().flat_map(|nulls| Vec::from_iter((!nulls.inner()).set_indices()))
        {
            out[row] = MISSING;
        }
        return Ok(());
    }
    let (texts, kind) =
        (chunk.texts(col, column.as_ref()), column.as_ref().map_or(Type::String, Column::kind));
    let bytes = &*texts.bytes;
    match coding {
        Coding::Recode => tokens(&texts, kind, out),
        Coding::Hash(buckets) => {
            let kind =
                learnt.filter(|learnt| learnt.is_number() && kind.is_number()).unwrap_or(kind);
            for (out, span) in out.iter_mut().zip(&texts.spans) {
                *out = if span.is_empty() {
                    MISSING
                } else {
                    bucket(&bytes[span.clone()], kind, buckets).unwrap_or(f64::NAN)
                };
            }
        }
        _ => {
            for (row, (out, span)) in out.iter_mut().zip(&texts.spans).enumerate() {
                *out = match numbers::short_whole(bytes, span, MISSING) {
                    Some(whole) => whole,
                    None if span.is_empty() => MISSING,
                    None => number(&bytes[span.clone()])
                        .map_err(|cause| chunk.error(col, (row, cause)))?,
                };
            }
        }
    }
    Ok(())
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
