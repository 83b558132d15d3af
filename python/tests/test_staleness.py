"""Cells of a notebook, run one after another. A memoized function must follow each change."""

import sys

import pytest

CHANGES = {
    "code": ("def f(): return 1", "def f(): return 2"),
    "global": ("K = 1\ndef f(): return K", "K = 2"),
    "global changed in place": ("K = np.ones(9)\ndef f(): return K[8]", "K[8] = 2"),
    "order of a global": ("K = {1: 0, 2: 0}\ndef f(): return [*K][0]", "K = {2: 0, 1: 0}"),
    "global in a comprehension": ("K = 1\ndef f(): return sum(K for _ in [0])", "K = 2"),
    "builtin shadowed": ("def f(): return len([0])", "len = lambda _: 2"),
    "default": ("def f(k=1): return k", "f.__wrapped__.__defaults__ = (2,)"),
    "helper": ("def g(): return 1\ndef f(): return g()", "def g(): return 2"),
    "helper's default": ("def g(*, k=1): return k\ndef f(): return g()", "def g(*, k=2): return k"),
    "helper in a dict": ("K = 1\nG = {0: lambda: K}\ndef f(): return G[0]()", "K = 2"),
    "closure": ("def m(k): return lambda: k\ng = m(1)\ndef f(): return g()", "g = m(2)"),
    "recursion": ("K = 1\ndef f(n=2): return f(n - 1) if n else K", "K = 2"),
    "memoized helper": ("K = 1\ng = cache.memoize(lambda: K)\ndef f(): return g()", "K = 2"),
    "decorated helper": (
        "K = 1\n@contextlib.contextmanager\ndef g(): yield K\ndef f(): return g().__enter__()",
        "K = 2",
    ),
    "cached helper": (
        "@functools.cache\ndef g(): return 1\ndef f(): return g()",
        "@functools.cache\ndef g(): return 2",
    ),
    "method of a base": (
        "class A:\n def m(s): return 1\nclass B(A): pass\ndef f(): return B().m()",
        "A.m = lambda s: 2",
    ),
    "property": (
        "K = 1\nclass A:\n p = property(lambda s: K)\na = A()\ndef f(): return a.p",
        "K = 2",
    ),
    "attribute": ("class A: pass\na = A()\na.k = 1\ndef f(): return a.k", "a.k = 2"),
    "dataclass": (
        "@dataclasses.dataclass\nclass A:\n k: int = 1\ndef f(): return A().k",
        "@dataclasses.dataclass\nclass A:\n k: int = 2",
    ),
    "own module": ("import own\ndef f(): return own.g()", "own.K = 2"),
    "own module handed on": (
        "import own\ndef g(m): return m.K\ndef f(): return g(own)",
        "own.K = 2",
    ),
    "own module imported inside": (
        "def f():\n from own import K\n return K",
        "import own\nown.K = 2",
    ),
    "file": ("P.write_text('1')\ndef f(p=P): return int(p.read_text())", "P.write_text('2')"),
    "file of a memoized helper": (
        "P.write_text('1')\ng = cache.memoize(lambda: P.read_text(), depends_on=P)\ndef f(): return int(g())",
        "P.write_text('2')",
    ),
    "file as a helper's default": (
        "P.write_text('1')\ndef g(p=P): return int(p.read_text())\ndef f(): return g()",
        "P.write_text('2')",
    ),
    "dispatching helper": (
        "K = 1\ng = functools.singledispatch(lambda _: K)\ndef f(): return g(0)",
        "K = 2",
    ),
    "file in a folder": (
        "P.mkdir()\n(P / 'a').touch()\ndef f(p=[str(P)]): return len(os.listdir(p[0]))",
        "(P / 'b').touch()",
    ),
}


@pytest.fixture
def run(cache, tmp_path, monkeypatch):
    (tmp_path / "own.py").write_text("K = 1\ndef g(): return K")
    monkeypatch.syspath_prepend(tmp_path)
    notebook = {"__name__": "__main__", "cache": cache, "P": tmp_path / "data"}

    def run(cell):
        exec(cell.replace("def f(", "@cache.memoize\ndef f("), notebook)  # noqa: S102
        return notebook

    run("import contextlib, dataclasses, functools, os, numpy as np")
    yield run
    sys.modules.pop("own", None)


@pytest.mark.parametrize(("before", "after"), CHANGES.values(), ids=CHANGES)
def test_a_change_is_followed(cache, run, before, after):
    assert run(before)["f"]() == 1
    misses = cache.stats()["misses"]
    assert (run("UNRELATED = 5")["f"](), cache.stats()["misses"]) == (1, misses)
    assert run(after)["f"]() == 2


def test_running_the_same_cell_again_still_hits(cache, run):
    cell = "class A:\n def m(s): return {1, 'a'}\ndef f(): return A().m()"
    run(cell)["f"]()
    run(f"\n\n# Moved down.\n{cell}")["f"]()
    assert cache.stats()["misses"] == 1


def test_version_and_depends_on_cover_the_rest(cache, tmp_path):
    path = tmp_path / "data"

    def read():
        return path.read_text()

    path.write_text("a")
    follows = cache.memoize(read, depends_on=[path])
    assert (cache.memoize(read)(), follows()) == ("a", "a")
    path.write_text("b")
    assert (cache.memoize(read)(), follows(), cache.memoize(read, version=2)()) == ("a", "b", "b")
