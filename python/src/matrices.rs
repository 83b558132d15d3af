//! Matrices, traced matrices and tables of matrices.

use std::path::PathBuf;

use emberkv::api::{Value, choose};
use emberkv::matrix::files::Reading;
use emberkv::matrix::{Aggregate, Area, Arithmetic, Axis, Block, Cell, Cells, Op};
use emberkv::{BlockTable, Error, Result};
use numpy::ndarray::ArrayView1;
use numpy::prelude::*;
use numpy::{PyArray1, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;

use crate::calls::{json, long, short};
use crate::jobs::{Job, run_job};

type Column<'py, T> = Bound<'py, PyArray1<T>>;
/// The start and stop of a slice, which count from the end if negative.
pub type Span = (i64, Option<i64>);

pub fn reading(how: &str) -> Result<Reading> {
    serde_json::from_str(how).map_err(Error::bad_input)
}

pub fn area(rows: Span, cols: Span, shape: (usize, usize)) -> Area {
    let range = |(start, stop): Span, len: usize| {
        let place =
            |at: i64| (at + if at < 0 { len as i64 } else { 0 }).clamp(0, len as i64) as usize;
        place(start)..stop.map_or(len, place).max(place(start))
    };
    Area { rows: range(rows, shape.0), cols: range(cols, shape.1) }
}

/// The operation with this opcode, or the grouped aggregate of this name.
pub fn operation(name: &str, numbers: &[f64]) -> Result<Op> {
    let number = |at: usize| numbers.get(at).copied().unwrap_or_default();
    let whole = |at: usize| number(at) as usize;
    let all = [
        Op::Fill((whole(0), whole(1)), number(2)),
        Op::Product,
        Op::Transpose,
        Op::Diagonal,
        Op::Solve,
        Op::Bind(Axis::Rows),
        Op::Bind(Axis::Cols),
        Op::Slice(Area { rows: whole(0)..whole(1), cols: whole(2)..whole(3) }),
        Op::Sum(None),
        Op::Sum(Some(Axis::Rows)),
        Op::Sum(Some(Axis::Cols)),
        Op::Mean,
        Op::Replace(number(0), number(1)),
    ];
    let known =
        all.into_iter().chain(Arithmetic::ALL.map(Op::Cellwise)).find(|op| op.opcode() == name);
    known.map_or_else(
        || {
            choose(
                "aggregate",
                name,
                Aggregate::ALL.map(|each| (each.name(), Op::Grouped(each, whole(0)))),
            )
        },
        Ok,
    )
}

#[pyclass(frozen, module = "emberkv._native")]
pub struct Matrix(pub emberkv::Matrix);

#[pymethods]
impl Matrix {
    #[staticmethod]
    fn dense(values: PyReadonlyArray2<'_, f64>) -> PyResult<Self> {
        let ((rows, cols), cells) = (values.as_array().dim(), values.as_slice()?);
        short(values.py(), || emberkv::Matrix::dense(rows, cols, cells).map(Self))
    }

    #[staticmethod]
    fn sparse(
        shape: (usize, usize),
        rows: PyReadonlyArray1<'_, u32>,
        cols: PyReadonlyArray1<'_, u32>,
        values: PyReadonlyArray1<'_, f64>,
    ) -> PyResult<Self> {
        let places = rows.as_slice()?.iter().zip(cols.as_slice()?);
        let cells =
            places.zip(values.as_slice()?).map(|((&row, &col), &value)| Cell { row, col, value });
        short(rows.py(), || emberkv::Matrix::sparse(shape.0, shape.1, cells).map(Self))
    }

    #[staticmethod]
    fn read(py: Python<'_>, path: PathBuf, how: &str) -> PyResult<Self> {
        short(py, || emberkv::Matrix::read(&path, &reading(how)?).map(Self))
    }

    fn write(&self, py: Python<'_>, path: PathBuf, format: Option<&str>) -> PyResult<()> {
        short(py, || self.0.write(&path, format))
    }

    #[getter]
    fn shape(&self) -> (usize, usize) {
        self.0.shape()
    }

    #[getter]
    fn is_sparse(&self) -> bool {
        self.0.is_sparse()
    }

    /// A view of every cell. It may be writable only if nothing else will read this matrix.
    fn values<'py>(&self, py: Python<'py>, is_writable: bool) -> PyResult<Column<'py, f64>> {
        let owner = Bound::new(py, Self(short(py, || self.0.to_dense())?))?;
        let Cells::Dense(values) = owner.get().0.cells() else { unreachable!("it was made dense") };
        #[allow(unsafe_code)]
        // SAFETY: `owner` never changes or moves its cells, and the array keeps it alive.
        let array = unsafe {
            PyArray1::borrow_from_array(&ArrayView1::from(values), owner.clone().into_any())
        };
        if !is_writable {
            array.readwrite().make_nonwriteable();
        }
        Ok(array)
    }

    /// The cells that are not 0 as SciPy has them: values, columns, and where each row starts.
    fn compressed_rows<'py>(
        &self,
        py: Python<'py>,
    ) -> PyResult<(Column<'py, f64>, Column<'py, i32>, Column<'py, i32>)> {
        let count = match self.0.cells() {
            Cells::Sparse(cells) => cells.len(),
            Cells::Dense(_) => py.detach(|| self.0.non_zeros().count()),
        };
        i32::try_from(count)?;
        let (values, cols) = (PyArray1::zeros(py, count, false), PyArray1::zeros(py, count, false));
        let starts = PyArray1::zeros(py, self.0.shape().0 + 1, false);
        let mut borrowed = (values.readwrite(), cols.readwrite(), starts.readwrite());
        let (to_values, to_cols) = (borrowed.0.as_slice_mut()?, borrowed.1.as_slice_mut()?);
        let ends = &mut borrowed.2.as_slice_mut()?[1..];
        py.detach(|| {
            self.0.non_zeros().enumerate().for_each(|(at, cell)| {
                (to_values[at], to_cols[at]) = (cell.value, cell.col as i32);
                ends[cell.row as usize] = at as i32 + 1;
            });
            (1..ends.len()).for_each(|row| ends[row] = ends[row].max(ends[row - 1]));
        });
        Ok((values, cols, starts))
    }
}

