//! Zeroed, cache-aligned memory that goes back to the system when it is dropped.
//!
//! The allocator keeps freed memory, which would break the budget, so large regions are mappings
//! of their own. These also get huge pages, which spare a TLB miss on each random access.

use std::alloc::{Layout, handle_alloc_error};
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use bytemuck::{Pod, Zeroable};
use memmap2::{MmapMut, UncheckedAdvice};

const SMALLEST_MAPPING: usize = 32 << 10;
pub(crate) const HUGE_PAGE: usize = 2 << 20;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct Line([u8; 64]);

pub(crate) struct Region<T> {
    /// Points into whichever of the two owners is in use, so that an access need not ask which.
    items: NonNull<[T]>,
    _heap: Vec<Line>,
    /// Address space with room to grow, and where the items start in it.
    mapping: Option<(MmapMut, usize)>,
}

impl<T: Pod> Region<T> {
    pub fn new(len: usize) -> Self {
        let size = len * size_of::<T>();
        if size < SMALLEST_MAPPING {
            let mut heap = vec![Line::zeroed(); size.div_ceil(64)];
            let items = items_in(bytemuck::cast_slice_mut(&mut heap), len);
            return Self { items, _heap: heap, mapping: None };
        }
        let (room, align) = (2 * size, if 2 * size < HUGE_PAGE { 1 } else { HUGE_PAGE });
        let map = MmapMut::map_anon(room + align - 1).unwrap_or_else(|_| {
            handle_alloc_error(Layout::array::<u8>(size).expect("a size within the budget"))
        });
        let start = map.as_ptr().align_offset(align);
        let mut region = Self::new(0);
        region.mapping = Some((map, start));
        region.resize(len);
        region
    }

    /// Changes the length, in place if it can: a fresh page costs far more than copying one.
    /// Items beyond the old length have any value.
    pub fn resize(&mut self, len: usize) {
        let (old_size, size) = (size_of_val(&**self), len * size_of::<T>());
        match &mut self.mapping {
            _ if size == old_size => {}
            Some((map, start)) if (SMALLEST_MAPPING..=map.len() - *start).contains(&size) => {
                advise(map, *start, old_size, size);
                self.items = items_in(&mut map[*start..], len);
            }
            _ => {
                let (mut other, kept) = (Self::new(len), len.min(self.len()));
                other[..kept].copy_from_slice(&self[..kept]);
                *self = other;
            }
        }
    }
}

fn items_in<T: Pod>(bytes: &mut [u8], len: usize) -> NonNull<[T]> {
    NonNull::from(bytemuck::cast_slice_mut(&mut bytes[..len * size_of::<T>()]))
}

/// Tells the system that `size` bytes from `start` are in use, where `old_size` were.
fn advise(map: &mut MmapMut, start: usize, old_size: usize, size: usize) {
    if cfg!(miri) {
        return;
    }
    // Only whole huge pages inside the region, so that no more than `size` is resident.
    #[cfg(target_os = "linux")]
    if old_size == 0 || old_size / HUGE_PAGE != size / HUGE_PAGE {
        let huge = size - size % HUGE_PAGE;
        let _ = map.advise_range(memmap2::Advice::HugePage, start, huge);
        let _ =
            map.advise_range(memmap2::Advice::NoHugePage, start + huge, map.len() - start - huge);
    }
    let unused = size.next_multiple_of(rustix::param::page_size());
    if unused < old_size {
        #[allow(unsafe_code)]
        // SAFETY: these whole pages lie beyond the items, and `map` is borrowed exclusively.
        let _ = unsafe {
            map.unchecked_advise_range(UncheckedAdvice::DontNeed, start + unused, old_size - unused)
        };
    }
}

#[allow(unsafe_code)]
impl<T: Pod> Deref for Region<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        // SAFETY: `items` was a valid slice of memory that `self` owns. That memory does not move
        // with `self`, and nothing else refers to it.
        unsafe { self.items.as_ref() }
    }
}

#[allow(unsafe_code)]
impl<T: Pod> DerefMut for Region<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`, and `self` is borrowed exclusively.
        unsafe { self.items.as_mut() }
    }
}

#[allow(unsafe_code)]
// SAFETY: a region owns its items as a `Box<[T]>` would.
unsafe impl<T: Send> Send for Region<T> {}

#[allow(unsafe_code)]
// SAFETY: a region owns its items as a `Box<[T]>` would.
unsafe impl<T: Sync> Sync for Region<T> {}

/// Asks the processor to start loading the cache line of `items[at]`, which need not exist.
#[inline(always)]
pub(crate) fn prefetch<T>(items: &[T], at: usize) {
    #[cfg(target_arch = "x86_64")]
    #[allow(unsafe_code)]
    // SAFETY: a prefetch is a hint, and cannot fault at any address.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(items.as_ptr().wrapping_add(at).cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = (items, at);
}

/// Prefetches the first few lines of a row. The processor follows a longer one by itself.
#[inline(always)]
pub(crate) fn prefetch_row(words: &[f32], start: usize, len: usize) {
    prefetch(words, start);
    prefetch(words, (start + len).wrapping_sub(1));
    if len > 17 {
        (1..6).filter(|line| 16 * line < len).for_each(|line| prefetch(words, start + 16 * line));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_region_of_any_size_acts_like_a_zeroed_vec() {
        for len in [0, 1, 1000, SMALLEST_MAPPING / 4, HUGE_PAGE / 4 + 3] {
            let (mut region, mut plain) = (Region::<u32>::new(len), vec![0; len]);
            for at in (0..len).rev().step_by(7) {
                (region[at], plain[at]) = (at as u32, at as u32);
            }
            let mut moved = Box::new(region);
            prefetch(&moved, len + 1000);
            assert_eq!(moved[..], plain[..]);
            for len in [len * 3 / 2, len * 5, len * 2 / 3, len / 100] {
                plain.truncate(len);
                moved.resize(len);
                assert_eq!((moved.len(), &moved[..plain.len()]), (len, &plain[..]));
                assert_eq!(moved.as_ptr() as usize % 64, 0);
            }
        }
    }
}
