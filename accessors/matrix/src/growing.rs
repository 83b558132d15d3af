//! A matrix whose cells arrive one after another, straight into the bytes that it will have.

use std::marker::PhantomData;

use bytemuck::{Pod, cast_slice_mut};
use emberkv_api::{Buffer, Error, Result};

use crate::matrix::{HEADER, LARGEST_VALUE, check_cells, check_shape};
use crate::{Cell, Matrix};

/// `T` is `f64` for a dense matrix, and [`Cell`] for a sparse one.
pub(crate) struct Growing<T> {
    buffer: Buffer,
    len: usize,
    items: PhantomData<T>,
}

impl<T: Pod> Growing<T> {
    pub fn new() -> Result<Self> {
        Ok(Self { buffer: Buffer::new(HEADER)?, len: 0, items: PhantomData })
    }

    pub fn len(&self) -> usize {
        self.len
    }

    fn room(&mut self) -> &mut [T] {
        cast_slice_mut(&mut self.buffer[HEADER..])
    }

    pub fn items(&mut self) -> &mut [T] {
        let len = self.len;
        &mut self.room()[..len]
    }

    /// The unused room, which is for at least `more` items.
    #[inline]
    fn spare(&mut self, more: usize) -> Result<&mut [T]> {
        let (len, held, most) = (self.len, self.room().len(), LARGEST_VALUE / size_of::<T>());
        if more > most - len {
            return Err(Error::bad_input("the matrix is over the limit of 16 GiB"));
        } else if more > held - len {
            self.buffer.resize(HEADER + (len + more).max(2 * held).min(most) * size_of::<T>())?;
        }
        Ok(&mut self.room()[len..])
    }

    /// Adds `count` items, for the caller to set.
    #[inline]
    pub fn grow(&mut self, count: usize) -> Result<&mut [T]> {
        let start = self.spare(count).map(drop).map(|()| self.len)?;
        self.len += count;
        Ok(&mut self.room()[start..][..count])
    }

    #[inline]
    pub fn append(&mut self, items: &[T]) -> Result<()> {
        self.grow(items.len()).map(|room| room.copy_from_slice(items))
    }

    pub fn extend(&mut self, items: impl IntoIterator<Item = T>) -> Result<()> {
        let mut items = items.into_iter().fuse();
        while let Some(first) = items.next() {
            let (spare, mut count) = (self.spare(1 + items.size_hint().0)?, 1);
            spare[0] = first;
            for (slot, item) in spare[1..].iter_mut().zip(&mut items) {
                (*slot, count) = (item, count + 1);
            }
            self.len += count;
        }
        Ok(())
    }

    fn seal(mut self, shape: (usize, usize)) -> Result<Matrix> {
        check_shape(shape.0, shape.1)?;
        self.buffer.resize(HEADER + self.len * size_of::<T>())?;
        Ok(Matrix::of_buffer::<T>(self.buffer, shape))
    }
}

impl Growing<f64> {
    pub fn into_dense(self, rows: usize, cols: usize) -> Result<Matrix> {
        assert_eq!(rows * cols, self.len, "the cells fill the shape");
        self.seal((rows, cols))
    }
}

impl Growing<Cell> {
    /// The cells may be in any order, but no place may be given twice.
    pub fn into_sparse(mut self, rows: usize, cols: usize) -> Result<Matrix> {
        let cells = self.items();
        let (mut is_clean, mut next) = (true, 0);
        for cell in &*cells {
            let is_inside = ((cell.row as usize) < rows) & ((cell.col as usize) < cols);
            is_clean &= is_inside & (cell.place() >= next) & (cell.value != 0.0);
            next = cell.place().wrapping_add(1);
        }
        if !is_clean {
            cells.sort_by_key(Cell::place);
            check_cells(rows, cols, cells)?;
            let mut kept = 0;
            for at in 0..cells.len() {
                cells[kept] = cells[at];
                kept += usize::from(cells[at].value != 0.0);
            }
            self.len = kept;
        }
        self.seal((rows, cols))
    }
}
