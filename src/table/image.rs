//! A table at one moment: what a commit records, and what a pass starts from and ends with.

use std::collections::BTreeMap;
use std::sync::Arc;

use emberkv_api::{Clock, Options, Result};
use serde::{Deserialize, Serialize};

use super::Revision;
use crate::cold::files::{Files, StoredFile};
use crate::cold::{Run, RunRecord, Stack};
use crate::keyed::ValueRun;
use crate::pass::{PastPass, Position, StoredPolicy};

/// Everything about a table but its rows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Meta {
    /// A random number by which a save knows its table.
    pub id: u64,
    pub accessor: String,
    pub version: u32,
    pub options: Options,
    /// None for a keyed table.
    pub widths: Vec<usize>,
    pub typical_head: [u32; 8],
    pub salt: u64,
    pub clock: Clock,
    pub mark: Option<u64>,
    /// What the caller says that its marks count.
    pub job: Option<String>,
    /// A new random number after each change to the rows, day or options.
    pub stamp: u64,
    pub batches: u64,
    pub saves: u64,
    /// The ids of the saves that the next of their kind follows.
    pub last_delta: Option<u64>,
    pub last_changes: Option<u64>,
    /// Whether a restore has left those who follow deltas ahead of the table.
    pub needs_base: bool,
    /// How far this table has followed the saves of others, by their ids.
    pub imported: BTreeMap<String, Position>,
    /// What has yet to be done to the rows of the frozen runs.
    pub revision: Option<Revision>,
    /// What a failed pass has done to the rows, and the next try must leave out.
    pub ahead: Option<Revision>,
    #[serde(default)]
    pub policies: BTreeMap<String, StoredPolicy>,
    #[serde(default)]
    pub passes: Vec<PastPass>,
}

impl Meta {
    #[inline]
    pub fn restamp(&mut self) {
        self.stamp = fastrand::u64(..);
    }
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
    /// A record for each row that a failed base or delta counted as saved.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owed: Option<S>,
    /// The runs under `rows` that a pass is to replace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub frozen: Option<S>,
}

impl<S> Cold<S> {
    /// The rows, then the journals that are being kept, and last the frozen runs.
    pub fn stacks(&self) -> impl Iterator<Item = &S> {
        self.unfrozen().chain(&self.frozen)
    }

    pub fn unfrozen(&self) -> impl Iterator<Item = &S> {
        [&self.rows].into_iter().chain(&self.changed).chain(&self.deleted).chain(&self.owed)
    }

    pub fn unfrozen_mut(&mut self) -> impl Iterator<Item = &mut S> {
        [&mut self.rows]
            .into_iter()
            .chain(&mut self.changed)
            .chain(&mut self.deleted)
            .chain(&mut self.owed)
    }

    fn try_map<T>(&self, map: impl Fn(&S) -> Result<T>) -> Result<Cold<T>> {
        Ok(Cold {
            len: self.len,
            rows: map(&self.rows)?,
            changed: self.changed.as_ref().map(&map).transpose()?,
            deleted: self.deleted.as_ref().map(&map).transpose()?,
            owed: self.owed.as_ref().map(&map).transpose()?,
            frozen: self.frozen.as_ref().map(&map).transpose()?,
        })
    }
}

impl Cold {
    pub fn frozen_runs(&self) -> &[Arc<Run>] {
        self.frozen.as_deref().unwrap_or_default()
    }

    /// Every run of rows, newest first.
    pub fn all_rows(&self) -> Stack {
        self.rows.iter().chain(self.frozen_runs()).cloned().collect()
    }

    /// Makes the next `changes` save hold every row. Any run can serve as a list of its keys.
    pub fn journal_every_row(&mut self) {
        let rows = self.all_rows();
        self.changed.iter_mut().for_each(|journal| journal.include(&rows));
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Image<S = Stack, V = Stack<ValueRun>> {
    pub meta: Meta,
    pub shards: Vec<Cold<S>>,
    pub values: V,
}

/// An image as the catalog holds it.
pub(crate) type ImageRecord = Image<Vec<RunRecord>, Vec<RunRecord>>;

impl<S, V> Image<S, V> {
    fn try_map<T, W>(&self, values: W, map: impl Fn(&S) -> Result<T>) -> Result<Image<T, W>> {
        let shards = self.shards.iter().map(|cold| cold.try_map(&map)).collect::<Result<_>>()?;
        Ok(Image { meta: self.meta.clone(), shards, values })
    }
}

impl Image {
    fn stacks(&self) -> impl Iterator<Item = &Stack> {
        self.shards.iter().flat_map(Cold::stacks)
    }

    /// Every run and blob, by id.
    pub fn files(&self) -> impl Iterator<Item = (u64, Arc<StoredFile>)> {
        let rows = self.stacks().flat_map(|stack| stack.iter()).map(|run| &run.file.stored);
        let values = self
            .values
            .iter()
            .flat_map(|run| run.blobs.iter().map(|blob| &blob.file).chain([&run.file.stored]));
        rows.chain(values).map(|file| (file.id, Arc::clone(file)))
    }

    pub fn bytes(&self) -> u64 {
        self.stacks().map(Stack::bytes).sum::<u64>() + self.values.bytes()
    }

    /// The records of rows or values, shadowed ones included.
    pub fn records(&self) -> u64 {
        self.shards.iter().map(|cold| cold.all_rows().records()).sum::<u64>()
            + self.values.records()
    }

    pub fn record(&self) -> ImageRecord {
        self.try_map(self.values.catalogued(), |stack| Ok(stack.catalogued()))
            .expect("listing runs cannot fail")
    }
}

impl ImageRecord {
    pub fn row_runs(&self) -> impl Iterator<Item = &RunRecord> {
        self.shards.iter().flat_map(Cold::stacks).flatten()
    }

    /// Opens the row table that a tag has in `tagged`, as new runs of the store.
    pub fn link(&self, tagged: &Arc<Files>, files: &Arc<Files>) -> Result<Image> {
        let link = |&run: &RunRecord| Run::open(files.link(tagged.open(run.id)?)?, run);
        self.try_map(Stack::default(), |runs| runs.iter().map(link).collect())
    }

    pub fn open(&self, files: &Arc<Files>) -> Result<Image> {
        let values =
            self.values.iter().map(|&run| ValueRun::open(run, files)).collect::<Result<_>>()?;
        self.try_map(values, |runs| {
            runs.iter().map(|&run| Run::open(files.open(run.id)?, run)).collect()
        })
    }
}
