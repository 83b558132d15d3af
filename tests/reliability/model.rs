//! A workload of numbered steps, and what a store holds after any number of them.
//!
//! Each step is one call that has to be wholly in or out of a commit.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use emberkv::embedding::Save;
use emberkv::lineage::{Item, Lookup};
use emberkv::{Bytes, Cache, Embedding, Error, Pass, Raw, Result, RowTable, Store, StoreOptions};

pub const DIM: usize = 4;
const CACHED: u64 = 6;

pub fn options() -> StoreOptions {
    Store::options().memory(8 << 20).threads(2)
}

/// A row's weights all equal the sum of its pushes. A value is a length, and the step that wrote it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct State {
    pub rows: BTreeMap<u64, u32>,
    pub values: BTreeMap<Vec<u8>, (usize, u64)>,
}

pub enum Step {
    Push(Vec<u64>),
    DeleteRows(Vec<u64>),
    /// A length of 0 is a delete.
    Batch(Vec<(Vec<u8>, usize)>),
    Cache,
    Commit,
    CompactValues,
    /// A shrink, which drops the rows that have had one push, and a save.
    Save,
    Tag,
}

impl Step {
    pub fn at(seed: u64, number: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed << 32 | number);
        let mut keys =
            |most: usize| Vec::from_iter((0..random.usize(1..=most)).map(|_| random.u64(..3000)));
        let (few, many) = (keys(6), keys(2000));
        match random.u8(..24) {
            0..4 => Self::Push(few),
            4..7 => Self::Push(many),
            7..9 => Self::DeleteRows(many),
            9..14 => {
                let writes = few
                    .iter()
                    .chain(&many[..many.len() / 8])
                    .map(|key| format!("key {}", key % 500).into_bytes());
                let len = |at: usize| {
                    if at == 0 && random.u8(..4) == 0 {
                        140_000
                    } else {
                        [0, 9, 60, 300][random.usize(..4)]
                    }
                };
                Self::Batch(writes.zip((0..).map(len)).collect())
            }
            14..16 => Self::Cache,
            16..21 => Self::Commit,
            21 => Self::CompactValues,
            22 => Self::Save,
            _ => Self::Tag,
        }
    }

    /// Whether it has committed once it returns.
    pub fn commits(&self) -> bool {
        matches!(self, Self::Commit | Self::CompactValues | Self::Save | Self::Tag)
    }

    pub fn run(&self, number: u64, store: &Store, dir: &Path) -> Result<()> {
        match self {
            Self::Push(keys) => rows(store)?.push(keys, &vec![-1.0; keys.len() * DIM]),
            Self::DeleteRows(keys) => rows(store)?.delete(keys).map(drop),
            Self::Batch(writes) => {
                let table = store.table("values", Raw)?;
                let mut batch = table.batch()?;
                for (key, len) in writes {
                    if *len == 0 {
                        batch.delete(key)
                    } else {
                        batch.put(key, &value(*len, number))
                    }?;
                }
                batch.apply()
            }
            Self::Cache => caches(store, dir)?.iter().try_for_each(|cache| {
                let (item, bytes) = cached(number % CACHED);
                match cache.claim::<Bytes>((&item).into(), &|| Ok(()))? {
                    Lookup::Miss(claim) => {
                        claim.fill(&bytes, &item, Duration::from_millis(100)).map(drop)
                    }
                    Lookup::Hit(_) => cache.forget(item.digest()),
                }
            }),
            Self::Commit => store.commit(),
            Self::CompactValues => store.table("values", Raw)?.compact(Pass::new()).map(drop),
            Self::Save => save_beside(store, dir, &|| Ok(())),
            Self::Tag => {
                // A tag of this name is from a try whose step did not count.
                let (name, old) = (format!("{number:09}"), Store::tags_of(dir.join("store"))?);
                let surplus =
                    old.iter().rev().skip(1).chain(old.last().filter(|&last| *last == name));
                surplus.into_iter().try_for_each(|tag| store.delete_tag(tag))?;
                store.tag(&name)
            }
        }
    }
}

