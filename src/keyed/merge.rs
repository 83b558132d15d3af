//! Reads sorted sources through together, giving the newest item of each key.

use std::ops::Bound;
use std::sync::Arc;

use emberkv_api::Result;

use super::item::Item;
use super::run::ValueRun;
use super::writer::ValueWriter;
use crate::cold::files::Files;

type Source = Box<dyn Iterator<Item = Result<Item>> + Send>;

/// Items in memory, in order of key, with one for each.
pub(super) type Layer = Arc<Vec<Item>>;

/// Gives tombstones too, and ends after an error.
pub(crate) struct Merge {
    /// Each source that has items left, and its next one. Newest first.
    heads: Vec<(Item, Source)>,
}

impl Merge {
    pub fn of_runs(runs: &[Arc<ValueRun>]) -> Result<Self> {
        Self::new(&[], runs, Bound::Unbounded)
    }

    /// The items from `start` on. Both lists are newest first, and layers are newer than runs.
    pub(super) fn new(
        layers: &[Layer],
        runs: &[Arc<ValueRun>],
        start: Bound<&[u8]>,
    ) -> Result<Self> {
        let is_early = |item: &Item| match start {
            Bound::Included(key) => item.key() < key,
            Bound::Excluded(key) => item.key() <= key,
            Bound::Unbounded => false,
        };
        let in_memory = layers.iter().cloned().map(|layer| -> Source {
            Box::new(
                (layer.partition_point(is_early)..layer.len()).map(move |at| Ok(layer[at].clone())),
            )
        });
        let on_disk = runs.iter().cloned().map(|run| -> Source { Box::new(run.items_near(start)) });
        let mut heads = Vec::new();
        for mut source in in_memory.chain(on_disk) {
            let head = source.find(|item| !item.as_ref().is_ok_and(is_early)).transpose()?;
            heads.extend(head.map(|head| (head, source)));
        }
        Ok(Self { heads })
    }

    /// Takes the next item of one source.
    fn take(&mut self, at: usize) -> Result<Item> {
        Ok(match self.heads[at].1.next().transpose()? {
            Some(next) => std::mem::replace(&mut self.heads[at].0, next),
            None => self.heads.remove(at).0,
        })
    }

    fn advance(&mut self, newest: usize) -> Result<Item> {
        for older in (newest + 1..self.heads.len()).rev() {
            if self.heads[older].0.key() == self.heads[newest].0.key() {
                self.take(older)?;
            }
        }
        self.take(newest)
    }
}

impl Iterator for Merge {
    type Item = Result<Item>;

    fn next(&mut self) -> Option<Self::Item> {
        let newest = (0..self.heads.len()).min_by_key(|&at| self.heads[at].0.key())?;
        Some(self.advance(newest).inspect_err(|_| self.heads.clear()))
    }
}

/// Writes `items` as one run. `carry_on` is asked now and then, and can stop it with an error.
pub(crate) fn merge_runs(
    items: Merge,
    keep_tombstones: bool,
    files: &Arc<Files>,
    carry_on: &dyn Fn() -> Result<()>,
) -> Result<Option<Arc<ValueRun>>> {
    let mut writer = ValueWriter::new(Some(files));
    for item in items {
        let item = item?;
        if keep_tombstones || !item.is_tombstone {
            writer.add(&item)?;
        }
        carry_on()?;
    }
    Ok(writer.finish()?.0)
}
