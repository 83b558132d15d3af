//! The pieces of a sharded table: routing on the trainer's side, and moving rows on the shards'.

use std::path::PathBuf;
use std::time::Duration;

use emberkv::api::Configured;
use emberkv::schedule::{self, Fate, Resource, Rng, Rules, Task};
use emberkv::sharding::{self, Origin};
use emberkv::{Ctr, Error, PushOptions, Result, RowAccessor};
use numpy::prelude::*;
use numpy::{PyArray1, PyArray2, PyReadonlyArray1, PyReadonlyArray2};
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::calls::{json, long, options, short};
use crate::jobs::Job;
use crate::rows::{Keys, Merged, RowTable, Rows, Shape, rows_in, shape_of};

fn bytes_of<'py, T: bytemuck::Pod>(py: Python<'py>, items: &[T]) -> Bound<'py, PyBytes> {
    PyBytes::new(py, bytemuck::cast_slice(items))
}

/// A CTR table's accessor, and how many shards it has.
#[pyclass(frozen, module = "emberkv._native")]
pub struct Router(Ctr, usize);

#[pymethods]
impl Router {
    #[new]
    fn new(py: Python<'_>, chosen: &str, shards: usize) -> PyResult<Self> {
        short(py, || Ok(Self(Ctr::from_options(&options(chosen)?)?, shards)))
    }

    fn shape(&self) -> Shape {
        shape_of(&self.0)
    }

    fn routes(&self, keys: Keys<'_>, distinct: bool) -> PyResult<Routes> {
        let deal = if distinct { sharding::Routes::distinct } else { sharding::Routes::new };
        Ok(Routes(deal(keys.as_slice()?, self.1)))
    }

    /// Checks a batch of pushes, and gives the bytes of each shard's keys and values.
    fn split<'py>(
        &self,
        keys: Keys<'py>,
        values: PyReadonlyArray2<'_, f32>,
        rate: Option<f32>,
        merge: bool,
    ) -> PyResult<Vec<[Bound<'py, PyBytes>; 2]>> {
        let (py, keys, values, mut options) =
            (keys.py(), keys.as_slice()?, values.as_slice()?, PushOptions::default());
        options.learning_rate = rate;
        let check =
            |keys: &[u64], values: &[f32]| sharding::check_push(&self.0, keys, values, options);
        let merged = short(py, || {
            check(keys, values)?;
            let merged =
                merge.then(|| sharding::merge_repeats(&self.0, keys, values)).transpose()?;
            merged.iter().try_for_each(|(keys, sums)| check(keys, sums)).map(|()| merged)
        })?;
        let (keys, values) = merged.as_ref().map_or((keys, values), |(keys, sums)| (keys, sums));
        if self.1 == 1 {
            return Ok(vec![[bytes_of(py, keys), bytes_of(py, values)]]);
        }
        let routes = sharding::Routes::new(keys, self.1);
        let shares = routes.keys.iter().zip(routes.split(values, self.0.push_width()));
        Ok(shares.map(|(keys, values)| [bytes_of(py, keys), bytes_of(py, &values)]).collect())
    }

    fn merge_repeats<'py>(
        &self,
        keys: Keys<'py>,
        values: PyReadonlyArray2<'_, f32>,
    ) -> PyResult<Merged<'py>> {
        let (py, keys, values) = (keys.py(), keys.as_slice()?, values.as_slice()?);
        let (keys, values) = short(py, || sharding::merge_repeats(&self.0, keys, values))?;
        Ok((keys.into_pyarray(py), values.into_pyarray(py)))
    }

    fn check_rows(
        &self,
        keys: Keys<'_>,
        values: PyReadonlyArray1<'_, f32>,
        ends: Keys<'_>,
    ) -> PyResult<()> {
        let (py, keys, rows) =
            (keys.py(), keys.as_slice()?, rows_in(values.as_slice()?, ends.as_slice()?));
        short(py, || sharding::check_rows(&self.0, keys, &rows))
    }
}

#[pyclass(frozen, module = "emberkv._native")]
pub struct Routes(sharding::Routes);

#[pymethods]
impl Routes {
    fn keys<'py>(&self, py: Python<'py>) -> Vec<Bound<'py, PyBytes>> {
        self.0.keys.iter().map(|keys| bytes_of(py, keys)).collect()
    }

    fn places(&self) -> Vec<[u32; 2]> {
        self.0.places.clone()
    }

    fn join(
        &self,
        answers: Vec<PyReadonlyArray1<'_, f32>>,
        out: &Bound<'_, PyArray2<f32>>,
    ) -> PyResult<()> {
        let answers: Vec<_> =
            answers.iter().map(|answer| answer.as_slice()).collect::<Result<_, _>>()?;
        self.0.join(&answers, out.shape()[1], out.try_readwrite()?.as_slice_mut()?);
        Ok(())
    }
}

