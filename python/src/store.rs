//! A store, and the opening of its tables.

use std::path::PathBuf;
use std::time::Duration;

use emberkv::api::Configured;
use emberkv::{Ctr, Embedding, Error, Raw, StoreOptions};
use pyo3::prelude::*;

use crate::cache::{Cache, Usage};
use crate::calls::{Size, json, options, short};
use crate::frames::Frames;
use crate::keyed::{Keyed, KeyedTable, Packed};
use crate::matrices::Matrices;
use crate::rows::{RowTable, Rows};

#[pyclass(frozen, module = "emberkv._native")]
pub struct Store(pub emberkv::Store);

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Resources {
    memory: Option<Size>,
    threads: Option<usize>,
    policy: String,
}

impl Resources {
    pub fn options(self) -> emberkv::Result<StoreOptions> {
        let mut options = emberkv::Store::options().policy(self.policy.parse()?);
        if let Some(memory) = self.memory {
            options = options.memory(memory.bytes("memory")? as usize);
        }
        Ok(self.threads.into_iter().fold(options, StoreOptions::threads))
    }
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Opening {
    create: bool,
    tag: Option<String>,
    commit_every: f64,
    data_dirs: Vec<PathBuf>,
    run_policies: bool,
}

#[pymethods]
impl Store {
    #[new]
    fn new(py: Python<'_>, path: PathBuf, resources: Resources, how: Opening) -> PyResult<Self> {
        short(py, || {
            let interval =
                Duration::try_from_secs_f64(how.commit_every.clamp(f64::MIN, u32::MAX.into()))
                    .map_err(|cause| Error::bad_input(format!("commit_every: {cause}")))?;
            let options = resources.options()?.create(how.create).commit_every(interval);
            let options = options.data_dirs(how.data_dirs).run_policies(how.run_policies);
            how.tag.into_iter().fold(options, |options, tag| options.tag(tag)).open(path).map(Self)
        })
    }

    fn rows(&self, py: Python<'_>, accessor: &str, name: &str, chosen: &str) -> PyResult<Rows> {
        short(py, || {
            let chosen = options(chosen)?;
            Ok(Rows(match accessor {
                Ctr::NAME => RowTable::Ctr(self.0.row_table(name, Ctr::from_options(&chosen)?)?),
                _ => {
                    RowTable::Embedding(self.0.row_table(name, Embedding::from_options(&chosen)?)?)
                }
            }))
        })
    }

    fn keyed(&self, py: Python<'_>, accessor: &str, name: &str, chosen: &str) -> PyResult<Keyed> {
        short(py, || {
            Ok(Keyed(match accessor {
                Packed::NAME => KeyedTable::Packed(self.0.table(name, Packed)?),
                _ => KeyedTable::Raw(self.0.table(name, Raw::from_options(&options(chosen)?)?)?),
            }))
        })
    }

    fn cache(
        &self,
        py: Python<'_>,
        name: &str,
        disk: Option<Size>,
        usage: Usage,
    ) -> PyResult<Cache> {
        short(py, || {
            let disk = disk.map(|disk| disk.bytes("disk")).transpose()?;
            let cache = usage.of(self.0.cache(name)?)?;
            cache.0.check_private()?;
            disk.map(|bytes| cache.0.set_disk_budget(bytes)).transpose().map(|_| cache)
        })
    }

    fn frames(&self, py: Python<'_>, name: &str) -> PyResult<Frames> {
        short(py, || self.0.frames(name).map(Frames))
    }

    fn matrices(&self, py: Python<'_>, name: &str) -> PyResult<Matrices> {
        short(py, || self.0.matrices(name).map(Matrices))
    }

    fn drop_table(&self, py: Python<'_>, name: &str) -> PyResult<()> {
        short(py, || self.0.drop_table(name))
    }

    fn cancel_pass(&self, py: Python<'_>, table: &str) -> PyResult<bool> {
        short(py, || self.0.cancel_pass(table))
    }

    fn remove_policy(&self, py: Python<'_>, table: &str, name: &str) -> PyResult<()> {
        short(py, || self.0.remove_policy(table, name))
    }

    fn commit(&self, py: Python<'_>) -> PyResult<()> {
        short(py, || self.0.commit())
    }

    fn tag(&self, py: Python<'_>, name: &str) -> PyResult<()> {
        short(py, || self.0.tag(name))
    }

    fn snapshot(&self, py: Python<'_>, to: PathBuf) -> PyResult<()> {
        short(py, || self.0.snapshot(to))
    }

    fn restore(&self, py: Python<'_>, name: &str) -> PyResult<()> {
        short(py, || self.0.restore(name))
    }

    fn delete_tag(&self, py: Python<'_>, name: &str) -> PyResult<()> {
        short(py, || self.0.delete_tag(name))
    }

    fn current_tags(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        short(py, || self.0.current_tags())
    }

    fn stats(&self, py: Python<'_>) -> PyResult<String> {
        short(py, || json(&self.0.stats()?))
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        short(py, || self.0.clone().close())
    }
}

#[pyfunction]
pub fn tags_of(py: Python<'_>, path: PathBuf) -> PyResult<Vec<String>> {
    short(py, || emberkv::Store::tags_of(path))
}

#[pyfunction]
pub fn check(py: Python<'_>, path: PathBuf) -> PyResult<String> {
    short(py, || json(&emberkv::Store::options().check(path)?))
}

#[pyfunction]
pub fn repair(py: Python<'_>, path: PathBuf, to: PathBuf) -> PyResult<String> {
    short(py, || json(&emberkv::Store::options().repair(path, to)?))
}

#[pyfunction]
pub fn drain(py: Python<'_>, path: PathBuf, dir: PathBuf) -> PyResult<u64> {
    short(py, || emberkv::Store::options().drain(path, dir))
}
