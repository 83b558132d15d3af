//! The key of a call of a Python function: a digest of its arguments and of all that it reaches.
//!
//! It is worked out afresh for each call, since any of that may have changed. The rarer kinds of
//! object are left to `emberkv._stand_ins`, and what is known of code to `emberkv._code`.

mod definitions;
mod values;

use emberkv::lineage::{Digest, Item, Key, Level};
use hashbrown::{HashMap, HashSet};
use pyo3::exceptions::{PyException, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyFrozenSet, PyFunction, PyString, PyTuple};

type Any<'py> = Bound<'py, PyAny>;

/// What `memoize` was told.
#[derive(FromPyObject)]
pub struct Memoized<'py>(
    /// The name, the function with and without its decorators, and the latter's positional parameters.
    Bound<'py, PyString>,
    Any<'py>,
    Any<'py>,
    Bound<'py, PyTuple>,
    /// The arguments and the other names to ignore, `version` and `depends_on`.
    (Bound<'py, PyFrozenSet>, Bound<'py, PyFrozenSet>),
    Any<'py>,
    Any<'py>,
);

/// One thing that a key covers: what it is, its name and its digest.
type Part = (&'static str, Py<PyAny>, Digest);

#[pyclass(frozen, module = "emberkv._native")]
pub struct Call {
    pub key: Key,
    name: Py<PyString>,
    parts: Vec<Part>,
    /// What it reaches. Calls with equal keys have equal ones, in the same order.
    #[pyo3(get)]
    definitions: Vec<Py<PyAny>>,
}

impl Call {
    /// For the log, and to tell later why a call misses.
    pub fn item(&self, py: Python<'_>) -> Item {
        let part = |(what, name, digest): &Part| Item::creation(what, &[name.bind(py), digest]);
        Item::instruction(&self.name.bind(py).to_string(), self.parts.iter().map(part))
    }
}

#[pymethods]
impl Call {
    fn digest(&self) -> [u8; 16] {
        self.key.digest.0
    }

    fn parts(&self, py: Python<'_>) -> Vec<String> {
        self.item(py).inputs().iter().map(|part| part.text().to_owned()).collect()
    }
}

/// How a value is taken.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    /// Strings may name files, and the order of a dict does not count.
    Argument,
    /// Strings may name files.
    Naming,
    Exact,
    /// What cannot be keyed counts as its type.
    Lenient,
}

struct Walk<'py> {
    py: Python<'py>,
    ignored: (Bound<'py, PyFrozenSet>, Bound<'py, PyFrozenSet>),
    /// The function that is memoized, under any decorators.
    root: Any<'py>,
    mode: Mode,
    /// The fields of all parts so far, and then of the value at hand.
    bytes: Vec<u8>,
    parts: Vec<Part>,
    /// The containers of this part by address: their depth while they are open, and then their digest.
    containers: HashMap<usize, (Any<'py>, Result<Digest, usize>)>,
    depth: usize,
    /// Functions, classes and the user's modules, each of which is described once, and their numbers.
    definitions: Vec<Any<'py>>,
    numbers: HashMap<usize, usize>,
    /// The attribute names that each function uses, on whatever object.
    attributes: Vec<Bound<'py, PyTuple>>,
    /// The addresses of the namespace and name of each global so far.
    globals: HashSet<(usize, usize)>,
}

