//! The hot tier of one shard of a row table: an index over one slab per width.
//!
//! It knows nothing of disks. Its owner writes out dirty entries before letting them go.

mod eviction;
mod index;
mod slab;

use emberkv_api::words;
use index::{ENTRY_BYTES, Index};
pub(crate) use index::{Entry, Handle, Place};
use slab::Slab;

/// The kinds that a [`Handle`] can name.
const KINDS: usize = 8;

/// A count for each kind. The first counts the index's entries instead, as kind 0 has no rows.
type Sizes = [usize; KINDS];

pub(crate) struct Hot {
    pub index: Index,
    /// By kind. Those that the table does not use have width 0.
    slabs: [Slab; KINDS],
    /// The sizes that the last eviction left.
    survivors: Sizes,
    evictions: u64,
}

impl Hot {
    pub fn new(widths: &[usize]) -> Self {
        let width = |kind: usize| kind.checked_sub(1).and_then(|at| widths.get(at).copied());
        Self {
            index: Index::new(0),
            slabs: std::array::from_fn(|kind| Slab::new(width(kind).unwrap_or(0))),
            survivors: Sizes::default(),
            evictions: 0,
        }
    }

    pub fn rows(&self) -> usize {
        self.slabs.iter().map(Slab::len).sum()
    }

    pub fn bytes(&self) -> usize {
        self.bytes_of(self.capacities())
    }

    #[inline(always)]
    pub fn row(&self, handle: Handle) -> &[f32] {
        self.slabs[handle.kind()].row(handle.slot())
    }

    #[inline(always)]
    pub fn row_mut(&mut self, handle: Handle) -> &mut [f32] {
        self.slabs[handle.kind()].row_mut(handle.slot())
    }

    #[inline(always)]
    pub fn prefetch_row(&self, handle: Handle) {
        self.slabs[handle.kind()].prefetch(handle.slot());
    }

    /// A row of `kind` with stale contents, which no entry points to yet.
    #[inline(always)]
    pub fn take(&mut self, kind: usize) -> Handle {
        Handle::new(kind, self.slabs[kind].take())
    }

    #[inline(always)]
    pub fn release(&mut self, handle: Handle) {
        self.slabs[handle.kind()].release(handle.slot());
    }

    /// Moves a row to the next width, and zeroes the words it gains.
    #[inline(always)]
    pub fn widen(&mut self, narrow: Handle) -> Handle {
        let wide = self.take(narrow.kind() + 1);
        let (lower, upper) = self.slabs.split_at_mut(wide.kind());
        let old = lower[narrow.kind()].row(narrow.slot());
        let (kept, gained) = upper[0].row_mut(wide.slot()).split_at_mut(old.len());
        words::copy(old, kept);
        words::clear(gained);
        self.release(narrow);
        wide
    }

    /// Lets `keep` rewrite each row, and marks those it refuses as absent. Nothing becomes dirty.
    pub fn revise(&mut self, keep: impl Fn(&mut [f32]) -> bool) {
        self.index.for_each_handle(|handle| {
            let slab = &mut self.slabs[handle.kind()];
            if handle.kind() != 0 && !keep(slab.row_mut(handle.slot())) {
                slab.release(handle.slot());
                *handle = Handle::ABSENT;
            }
        });
    }

    /// Makes `dirty` the entries that the cold tier has yet to hear of.
    #[inline(always)]
    pub fn list_dirty(&self, dirty: &mut Vec<Entry>) {
        self.index.split([dirty, &mut Vec::new()], |entry| [entry.handle.is_dirty(), false]);
    }

    /// Whether `keys` more keys fit, whatever their kinds.
    pub fn has_room(&self, keys: usize) -> bool {
        let (needed, capacities) = (self.with_room(self.lens(), keys), self.capacities());
        (0..KINDS).all(|kind| needed[kind] <= capacities[kind])
    }

    /// Makes room for `keys` more keys, if it can do so with `spare` more bytes.
    pub fn try_grow(&mut self, keys: usize, spare: usize, list: &mut Vec<Entry>) -> bool {
        let (needed, mut capacities) = (self.with_room(self.lens(), keys), self.capacities());
        let bytes = self.bytes();
        for kind in (0..KINDS).filter(|&kind| needed[kind] > self.capacities()[kind]) {
            // A slab doubles, since what it has not used is not resident. The index is all
            // resident, so the larger it is the less it may have to spare. Steps shrink as the
            // budget runs out, so that the shards end up alike.
            let held = capacities[kind];
            let most = match (kind, held >> 14) {
                (0, 8..) => held / 8,
                (0, 1..) => held / 4,
                _ => held,
            };
            let step = (spare / 24 / self.unit_bytes(kind)).clamp(held / 16, most);
            capacities[kind] = needed[kind].max(held + step);
        }
        let affordable = self.bytes_of(capacities) - bytes <= spare
            && capacities.iter().all(|&capacity| capacity < Handle::SLOTS / 2);
        if affordable {
            self.resize(capacities, list);
        }
        affordable
    }

    /// Makes room for `keys` more keys whatever it costs.
    pub fn grow(&mut self, keys: usize, list: &mut Vec<Entry>) {
        let (needed, held) = (self.with_room(self.lens(), keys), self.capacities());
        self.resize(std::array::from_fn(|kind| needed[kind].max(held[kind])), list);
    }

    fn resize(&mut self, capacities: Sizes, list: &mut Vec<Entry>) {
        if capacities[0] != self.index.capacity() {
            self.index.split([list, &mut Vec::new()], |_| [true, false]);
            self.index.refill(capacities[0], list);
        }
        (1..KINDS).for_each(|kind| self.slabs[kind].resize(capacities[kind]));
    }

    fn lens(&self) -> Sizes {
        self.sizes(self.index.len(), Slab::len)
    }

    fn capacities(&self) -> Sizes {
        self.sizes(self.index.capacity(), Slab::capacity)
    }

    fn sizes(&self, entries: usize, rows: impl Fn(&Slab) -> usize) -> Sizes {
        std::array::from_fn(|kind| if kind == 0 { entries } else { rows(&self.slabs[kind]) })
    }

    fn with_room(&self, sizes: Sizes, keys: usize) -> Sizes {
        std::array::from_fn(|kind| if self.unit_bytes(kind) > 0 { sizes[kind] + keys } else { 0 })
    }

    fn unit_bytes(&self, kind: usize) -> usize {
        if kind == 0 { ENTRY_BYTES } else { self.slabs[kind].row_bytes() }
    }

    fn bytes_of(&self, sizes: Sizes) -> usize {
        (0..KINDS).map(|kind| sizes[kind] * self.unit_bytes(kind)).sum()
    }
}
