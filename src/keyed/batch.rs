//! Writes that take effect together.

use std::sync::Arc;

use emberkv_api::{Accessor, Cost, Result};

use super::handle::Table;
use super::item::Item;
use super::writer::LARGEST_INLINE;

/// Puts and deletes that readers, and a crash, see all or none of. A later one of a key wins.
#[must_use = "a batch does nothing until it is applied"]
pub struct Batch<'a, A> {
    pub(super) table: &'a Table<A>,
    pub(super) accessor: Arc<A>,
    pub(super) items: Vec<(Item, Cost)>,
    /// What it may still hold in memory. After that, large values wait on disk.
    pub(super) room: usize,
}

impl<A: Accessor> Batch<'_, A> {
    /// Adds a put. A refused one leaves the batch as it was.
    pub fn put(&mut self, key: impl AsRef<[u8]>, value: &A::Input) -> Result<&mut Self> {
        let largest = self.room.max(LARGEST_INLINE);
        let (item, cost) = self.table.item(&self.accessor, key.as_ref(), value, largest)?;
        self.room = self.room.saturating_sub(item.bytes.len());
        self.items.push((item, cost));
        Ok(self)
    }

    /// Keeps large values out of the hot tier.
    pub(crate) fn cold(self) -> Self {
        Self { room: 0, ..self }
    }

    /// Adds a delete.
    pub fn delete(&mut self, key: impl AsRef<[u8]>) -> Result<&mut Self> {
        self.items.push(self.table.tombstone(key.as_ref())?);
        Ok(self)
    }

    /// Makes the batch take effect.
    pub fn apply(self) -> Result<()> {
        self.table.write(|| Ok(self.items))
    }
}