#[pyfunction]
pub fn fingerprint<'py>(
    memoized: Memoized<'py>,
    args: &Bound<'py, PyTuple>,
    kwargs: &Bound<'py, PyDict>,
) -> PyResult<Call> {
    let (py, Memoized(name, function, root, parameters, ignored, version, depends_on)) =
        (args.py(), memoized);
    let (containers, numbers, attributes, globals) = Default::default();
    let (bytes, parts, definitions) = (Vec::with_capacity(2048), Vec::with_capacity(8), Vec::new());
    let mut walk = Walk {
        py,
        ignored,
        root,
        mode: Mode::Exact,
        bytes,
        parts,
        containers,
        depth: 0,
        definitions,
        numbers,
        attributes,
        globals,
    };
    walk.field(b'n', name.to_str()?.as_bytes());
    match function.is_exact_instance_of::<PyFunction>() {
        true => walk.refer_to(&function),
        false => walk.part("callable", &name, &function, Mode::Naming)?,
    }
    walk.arguments(&function, parameters, args, kwargs)?;
    for (option, value) in [("version", version), ("depends_on", depends_on)] {
        if !value.is_none() {
            walk.part("option", &PyString::new(py, option), &value, Mode::Argument)?;
        }
    }
    walk.describe_definitions()?;
    let mut key = Key::at(Level::Function, Digest::of(&walk.bytes));
    (key.group, key.always_on_disk) = (Digest::of(name.to_str()?.as_bytes()), true);
    let definitions = walk.definitions.into_iter().map(Bound::unbind).collect();
    Ok(Call { key, name: name.unbind(), parts: walk.parts, definitions })
}

fn unkeyable(py: Python<'_>, what: &str, name: &Any<'_>, cause: PyErr) -> PyErr {
    if !cause.is_instance_of::<PyException>(py) {
        return cause;
    }
    let error = PyTypeError::new_err(format!(
        "the {what} {name} cannot be made part of a key ({}); if the result does not depend on it, list it in ignore=",
        cause.value(py)
    ));
    error.set_cause(py, Some(cause));
    error
}

impl<'py> Walk<'py> {
    fn field(&mut self, tag: u8, bytes: &[u8]) {
        self.bytes.push(tag);
        self.bytes.extend((bytes.len() as u64).to_le_bytes());
        self.bytes.extend_from_slice(bytes);
    }

    /// Replaces the fields from `start` on with their digest.
    fn fold(&mut self, start: usize) -> Digest {
        let digest = Digest::of(&self.bytes[start..]);
        self.bytes.truncate(start);
        self.field(b'#', &digest.0);
        digest
    }

    fn part(
        &mut self,
        what: &'static str,
        name: &Any<'py>,
        value: &Any<'py>,
        mode: Mode,
    ) -> PyResult<()> {
        let ignored = if what == "argument" { &self.ignored.0 } else { &self.ignored.1 };
        if !ignored.is_empty() && ignored.contains(name)? {
            return Ok(());
        }
        let start = self.bytes.len();
        self.field(b'p', what.as_bytes());
        self.field(b'p', name.cast::<PyString>()?.to_str()?.as_bytes());
        self.containers.clear();
        self.mode = mode;
        self.value(value).map_err(|cause| unkeyable(self.py, what, name, cause))?;
        let digest = self.fold(start);
        self.parts.push((what, name.clone().unbind(), digest));
        Ok(())
    }

    /// By name, so that it does not matter how an argument was passed, or whether it is the default.
    fn arguments(
        &mut self,
        function: &Any<'py>,
        mut parameters: Bound<'py, PyTuple>,
        args: &Bound<'py, PyTuple>,
        kwargs: &Bound<'py, PyDict>,
    ) -> PyResult<()> {
        let mut defaults = Vec::new();
        if function.is(&self.root) && function.is_exact_instance_of::<PyFunction>() {
            parameters = definitions::Plan::of(function)?.parameters;
            defaults = definitions::defaults(function, &parameters)?;
        }
        let mut named: Vec<_> = parameters.iter().zip(args).chain(kwargs).collect();
        for (name, value) in defaults {
            if !named.iter().any(|(given, _)| given.eq(&name).unwrap_or(false)) {
                named.push((name, value));
            }
        }
        if args.len() > parameters.len() {
            named.push((
                pyo3::intern!(self.py, "*args").clone().into_any(),
                args.get_slice(parameters.len(), args.len()).into_any(),
            ));
        }
        fn text<'a>(name: &'a Any<'_>) -> Option<&'a str> {
            name.cast::<PyString>().ok()?.to_str().ok()
        }
        named.sort_by(|a, b| text(&a.0).cmp(&text(&b.0)));
        named
            .iter()
            .try_for_each(|(name, value)| self.part("argument", name, value, Mode::Argument))
    }
}
