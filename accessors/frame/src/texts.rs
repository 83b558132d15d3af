//! The text of a column's cells, laid out for tight loops.

use std::borrow::Cow;
use std::ops::Range;

use arrow_array::Array;
use arrow_array::cast::AsArray;

use crate::Column;

/// Where a cell lies in a view of an Arrow string, if it is short enough to lie there.
const INLINE: Range<usize> = 4..16;

/// Some bytes, and the span of each cell in them. That of a missing cell is empty.
pub(crate) struct Texts<'a> {
    pub bytes: Cow<'a, [u8]>,
    pub spans: Vec<Range<usize>>,
}

impl<'a> Texts<'a> {
    pub fn of(column: &'a Column) -> Self {
        let (rows, strings) = (0..column.array.len(), column.array.as_string_view_opt());
        let lens = strings
            .iter()
            .flat_map(|strings| strings.views().iter().map(|&view| view as u32 as usize));
        let Some(strings) = strings.filter(|_| lens.max().unwrap_or(0) <= INLINE.len()) else {
            let mut bytes = Vec::new();
            let write = |row| {
                let start = bytes.len();
                column.write_text(row, &mut bytes);
                start..bytes.len()
            };
            return Self { spans: rows.map(write).collect(), bytes: bytes.into() };
        };
        let span = |(row, &view): (usize, &u128)| {
            let start = row * INLINE.end + INLINE.start;
            start..start + view as u32 as usize * usize::from(strings.is_valid(row))
        };
        Self {
            bytes: strings.views().inner().as_slice().into(),
            spans: strings.views().iter().enumerate().map(span).collect(),
        }
    }

    pub fn cell(&self, row: usize) -> &[u8] {
        &self.bytes[self.spans[row].clone()]
    }
}
