//! Frames, which cross as Arrow streams, and what is done to them.

use std::path::PathBuf;

use arrow_array::ffi_stream::{FFI_ArrowArrayStream, RecordBatchStreamReader};
use arrow_array::{RecordBatch, RecordBatchIterator};
use emberkv::api::Value;
use emberkv::frame::{self, Comparison, Encoding, Part, Spec, Summary, Work};
use emberkv::matrix::Block;
use emberkv::{BlockTable, Error};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyCapsule};

use crate::calls::{BadInputError, json, long, short};
use crate::jobs::{Job, run_job};
use crate::matrices::{Matrix, Span, Traced, area, block_table, reading};

const STREAM: &std::ffi::CStr = c"arrow_array_stream";

fn stream_of(data: &Bound<'_, PyAny>) -> PyResult<RecordBatchStreamReader> {
    let capsule = data.call_method0("__arrow_c_stream__")?.cast_into::<PyCapsule>()?;
    let pointer = capsule.pointer_checked(Some(STREAM))?;
    #[allow(unsafe_code)]
    // SAFETY: by Arrow's protocol a capsule of this name holds a stream, which this moves out.
    let reader = unsafe { RecordBatchStreamReader::from_raw(pointer.as_ptr().cast()) };
    reader.map_err(|cause| BadInputError::new_err(cause.to_string()))
}

/// A digest of each column of an Arrow table.
#[pyfunction]
pub fn arrow_digests<'py>(table: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyBytes>> {
    let batches = stream_of(table)?;
    let digests = short(table.py(), || {
        let batches: Vec<RecordBatch> =
            batches.collect::<Result<_, _>>().map_err(Error::bad_input)?;
        let cols = 0..batches
            .iter()
            .find(|batch| batch.num_rows() > 0)
            .map_or(0, RecordBatch::num_columns);
        cols.map(|col| frame::content_digest(batches.iter().map(|batch| batch.column(col))))
            .collect::<Result<Vec<_>, _>>()
    })?;
    Ok(PyBytes::new(table.py(), digests.as_flattened()))
}

#[pyclass(frozen, module = "emberkv._native")]
pub struct Frame(pub frame::Frame);

/// The rows above a part, and the columns to its left.
type Corner = (usize, usize);

impl Frame {
    fn at(&self, (top, left): Corner) -> Part<'_> {
        Part { frame: &self.0, top, left }
    }
}

#[pymethods]
impl Frame {
    #[new]
    fn new(data: &Bound<'_, PyAny>) -> PyResult<Self> {
        let batches = stream_of(data)?;
        short(data.py(), || frame::Frame::from_batches(batches).map(Self))
    }

    #[pyo3(signature = (requested_schema = None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Py<PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        // The protocol lets a producer keep its own types.
        drop(requested_schema);
        let (schema, batch) = (self.0.to_arrow().schema(), self.0.to_arrow());
        PyCapsule::new_with_value(
            py,
            FFI_ArrowArrayStream::new(Box::new(RecordBatchIterator::new([Ok(batch)], schema))),
            STREAM,
        )
    }

    #[staticmethod]
    fn from_bytes(py: Python<'_>, bytes: &[u8]) -> PyResult<Self> {
        short(py, || frame::Frame::from_bytes(bytes.to_vec().into()).map(Self))
    }

    fn to_bytes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        Ok(PyBytes::new(py, &short(py, || self.0.to_bytes())?))
    }

    #[getter]
    fn shape(&self) -> (usize, usize) {
        self.0.shape()
    }

    fn write(&self, py: Python<'_>, path: PathBuf, format: Option<&str>) -> PyResult<()> {
        short(py, || self.0.write(&path, format))
    }

    fn slice(&self, py: Python<'_>, rows: Span, cols: Span) -> PyResult<Self> {
        short(py, || self.0.slice(&area(rows, cols, self.0.shape())).map(Self))
    }

    fn names(&self) -> Vec<&str> {
        self.0.fields().iter().map(|field| &*field.name).collect()
    }

    fn has_names(&self) -> bool {
        self.0.has_names()
    }

    fn types(&self) -> Vec<&'static str> {
        self.0.types().into_iter().map(frame::Type::name).collect()
    }

    /// The frames of each band side by side, and the bands one under another.
    #[staticmethod]
    fn grid(py: Python<'_>, bands: Vec<Vec<PyRef<'_, Self>>>) -> PyResult<Self> {
        let bands = Vec::from_iter(
            bands.iter().map(|band| Vec::from_iter(band.iter().map(|part| part.0.clone()))),
        );
        short(py, || frame::Frame::grid(&bands).map(Self))
    }

    /// What this part, at `corner` of a frame like `head`, tells.
    fn summarise<'py>(
        &self,
        py: Python<'py>,
        spec: &str,
        head: &Self,
        corner: Corner,
    ) -> PyResult<Bound<'py, PyBytes>> {
        let summary =
            short(py, || Spec::parse(spec)?.plan(&head.0)?.summarise(self.at(corner))?.to_bytes())?;
        Ok(PyBytes::new(py, &summary))
    }

    /// The encoder that the summaries of all parts of a frame like this lead to.
    fn learn(&self, py: Python<'_>, spec: &str, summaries: Vec<Vec<u8>>) -> PyResult<Encoder> {
        short(py, || {
            let mut all = Summary::default();
            summaries.into_iter().try_for_each(|bytes| {
                Summary::from_bytes(bytes.into()).map(|part| all.merge(part))
            })?;
            Spec::parse(spec)?.plan(&self.0)?.learn(all).map(Encoder)
        })
    }

    fn compare(
        &self,
        py: Python<'_>,
        comparison: &str,
        right: &Self,
        threads: usize,
    ) -> PyResult<Self> {
        short(py, || comparison.parse::<Comparison>()?.of(&self.0, &right.0, threads).map(Self))
    }

    fn drop_invalid(&self, py: Python<'_>, schema: Vec<String>, threads: usize) -> PyResult<Self> {
        short(py, || {
            let types: Vec<_> =
                schema.iter().map(|name| frame::Type::parse(name)).collect::<Result<_, _>>()?;
            frame::drop_invalid(&self.0, &types, threads).map(Self)
        })
    }
}

