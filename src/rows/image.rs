//! A row table at one moment: what a commit records, and what a pass starts from and ends with.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use emberkv_api::{Clock, Options, Result};
use serde::{Deserialize, Serialize};

use crate::cold::files::Files;
use crate::cold::{Run, RunRecord, Stack};
use crate::pass::Position;

/// Everything about a table but its rows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Meta {
    /// A random number by which a save knows its table.
    pub id: u64,
    pub accessor: String,
    pub version: u32,
    pub options: Options,
    pub widths: Vec<usize>,
    pub typical_head: [u32; 8],
    pub salt: u64,
    pub clock: Clock,
    pub mark: Option<u64>,
    /// What the caller says that its marks count.
    pub job: Option<String>,
    pub batches: u64,
    pub saves: u64,
    /// The ids of the saves that the next of their kind follows.
    pub last_delta: Option<u64>,
    pub last_changes: Option<u64>,
    /// How far this table has followed the saves of others, by their ids.
    pub imported: BTreeMap<String, Position>,
}

/// One shard's share of the cold tier. `S` is a [`Stack`], or its entry in the catalog.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Cold<S = Stack> {
    /// The shard's rows, those that are only in the hot tier included.
    pub len: u64,
    pub rows: S,
    /// A record for each key written since the last `changes` save, if there was one.
    pub changed: Option<S>,
    /// A tombstone for each key deleted since the last base or delta, if there was one.
    pub deleted: Option<S>,
}

impl<S> Cold<S> {
    /// The rows, then the journals that are being kept.
    pub fn stacks(&self) -> impl Iterator<Item = &S> {
        [&self.rows].into_iter().chain(&self.changed).chain(&self.deleted)
    }

    pub fn stacks_mut(&mut self) -> impl Iterator<Item = &mut S> {
        [&mut self.rows].into_iter().chain(&mut self.changed).chain(&mut self.deleted)
    }

    fn try_map<T>(&self, map: impl Fn(&S) -> Result<T>) -> Result<Cold<T>> {
        Ok(Cold {
            len: self.len,
            rows: map(&self.rows)?,
            changed: self.changed.as_ref().map(&map).transpose()?,
            deleted: self.deleted.as_ref().map(&map).transpose()?,
        })
    }
}

impl Cold {
    /// Makes the next `changes` save hold every row. Any run can serve as a list of its keys.
    pub fn journal_every_row(&mut self) {
        if let Some(journal) = &mut self.changed {
            let new = self
                .rows
                .iter()
                .filter(|run| journal.iter().all(|old| old.record.id != run.record.id));
            *journal = journal.iter().chain(new).cloned().collect();
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Image<S = Stack> {
    pub meta: Meta,
    pub shards: Vec<Cold<S>>,
}

/// An image as the catalog holds it.
pub(crate) type ImageRecord = Image<Vec<RunRecord>>;

impl<S> Image<S> {
    fn try_map<T>(&self, map: impl Fn(&S) -> Result<T>) -> Result<Image<T>> {
        let shards = self.shards.iter().map(|cold| cold.try_map(&map)).collect::<Result<_>>()?;
        Ok(Image { meta: self.meta.clone(), shards })
    }
}

impl Image {
    pub fn runs(&self) -> impl Iterator<Item = &Arc<Run>> {
        self.shards.iter().flat_map(Cold::stacks).flat_map(|stack| stack.iter())
    }

    pub fn bytes(&self) -> u64 {
        self.runs().map(|run| run.record.bytes).sum()
    }

    pub fn record(&self) -> ImageRecord {
        self.try_map(|stack| Ok(stack.catalogued())).expect("listing runs cannot fail")
    }
}

impl ImageRecord {
    /// Opens the image that a tag has in `dir`, as new runs of the store.
    pub fn link(&self, dir: &Path, files: &Arc<Files>) -> Result<Image> {
        self.try_map(|runs| runs.iter().map(|run| run.link(dir, files)).collect())
    }

    pub fn open(&self, files: &Arc<Files>) -> Result<Image> {
        self.try_map(|runs| runs.iter().map(|run| run.open(files)).collect())
    }
}
