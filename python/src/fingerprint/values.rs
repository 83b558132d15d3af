//! Values by their content. Each kind of field has a letter, so no two kinds give the same bytes.

use std::path::Path;

use emberkv::lineage::{Digest, file_version};
use numpy::PyUntypedArray;
use numpy::prelude::*;
use pyo3::exceptions::{PyException, PyRecursionError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::*;

use super::{Any, Mode, Walk};
use crate::matrices::Traced;

/// So many levels fit in the stack of any thread.
const DEEPEST: usize = 500;
const LONGEST_PATH: usize = 4096;
/// From this size, bytes are hashed without the GIL.
const LARGE: usize = 64 << 10;

impl<'py> Walk<'py> {
    pub(super) fn value(&mut self, value: &Any<'py>) -> PyResult<()> {
        if let Ok(text) = value.cast_exact::<PyString>() {
            self.text(text)?;
        } else if let Ok(number) = value.cast_exact::<PyFloat>() {
            self.field(b'f', &number.value().to_le_bytes());
        } else if value.is_exact_instance_of::<PyInt>() {
            match value.extract::<i64>() {
                Ok(number) => self.field(b'i', &number.to_le_bytes()),
                Err(_) => self.field(
                    b'I',
                    value.call_method1("__format__", ("x",))?.extract::<&str>()?.as_bytes(),
                ),
            }
        } else if value.is_none() {
            self.field(b'0', &[]);
        } else if let Ok(truth) = value.cast_exact::<PyBool>() {
            self.field(b'?', &[truth.is_true().into()]);
        } else if let Ok(bytes) = value.cast_exact::<PyBytes>() {
            self.bulk(b'b', bytes.as_bytes());
        } else if let Ok(traced) = value.cast_exact::<Traced>() {
            self.field(b'T', &traced.get().0.item().digest().0);
        } else if value.is_exact_instance_of::<PyFunction>()
            || value.is_instance_of::<PyType>()
            || value.is_instance_of::<PyModule>()
        {
            self.refer_to(value);
        } else if let Some(array) = plain_array(value) {
            self.array(array)?;
        } else {
            self.container(value)?;
        }
        Ok(())
    }

    fn looks_for_files(&self) -> bool {
        matches!(self.mode, Mode::Argument | Mode::Naming)
    }

    fn bulk(&mut self, tag: u8, bytes: &[u8]) {
        if bytes.len() <= 16 {
            return self.field(tag, bytes);
        }
        let digest = if bytes.len() < LARGE {
            Digest::of(bytes)
        } else {
            self.py.detach(|| Digest::of(bytes))
        };
        self.field(tag | 0x80, &digest.0);
    }

    fn text(&mut self, text: &Bound<'py, PyString>) -> PyResult<()> {
        match text.to_str() {
            Ok(text) => self.bulk(b's', text.as_bytes()),
            Err(_) => {
                self.bulk(b'S', text.call_method1("encode", ("utf-8", "surrogatepass"))?.extract()?)
            }
        }
        // A `sep="/"` is not the root of the file system.
        let could_be_path = |text: &&str| {
            text.len() < LONGEST_PATH
                && !text.contains('\n')
                && !text.trim_matches(['.', '/']).is_empty()
        };
        if self.looks_for_files()
            && let Some(text) = text.to_str().ok().filter(could_be_path)
        {
            let home =
                text.strip_prefix("~/").and_then(|rest| Some(std::env::home_dir()?.join(rest)));
            if let Some(version) =
                self.py.detach(|| file_version(home.as_deref().unwrap_or(Path::new(text))))
            {
                self.field(b'F', &version.0);
            }
        }
        Ok(())
    }

    fn array(&mut self, array: &Bound<'py, PyUntypedArray>) -> PyResult<()> {
        if !array.is_c_contiguous() {
            return self.array(array.call_method0(intern!(self.py, "copy"))?.cast()?);
        }
        let dtype = array.dtype();
        self.field(b'a', &[dtype.kind(), dtype.is_native_byteorder().map_or(1, u8::from)]);
        self.field(b'a', &dtype.itemsize().to_le_bytes());
        self.field(b'a', bytemuck::cast_slice(array.shape()));
        if !b"biufc".contains(&dtype.kind()) {
            self.value(&dtype.str()?.into_any())?;
        }
        let len = array.len() * dtype.itemsize();
        if len > 0 {
            #[allow(unsafe_code)]
            // SAFETY: a contiguous array has `len` bytes there for as long as we hold it. As with any
            // NumPy call, it is for the caller not to change it from another thread meanwhile.
            self.bulk(b'a', unsafe {
                std::slice::from_raw_parts(
                    (*numpy::npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr())).data.cast(),
                    len,
                )
            });
        }
        Ok(())
    }

    /// Anything that holds other values. It is hashed once, however often it is met, and may hold itself.
    fn container(&mut self, value: &Any<'py>) -> PyResult<()> {
        let (address, start) = (value.as_ptr() as usize, self.bytes.len());
        match self.containers.get(&address).map(|&(_, known)| known) {
            Some(Ok(digest)) => self.field(b'#', &digest.0),
            Some(Err(depth)) => self.field(b'^', &(self.depth - depth).to_le_bytes()),
            None if self.depth == DEEPEST => {
                return Err(PyRecursionError::new_err(format!("it is nested over {DEEPEST} deep")));
            }
            None => {
                self.containers.insert(address, (value.clone(), Err(self.depth)));
                self.depth += 1;
                self.contents(value)?;
                self.depth -= 1;
                let digest = self.fold(start);
                self.containers.insert(address, (value.clone(), Ok(digest)));
            }
        }
        Ok(())
    }

    fn contents(&mut self, value: &Any<'py>) -> PyResult<()> {
        if let Ok(tuple) = value.cast_exact::<PyTuple>() {
            self.each(b'(', tuple.iter())
        } else if let Ok(list) = value.cast_exact::<PyList>() {
            self.each(b'[', list.iter())
        } else if let Ok(dict) = value.cast_exact::<PyDict>() {
            let pairs = Vec::from_iter(dict.iter().map(<[_; 2]>::from)).into_iter();
            if self.mode == Mode::Argument {
                self.in_any_order(b'{', pairs)
            } else {
                self.each(b'}', pairs.flatten())
            }
        } else if let Ok(set) = value.cast_exact::<PySet>() {
            self.in_any_order(b'e', by_class(set.iter())?)
        } else if let Ok(set) = value.cast_exact::<PyFrozenSet>() {
            self.in_any_order(b'E', by_class(set.iter())?)
        } else {
            self.stand_in(value)
        }
    }

    fn each(&mut self, tag: u8, mut values: impl Iterator<Item = Any<'py>>) -> PyResult<()> {
        self.field(tag, &[]);
        values.try_for_each(|value| self.value(&value))
    }

    fn in_any_order<const N: usize>(
        &mut self,
        tag: u8,
        members: impl Iterator<Item = [Any<'py>; N]>,
    ) -> PyResult<()> {
        let (start, mut digests) = (self.bytes.len(), Vec::new());
        for member in members {
            member.iter().try_for_each(|value| self.value(value))?;
            digests.push(self.fold(start));
            self.bytes.truncate(start);
        }
        digests.sort_unstable();
        self.field(tag, bytemuck::cast_slice(&digests));
        Ok(())
    }

    fn stand_in(&mut self, value: &Any<'py>) -> PyResult<()> {
        static STAND_IN: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let (mode, stand_in) =
            (self.mode, STAND_IN.import(self.py, "emberkv._stand_ins", "stand_in")?);
        let facts = match stand_in.call1((value,)) {
            Err(error) if mode == Mode::Lenient && error.is_instance_of::<PyException>(self.py) => {
                value.get_type().into_any()
            }
            facts => facts?,
        };
        // The cells of an array are data, and a million of them must not each be looked for on disk.
        if self.looks_for_files() && value.is_instance_of::<PyUntypedArray>() {
            self.mode = Mode::Exact;
        }
        self.field(b'o', &[]);
        let outcome = self.value(&facts);
        self.mode = mode;
        outcome
    }
}

/// An `ndarray` whose bytes are its cells.
fn plain_array<'a, 'py>(value: &'a Any<'py>) -> Option<&'a Bound<'py, PyUntypedArray>> {
    static NDARRAY: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    let is_exact = value.get_type().is(NDARRAY.import(value.py(), "numpy", "ndarray").ok()?);
    value.cast::<PyUntypedArray>().ok().filter(|array| is_exact && !array.dtype().has_object())
}

/// Classes are numbered as they are met, which must not depend on the order of a set.
fn by_class<'py>(
    members: impl Iterator<Item = Any<'py>>,
) -> PyResult<impl Iterator<Item = [Any<'py>; 1]>> {
    let name = |member: Any<'py>| {
        let is_plain =
            member.is_exact_instance_of::<PyString>() || member.is_exact_instance_of::<PyInt>();
        let class = member.cast::<PyType>().map_or_else(|_| member.get_type(), Bound::clone);
        Ok((if is_plain { String::new() } else { class.qualname()?.to_string() }, member))
    };
    let mut named: Vec<_> = members.map(name).collect::<PyResult<_>>()?;
    named.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(named.into_iter().map(|(_, member)| [member]))
}