/// Runs [`Step::Save`], and `others` while it is under way.
pub fn save_beside(
    store: &Store,
    dir: &Path,
    others: &(dyn Fn() -> Result<()> + Sync),
) -> Result<()> {
    let (table, outcome) = (rows(store)?, std::sync::OnceLock::new());
    let meanwhile = |_, _| _ = outcome.get_or_init(|| table.push(&[], &[]).and_then(|()| others()));
    let saved = table.compact(
        Pass::new().shrink().save(Save::Checkpoint, dir.join("saved")).progress(&meanwhile),
    );
    outcome.into_inner().unwrap_or(Ok(())).and(saved.map(drop))
}

pub fn rows(store: &Store) -> Result<RowTable<Embedding>> {
    let accessor =
        Embedding::default().with("dim", DIM)?.with("optimizer", "sgd")?.with("lr", 1)?;
    store.row_table("rows", accessor.with("init_std", 0)?.with("delete_below_count", 2)?)
}

fn caches(store: &Store, dir: &Path) -> Result<[Cache; 2]> {
    Ok([store.cache("cache")?, Cache::options().memory(8 << 20).open(dir.join("shared"))?])
}

fn value(len: usize, step: u64) -> Vec<u8> {
    let (mut random, mut bytes) = (fastrand::Rng::with_seed(step), vec![0; len]);
    random.fill(&mut bytes[..len / 2]);
    bytes[..8].copy_from_slice(&step.to_le_bytes());
    bytes
}

fn cached(number: u64) -> (Item, Bytes) {
    (Item::literal(number, "INT64"), value([20, 5000, 150_000][number as usize % 3], number).into())
}

impl State {
    pub fn apply(&mut self, step: &Step, number: u64) {
        match step {
            Step::Push(keys) => {
                keys.iter().for_each(|&key| *self.rows.entry(key).or_default() += 1)
            }
            Step::DeleteRows(keys) => keys.iter().for_each(|key| _ = self.rows.remove(key)),
            Step::Batch(writes) => {
                for (key, len) in writes {
                    if *len == 0 {
                        self.values.remove(key)
                    } else {
                        self.values.insert(key.clone(), (*len, number))
                    };
                }
            }
            Step::Save => self.rows.retain(|_, pushes| *pushes > 1),
            _ => {}
        }
    }

    /// The rows of a store or tag, by scan and by key, which must agree.
    pub fn rows_of(store: &Store) -> Result<BTreeMap<u64, u32>> {
        let table = match rows(store) {
            Err(Error::NotFound(_)) => return Ok(BTreeMap::new()),
            table => table?,
        };
        let scanned: BTreeMap<_, _> = table.scan()?.collect::<Result<_>>()?;
        let keys = Vec::from_iter(0..3000);
        assert!(
            keys.iter()
                .zip(table.get_rows(&keys)?)
                .all(|(key, row)| scanned.get(key) == row.as_ref())
        );
        assert!(
            scanned.len() as u64 == table.len()
                && scanned.values().all(|row| row[..=DIM] == [row[0]; DIM + 1])
        );
        Ok(scanned.into_iter().map(|(key, row)| (key, row[0] as u32)).collect())
    }

    /// All that the store in `dir` holds. A value that no step wrote is a panic.
    pub fn read(store: &Store, dir: &Path) -> Result<Self> {
        let (table, mut values) = (store.table("values", Raw)?, BTreeMap::new());
        for entry in table.scan()? {
            let (key, bytes) = entry?;
            let step = u64::from_le_bytes(bytes[..8].try_into().unwrap());
            assert!(bytes == value(bytes.len(), step) && table.get(&key)? == Some(bytes.clone()));
            values.insert(key.to_vec(), (bytes.len(), step));
        }
        for cache in caches(store, dir)? {
            for (item, bytes) in (0..CACHED).map(cached) {
                assert!(cache.find::<Bytes>((&item).into())?.is_none_or(|hit| hit.value == bytes));
            }
        }
        Ok(Self { rows: Self::rows_of(store)?, values })
    }
}
