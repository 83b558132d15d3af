//! A typed column, and the text of its cells. A missing cell has no text.

use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::builder::{BinaryViewBuilder, StringViewBuilder};
use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, ArrayRef, BooleanArray, PrimitiveArray, StringViewArray};
use arrow_schema::DataType;
use emberkv_api::{Result, choose};
use emberkv_matrix::files::{numbers, quote};

use crate::texts::Texts;

/// The type of a column, with its number in SystemDS's binary files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Type {
    Fp32 = 3,
    Fp64 = 4,
    Int32 = 5,
    Int64 = 6,
    Boolean = 7,
    String = 8,
    /// An integer that is shown in hex.
    Hash64 = 10,
    Hash32 = 11,
    /// One UTF-16 unit.
    Character = 12,
}

impl Type {
    /// Each type with its name, and the rare names that stand for another.
    pub(crate) const NAMES: [(&str, Self); 14] = [
        ("FP32", Self::Fp32),
        ("FP64", Self::Fp64),
        ("INT32", Self::Int32),
        ("INT64", Self::Int64),
        ("BOOLEAN", Self::Boolean),
        ("STRING", Self::String),
        ("HASH64", Self::Hash64),
        ("HASH32", Self::Hash32),
        ("CHARACTER", Self::Character),
        ("UINT4", Self::Int32),
        ("UINT8", Self::Int32),
        ("UNKNOWN", Self::String),
        ("DOUBLE", Self::Fp64),
        ("INT", Self::Int64),
    ];

    /// Its name in a schema.
    pub fn name(self) -> &'static str {
        Self::NAMES.iter().find(|(_, kind)| *kind == self).map_or("", |(name, _)| name)
    }

    /// The type of this name, in any case, with or without the suffix of a column with missing cells.
    pub fn parse(name: &str) -> Result<Self> {
        choose("type", &name.trim().trim_end_matches("·n").to_uppercase(), Self::NAMES)
    }

    pub(crate) fn is_number(self) -> bool {
        matches!(self, Self::Int32 | Self::Int64 | Self::Fp32 | Self::Fp64)
    }

    pub(crate) fn arrow(self) -> DataType {
        match self {
            Self::Fp32 => DataType::Float32,
            Self::Fp64 => DataType::Float64,
            Self::Int32 => DataType::Int32,
            Self::Int64 => DataType::Int64,
            Self::Boolean => DataType::Boolean,
            Self::String => DataType::Utf8View,
            Self::Hash64 => DataType::UInt64,
            Self::Hash32 => DataType::UInt32,
            Self::Character => DataType::UInt16,
        }
    }
}

/// A row, and what is wrong with its cell.
pub(crate) type Fault = (usize, String);

/// Cells of one type. Clones share them.
#[derive(Clone, Debug)]
pub struct Column {
    pub(crate) kind: Type,
    pub(crate) array: ArrayRef,
}

/// The whole number in a cell, which may end in a point and zeros.
pub(crate) fn integer(cell: &[u8]) -> Option<i128> {
    let (whole, fraction) =
        cell.split_at(cell.iter().position(|&byte| byte == b'.').unwrap_or(cell.len()));
    str::from_utf8(whole)
        .ok()
        .filter(|_| fraction.iter().skip(1).all(|&byte| byte == b'0'))?
        .parse()
        .ok()
}

impl Column {
    pub(crate) fn new(kind: Type, array: impl Array + 'static) -> Self {
        Self { kind, array: Arc::new(array) }
    }

    /// A column of text, in which an empty cell is missing.
    pub fn of_texts<T: AsRef<str>>(cells: impl IntoIterator<Item = T>) -> Self {
        let cells =
            cells.into_iter().map(|cell| Some(cell).filter(|cell| !cell.as_ref().is_empty()));
        Self::new(Type::String, StringViewArray::from_iter(cells))
    }

    /// The same for cells that lie in one text.
    pub(crate) fn of_spans(text: &str, spans: &[Range<usize>]) -> Self {
        let long: usize = spans.iter().map(Range::len).filter(|&len| len > 12).sum();
        let mut builder =
            StringViewBuilder::with_capacity(spans.len()).with_fixed_block_size(long.max(1) as u32);
        for span in spans {
            if span.is_empty() {
                builder.append_null()
            } else {
                builder.append_value(&text[span.clone()])
            }
        }
        Self::new(Type::String, builder.finish())
    }