#[pyclass(frozen, module = "emberkv._native")]
pub struct Input(frame::Input);

fn work(sparse: bool, threads: usize) -> Work {
    let mut work = Work::default();
    (work.sparse, work.threads) = (Some(sparse), threads);
    work
}

#[pymethods]
impl Input {
    #[new]
    fn new(frame: &Frame) -> Self {
        Self(frame.0.clone().into())
    }

    #[staticmethod]
    fn file(py: Python<'_>, path: PathBuf, how: &str, has_header: bool) -> PyResult<Self> {
        short(py, || {
            frame::Input::file(&path, &reading(how)?)
                .map(|input| Self(if has_header { input.with_header() } else { input }))
        })
    }

    fn read(&self, py: Python<'_>, threads: usize) -> PyResult<Frame> {
        short(py, || self.0.to_frame(threads).map(Frame))
    }

    fn detect_schema(&self, py: Python<'_>, threads: usize) -> PyResult<Vec<String>> {
        short(py, || {
            Ok(frame::detect_schema(&self.0, threads)?
                .columns()
                .iter()
                .map(|name| name.texts().value(0).to_owned())
                .collect())
        })
    }

    fn as_schema(&self, py: Python<'_>) -> PyResult<Vec<&'static str>> {
        short(py, || Ok(frame::read_schema(&self.0)?.into_iter().map(frame::Type::name).collect()))
    }

    fn encode(
        &self,
        py: Python<'_>,
        spec: &str,
        sparse: bool,
        threads: usize,
    ) -> PyResult<(Matrix, Encoder)> {
        short(py, || {
            let encoding = Encoding::learn(&self.0, &Spec::parse(spec)?, work(sparse, threads))?;
            Ok((Matrix(encoding.matrix()?), Encoder(encoding.encoder().clone())))
        })
    }

    fn encode_in(
        &self,
        py: Python<'_>,
        cache: &crate::cache::Cache,
        spec: &str,
        sparse: bool,
    ) -> PyResult<(Traced, Encoder)> {
        short(py, || {
            cache
                .0
                .encode(&self.0, &Spec::parse(spec)?, Some(sparse))
                .map(|(matrix, encoder)| (Traced(matrix), Encoder(encoder)))
        })
    }

    /// The encoder that a spec and metadata describe for this input.
    fn encoder(&self, py: Python<'_>, spec: &str, metadata: &Frame) -> PyResult<Encoder> {
        short(py, || {
            Ok(Encoder(
                Encoding::with_metadata(
                    &self.0,
                    &Spec::parse(spec)?,
                    &metadata.0,
                    Work::default(),
                )?
                .encoder()
                .clone(),
            ))
        })
    }
}

#[pyclass(frozen, module = "emberkv._native")]
pub struct Encoder(frame::Encoder);

#[pymethods]
impl Encoder {
    fn apply(
        &self,
        py: Python<'_>,
        input: &Input,
        sparse: bool,
        threads: usize,
    ) -> PyResult<Matrix> {
        short(py, || Encoding::apply(&input.0, &self.0, work(sparse, threads)).matrix().map(Matrix))
    }

    fn decode(&self, py: Python<'_>, matrix: &Matrix, threads: usize) -> PyResult<Frame> {
        short(py, || self.0.decode(&matrix.0, threads).map(Frame))
    }

    fn omits(&self) -> bool {
        self.0.omits()
    }

    fn omitted(&self, py: Python<'_>, part: &Frame, corner: Corner) -> PyResult<Vec<usize>> {
        short(py, || self.0.omitted(part.at(corner)))
    }

    fn apply_part(
        &self,
        py: Python<'_>,
        part: &Frame,
        corner: Corner,
        omitted: Vec<usize>,
        sparse: bool,
    ) -> PyResult<Matrix> {
        short(py, || self.0.apply_part(part.at(corner), &omitted, Some(sparse)).map(Matrix))
    }

    fn decode_part(
        &self,
        py: Python<'_>,
        matrix: &Matrix,
        start: usize,
        end: usize,
    ) -> PyResult<Frame> {
        short(py, || self.0.decode_part(&matrix.0, start..end, 1).map(Frame))
    }

    /// Where each column of the frame starts in the matrix, and the matrix's width.
    fn starts(&self) -> Vec<usize> {
        self.0.starts().to_vec()
    }

    fn metadata(&self, py: Python<'_>) -> PyResult<Frame> {
        short(py, || self.0.metadata().map(Frame))
    }

    /// A frame with no rows, like those that it was learnt from.
    fn head(&self, py: Python<'_>) -> PyResult<Frame> {
        short(py, || self.0.head().map(Frame))
    }

    fn has_names(&self) -> bool {
        self.0.head().is_ok_and(|head| head.has_names())
    }

    fn names(&self) -> Vec<String> {
        self.0.names()
    }
}

block_table!(Frames, Frame, frame::Frame);
