//! Click logs, as batches of keys and labels.

use std::fs::File;
use std::path::PathBuf;

use emberkv::api::AtPath;
use emberkv::ctr::clicklog::{ColumnChoices, Examples, LogReader};
use numpy::{IntoPyArray, PyArray1};
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::calls::short;

/// The label, the counts and the columns to leave out.
#[derive(FromPyObject)]
pub struct Columns(Option<String>, Option<Vec<String>>, Option<Vec<String>>);

impl From<Columns> for ColumnChoices {
    fn from(Columns(label, counts, ignored): Columns) -> Self {
        let mut choices = Self::default();
        (choices.label, choices.counts, choices.ignored) = (label, counts, ignored);
        choices
    }
}

type Array<'py, T> = Bound<'py, PyArray1<T>>;

#[pyclass(frozen, module = "emberkv._native")]
pub struct ClickLog(Mutex<LogReader>);

#[pymethods]
impl ClickLog {
    #[new]
    fn new(py: Python<'_>, path: PathBuf, columns: Columns) -> PyResult<Self> {
        short(py, || {
            Ok(Self(LogReader::new(File::open(&path).at(&path)?, &path, &columns.into())?.into()))
        })
    }

    fn take<'py>(
        &self,
        py: Python<'py>,
        count: usize,
    ) -> PyResult<(Array<'py, u64>, Array<'py, bool>)> {
        let examples = short(py, || {
            let (mut reader, mut examples) = (self.0.lock(), Examples::default());
            while examples.clicks.len() < count && reader.read(&mut examples)? {}
            Ok(examples)
        })?;
        Ok((examples.keys.into_pyarray(py), examples.clicks.into_pyarray(py)))
    }
}