    /// A column of `kind` with these texts.
    pub(crate) fn parse<'a>(
        kind: Type,
        cells: impl ExactSizeIterator<Item = &'a [u8]>,
    ) -> Result<Self, Fault> {
        fn all<'a, T, A: FromIterator<Option<T>> + Array + 'static>(
            kind: Type,
            cells: impl Iterator<Item = &'a [u8]>,
            parse: impl Fn(&[u8]) -> Option<T>,
        ) -> Result<Column, Fault> {
            let parse = |(row, cell): (usize, &[u8])| match cell.trim_ascii() {
                [] if kind != Type::Character || cell.is_empty() => Ok(None),
                trimmed => parse(cell)
                    .or_else(|| parse(trimmed))
                    .map(Some)
                    .ok_or_else(|| (row, format!("{} is not {}", quote(cell), kind.name()))),
            };
            cells
                .enumerate()
                .map(parse)
                .collect::<Result<A, _>>()
                .map(|array| Column::new(kind, array))
        }
        let whole = |cell: &[u8]| integer(cell).or_else(|| numbers::truth(cell).map(i128::from));
        let float = |cell: &[u8]| numbers::value(cell).filter(|_| cell != b"NA");
        let hex = |cell: &[u8]| {
            u64::from_str_radix(str::from_utf8(cell).ok()?, 16)
                .ok()
                .or_else(|| numbers::truth(cell).map(u64::from))
        };
        match kind {
            Type::Fp32 => all::<_, PrimitiveArray<Float32Type>>(kind, cells, |cell| {
                str::from_utf8(cell).ok()?.parse().ok().or(float(cell).map(|value| value as f32))
            }),
            Type::Fp64 => all::<_, PrimitiveArray<Float64Type>>(kind, cells, float),
            Type::Int32 => all::<_, PrimitiveArray<Int32Type>>(kind, cells, |cell| {
                i32::try_from(whole(cell)?).ok()
            }),
            Type::Int64 => all::<_, PrimitiveArray<Int64Type>>(kind, cells, |cell| {
                i64::try_from(whole(cell)?).ok()
            }),
            Type::Boolean => all::<_, BooleanArray>(kind, cells, |cell| {
                whole(cell).filter(|bit| (0..=1).contains(bit)).map(|bit| bit == 1)
            }),
            Type::Hash64 => all::<_, PrimitiveArray<UInt64Type>>(kind, cells, hex),
            Type::Hash32 => all::<_, PrimitiveArray<UInt32Type>>(kind, cells, |cell| {
                u32::try_from(hex(cell)?).ok()
            }),
            Type::Character => all::<_, PrimitiveArray<UInt16Type>>(kind, cells, |cell| {
                u16::try_from(u32::from(str::from_utf8(cell).ok()?.parse::<char>().ok()?)).ok()
            }),
            Type::String => {
                let mut builder = BinaryViewBuilder::with_capacity(cells.len());
                cells.for_each(|cell| {
                    builder.append_option(Some(cell).filter(|cell| !cell.is_empty()))
                });
                let bytes = builder.finish();
                let bad_row = || {
                    bytes.iter().position(|cell| str::from_utf8(cell.unwrap_or_default()).is_err())
                };
                let refuse = |_| {
                    (bad_row().unwrap_or(0), "it is not UTF-8; save the file as that".to_owned())
                };
                bytes.clone().to_string_view().map(|array| Self::new(kind, array)).map_err(refuse)
            }
        }
    }

    /// Its type.
    pub fn kind(&self) -> Type {
        self.kind
    }

    /// Its cells. Text is `Utf8View`, a hash is unsigned, and a character is `UInt16`.
    pub fn array(&self) -> &ArrayRef {
        &self.array
    }

    /// A digest of its type and cells.
    pub fn digest(&self) -> [u8; 16] {
        let (mut hasher, len) = (xxhash_rust::xxh3::Xxh3Default::new(), self.array.len());
        let mut add_bits = |bits: &arrow_buffer::BooleanBuffer| {
            bits.bit_chunks().iter_padded().for_each(|word| hasher.update(&word.to_le_bytes()))
        };
        let nulls = self.array.nulls().filter(|nulls| nulls.null_count() > 0);
        nulls.inspect(|nulls| add_bits(nulls.inner()));
        self.array.as_boolean_opt().inspect(|booleans| add_bits(booleans.values()));
        if self.kind == Type::String {
            let texts = Texts::of(self);
            hasher.update(bytemuck::cast_slice(&Vec::from_iter(
                texts.spans.iter().map(|span| span.len() as u32),
            )));
            hasher.update(&texts.bytes);
        } else if let Some(width) = self.array.data_type().primitive_width() {
            let data = self.array.to_data();
            hasher.update(&data.buffers()[0][data.offset() * width..][..len * width]);
        }
        hasher.update(bytemuck::cast_slice(&[
            self.kind as u64,
            len as u64,
            nulls.is_some().into(),
        ]));
        hasher.digest128().to_be_bytes()
    }

    /// Appends the text of one cell, as Java would give it.
    #[inline]
    pub(crate) fn write_text(&self, row: usize, out: &mut Vec<u8>) {
        let array = &self.array;
        match self.kind {
            _ if array.is_null(row) => {}
            Type::String => out.extend_from_slice(array.as_string_view().value(row).as_bytes()),
            Type::Fp32 => numbers::write(array.as_primitive::<Float32Type>().value(row), out),
            Type::Fp64 => numbers::write(array.as_primitive::<Float64Type>().value(row), out),
            Type::Int32 => numbers::write_whole(array.as_primitive::<Int32Type>().value(row), out),
            Type::Int64 => numbers::write_whole(array.as_primitive::<Int64Type>().value(row), out),
            Type::Boolean => _ = write!(out, "{}", array.as_boolean().value(row)),
            Type::Hash64 => _ = write!(out, "{:x}", array.as_primitive::<UInt64Type>().value(row)),
            Type::Hash32 => _ = write!(out, "{:x}", array.as_primitive::<UInt32Type>().value(row)),
            Type::Character => out.extend(
                String::from_utf16_lossy(&[array.as_primitive::<UInt16Type>().value(row)]).bytes(),
            ),
        }
    }

    /// The text of every cell. It is a copy unless the column is of strings.
    pub fn texts(&self) -> StringViewArray {
        if let Some(strings) = self.array.as_string_view_opt() {
            return strings.clone();
        }
        let texts = Texts::of(self);
        let cell =
            |row| Some(String::from_utf8_lossy(texts.cell(row))).filter(|cell| !cell.is_empty());
        (0..self.array.len()).map(cell).collect()
    }

    /// The same, without the text of any larger column that it was cut from.
    pub(crate) fn compacted(&self) -> ArrayRef {
        self.array
            .as_string_view_opt()
            .map_or_else(|| Arc::clone(&self.array), |strings| Arc::new(strings.gc()))
    }

    /// Its cells as numbers, if it is of numbers or booleans. A missing cell has any value.
    pub(crate) fn numbers(&self) -> Option<PrimitiveArray<Float64Type>> {
        match self.kind {
            // The text of 0.1f32 is 0.1, which is not its value as an f64.
            Type::Fp32 => Some(self.array.as_primitive::<Float32Type>().unary(numbers::widen)),
            Type::Fp64 | Type::Int32 | Type::Int64 | Type::Boolean => {
                Some(arrow_cast::cast(&self.array, &DataType::Float64).ok()?.as_primitive().clone())
            }
            _ => None,
        }
    }
}

/// Each cell's bytes, which are none if it is missing.
pub(crate) fn cells(texts: &StringViewArray) -> impl ExactSizeIterator<Item = &[u8]> {
    texts.iter().map(|cell| cell.unwrap_or_default().as_bytes())
}

/// Equal in type and in the text of each cell.
impl PartialEq for Column {
    fn eq(&self, other: &Self) -> bool {
        self.kind == other.kind && cells(&self.texts()).eq(cells(&other.texts()))
    }
}
