//! A memoized result: a pickle, and the large buffers that pickle left out of it.
//!
//! The bytes are the number of pieces, the length of each (all `u64`), and the pieces.

use emberkv::api::{Buffer, Value};
use emberkv::{Bytes, Error, Result};
use numpy::PyArray1;
use numpy::prelude::*;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

pub struct Pickled(Bytes);

impl Pickled {
    pub fn new(pieces: &[&[u8]]) -> Result<Self> {
        let lens = [pieces.len()].into_iter().chain(pieces.iter().map(|piece| piece.len()));
        let lens: Vec<_> = lens.map(|len| len as u64).collect();
        let all = [&[bytemuck::cast_slice(&lens)], pieces].concat();
        let mut buffer = Buffer::new(all.iter().map(|piece| piece.len()).sum())?;
        all.iter().fold(0, |at, piece| {
            buffer[at..][..piece.len()].copy_from_slice(piece);
            at + piece.len()
        });
        Ok(Self(buffer.into()))
    }

    fn pieces(&self) -> Option<Vec<&[u8]>> {
        let mut rest = &self.0[..];
        let number = |bytes: &[u8]| bytemuck::pod_read_unaligned::<u64>(bytes) as usize;
        let count = number(rest.split_off(..8)?);
        rest.split_off(..count.checked_mul(8)?)?
            .chunks(8)
            .map(|len| rest.split_off(..number(len)))
            .collect()
    }

    /// The pickle alone, or with a fresh copy of each buffer for the caller to own.
    pub fn to_python(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        let pieces = self.pieces().unwrap_or_default();
        let pickle = PyBytes::new(py, pieces.first().unwrap_or(&&[][..]));
        if pieces.len() <= 1 {
            return pickle.into_py_any(py);
        }
        let copy = |piece: &&[u8]| {
            let array = PyArray1::<u8>::zeros(py, piece.len(), false);
            let mut writable = array.readwrite();
            let bytes = writable.as_slice_mut()?;
            py.detach(|| bytes.copy_from_slice(piece));
            Ok(array.clone())
        };
        (pickle, pieces[1..].iter().map(copy).collect::<PyResult<Vec<_>>>()?).into_py_any(py)
    }
}

impl Value for Pickled {
    const KIND: &'static str = "pickles";

    fn to_bytes(&self) -> Result<Bytes> {
        Ok(self.0.clone())
    }

    fn from_bytes(bytes: Bytes) -> Result<Self, Error> {
        Ok(Self(bytes))
    }
}
