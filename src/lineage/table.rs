//! The home in a keyed table. An entry's header, value and log each have a key: a letter and the digest.

use std::borrow::Cow;
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use emberkv_api::{Accessor, Bytes, Checkpoint, Configured, Error, Options, Result};
use parking_lot::Mutex;
use serde::{Deserialize, Deserializer, Serialize};

use super::Digest;
use super::disk::{DEFAULT_BUDGET, Home, Lock, Part};
use super::record::Header;
use crate::Table;
use crate::keyed::Now;

const HEADER: u8 = b'h';
const VALUE: u8 = b'v';
const LOG: u8 = b'l';
/// A kill loses no more compute time than this, in nanoseconds.
const MOST_UNCOMMITTED: u64 = 1_000_000_000;

/// The accessor of a cache's table.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Entries {
    #[serde(default, deserialize_with = "size")]
    disk: Option<u64>,
}

fn size<'de, D: Deserializer<'de>>(from: D) -> Result<Option<u64>, D::Error> {
    Ok(Option::<bytesize::ByteSize>::deserialize(from)?.map(|size| size.0))
}

impl Configured for Entries {
    const NAME: &'static str = "cache";

    fn from_options(options: &Options) -> Result<Self> {
        options.parse(&Self::default())
    }

    fn options(&self) -> Options {
        Options::new().with("disk", self.disk.unwrap_or(DEFAULT_BUDGET))
    }

    fn chosen(&self) -> Options {
        self.disk.map_or_else(Options::new, |_| self.options())
    }
}

impl Accessor for Entries {
    type Input = [u8];
    type Value = Bytes;
    type Save = Checkpoint;

    fn encode<'a>(&self, value: &'a [u8]) -> Result<Cow<'a, [u8]>> {
        Ok(value.into())
    }

    fn decode(&self, bytes: Bytes) -> Result<Bytes> {
        Ok(bytes)
    }

    fn shrinks(&self) -> bool {
        false
    }
}

pub(super) struct InTable {
    table: Table<Entries>,
    epoch: AtomicU64,
    used: Mutex<Option<u64>>,
    uncommitted: AtomicU64,
}

fn name(letter: u8, key: Digest) -> [u8; 17] {
    std::array::from_fn(|at| if at == 0 { letter } else { key.0[at - 1] })
}

impl InTable {
    pub fn new(table: Table<Entries>) -> Self {
        Self { table, epoch: 0.into(), used: Mutex::new(None), uncommitted: 0.into() }
    }
}

impl Home for InTable {
    fn path(&self) -> &Path {
        &self.table.shared().dir
    }

    fn epoch(&self) -> Result<u64> {
        self.table.check().map(|()| self.epoch.load(Relaxed))
    }

    fn invalidate(&self) -> Result<()> {
        self.epoch.fetch_add(1, Relaxed);
        self.table.shared().commit()
    }

    fn header(&self, key: Digest) -> Result<Option<Header>> {
        self.table
            .get(name(HEADER, key))?
            .map(|sealed| Header::unseal(self.path(), key, &sealed))
            .transpose()
    }

    fn read(&self, key: Digest, part: Part) -> Result<Option<(Header, Bytes)>> {
        let Some(header) = self.header(key)? else { return Ok(None) };
        let bytes =
            self.table.get_cold(&name(if part == Part::Value { VALUE } else { LOG }, key))?;
        Ok(bytes.map(|bytes| (header, bytes)))
    }

    fn write(&self, header: &Header, value: &[u8], log: &[u8]) -> Result<()> {
        let mut batch = self.table.batch()?.cold();
        for (letter, bytes) in [(HEADER, &header.seal()[..]), (VALUE, value), (LOG, log)] {
            batch.put(name(letter, header.key), bytes)?;
        }
        batch.apply()?;
        if self.uncommitted.fetch_add(header.cost_nanos, Relaxed) + header.cost_nanos
            >= MOST_UNCOMMITTED
        {
            self.uncommitted.store(0, Relaxed);
            self.table.shared().commit()?;
        }
        Ok(())
    }

    fn touch(&self, key: Digest) -> Result<()> {
        let touched = |sealed: Bytes| {
            Ok::<_, Error>(
                Header { used: Now::new().0, ..Header::unseal(self.path(), key, &sealed)? }.seal(),
            )
        };
        self.table.try_update(name(HEADER, key), |sealed| sealed.map(touched).transpose())
    }

    fn remove(&self, key: Digest) -> Result<()> {
        let mut batch = self.table.batch()?;
        [HEADER, VALUE, LOG]
            .iter()
            .try_for_each(|&letter| batch.delete(name(letter, key)).map(drop))?;
        batch.apply()
    }

    fn keys(&self) -> Result<Vec<Digest>> {
        let digest = |name: Bytes| name[1..].try_into().ok().map(Digest);
        self.table
            .prefix([HEADER])?
            .keys()
            .filter_map(|name| name.map(digest).transpose())
            .collect()
    }

    fn try_lock(&self, _: Digest) -> Result<Option<Lock>> {
        Ok(Some(Box::new(())))
    }

    fn account(&self, update: &mut dyn FnMut(Option<u64>) -> Result<u64>) -> Result<u64> {
        let mut used = self.used.lock();
        let before = used.take();
        Ok(*used.insert(update(before)?))
    }

    fn budget(&self) -> Result<u64> {
        Ok(self.table.accessor()?.disk.unwrap_or(DEFAULT_BUDGET))
    }

    fn set_budget(&self, bytes: u64) -> Result<()> {
        self.table.alter(&Options::new().with("disk", bytes))
    }

    fn reclaim(&self) -> Result<()> {
        self.table.compact(crate::Pass::new()).map(drop)
    }

    /// A write that is still under way when the store closes would be lost.
    fn writes_behind(&self) -> bool {
        false
    }
}
