//! Rows of one width, side by side.

use crate::region::{Region, prefetch_row};

const NO_SLOT: u32 = u32::MAX;

pub(super) struct Slab {
    words: Region<f32>,
    width: usize,
    capacity: usize,
    /// No slot from here on is in use.
    end: usize,
    /// A free slot before `end`, whose first word names the next.
    free: u32,
    len: usize,
}

impl Slab {
    pub fn new(width: usize) -> Self {
        Self { words: Region::new(0), width, capacity: 0, end: 0, free: NO_SLOT, len: 0 }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn row_bytes(&self) -> usize {
        self.width * size_of::<f32>()
    }

    #[inline(always)]
    pub fn row(&self, slot: usize) -> &[f32] {
        &self.words[slot * self.width..][..self.width]
    }

    #[inline(always)]
    pub fn row_mut(&mut self, slot: usize) -> &mut [f32] {
        &mut self.words[slot * self.width..][..self.width]
    }

    #[inline(always)]
    pub fn prefetch(&self, slot: usize) {
        prefetch_row(&self.words, slot * self.width, self.width);
    }

    /// A slot with stale contents. A full slab grows, and its owner settles the bill later.
    #[inline(always)]
    pub fn take(&mut self) -> usize {
        self.len += 1;
        if self.free != NO_SLOT {
            let slot = self.free as usize;
            self.free = self.row(slot)[0].to_bits();
            return slot;
        }
        if self.end == self.capacity {
            self.resize(self.capacity + self.capacity / 32 + 1);
        }
        self.end += 1;
        self.prefetch(self.end + 4);
        self.end - 1
    }

    #[inline(always)]
    pub fn release(&mut self, slot: usize) {
        self.row_mut(slot)[0] = f32::from_bits(self.free);
        self.free = slot as u32;
        self.len -= 1;
    }

    #[inline(always)]
    pub fn copy(&mut self, from: usize, to: usize) {
        self.words.copy_within(from * self.width..(from + 1) * self.width, to * self.width);
    }

    /// Records that the rows in use now fill exactly the first `len` slots.
    pub fn packed(&mut self, len: usize) {
        (self.len, self.end, self.free) = (len, len, NO_SLOT);
    }

    #[cold]
    pub fn resize(&mut self, capacity: usize) {
        self.words.resize(capacity * self.width);
        self.capacity = capacity;
    }
}
