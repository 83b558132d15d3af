//! Row tables. Arrays arrive contiguous, of the right type and shape.

use std::path::PathBuf;

use emberkv::api::{Configured, Field};
use emberkv::train::{Logs, Training};
use emberkv::{Ctr, Embedding, Error, PushOptions, Result, RowAccessor};
use numpy::prelude::*;
use numpy::{PyArray1, PyArray2, PyReadonlyArray1, PyReadonlyArray2};
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::calls::{BadInputError, json, long, options, short, take};
use crate::clicks::Columns;
use crate::jobs::{Job, run_job};

/// A scan hands over about this many floats at a time.
const FLOATS_AT_ONCE: usize = 1 << 15;

pub type Keys<'py> = PyReadonlyArray1<'py, u64>;
type Row<'py> = Bound<'py, PyArray1<f32>>;
pub type Merged<'py> = (Bound<'py, PyArray1<u64>>, Row<'py>);
/// The widths of a pull and a push, and each field of a row with its length.
pub type Shape = (usize, usize, Vec<(&'static str, usize)>);

pub fn shape_of(accessor: &impl RowAccessor) -> Shape {
    let sized = |field| match field {
        Field::Number(name) => (name, 1),
        Field::List(name, len) => (name, len),
    };
    (
        accessor.pull_width(),
        accessor.push_width(),
        accessor.fields().into_iter().map(sized).collect(),
    )
}

/// `ends` says where each row ends in `values`.
pub fn rows_in<'a>(values: &'a [f32], ends: &[u64]) -> Vec<&'a [f32]> {
    let row = |(&start, &end): (&u64, &u64)| &values[start as usize..end as usize];
    [0].iter().chain(ends).zip(ends).map(row).collect()
}

pub enum RowTable {
    Ctr(emberkv::RowTable<Ctr>),
    Embedding(emberkv::RowTable<Embedding>),
}

macro_rules! on {
    ($rows:expr, $table:ident => $work:expr) => {
        match &$rows.0 {
            RowTable::Ctr($table) => $work,
            RowTable::Embedding($table) => $work,
        }
    };
}

#[pyclass(frozen, module = "emberkv._native")]
pub struct Rows(pub RowTable);

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct TrainingRun {
    logs: Vec<PathBuf>,
    scratch: PathBuf,
    holdout: f64,
    batch: usize,
    again: bool,
    columns: Columns,
    progress: Option<Py<PyAny>>,
}

#[pymethods]
impl Rows {
    fn shape(&self, py: Python<'_>) -> PyResult<Shape> {
        short(py, || on!(self, table => Ok(shape_of(&*table.accessor()?))))
    }

    fn pull(
        &self,
        py: Python<'_>,
        keys: Keys<'_>,
        out: &Bound<'_, PyArray2<f32>>,
        peek: bool,
    ) -> PyResult<()> {
        let in_use = |_| BadInputError::new_err("`out` is in use by another call");
        let mut out = out.try_readwrite().map_err(in_use)?;
        let (keys, out) = (keys.as_slice()?, out.as_slice_mut()?);
        short(
            py,
            || on!(self, table => if peek { table.peek(keys, out) } else { table.pull(keys, out) }),
        )
    }

    fn prefetch(&self, py: Python<'_>, keys: Keys<'_>) -> PyResult<()> {
        let keys = keys.as_slice()?;
        short(py, || on!(self, table => table.prefetch(keys)))
    }

    fn push(
        &self,
        keys: Keys<'_>,
        values: PyReadonlyArray2<'_, f32>,
        mark: Option<u64>,
        rate: Option<f32>,
        merge: bool,
    ) -> PyResult<()> {
        let (py, keys, values, mut options) =
            (keys.py(), keys.as_slice()?, values.as_slice()?, PushOptions::default());
        (options.mark, options.learning_rate, options.merge) = (mark, rate, merge);
        short(py, || on!(self, table => table.push_with(keys, values, options)))
    }

