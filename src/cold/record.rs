//! One row, or one tombstone, as a run stores it.
//!
//! ```text
//! tag   1 byte     bytes in the gap × 8 + kind; kind 0 is a tombstone and ends after the gap
//! gap   0-8 bytes  this hash minus the one before it in the page
//! mask  2 bytes    which 16-bit halves of the row's first eight words are not the typical ones
//! head  0-32 bytes those halves
//! tail             the row's other words
//! ```
//!
//! Counters and days pack well this way and weights do not compress anyway. The body (mask, head
//! and tail) does not depend on its neighbours, so a merge copies it as it is.

const HEAD_WORDS: usize = 8;
/// The bytes that must follow the last record in a buffer, so that reads can be of fixed size.
pub(crate) const SLACK: usize = 40;
pub(crate) const TOMBSTONE: usize = 0;

/// The widths of a table's rows, and what their heads typically hold.
#[derive(Clone)]
pub(crate) struct Shape {
    /// Words in a row, by kind.
    widths: [usize; 8],
    /// Bytes in a body without its head, by kind.
    fixed_bytes: [usize; 8],
    typical: [u16; 16],
}

#[derive(Clone, Copy)]
pub(crate) struct Record<'a> {
    pub hash: u64,
    pub kind: usize,
    pub body: &'a [u8],
}

impl Shape {
    pub fn new(row_widths: &[usize], typical: [u32; HEAD_WORDS]) -> Self {
        let mut widths = [0; 8];
        widths[1..=row_widths.len()].copy_from_slice(row_widths);
        let fixed =
            |width: usize| if width == 0 { 0 } else { 2 + 4 * width.saturating_sub(HEAD_WORDS) };
        Self { widths, fixed_bytes: widths.map(fixed), typical: bytemuck::cast(typical) }
    }

    #[inline(always)]
    pub fn width(&self, kind: usize) -> usize {
        self.widths[kind]
    }

    pub fn widths(&self) -> Vec<usize> {
        self.widths.into_iter().filter(|&width| width > 0).collect()
    }

    /// The kind of a row of `width` words; a tombstone's for none.
    #[inline]
    pub fn kind_of(&self, width: usize) -> usize {
        self.widths
            .iter()
            .position(|&known| known == width)
            .expect("the accessor gives rows of its own widths")
    }

    pub fn widest(&self) -> usize {
        self.widths.into_iter().max().unwrap_or(0)
    }

    /// Appends the tag and gap of a record.
    #[inline(always)]
    pub fn begin(kind: usize, gap: u64, out: &mut Vec<u8>) {
        let gap_bytes = gap.bit_width().div_ceil(8) as usize;
        let end = out.len() + 1 + gap_bytes;
        out.extend_from_slice(
            &(u128::from(gap) << 8 | (gap_bytes << 3 | kind) as u128).to_le_bytes(),
        );
        out.truncate(end);
    }

    /// Appends the body of `row`.
    #[inline(always)]
    pub fn pack(&self, row: &[f32], out: &mut Vec<u8>) {
        let (head, tail): ([u16; 16], _) = match row.split_first_chunk::<HEAD_WORDS>() {
            Some((head, tail)) => (bytemuck::cast(*head), tail),
            None => {
                let mut padded = self.typical;
                padded[..2 * row.len()].copy_from_slice(bytemuck::cast_slice(row));
                (padded, &[])
            }
        };
        let (mut packed, mut len, mut mask) = ([0u16; 32], 1, 0);
        for (at, (half, typical)) in head.into_iter().zip(self.typical).enumerate() {
            packed[len] = half;
            len += usize::from(half != typical);
            mask |= u16::from(half != typical) << at;
        }
        packed[0] = mask;
        let end = out.len() + 2 * len;
        out.extend_from_slice(bytemuck::cast_slice(&packed[..17]));
        out.truncate(end);
        out.extend_from_slice(bytemuck::cast_slice(tail));
    }

