//! The hash that turns a field's ids or strings into keys.

use emberkv::ctr::clicklog::feature_key;
use numpy::{IntoPyArray, PyArray1, PyReadonlyArray1};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList, PyString};

use crate::calls::BadInputError;

type Keys<'py> = Bound<'py, PyArray1<u64>>;

fn of_id(field: u32, id: u64) -> u64 {
    feature_key(field, &id.to_le_bytes())
}

/// `fields` starts again whenever it runs out.
#[pyfunction]
pub fn hash_ids<'py>(
    ids: PyReadonlyArray1<'py, u64>,
    fields: PyReadonlyArray1<'_, u32>,
) -> PyResult<Keys<'py>> {
    let (py, ids, fields) = (ids.py(), ids.as_slice()?, fields.as_slice()?);
    let keys = py.detach(|| {
        let mut keys = Vec::with_capacity(ids.len());
        for ids in ids.chunks(fields.len().max(1)) {
            keys.extend(ids.iter().zip(fields).map(|(&id, &field)| of_id(field, id)));
        }
        keys
    });
    Ok(keys.into_pyarray(py))
}

#[pyfunction]
pub fn hash_objects<'py>(
    values: Bound<'py, PyList>,
    fields: PyReadonlyArray1<'_, u32>,
) -> PyResult<Keys<'py>> {
    let key = |(at, (value, &field)): (usize, (Bound<'_, PyAny>, &u32))| {
        if let Ok(text) = value.cast::<PyString>() {
            return Ok(feature_key(field, text.to_str()?.as_bytes()));
        } else if let Ok(bytes) = value.cast::<PyBytes>() {
            return Ok(feature_key(field, bytes.as_bytes()));
        }
        match value.extract::<i128>() {
            Ok(id) if (i64::MIN.into()..=u64::MAX.into()).contains(&id) => {
                Ok(of_id(field, id as u64))
            }
            Ok(id) => {
                Err(BadInputError::new_err(format!("value {at} is {id}, which is over 64 bits")))
            }
            Err(_) => Err(PyTypeError::new_err(format!(
                "value {at} is {value:?}, not a 64-bit integer, str or bytes"
            ))),
        }
    };
    let keys = values.iter().zip(fields.as_slice()?.iter().cycle()).enumerate().map(key);
    Ok(keys.collect::<PyResult<Vec<_>>>()?.into_pyarray(values.py()))
}