/// A table as one shard of a larger one.
#[pyclass(frozen, module = "emberkv._native")]
pub struct Piece(emberkv::RowTable<Ctr>);

#[pymethods]
impl Piece {
    #[new]
    fn new(py: Python<'_>, rows: &Rows) -> PyResult<Self> {
        short(py, || match &rows.0 {
            RowTable::Ctr(table) => Ok(Self(table.clone())),
            RowTable::Embedding(_) => Err(Error::bad_input("only a ctr table can be sharded")),
        })
    }

    fn batches(&self) -> u64 {
        sharding::batches(&self.0)
    }

    fn origin(&self, py: Python<'_>) -> PyResult<String> {
        short(py, || json(&Origin::of(&self.0)?))
    }

    fn adopt(&self, py: Python<'_>, origin: &str) -> PyResult<()> {
        short(py, || {
            serde_json::from_str::<Origin>(origin).map_err(Error::bad_input)?.give_to(&self.0)
        })
    }

    fn parcels(&self, py: Python<'_>, shards: usize) -> PyResult<Parcels> {
        short(py, || Ok(Parcels(Mutex::new(sharding::Parcels::of(&self.0, shards)?))))
    }

    fn receive(&self, py: Python<'_>, parcel: &[u8]) -> PyResult<usize> {
        short(py, || sharding::receive(&self.0, parcel))
    }

    fn check_save(&self, py: Python<'_>, job: Job) -> PyResult<()> {
        short(py, || {
            sharding::check_joined_save(&self.0, job.pass(&|_, _| (), &Default::default())?)
        })
    }

    fn join(&self, py: Python<'_>, parts: Vec<PathBuf>, job: Job) -> PyResult<String> {
        long(py, None, |watch| {
            let to = job.export(&|_, _| (), &watch.cancel);
            json(&sharding::join_saves(&self.0, &parts, to, job.kind == "export")?)
        })
    }
}

#[pyclass(frozen, module = "emberkv._native")]
pub struct Parcels(Mutex<sharding::Parcels<Ctr>>);

#[pymethods]
impl Parcels {
    fn take<'py>(&self, py: Python<'py>) -> PyResult<Option<(usize, Bound<'py, PyBytes>)>> {
        Ok(short(py, || self.0.lock().take())?
            .map(|(shard, parcel)| (shard, PyBytes::new(py, &parcel))))
    }
}

#[pyfunction]
pub fn checksum(bytes: &[u8], seed: u64) -> u64 {
    xxhash_rust::xxh3::xxh3_64_with_seed(bytes, seed)
}

#[pyfunction]
pub fn memory() -> (usize, usize) {
    sharding::memory()
}

/// A node for each task, from among its `candidates`. It is -1 if none of those has any room.
#[pyfunction]
pub fn place(
    py: Python<'_>,
    candidates: Vec<Vec<usize>>,
    rooms: Vec<f64>,
) -> Bound<'_, PyArray1<i64>> {
    let (mut nodes, mut loads) =
        (vec![-1; candidates.len()], Vec::from_iter(rooms.into_iter().map(|room| (room, 0))));
    let mut waiting = Vec::from_iter(0..candidates.len());
    while !waiting.is_empty() {
        // A node is judged beside those that could take its place, and each task counts at once.
        let is_wanted = |node: usize| waiting.iter().any(|&task| candidates[task].contains(&node));
        let wanted =
            (0..).zip(&loads).map(|(node, &load)| if is_wanted(node) { load } else { (0.0, 0) });
        let qualities = schedule::qualities(&Vec::from_iter(wanted));
        let resources =
            Vec::from_iter(qualities.into_iter().map(|quality| Resource { quality, given: None }));
        let tasks = Vec::from_iter(
            waiting
                .iter()
                .map(|&task| Task { candidates: candidates[task].clone(), ..Task::default() }),
        );
        let fates =
            schedule::round(&tasks, &resources, &Rules::USUAL, Duration::ZERO, &mut Rng::new());
        for (&task, fate) in waiting.iter().zip(fates) {
            if let Fate::Placed(node) = fate {
                (nodes[task], loads[node].1) = (node as i64, loads[node].1 + 1);
            }
        }
        waiting.retain(|&task| nodes[task] < 0);
        if tasks.len() == waiting.len() {
            break;
        }
    }
    nodes.into_pyarray(py)
}
