//! Builds runs straight from imported rows, which arrive in any order.

use std::sync::Arc;

use emberkv_api::Result;

use crate::cold::files::Files;
use crate::cold::{Lookup, Merge, Record, RunWriter, Shape, Stack, TOMBSTONE, merge_runs};
use crate::rows::{SHARDS, Salt, shard_of, sort_by_hash};
use crate::table::Cold;

/// Keys are checked against the table's own rows in bundles of this many.
const KEYS_AT_ONCE: usize = 4096;

#[derive(Clone, Copy)]
struct Buffered {
    hash: u64,
    /// Where its kind and then its body are in the buffer.
    start: u32,
    end: u32,
}

#[derive(Default)]
struct Pile {
    records: Vec<Buffered>,
    bytes: Vec<u8>,
    runs: Stack,
}

/// One thread's rows, as a private stack of runs for each shard.
pub(super) struct Ingest<'a> {
    files: &'a Arc<Files>,
    shape: &'a Shape,
    salt: Salt,
    pile_bytes: usize,
    piles: [Pile; SHARDS],
    spare: Vec<Buffered>,
}

impl<'a> Ingest<'a> {
    pub fn new(files: &'a Arc<Files>, shape: &'a Shape, salt: Salt, memory: usize) -> Self {
        // A growing buffer may have room for twice what it holds.
        let pile_bytes = (memory / SHARDS * 2 / 3).min(64 << 20);
        Self { files, shape, salt, pile_bytes, piles: Default::default(), spare: Vec::new() }
    }

    /// Adds a row, or a tombstone if it is empty.
    #[inline]
    pub fn add(&mut self, key: u64, row: &[f32]) -> Result<()> {
        let (hash, kind) = (self.salt.hash(key), self.shape.kind_of(row.len()));
        let pile = &mut self.piles[shard_of(hash)];
        let start = pile.bytes.len() as u32;
        pile.bytes.push(kind as u8);
        if kind != TOMBSTONE {
            self.shape.pack(row, &mut pile.bytes);
        }
        pile.records.push(Buffered { hash, start, end: pile.bytes.len() as u32 });
        if pile.bytes.len() + size_of_val(&*pile.records) < self.pile_bytes {
            Ok(())
        } else {
            self.spill(shard_of(hash))
        }
    }

    fn spill(&mut self, shard: usize) -> Result<()> {
        let Pile { records, bytes, runs } = &mut self.piles[shard];
        sort_by_hash(records, &mut self.spare, |record| record.hash);
        let mut writer = RunWriter::new(Some(self.files), self.shape);
        for repeats in records.chunk_by(|a, b| a.hash == b.hash) {
            let last =
                repeats.iter().max_by_key(|record| record.start).expect("a chunk is not empty");
            let (kind, body) =
                (bytes[last.start as usize], &bytes[last.start as usize + 1..last.end as usize]);
            writer.copy(Record { hash: last.hash, kind: kind.into(), body })?;
        }
        runs.push(writer.finish()?.0);
        records.clear();
        bytes.clear();
        while let Some(range) = runs.due_in_bulk() {
            let inputs = runs[range].to_vec();
            runs.replace(&inputs, merge_runs(&inputs, true, self.files, self.shape, &|| Ok(()))?);
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<[Stack; SHARDS]> {
        (0..SHARDS).try_for_each(|shard| self.spill(shard))?;
        Ok(self.piles.map(|pile| pile.runs))
    }
}

/// `before` with the `imported` runs on top of it, as one run. Also returns the rows deleted.
pub(super) fn lay_over(
    before: &Cold,
    imported: &Stack,
    files: &Arc<Files>,
    shape: &Shape,
) -> Result<(Cold, u64)> {
    let (mut after, mut removed) = (before.clone(), 0);
    let new_run = || RunWriter::new(Some(files), shape);
    let (mut rows, mut changed, mut deleted) =
        (new_run(), after.changed.is_some().then(new_run), after.deleted.is_some().then(new_run));
    let (mut merge, mut lookup) = (Merge::new(imported, shape)?, Lookup::default());
    // For each key in a bundle: its hash, whether it gets a row, and whether it had one.
    let mut keys = Vec::with_capacity(KEYS_AT_ONCE);
    loop {
        while keys.len() < KEYS_AT_ONCE {
            let Some(record) = merge.next()? else { break };
            if !before.rows.is_empty() {
                lookup.want(record.hash, keys.len() as u32);
            }
            keys.push((record.hash, record.kind != TOMBSTONE, false));
            if record.kind != TOMBSTONE || !before.rows.is_empty() {
                rows.copy(record)?;
            }
        }
        if keys.is_empty() {
            break;
        }
        lookup.search(&before.rows, &[], shape, |at, record| {
            keys[at as usize].2 = record.kind != TOMBSTONE
        })?;
        lookup.clear();
        for (hash, has_row, had_row) in keys.drain(..) {
            after.len = after.len + u64::from(has_row) - u64::from(had_row);
            removed += u64::from(had_row && !has_row);
            changed
                .as_mut()
                .filter(|_| has_row || had_row)
                .map(|run| run.tombstone(hash))
                .transpose()?;
            deleted
                .as_mut()
                .filter(|_| had_row && !has_row)
                .map(|run| run.tombstone(hash))
                .transpose()?;
        }
    }
    for (stack, writer) in
        after.unfrozen_mut().zip([Some(rows), changed, deleted].into_iter().flatten())
    {
        stack.push(writer.finish()?.0.inspect(|run| run.file.start_sync()));
    }
    Ok((after, removed))
}
