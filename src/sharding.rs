//! What it takes to spread one row table over several stores: routing batches, moving rows and joining saves.
//!
//! It does no networking. Python's `emberkv.ray` carries the pieces.

use emberkv_api::{Clock, Error, Options, Result, RowAccessor, Rows, words};
use serde::{Deserialize, Serialize};

pub use crate::pass::{check_joined_save, join_saves};
use crate::rows::{Salt, checks, repeats};
use crate::{PushOptions, RowScan, RowTable};

/// A parcel is sent once it has this many bytes, or once all of them have 16 times as many.
const PARCEL_BYTES: usize = 1 << 20;

/// The shard that has `key`. It is the same in every process and release.
#[inline]
pub fn shard_of(key: u64, shards: usize) -> usize {
    ((u128::from(Salt(0).hash(key)) * shards as u128) >> 64) as usize
}

/// The memory that this process may use, and what of that is free, for placing shards.
pub fn memory() -> (usize, usize) {
    crate::process::memory()
}

/// A batch's keys, dealt out to shards.
pub struct Routes {
    /// Each shard's keys, in order.
    pub keys: Vec<Vec<u64>>,
    /// For each key of the batch, its shard and its place there.
    pub places: Vec<[u32; 2]>,
}

impl Routes {
    /// Deals out every key, repeats too.
    pub fn new(batch: &[u64], shards: usize) -> Self {
        let mut keys = vec![Vec::new(); shards];
        let place = |&key: &u64| {
            let shard = shard_of(key, shards);
            keys[shard].push(key);
            [shard as u32, keys[shard].len() as u32 - 1]
        };
        Self { places: batch.iter().map(place).collect(), keys }
    }

    /// Deals out each key once, for a read.
    pub fn distinct(batch: &[u64], shards: usize) -> Self {
        let (distinct, numbers) = repeats::number(batch);
        let Self { keys, places } = Self::new(&distinct, shards);
        Self { keys, places: numbers.into_iter().map(|number| places[number as usize]).collect() }
    }

    /// Each shard's share of `values`, which has `width` for each key. It is for [`Self::new`].
    pub fn split(&self, values: &[f32], width: usize) -> Vec<Vec<f32>> {
        let mut shares =
            Vec::from_iter(self.keys.iter().map(|keys| Vec::with_capacity(keys.len() * width)));
        for (&[shard, _], values) in self.places.iter().zip(values.chunks_exact(width)) {
            shares[shard as usize].extend_from_slice(values);
        }
        shares
    }

    /// Puts the shards' `answers`, of `width` for each key, in the order of the batch.
    pub fn join(&self, answers: &[&[f32]], width: usize, out: &mut [f32]) {
        for (&[shard, at], out) in self.places.iter().zip(out.chunks_exact_mut(width)) {
            words::copy(&answers[shard as usize][at as usize * width..][..width], out);
        }
    }
}

/// Fails as a table with this accessor would for a batch of pushes, its mark aside.
pub fn check_push<A: RowAccessor>(
    accessor: &A,
    keys: &[u64],
    values: &[f32],
    options: PushOptions,
) -> Result<()> {
    checks::check_batch(accessor, keys, values, options)?;
    checks::check_values(accessor, keys, values)
}

/// The same for a batch of whole rows.
pub fn check_rows<A: RowAccessor>(
    accessor: &A,
    keys: &[u64],
    rows: &[impl AsRef<[f32]>],
) -> Result<()> {
    checks::encode_rows(accessor, Clock::default(), keys, rows).map(drop)
}

/// As [`RowTable::merge_repeats`], with no table.
pub fn merge_repeats<A: RowAccessor>(
    accessor: &A,
    keys: &[u64],
    values: &[f32],
) -> Result<(Vec<u64>, Vec<f32>)> {
    checks::check_length("push", keys.len(), accessor.push_width(), values.len())?;
    if u32::try_from(keys.len()).is_err() {
        return Err(Error::bad_input("a batch to merge must have under 2³² keys"));
    }
    Ok(repeats::merge(accessor, keys, values))
}