    /// Fills `row`, which has the width of the record's kind.
    #[inline(always)]
    pub fn unpack(&self, body: &[u8], row: &mut [f32]) {
        let (head, tail) = row.split_at_mut(row.len().min(HEAD_WORDS));
        let (packed, raw) = body.split_at(body.len() - size_of_val(tail));
        let (mask, halves) = packed.as_chunks::<2>().0.split_first().expect("a body has a mask");
        let (mut mask, mut whole) = (u16::from_le_bytes(*mask), self.typical);
        for half in halves {
            whole[mask.trailing_zeros() as usize % 16] = u16::from_le_bytes(*half);
            mask &= mask.wrapping_sub(1);
        }
        let whole: [f32; HEAD_WORDS] = bytemuck::cast(whole);
        match <&mut [f32; HEAD_WORDS]>::try_from(&mut *head) {
            Ok(head) => *head = whole,
            Err(_) => head.copy_from_slice(&whole[..head.len()]),
        }
        bytemuck::cast_slice_mut(tail).copy_from_slice(raw);
    }

    /// Reads the record at `bytes[*at..]` and moves `at` past it. `None` means it is malformed.
    #[inline(always)]
    pub fn read<'a>(&self, bytes: &'a [u8], at: &mut usize, previous: u64) -> Option<Record<'a>> {
        let start: &[u8; 18] = bytes.get(*at..)?.first_chunk()?;
        let (kind, gap_bytes) = (usize::from(start[0] & 7), usize::from(start[0] >> 3 & 15));
        let gap = u64::from_le_bytes(*start[1..].first_chunk()?);
        let gap = gap & u64::MAX.checked_shl(8 * gap_bytes as u32).map_or(u64::MAX, |high| !high);
        let mask = u16::from_le_bytes([start[1 + gap_bytes], start[2 + gap_bytes]]);
        let head_bytes = if kind == TOMBSTONE { 0 } else { 2 * mask.count_ones() as usize };
        if kind != TOMBSTONE && self.widths[kind] == 0 {
            return None;
        }
        let body_start = *at + 1 + gap_bytes;
        *at = body_start + head_bytes + self.fixed_bytes[kind];
        Some(Record { hash: previous.wrapping_add(gap), kind, body: bytes.get(body_start..*at)? })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn word() -> impl Strategy<Value = u32> {
        prop_oneof![Just(0), Just(1f32.to_bits()), 0..70_000u32, any::<u32>()]
    }

    proptest! {
        #[test]
        fn a_row_reads_back_bit_for_bit(
            row in prop::collection::vec(word(), 1..20),
            typical in prop::array::uniform8(word()),
            gap in any::<u64>(),
            shift in 0..64,
        ) {
            let (shape, gap) = (Shape::new(&[row.len()], typical), gap >> shift);
            let mut bytes = Vec::new();
            Shape::begin(1, gap, &mut bytes);
            shape.pack(bytemuck::cast_slice(&row), &mut bytes);
            let len = bytes.len();
            bytes.resize(len + SLACK, 0xff);

            let (mut at, mut read) = (0, vec![0u32; row.len()]);
            let record = shape.read(&bytes, &mut at, 0).unwrap();
            shape.unpack(record.body, bytemuck::cast_slice_mut(&mut read));
            prop_assert_eq!((at, record.hash, read), (len, gap, row));
        }

        #[test]
        fn arbitrary_bytes_never_panic(bytes in prop::collection::vec(any::<u8>(), 0..120)) {
            let (shape, mut at) = (Shape::new(&[3, 12], [0; 8]), 0);
            while let Some(record) = shape.read(&bytes, &mut at, 0) {
                prop_assert!(at <= bytes.len());
                if record.kind != TOMBSTONE {
                    shape.unpack(record.body, &mut vec![0.0; shape.width(record.kind)]);
                }
            }
        }
    }
}
