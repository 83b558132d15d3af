//! Keyed tables, whose values cross as bytes.

use std::borrow::Cow;
use std::ops::Bound::{Excluded, Included, Unbounded};

use emberkv::api::{Checkpoint, Configured};
use emberkv::{Accessor, Bytes, Error, Options, Raw, Result, Table, Typed};
use numpy::PyReadonlyArray1;
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::calls::{call_back, json, long, options, short, take};
use crate::jobs::{Job, run_job};

/// A scan hands over about this many bytes at a time, counting 64 for each item.
const BYTES_AT_ONCE: usize = 16 << 10;

/// A `serde` table as its MessagePack, which Python packs and unpacks.
pub struct Packed;

impl Configured for Packed {
    const NAME: &'static str = Typed::<()>::NAME;

    fn from_options(options: &Options) -> Result<Self> {
        Typed::<()>::from_options(options).map(|_| Self)
    }
}

impl Accessor for Packed {
    type Input = [u8];
    type Value = Bytes;
    type Save = Checkpoint;

    fn encode<'a>(&self, value: &'a [u8]) -> Result<Cow<'a, [u8]>> {
        Typed::check_bytes(value).map(|()| Cow::Borrowed(value))
    }

    fn decode(&self, bytes: Bytes) -> Result<Bytes> {
        Ok(bytes)
    }

    fn validate(&self, bytes: &Bytes) -> Result<()> {
        Typed::check_bytes(bytes)
    }

    fn shrinks(&self) -> bool {
        false
    }
}

pub enum KeyedTable {
    Raw(Table<Raw>),
    Packed(Table<Packed>),
}

macro_rules! on {
    ($keyed:expr, $table:ident => $work:expr) => {
        match &$keyed.0 {
            KeyedTable::Raw($table) => $work,
            KeyedTable::Packed($table) => $work,
        }
    };
}

#[derive(FromPyObject)]
pub enum Buffer<'py> {
    Bytes(Bound<'py, PyBytes>),
    Array(PyReadonlyArray1<'py, u8>),
}

impl Buffer<'_> {
    pub fn bytes(&self) -> PyResult<&[u8]> {
        match self {
            Self::Bytes(bytes) => Ok(bytes.as_bytes()),
            Self::Array(array) => Ok(array.as_slice()?),
        }
    }
}

type Pair<'py> = (Bound<'py, PyBytes>, Bound<'py, PyBytes>);

#[pyclass(frozen, module = "emberkv._native")]
pub struct Keyed(pub KeyedTable);

#[pymethods]
impl Keyed {
    fn get<'py>(&self, py: Python<'py>, key: &[u8]) -> PyResult<Option<Bound<'py, PyBytes>>> {
        Ok(short(py, || on!(self, table => table.get(key)))?.map(|value| PyBytes::new(py, &value)))
    }

    fn put(&self, py: Python<'_>, key: &[u8], value: Buffer<'_>) -> PyResult<()> {
        let value = value.bytes()?;
        short(py, || on!(self, table => table.put(key, value)))
    }

    /// Returns whether there was a value.
    fn delete(&self, py: Python<'_>, key: &[u8]) -> PyResult<bool> {
        short(py, || {
            let mut existed = false;
            let remove = |old: Option<Bytes>| {
                existed = old.is_some();
                None::<&[u8]>
            };
            on!(self, table => table.update(key, remove)).map(|()| existed)
        })
    }

    /// A write without a value is a delete.
    fn apply(
        &self,
        py: Python<'_>,
        writes: Vec<(Bound<'_, PyBytes>, Option<Buffer<'_>>)>,
    ) -> PyResult<()> {
        let writes = writes.iter().map(|(key, value)| {
            Ok((key.as_bytes(), value.as_ref().map(Buffer::bytes).transpose()?))
        });
        let writes: Vec<_> = writes.collect::<PyResult<_>>()?;
        short(py, || {
            on!(self, table => {
                let mut batch = table.batch()?;
                for &(key, value) in &writes {
                    match value {
                        Some(value) => batch.put(key, value),
                        None => batch.delete(key),
                    }?;
                }
                batch.apply()
            })
        })
    }

    fn modify(&self, py: Python<'_>, key: &[u8], change: Py<PyAny>) -> PyResult<()> {
        let mut raised = None;
        let ask = |old: Option<Bytes>| {
            let new = call_back(|py| {
                let new = change.bind(py).call1((old.map(|old| PyBytes::new(py, &old)),))?;
                new.extract::<Option<Buffer<'_>>>()?
                    .map(|new| new.bytes().map(<[u8]>::to_vec))
                    .transpose()
            });
            new.map_err(|error| {
                raised = Some(error);
                Error::Cancelled
            })
        };
        let outcome = short(py, || on!(self, table => table.try_update(key, ask)));
        raised.map_or(outcome, Err)
    }

    fn scan(
        &self,
        py: Python<'_>,
        prefix: Option<&[u8]>,
        start: &[u8],
        stop: Option<&[u8]>,
        values: bool,
    ) -> PyResult<KeyedScan> {
        short(py, || {
            Ok(KeyedScan(Mutex::new(on!(self, table => {
                let scan = match prefix {
                    Some(prefix) => table.prefix(prefix),
                    None => table.range::<&[u8]>((Included(start), stop.map_or(Unbounded, Excluded))),
                }?;
                if values { Box::new(scan) } else { Box::new(scan.keys().map(|key| Ok((key?, Bytes::new())))) }
            }))))
        })
    }

    fn len(&self, py: Python<'_>) -> PyResult<u64> {
        short(py, || on!(self, table => table.len()))
    }

    fn is_empty(&self, py: Python<'_>) -> PyResult<bool> {
        short(py, || on!(self, table => table.is_empty()))
    }

    fn run(&self, py: Python<'_>, job: Job) -> PyResult<String> {
        long(py, job.progress.as_ref(), |watch| on!(self, table => run_job!(table, job, watch)))
    }

    fn options(&self, py: Python<'_>) -> PyResult<String> {
        short(py, || json(&on!(self, table => table.accessor()?.options())))
    }

    fn alter(&self, py: Python<'_>, chosen: &str) -> PyResult<()> {
        short(py, || on!(self, table => table.alter(&options(chosen)?)))
    }
}

type Scanned = dyn Iterator<Item = Result<(Bytes, Bytes)>> + Send;

#[pyclass(frozen, module = "emberkv._native")]
pub struct KeyedScan(Mutex<Box<Scanned>>);

#[pymethods]
impl KeyedScan {
    /// The next few keys and values, or none at the end.
    fn take<'py>(&self, py: Python<'py>) -> PyResult<Vec<Pair<'py>>> {
        let items =
            short(py, || take(&mut *self.0.lock(), BYTES_AT_ONCE, |(_, value)| 64 + value.len()))?;
        Ok(items
            .iter()
            .map(|(key, value)| (PyBytes::new(py, key), PyBytes::new(py, value)))
            .collect())
    }
}
