//! Reads one shard's rows from its runs, in order of hash.

use emberkv_api::Result;

use crate::cold::{Merge, Record, Shape, TOMBSTONE};
use crate::table::{Cold, Reviser};

pub(crate) struct ShardReader {
    merge: Merge,
    shape: Shape,
    /// The runs above the frozen ones.
    young: usize,
    reviser: Option<Reviser>,
    row: Vec<f32>,
}

/// A key's newest record, and its row unless it has none.
type Found<'a> = (Record<'a>, Option<&'a mut [f32]>);

impl ShardReader {
    pub fn new(cold: &Cold, shape: &Shape, reviser: Option<Reviser>) -> Result<Self> {
        let (merge, row) = (Merge::new(&cold.all_rows(), shape)?, vec![0.0; shape.widest()]);
        Ok(Self { merge, shape: shape.clone(), young: cold.rows.len(), reviser, row })
    }

    /// The records so far, shadowed ones included.
    pub fn read(&self) -> u64 {
        self.merge.read
    }

    #[inline(always)]
    pub fn next(&mut self) -> Result<Option<Found<'_>>> {
        let Some((record, depth)) = self.merge.next_with_depth()? else { return Ok(None) };
        if record.kind == TOMBSTONE {
            return Ok(Some((record, None)));
        }
        let row = &mut self.row[..self.shape.width(record.kind)];
        self.shape.unpack(record.body, row);
        let is_kept = self.reviser.as_ref().is_none_or(|keep| depth < self.young || keep(row));
        Ok(Some((record, is_kept.then_some(row))))
    }
}
