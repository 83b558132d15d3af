//! A lineage cache, as `memoize` and traced matrices use it.

use std::path::PathBuf;
use std::time::Duration;

use emberkv::lineage::{CacheOptions, Digest, Key, Lookup};
use emberkv::{Error, Result};
use parking_lot::Mutex;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

use crate::calls::{Size, json, long, patient, short};
use crate::fingerprint::Call;
use crate::jobs::Job;
use crate::keyed::Buffer;
use crate::matrices::{Matrix, Traced, operation, reading};
use crate::results::Pickled;
use crate::store::Resources;

#[pyclass(frozen, module = "emberkv._native")]
pub struct Cache(pub emberkv::Cache);

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Usage {
    reuse: String,
    wait: Option<f64>,
}

impl Usage {
    pub fn of(&self, cache: emberkv::Cache) -> Result<Cache> {
        let wait = self.wait.map_or(Ok(Duration::MAX), Duration::try_from_secs_f64);
        let wait = wait.map_err(|cause| Error::bad_input(format!("wait: {cause}")))?;
        Ok(Cache(cache.with_reuse(self.reuse.parse()?).waiting_at_most(wait)))
    }
}

/// The key of one of a call's traced outputs.
fn output_key(call: Key, output: usize) -> Key {
    let mut key = call;
    key.digest = Digest::of(&[&call.digest.0[..], &(output as u64).to_le_bytes()].concat());
    key
}

#[pymethods]
impl Cache {
    #[new]
    fn new(
        py: Python<'_>,
        path: PathBuf,
        resources: Resources,
        disk: Option<Size>,
        usage: Usage,
    ) -> PyResult<Self> {
        short(py, || {
            let disk = disk.map(|disk| disk.bytes("disk")).transpose()?;
            usage.of(disk
                .into_iter()
                .fold(CacheOptions::from(resources.options()?), CacheOptions::disk)
                .open(path)?)
        })
    }

    /// The result of a call, or else the claim to compute it.
    fn look_up(&self, py: Python<'_>, call: &Call) -> PyResult<Py<PyAny>> {
        // Giving up the GIL would take a good part of a hit's time.
        if let Ok(Some(hit)) = self.0.find_in_memory::<Pickled>(call.key) {
            return hit.value.to_python(py);
        }
        match patient(py, |carry_on| self.0.claim::<Pickled>(call.key, carry_on))? {
            Lookup::Hit(hit) => hit.value.to_python(py),
            Lookup::Miss(claim) => Claim(Mutex::new(Some(claim))).into_py_any(py),
        }
    }

    fn find_output(&self, py: Python<'_>, call: &Call, output: usize) -> PyResult<Option<Traced>> {
        short(py, || Ok(self.0.find_output(output_key(call.key, output))?.map(Traced)))
    }

    fn keep_outputs(
        &self,
        py: Python<'_>,
        call: &Call,
        outputs: Vec<Traced>,
        seconds: f64,
    ) -> PyResult<()> {
        let (keys, outputs): (Vec<_>, Vec<_>) = (0..)
            .zip(outputs)
            .map(|(number, output)| (output_key(call.key, number), output.0))
            .unzip();
        patient(py, |carry_on| {
            self.0.keep_outputs(&keys, &outputs, Duration::from_secs_f64(seconds), carry_on)
        })
    }

    fn contains(&self, py: Python<'_>, call: &Call) -> PyResult<bool> {
        short(py, || Ok(self.0.cost_of(call.key.digest)?.is_some()))
    }

    /// The parts of the latest stored calls of the same function.
    fn earlier(&self, py: Python<'_>, call: &Call, most: usize) -> PyResult<Vec<Vec<String>>> {
        short(py, || {
            let calls = self
                .0
                .list()?
                .into_iter()
                .filter(|entry| entry.group == call.key.group && !entry.is_alias);
            let items = calls.take(most).filter_map(|entry| self.0.lineage(entry.key).transpose());
            items
                .map(|item| Ok(item?.inputs().iter().map(|part| part.text().to_owned()).collect()))
                .collect()
        })
    }

    fn forget(&self, py: Python<'_>, call: &Call, is_damaged: bool) -> PyResult<()> {
        short(py, || {
            if is_damaged { self.0.reject(call.key.digest) } else { self.0.forget(call.key.digest) }
        })
    }

    fn clear(&self, py: Python<'_>, function: Option<&str>) -> PyResult<()> {
        short(py, || {
            function.map_or_else(
                || self.0.clear(),
                |name| self.0.clear_group(Digest::of(name.as_bytes())),
            )
        })
    }

    fn flush(&self, py: Python<'_>) {
        py.detach(|| self.0.flush());
    }

    fn stats(&self, py: Python<'_>) -> PyResult<String> {
        short(py, || json(&self.0.stats()?))
    }

    fn run(&self, py: Python<'_>, job: Job) -> PyResult<String> {
        long(py, job.progress.as_ref(), |watch| {
            json(
                &self
                    .0
                    .compact(job.pass(&|done, total| watch.report(done, total), &watch.cancel)?)?,
            )
        })
    }

    fn matrix(&self, py: Python<'_>, matrix: &Matrix) -> PyResult<Traced> {
        short(py, || self.0.matrix(matrix.0.clone()).map(Traced))
    }

    fn read(&self, py: Python<'_>, path: PathBuf, how: &str) -> PyResult<Traced> {
        short(py, || self.0.read(&path, &reading(how)?).map(Traced))
    }

    fn apply(&self, name: &str, inputs: Vec<Traced>, numbers: Vec<f64>) -> PyResult<Traced> {
        let inputs: Vec<_> = inputs.iter().map(|input| &input.0).collect();
        operation(name, &numbers)
            .and_then(|op| self.0.apply(op, &inputs))
            .map(Traced)
            .map_err(crate::calls::raise)
    }

    fn evaluate(&self, py: Python<'_>, root: &Traced) -> PyResult<Matrix> {
        patient(py, |carry_on| self.0.evaluate(&root.0, carry_on).map(Matrix))
    }
}

#[pyclass(frozen, module = "emberkv._native")]
pub struct Claim(Mutex<Option<emberkv::lineage::Claim>>);

#[pymethods]
impl Claim {
    fn fill(
        &self,
        py: Python<'_>,
        call: &Call,
        pieces: Vec<Buffer<'_>>,
        seconds: f64,
    ) -> PyResult<()> {
        let (pieces, item) =
            (pieces.iter().map(Buffer::bytes).collect::<PyResult<Vec<_>>>()?, call.item(py));
        let Some(claim) = self.0.lock().take() else { return Ok(()) };
        short(py, || {
            claim.fill(&Pickled::new(&pieces)?, &item, Duration::from_secs_f64(seconds)).map(drop)
        })
    }

    fn skip(&self) {
        self.0.lock().take().into_iter().for_each(emberkv::lineage::Claim::skip);
    }

    fn release(&self) {
        self.0.lock().take();
    }
}
