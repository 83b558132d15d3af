//! Iterates over a row table as it was at one moment.

use std::sync::Arc;

use emberkv_api::{Clock, Result, RowAccessor};

use super::hash::Salt;
use crate::cold::{Merge, Shape, TOMBSTONE};
use crate::table::Core;
use crate::table::{Cold, Image};

/// The keys and whole rows of a table. It keeps their files until it is dropped.
pub struct RowScan<A> {
    accessor: Arc<A>,
    clock: Clock,
    salt: Salt,
    shape: Shape,
    shards: Vec<Cold>,
    merge: Option<Merge>,
    stored: Vec<f32>,
}

impl<A: RowAccessor> RowScan<A> {
    pub(super) fn new(accessor: Arc<A>, image: Image, table: &Core) -> Self {
        Self {
            accessor,
            clock: image.meta.clock,
            salt: table.salt,
            shape: table.shape.clone(),
            shards: image.shards,
            merge: None,
            stored: vec![0.0; table.shape.widest()],
        }
    }

    fn advance(&mut self) -> Result<Option<(u64, Vec<f32>)>> {
        loop {
            match self.merge.as_mut().map(Merge::next).transpose()?.flatten() {
                Some(record) if record.kind == TOMBSTONE => {}
                Some(record) => {
                    let stored = &mut self.stored[..self.shape.width(record.kind)];
                    self.shape.unpack(record.body, stored);
                    let mut row = Vec::with_capacity(stored.len());
                    self.accessor.decode(stored, self.clock, &mut row);
                    return Ok(Some((self.salt.key(record.hash), row)));
                }
                None => match self.shards.pop() {
                    Some(cold) => self.merge = Some(Merge::new(&cold.rows, &self.shape)?),
                    None => return Ok(None),
                },
            }
        }
    }
}

impl<A: RowAccessor> Iterator for RowScan<A> {
    type Item = Result<(u64, Vec<f32>)>;

    fn next(&mut self) -> Option<Self::Item> {
        self.advance().inspect_err(|_| (self.merge, self.shards) = (None, Vec::new())).transpose()
    }
}