/// The batches of pushes that a table has taken. It is committed with their rows.
pub fn batches<A: RowAccessor>(table: &RowTable<A>) -> u64 {
    table.core().settings.lock().meta.batches
}

/// All of a table but its rows, as far as it bears on what later calls do.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Origin {
    options: Options,
    batches: u64,
    clock: Clock,
    mark: Option<u64>,
}

impl Origin {
    /// That of `table`.
    pub fn of<A: RowAccessor>(table: &RowTable<A>) -> Result<Self> {
        let meta = table.meta()?;
        Ok(Self {
            options: meta.options,
            batches: meta.batches,
            clock: meta.clock,
            mark: meta.mark,
        })
    }

    /// Makes an empty table with the same options ready for parcels from the original.
    pub fn give_to<A: RowAccessor>(&self, table: &RowTable<A>) -> Result<()> {
        let is_empty = table.is_empty();
        table.change(|meta| {
            if !is_empty || meta.options != self.options {
                return Err(Error::bad_input(
                    "rows can move only into an empty table with the same options",
                ));
            }
            (meta.batches, meta.clock, meta.mark) = (self.batches, self.clock, self.mark);
            Ok(())
        })
    }
}

/// A table's rows exactly as they are stored, in parcels that are each for one of some shards.
///
/// A parcel is words of 32 bits: for each row its key, its length and itself.
pub struct Parcels<A> {
    scan: RowScan<A>,
    open: Vec<Vec<u8>>,
}

impl<A: RowAccessor> Parcels<A> {
    /// The rows that `table` has now.
    pub fn of(table: &RowTable<A>, shards: usize) -> Result<Self> {
        Ok(Self { scan: table.scan()?, open: vec![Vec::new(); shards] })
    }

    /// The next parcel, and its shard.
    pub fn take(&mut self) -> Result<Option<(usize, Vec<u8>)>> {
        let open = &mut self.open;
        let full = PARCEL_BYTES.min(16 * PARCEL_BYTES / open.len());
        let mut pack = |key: u64, row: &[f32]| {
            let shard = shard_of(key, open.len());
            open[shard]
                .extend(key.to_le_bytes().into_iter().chain((row.len() as u32).to_le_bytes()));
            open[shard].extend_from_slice(bytemuck::cast_slice(row));
            (open[shard].len() >= full).then_some(shard)
        };
        let shard = loop {
            match self.scan.next_stored(&mut pack)? {
                Some(None) => {}
                Some(full) => break full,
                None => break open.iter().position(|parcel| !parcel.is_empty()),
            }
        };
        Ok(shard.map(|shard| (shard, std::mem::take(&mut open[shard]))))
    }
}

/// Adds the rows of a parcel to a table that was [given](Origin::give_to) their origin. Returns how many.
pub fn receive<A: RowAccessor>(table: &RowTable<A>, parcel: &[u8]) -> Result<usize> {
    let (all, widths) =
        (bytemuck::pod_collect_to_vec::<u8, f32>(parcel), table.accessor()?.widths());
    let (mut rest, mut keys, mut rows) = (&all[..], Vec::new(), Rows::default());
    while let Some((&[low, high, len], after)) = rest.split_first_chunk() {
        let split = after
            .split_at_checked(len.to_bits() as usize)
            .filter(|(row, _)| widths.contains(&row.len()));
        let (row, after) =
            split.ok_or_else(|| Error::bad_input("it is not a parcel of this table's rows"))?;
        keys.push(bytemuck::cast([low, high]));
        rows.push(bytemuck::cast([low, high]), row);
        rest = after;
    }
    table.set_stored(&keys, |_| Ok(rows)).map(|()| keys.len())
}

#[cfg(test)]
mod tests {
    /// Stored shards depend on these.
    #[test]
    fn keys_keep_their_shards() {
        assert_eq!(
            [1, 2, 3, 1 << 40, u64::MAX].map(|key| super::shard_of(key, 1000)),
            [575, 76, 209, 348, 661]
        );
    }
}
