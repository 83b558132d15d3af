//! Writes that take effect together.

use std::sync::Arc;

use emberkv_api::{Accessor, Cost, Result};

use super::handle::Table;
use super::item::Item;

/// Puts and deletes that readers, and a crash, see all or none of. A later one of a key wins.
#[must_use = "a batch does nothing until it is applied"]
pub struct Batch<'a, A> {
    pub(super) table: &'a Table<A>,
    pub(super) accessor: Arc<A>,
    pub(super) items: Vec<(Item, Cost)>,
}

impl<A: Accessor> Batch<'_, A> {
    /// Adds a put. A refused one leaves the batch as it was.
    pub fn put(&mut self, key: impl AsRef<[u8]>, value: &A::Input) -> Result<&mut Self> {
        self.items.push(self.table.item(&self.accessor, key.as_ref(), value)?);
        Ok(self)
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
