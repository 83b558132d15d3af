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

    fn advance(&mut self) -> Result<Option<(u64, Vec<f32>)>> {
        loop {
            match self.reader.as_mut().map(ShardReader::next).transpose()?.flatten() {
                Some((_, None)) => {}
                Some((record, Some(stored))) => {
                    let mut row = Vec::with_capacity(stored.len());
                    self.accessor.decode(stored, self.clock, &mut row);
                    return Ok(Some((self.salt.key(record.hash), row)));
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
        self.advance().inspect_err(|_| (self.reader, self.shards) = (None, Vec::new())).transpose()
    }
}
