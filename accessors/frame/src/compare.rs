//! Comparing two frames cell by cell.

use std::cmp::Ordering;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Int64Type};
use arrow_array::{Array, BooleanArray};
use arrow_buffer::{BooleanBuffer, NullBuffer};
use arrow_schema::DataType;
use emberkv_api::{Error, Result, choose, parallel};
use emberkv_matrix::Block;

use crate::{Column, Field, Frame, Input, Type};

/// Both sides are cut into blocks of about so many cells, however they were blocked.
const BLOCK_CELLS: usize = 1 << 16;

/// One of the six comparisons. Two missing cells are equal; with one, or with a NaN, only `Ne` holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Comparison {
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
}

impl std::str::FromStr for Comparison {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let all = [Self::Eq, Self::Ne, Self::Lt, Self::Le, Self::Gt, Self::Ge];
        let names = ["eq", "ne", "lt", "le", "gt", "ge", "==", "!=", "<", "<=", ">", ">="];
        choose("comparison", name, names.into_iter().zip(all.into_iter().cycle()))
    }
}

/// UTF-8 in the order of Java's UTF-16, in which the highest characters come before U+E000.
#[derive(PartialEq)]
struct JavaText<'a>(&'a [u8]);

impl PartialOrd for JavaText<'_> {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        let rank = |byte: u8| if matches!(byte, 0xee | 0xef) { byte + 7 } else { byte };
        Some(match self.0.iter().zip(other.0).find(|(a, b)| a != b) {
            Some((&a, &b)) => rank(a).cmp(&rank(b)),
            None => self.0.len().cmp(&other.0.len()),
        })
    }
}

fn mismatch(what: &str, left: usize, right: usize) -> Error {
    Error::bad_input(format!("the left frame has {left} {what}, and the right has {right}"))
}

impl Comparison {
    /// A frame of booleans with default names.
    pub fn of(self, left: &Frame, right: &Frame, threads: usize) -> Result<Frame> {
        let (a, b) = (left.shape(), right.shape());
        if a != b {
            return Err(if a.1 != b.1 {
                mismatch("columns", a.1, b.1)
            } else {
                mismatch("rows", a.0, b.0)
            });
        }
        let threads = if a.0 * a.1 < BLOCK_CELLS { 1 } else { threads };
        let columns = parallel::map(threads, left.columns.iter().zip(&right.columns), |(a, b)| {
            Ok(self.of_columns(a, b))
        })?;
        Frame::new(Field::defaults(a.1), columns)
    }

    /// The same, block by block. `take` first gets a block with no rows.
    pub fn stream(
        self,
        left: &Input,
        right: &Input,
        threads: usize,
        mut take: impl FnMut(Frame) -> Result<()>,
    ) -> Result<()> {
        let (left, right) = (left.open()?, right.open()?);
        take(self.of(left.head(), right.head(), 1)?)?;
        let height = (BLOCK_CELLS / left.head().columns.len().max(1)).max(16);
        let (mut sides, mut rows) = ([left.blocks(height), right.blocks(height)], [0, 0]);
        loop {
            let blocks = parallel::map(threads, &mut sides, |side| side.next().transpose())?;
            rows.iter_mut()
                .zip(&blocks)
                .for_each(|(rows, block)| *rows += block.as_ref().map_or(0, |block| block.rows));
            match &blocks[..] {
                [None, None] if rows[0] == rows[1] => return Ok(()),
                [None, None] => return Err(mismatch("rows", rows[0], rows[1])),
                [Some(left), Some(right)] if rows[0] == rows[1] => take(self.of(left, right, 1)?)?,
                _ => {}
            }
        }
    }

    fn of_columns(self, left: &Column, right: &Column) -> Column {
        let (len, kinds) = (left.array.len(), [left.kind, right.kind]);
        let (mut present, pair) = (
            [left, right].map(|side| side.array.nulls().map(NullBuffer::inner).cloned()),
            [left, right],
        );
        let is_whole = |kind| matches!(kind, Type::Int32 | Type::Int64 | Type::Boolean);
        let holds = if kinds == [Type::Fp32; 2] {
            let [a, b] = pair.map(|side| side.array.as_primitive::<Float32Type>().values());
            self.each(len, |row| (a[row], b[row]))
        } else if kinds.into_iter().all(is_whole) {
            let [a, b] = pair.map(|side| {
                arrow_cast::cast(&side.array, &DataType::Int64).expect("a wider integer")
            });
            let [a, b] = [&a, &b].map(|side| &side.as_primitive::<Int64Type>().values()[..len]);
            self.each(len, |row| (a[row], b[row]))
        } else if let [Some(a), Some(b)] = pair.map(Column::numbers) {
            let [a, b] = [&a, &b].map(|side| &side.values()[..len]);
            self.each(len, |row| (a[row], b[row]))
        } else {
            let [a, b] = pair.map(Column::texts);
            for (present, views) in present.iter_mut().zip([a.views(), b.views()]) {
                let has_text = BooleanBuffer::collect_bool(len, |row| views[row] as u32 != 0);
                *present =
                    Some(present.as_ref().map_or(has_text.clone(), |present| present & &has_text));
            }
            // Short ASCII lies in its view, and sorts as the number that its bytes and length make.
            const NOT_SHORT_ASCII: u128 = 0x8080_8080_8080_8080_8080_8080_0000_0000;
            let is_short =
                |all, &view: &u128| all & (view as u32 <= 12) & (view & NOT_SHORT_ASCII == 0);
            let (x, y, number) = (&a.views()[..len], &b.views()[..len], |view: u128| {
                (view >> 32).swap_bytes() | u128::from(view as u32)
            });
            match x.iter().chain(y).fold(true, is_short) {
                true => self.each(len, |row| (number(x[row]), number(y[row]))),
                false => self.each(len, |row| {
                    (JavaText(a.value(row).as_bytes()), JavaText(b.value(row).as_bytes()))
                }),
            }
        };
        let [a, b] = present.map(|present| present.unwrap_or_else(|| BooleanBuffer::new_set(len)));
        let holds = &holds & &(&a & &b);
        let holds = match self {
            Self::Eq | Self::Le | Self::Ge => &holds | &!&(&a | &b),
            Self::Ne => &holds | &(&a ^ &b),
            Self::Lt | Self::Gt => holds,
        };
        Column::new(Type::Boolean, BooleanArray::new(holds, None))
    }

    #[inline]
    fn each<T: PartialOrd>(self, len: usize, pair: impl Fn(usize) -> (T, T)) -> BooleanBuffer {
        macro_rules! by {
            ($test:ident) => {
                BooleanBuffer::collect_bool(len, |row| {
                    let (a, b) = pair(row);
                    a.$test(&b)
                })
            };
        }
        match self {
            Self::Eq => by!(eq),
            Self::Ne => by!(ne),
            Self::Lt => by!(lt),
            Self::Le => by!(le),
            Self::Gt => by!(gt),
            Self::Ge => by!(ge),
        }
    }
}
