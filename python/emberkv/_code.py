"""What a key needs to know of code: the names that it uses, and whether it is the user's own."""

import dis
import functools
import hashlib
import importlib
import importlib.util
import os
import site
import sys
import sysconfig
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple, TypeAlias

Import: TypeAlias = tuple[str, tuple[str, ...]]

_PYTHON = f"{sys.implementation.name} {sys.version.split()[0]}"
_LIBRARIES = tuple(
    os.path.join(os.path.realpath(folder), "")
    for folder in [sysconfig.get_path("stdlib"), *site.getsitepackages()]
)
# What Python keeps in a class for its own use, some of it only after a first pickle or lookup.
_BOOKKEEPING = {
    "__annotate_func__",
    "__annotations_cache__",
    "__dataclass_fields__",
    "__dataclass_params__",
    "__dict__",
    "__doc__",
    "__firstlineno__",
    "__module__",
    "__slotnames__",
    "__weakref__",
    "_abc_impl",
}


class Plan(NamedTuple):
    digest: bytes
    parameters: tuple[str, ...]
    free: tuple[str, ...]
    globals: tuple[str, ...]
    attributes: tuple[str, ...]
    imports: tuple[Import, ...]
    code: CodeType


# By the id of the code, which each plan keeps alive.
PLANS: dict[int, Plan] = {}


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _spelled(constant: object) -> object:
    """A constant without what differs between runs, or between places in a file."""
    if isinstance(constant, CodeType):
        c = constant
        names = c.co_name, c.co_names, c.co_varnames, c.co_freevars, c.co_cellvars
        counts = c.co_flags, c.co_argcount, c.co_posonlyargcount, c.co_kwonlyargcount
        return [c.co_code, c.co_exceptiontable, names, counts, _spelled(c.co_consts)]
    if isinstance(constant, frozenset):
        return {"set": sorted(repr(_spelled(member)) for member in constant)}
    if isinstance(constant, tuple):
        return tuple(map(_spelled, constant))
    return {"int": hex(constant)} if type(constant) is int else constant


def plan(code: CodeType) -> Plan:
    globals: set[str] = set()
    attributes: set[str] = set()
    imports: set[Import] = set()
    for each in _nested(code):
        steps = [step for step in dis.get_instructions(each) if step.opname != "EXTENDED_ARG"]
        for at, step in enumerate(steps):
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"):
                globals.add(step.argval)
            elif step.opname == "IMPORT_NAME":
                level, names = steps[at - 2].argval, steps[at - 1].argval
                imports.add(("." * level + step.argval, names or ()))
            elif isinstance(step.argval, str) and step.opcode in (*dis.hasname, *dis.hasconst):
                attributes.add(sys.intern(step.argval))
    # Where a module is differs between the processes of a pool.
    globals -= {"__name__"}
    attributes -= {"__builtins__", "__dict__", "__loader__", "__spec__"}
    if len(PLANS) > 10_000:
        PLANS.clear()
    PLANS[id(code)] = found = Plan(
        hashlib.blake2b(ascii([_PYTHON, _spelled(code)]).encode(), digest_size=16).digest(),
        code.co_varnames[: code.co_argcount],
        code.co_freevars,
        tuple(sorted(globals)),
        tuple(sorted(attributes)),
        tuple(sorted(imports)),
        code,
    )
    return found


@functools.cache
def version_of(module: str) -> str | None:
    """What changes when the module is upgraded, or None if it is the user's own source."""
    top = module.partition(".")[0]
    if top in ("__main__", "__mp_main__"):
        return None
    try:
        spec = importlib.util.find_spec(module if module in sys.modules else top)
    except ValueError:
        return None
    if spec is None:
        return _PYTHON if top in sys.stdlib_module_names else None
    if spec.origin in ("built-in", "frozen"):
        return _PYTHON
    place = os.path.realpath(spec.origin or next(iter(spec.submodule_search_locations or []), "."))
    is_installed = place.startswith(_LIBRARIES) or {"site-packages", "dist-packages"} & {
        *place.split(os.sep)
    }
    if not (is_installed or top == "emberkv" or place.endswith(".so")):
        return None
    # Installing any other version rewrites the file. Reading the packages' metadata takes longer
    # than many a memoized function.
    file = os.stat(place) if os.path.exists(place) else None
    return f"{file.st_size} {file.st_mtime_ns}" if file else _PYTHON


def is_published(definition: Any) -> bool:
    """Whether it is what an installed module has under its name."""
    module = str(definition.__module__)
    found = sys.modules.get(module)
    for name in definition.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is definition and version_of(module) is not None


def members(cls: type) -> list[tuple[bool, str, object]]:
    """For each thing that makes a class what it is: whether that is a package, its name and value."""
    name = cls.__qualname__
    is_native = not cls.__flags__ & 1 << 9  # Py_TPFLAGS_HEAPTYPE
    if is_native or is_published(cls):
        return [(True, f"{cls.__module__}.{name}", version_of(cls.__module__))]
    own = [
        (False, f"{name}.{member}", value)
        for member, value in sorted(vars(cls).items())
        if member not in _BOOKKEEPING and (member != "__annotations__" or value)
    ]
    return [(False, name, (type(cls), cls.__bases__)), *own]


def imported(statement: Import, globals: dict[str, Any]) -> object:
    """What an import inside a function stands for. Only the user's own modules are really imported."""
    module, names = statement
    try:
        module = importlib.util.resolve_name(module, globals.get("__package__"))
        top = module.partition(".")[0]
        if version := version_of(top):
            return version
        return __import__(module, fromlist=names), sys.modules[top]
    except ImportError:
        return None