    fn merge_repeats<'py>(
        &self,
        keys: Keys<'py>,
        values: PyReadonlyArray2<'_, f32>,
    ) -> PyResult<Merged<'py>> {
        let (py, keys, values) = (keys.py(), keys.as_slice()?, values.as_slice()?);
        let (keys, values) = short(py, || on!(self, table => table.merge_repeats(keys, values)))?;
        Ok((keys.into_pyarray(py), values.into_pyarray(py)))
    }

    fn delete(&self, py: Python<'_>, keys: Keys<'_>) -> PyResult<usize> {
        let keys = keys.as_slice()?;
        short(py, || on!(self, table => table.delete(keys)))
    }

    fn get_rows<'py>(&self, py: Python<'py>, keys: Keys<'_>) -> PyResult<Vec<Option<Row<'py>>>> {
        let keys = keys.as_slice()?;
        let rows = short(py, || on!(self, table => table.get_rows(keys)))?;
        Ok(rows.into_iter().map(|row| Some(PyArray1::from_slice(py, &row?))).collect())
    }

    fn set_rows(
        &self,
        keys: Keys<'_>,
        values: PyReadonlyArray1<'_, f32>,
        ends: Keys<'_>,
    ) -> PyResult<()> {
        let (py, keys, rows) =
            (keys.py(), keys.as_slice()?, rows_in(values.as_slice()?, ends.as_slice()?));
        short(py, || on!(self, table => table.set_rows(keys, &rows)))
    }

    fn scan(&self, py: Python<'_>) -> PyResult<RowScan> {
        short(py, || Ok(RowScan(Mutex::new(on!(self, table => Box::new(table.scan()?))))))
    }

    fn run(&self, py: Python<'_>, job: Job) -> PyResult<String> {
        long(py, job.progress.as_ref(), |watch| on!(self, table => run_job!(table, job, watch)))
    }

    fn survey(&self, py: Python<'_>) -> PyResult<String> {
        long(py, None, |watch| json(&on!(self, table => table.survey_until(&watch.cancel))?))
    }

    fn train(&self, py: Python<'_>, run: TrainingRun) -> PyResult<String> {
        let (mut how, columns) = (Training::default(), run.columns.into());
        (how.holdout, how.batch, how.again) = (run.holdout, run.batch, run.again);
        long(py, run.progress.as_ref(), |watch| {
            let RowTable::Ctr(table) = &self.0 else {
                return Err(Error::bad_input("only a ctr table trains on click logs"));
            };
            table.accessor().and(how.check())?;
            let logs = Logs::check(&run.logs, &columns, &run.scratch, &|_| watch.carry_on())?;
            json(&logs.train(table, &how, &|done| {
                watch.report(done, logs.examples());
                watch.carry_on()
            })?)
        })
    }

    fn len(&self, py: Python<'_>) -> PyResult<u64> {
        short(py, || on!(self, table => table.stamp().map(|_| table.len())))
    }

    /// The mark, day and stamp.
    fn state(&self, py: Python<'_>) -> PyResult<(Option<u64>, Option<u32>, u64)> {
        short(py, || on!(self, table => Ok((table.mark(), table.day(), table.stamp()?))))
    }

    fn set_day(&self, py: Python<'_>, day: u32, force: bool) -> PyResult<()> {
        short(
            py,
            || on!(self, table => if force { table.force_day(day) } else { table.set_day(day) }),
        )
    }

    fn options(&self, py: Python<'_>) -> PyResult<String> {
        short(py, || json(&on!(self, table => table.accessor()?.options())))
    }

    fn alter(&self, py: Python<'_>, chosen: &str) -> PyResult<()> {
        short(py, || on!(self, table => table.alter(&options(chosen)?)))
    }

    fn restore(&self, py: Python<'_>, tag: &str) -> PyResult<()> {
        short(py, || on!(self, table => table.restore(tag)))
    }

    fn tags_at(&self, py: Python<'_>, stamp: u64) -> PyResult<Vec<String>> {
        short(py, || on!(self, table => table.tags_at(stamp)))
    }
}

type Scanned = dyn Iterator<Item = Result<(u64, Vec<f32>)>> + Send;

#[pyclass(frozen, module = "emberkv._native")]
pub struct RowScan(Mutex<Box<Scanned>>);

#[pymethods]
impl RowScan {
    /// The next few rows, or none at the end.
    fn take<'py>(&self, py: Python<'py>) -> PyResult<Vec<(u64, Row<'py>)>> {
        let rows =
            short(py, || take(&mut *self.0.lock(), FLOATS_AT_ONCE, |(_, row)| 8 + row.len()))?;
        Ok(rows.into_iter().map(|(key, row)| (key, PyArray1::from_slice(py, &row))).collect())
    }
}
