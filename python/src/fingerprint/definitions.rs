//! Functions, classes and modules. The user's own count by what they hold, and installed ones by version.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyFunction, PyModule, PyTuple};

use super::{Any, Mode, Walk};

type Named<'py> = Vec<(Any<'py>, Any<'py>)>;

macro_rules! helper {
    ($py:expr, $name:literal) => {{
        static HELPER: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        HELPER.import($py, "emberkv._code", $name)?
    }};
}

/// What `emberkv._code.Plan` knows of a function's code.
pub(super) struct Plan<'py> {
    digest: Any<'py>,
    pub parameters: Bound<'py, PyTuple>,
    free: Bound<'py, PyTuple>,
    globals: Bound<'py, PyTuple>,
    attributes: Bound<'py, PyTuple>,
    imports: Bound<'py, PyTuple>,
}

impl<'py> Plan<'py> {
    pub fn of(function: &Any<'py>) -> PyResult<Self> {
        let (py, code) = (function.py(), function.getattr(intern!(function.py(), "__code__"))?);
        let plan = match helper!(py, "PLANS").cast::<PyDict>()?.get_item(code.as_ptr() as usize)? {
            Some(plan) => plan,
            None => helper!(py, "plan").call1((code,))?,
        };
        let plan = plan.cast::<PyTuple>()?;
        let names = |at| Ok::<_, PyErr>(plan.get_item(at)?.cast_into::<PyTuple>()?);
        Ok(Self {
            digest: plan.get_item(0)?,
            parameters: names(1)?,
            free: names(2)?,
            globals: names(3)?,
            attributes: names(4)?,
            imports: names(5)?,
        })
    }
}

pub(super) fn defaults<'py>(
    function: &Any<'py>,
    parameters: &Bound<'py, PyTuple>,
) -> PyResult<Named<'py>> {
    let (py, mut named) = (function.py(), Vec::new());
    if let Ok(values) = function.getattr(intern!(py, "__defaults__"))?.cast::<PyTuple>() {
        named.extend(parameters.iter().rev().zip(values.iter().rev()));
    }
    if let Ok(values) = function.getattr(intern!(py, "__kwdefaults__"))?.cast::<PyDict>() {
        named.extend(values);
    }
    Ok(named)
}

impl<'py> Walk<'py> {
    pub(super) fn refer_to(&mut self, definition: &Any<'py>) {
        let number = *self.numbers.entry(definition.as_ptr() as usize).or_insert_with(|| {
            self.definitions.push(definition.clone());
            self.definitions.len()
        });
        self.field(b'd', &number.to_le_bytes());
    }

    pub(super) fn describe_definitions(&mut self) -> PyResult<()> {
        let (mut done, mut modules) = (0, Vec::new());
        while done < self.definitions.len() {
            while let Some(definition) = self.definitions.get(done).cloned() {
                done += 1;
                self.field(b'D', &[]);
                if definition.is_exact_instance_of::<PyFunction>() {
                    self.function(&definition)?;
                } else if let Ok(module) = definition.cast::<PyModule>() {
                    let is_installed = self.package(&module.dict())?;
                    modules.extend((!is_installed).then(|| module.dict()));
                } else {
                    for (what, name, value) in helper!(self.py, "members")
                        .call1((definition,))?
                        .extract::<Vec<(bool, Any<'py>, Any<'py>)>>()?
                    {
                        self.part(
                            if what { "package" } else { "member" },
                            &name,
                            &value,
                            Mode::Lenient,
                        )?;
                    }
                }
            }
            // A module may be handed from one function to another, so any of them may read it.
            for module in &modules {
                for name in self.attributes.clone().iter().flatten() {
                    self.global(module, &name)?;
                }
            }
        }
        Ok(())
    }

    /// Adds the version of the module whose globals these are, if it is installed.
    fn package(&mut self, globals: &Bound<'py, PyDict>) -> PyResult<bool> {
        let Some(name) = globals.get_item(intern!(self.py, "__name__"))? else { return Ok(false) };
        let version = helper!(self.py, "version_of").call1((&name,))?;
        if !version.is_none() {
            self.part("package", &name, &version, Mode::Exact)?;
        }
        Ok(!version.is_none())
    }

    fn global(&mut self, globals: &Bound<'py, PyDict>, name: &Any<'py>) -> PyResult<()> {
        let Some(value) = globals.get_item(name)? else { return Ok(()) };
        let is_new = self.globals.insert((globals.as_ptr() as usize, name.as_ptr() as usize));
        if is_new { self.part("global", name, &value, Mode::Exact) } else { Ok(()) }
    }

    fn function(&mut self, function: &Any<'py>) -> PyResult<()> {
        let (py, plan) = (self.py, Plan::of(function)?);
        let globals = function.getattr(intern!(py, "__globals__"))?.cast_into::<PyDict>()?;
        let (name, is_installed) =
            (function.getattr(intern!(py, "__qualname__"))?, self.package(&globals)?);
        self.part("code", &name, &plan.digest, Mode::Exact)?;
        // A library's closure matters only if it was made for the user, as a decorator's is.
        if is_installed && helper!(py, "is_published").call1((function,))?.is_truthy()? {
            return Ok(());
        }
        let mode = if is_installed { Mode::Lenient } else { Mode::Exact };
        for (name, value) in defaults(function, &plan.parameters)? {
            if !(function.is(&self.root) && self.ignored.0.contains(&name)?) {
                self.part(
                    "default",
                    &name,
                    &value,
                    if is_installed { mode } else { Mode::Naming },
                )?;
            }
        }
        if !plan.free.is_empty() {
            for (name, cell) in plan
                .free
                .iter()
                .zip(function.getattr(intern!(py, "__closure__"))?.cast::<PyTuple>()?)
            {
                // A cell is empty until its variable is assigned.
                // `functools.singledispatch` remembers earlier calls in one.
                if let Ok(value) = cell.getattr(intern!(py, "cell_contents"))
                    && !(is_installed && name.eq("dispatch_cache")?)
                {
                    self.part("variable", &name, &value, mode)?;
                }
            }
        }
        if is_installed {
            return Ok(());
        }
        for (name, value) in
            Vec::from_iter(function.getattr(intern!(py, "__dict__"))?.cast::<PyDict>()?)
        {
            self.part("member", &name, &value, Mode::Lenient)?;
        }
        plan.globals.iter().try_for_each(|name| self.global(&globals, &name))?;
        for import in &plan.imports {
            let found = helper!(py, "imported").call1((&import, &globals))?;
            self.part("import", &import.get_item(0)?, &found, Mode::Exact)?;
        }
        self.attributes.push(plan.attributes);
        Ok(())
    }
}
