//! Iterates over a row table as it was at one moment.

use std::sync::Arc;

use emberkv_api::{Clock, Result, RowAccessor};

use super::hash::Salt;
use super::reader::ShardReader;
use crate::cold::Shape;
use crate::table::{Cold, Core, Image, Reviser};

/// The keys and whole rows of a table. It keeps their files until it is dropped.
pub struct RowScan<A> {
    accessor: Arc<A>,
    clock: Clock,
    salt: Salt,
    shape: Shape,
    reviser: Option<Reviser>,
    shards: Vec<Cold>,
    reader: Option<ShardReader>,
}

impl<A: RowAccessor> RowScan<A> {
    pub(super) fn new(accessor: Arc<A>, image: Image, table: &Core) -> Result<Self> {
        Ok(Self {
            accessor,
            clock: image.meta.clock,
            salt: table.salt,
            shape: table.shape.clone(),
            reviser: image.meta.reviser::<A>()?,
            shards: image.shards,
            reader: None,
        })
    }

    /// What `take` makes of the next key and its row as it is stored.
    pub(crate) fn next_stored<T>(
        &mut self,
        take: impl FnOnce(u64, &[f32]) -> T,
    ) -> Result<Option<T>> {
        loop {
            match self.reader.as_mut().map(ShardReader::next).transpose()?.flatten() {
                Some((_, None)) => {}
                Some((record, Some(row))) => {
                    return Ok(Some(take(self.salt.key(record.hash), row)));
                }
                None => match self.shards.pop() {
                    Some(cold) => {
                        self.reader =
                            Some(ShardReader::new(&cold, &self.shape, self.reviser.clone())?)
                    }
                    None => return Ok(None),
                },
            }
        }
    }
}

impl<A: RowAccessor> Iterator for RowScan<A> {
    type Item = Result<(u64, Vec<f32>)>;

    fn next(&mut self) -> Option<Self::Item> {
        let (accessor, clock) = (Arc::clone(&self.accessor), self.clock);
        let decode = |key, stored: &[f32]| {
            let mut row = Vec::with_capacity(stored.len());
            accessor.decode(stored, clock, &mut row);
            (key, row)
        };
        self.next_stored(decode)
            .inspect_err(|_| (self.reader, self.shards) = (None, Vec::new()))
            .transpose()
    }
}