#[pyclass(frozen, from_py_object, module = "emberkv._native")]
#[derive(Clone)]
pub struct Traced(pub emberkv::Traced);

#[pymethods]
impl Traced {
    #[getter]
    fn shape(&self) -> (usize, usize) {
        self.0.shape()
    }

    fn digest(&self) -> String {
        self.0.item().digest().to_string()
    }

    fn log(&self) -> String {
        self.0.item().to_log()
    }
}

/// A Python class over a [`BlockTable`].
macro_rules! block_table {
    ($table:ident, $block:ident, $inner:ty) => {
        #[pyclass(frozen, module = "emberkv._native")]
        pub struct $table(pub BlockTable<$inner>);

        #[pymethods]
        impl $table {
            fn get(
                &self,
                py: Python<'_>,
                name: &[u8],
                rows: Span,
                cols: Span,
            ) -> PyResult<Option<$block>> {
                short(py, || {
                    Ok(self.0.get_area(name, |shape| area(rows, cols, shape))?.map($block))
                })
            }

            fn put(&self, py: Python<'_>, name: &[u8], value: &$block) -> PyResult<()> {
                short(py, || self.0.put(name, &value.0))
            }

            fn delete(&self, py: Python<'_>, name: &[u8]) -> PyResult<bool> {
                short(py, || self.0.delete(name))
            }

            fn shape(&self, py: Python<'_>, name: &[u8]) -> PyResult<Option<(usize, usize)>> {
                short(py, || self.0.shape(name))
            }

            fn names(&self, py: Python<'_>) -> PyResult<Vec<String>> {
                short(py, || {
                    self.0
                        .names("")?
                        .map(|name| Ok(String::from_utf8_lossy(&name?).into_owned()))
                        .collect()
                })
            }

            fn run(&self, py: Python<'_>, job: Job) -> PyResult<String> {
                long(py, job.progress.as_ref(), |watch| run_job!(self.0.table(), job, watch))
            }

            fn options(&self) -> &'static str {
                "{}"
            }

            fn alter(&self, py: Python<'_>, chosen: &str) -> PyResult<()> {
                short(py, || self.0.table().alter(&crate::calls::options(chosen)?))
            }
        }
    };
}
pub(crate) use block_table;

block_table!(Matrices, Matrix, emberkv::Matrix);
