"""Hits, results and errors. Misses are counted by the cache, so no test needs a counter."""

import collections
import dataclasses
import enum
import functools
import pickle
import shutil
import sqlite3
import threading

import numpy as np
import pytest
import scipy.sparse
import torch

import emberkv


@dataclasses.dataclass
class Settings:
    rate: float
    tags: set


Pair = collections.namedtuple("Pair", "left right")
Colour = enum.Enum("Colour", "RED BLUE")


def ring():
    first = {"name": "a"}
    first["next"] = [{"back": first}]
    return first


def misses(cache):
    return cache.stats()["misses"]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}),
        ({8, 0}, {0, 8}),
        (np.arange(6.0).reshape(2, 3), np.asfortranarray(np.arange(6.0).reshape(2, 3))),
        (np.arange(10)[::2], np.arange(0, 10, 2)),
        ([[1]] * 2, [[1], [1]]),
        (Settings(0.5, {"x", "y"}), Settings(0.5, {"y", "x"})),
        (np.array(["a", None], object), np.array(["a", None], object)),
        (ring(), ring()),
        (torch.ones(2, 3).T, torch.ones(3, 2)),
        (scipy.sparse.eye_array(3).tocsr(), scipy.sparse.csr_array(np.eye(3))),
        (functools.partial(max, 1), functools.partial(max, 1)),
        (10**5000, 10**5000 + 0),
    ],
    ids=lambda value: type(value).__name__,
)
def test_equal_arguments_hit(cache, first, second):
    function = cache.memoize(lambda value: 0)
    function(first), function(second)
    assert misses(cache) == 1


def test_different_arguments_miss(cache):
    values = [1, 1.0, True, "1", b"1", None, (1,), [1], {1}, frozenset({1}), {1: None}, 2**64]
    values += [0.0, -0.0, ("a", "b"), ("ab",), ((), ()), (((),),), Pair(1, 2), (1, 2), *Colour]
    values += [np.zeros(2, kind) for kind in ("f8", "i8", ">f8", "M8[s]", "M8[ms]", "U2", "O")]
    values += [np.zeros((2, 1)), np.float64(1), np.float32(1), np.array(1.0), "\ud800", "\ud801"]
    values += [collections.OrderedDict(a=1, b=2), collections.OrderedDict(b=2, a=1), np.sin, np.cos]
    values += [np.ma.array([1], mask=[masked]) for masked in (False, True)]
    values += [lambda: 1, lambda: 2, torch.zeros(1), torch.zeros(1).int(), "a".upper, "b".upper]
    function = cache.memoize(lambda value: 0)
    for count, value in enumerate(values, 1):
        function(value)
        assert misses(cache) == count, value


def test_it_does_not_matter_how_an_argument_is_passed(cache):
    @cache.memoize(ignore=["verbose"])
    def add(a, b=2, *more, verbose=False, **named):
        return a + b + sum(more) + sum(named.values())

    assert {add(1), add(1, 2), add(b=2, a=1), add(1, verbose=threading.Thread())} == {3}
    assert misses(cache) == 1
    assert [add(1, 2, 3), add(1, x=1, y=5), add(1, y=5, x=1), add(2, 1)] == [6, 9, 9, 3]
    assert misses(cache) == 4


def test_a_result_has_its_exact_type_and_is_the_callers_own(cache):
    @cache.memoize
    def make():
        return Pair(np.ones((300, 300), np.float32, order="F"), [Colour.RED, np.int8(1)])

    for _ in range(3):
        result = make()
        assert type(result) is Pair
        assert (result.left.dtype, result.left.flags.f_contiguous) == (np.float32, True)
        assert (result.left.sum(), list(map(type, result.right))) == (90_000, [Colour, np.int8])
        result.left[:] = 7
        result.right.clear()
    assert misses(cache) == 1


def test_an_exception_is_never_cached(cache):
    function = cache.memoize(lambda: 1 / 0)
    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            function()
    assert (misses(cache), cache.stats()["disk_bytes"]) == (2, 0)


def test_what_cannot_be_keyed_or_kept_is_named(cache):
    with pytest.raises(TypeError, match="argument rows cannot"):
        cache.memoize(lambda rows: 0)(rows=[(n for n in [1])])
    database = sqlite3.connect(":memory:")
    with pytest.raises(TypeError, match=r"variable database cannot.*ignore="):
        cache.memoize(lambda: database.execute("select 1").fetchone())()
    database.close()
    with pytest.warns(UserWarning, match="not cached"):
        assert cache.memoize(lambda: lambda: 5)()() == 5
    assert cache.stats()["not_kept"] == 1


def test_a_value_too_large_to_keep_is_returned_and_counted(tmp_path):
    cache = emberkv.Cache(tmp_path / "cache", memory="8MiB", disk="1MiB")
    assert cache.memoize(np.ones)(1_000_000).sum() == 1_000_000
    assert (cache.stats()["not_kept"], cache.stats()["disk_bytes"]) == (1, 0)


def test_a_damaged_entry_is_computed_again(cache):
    function = cache.memoize(lambda: "the answer")
    function()
    cache.close()
    (entry,) = (cache.path / "values").iterdir()
    entry.write_bytes(entry.read_bytes().replace(b"the answer", b"the danger"))
    assert function() == "the answer"
    assert (cache.stats()["damaged"], misses(cache)) == (1, 1)


def test_clearing_and_refreshing_reach_other_handles(cache):
    def draw(seed):
        return np.random.default_rng().random()

    other = emberkv.Cache(cache.path)
    here, there, kept = cache.memoize(draw), other.memoize(draw), cache.memoize(lambda: draw(0))
    first, lasting = here(1), kept()
    assert there(1) == first != here.refresh(1) == there(1)
    second = there(1)
    here.clear()
    assert (there(1) != second, kept()) == (True, lasting)
    other.clear()
    assert (renewed := kept()) != lasting
    shutil.rmtree(cache.path)
    assert kept() != renewed


def test_explain_names_what_differs(cache):
    scale = 2
    function = cache.memoize(lambda x, y: x * scale)
    assert "no call" in function.explain(1, 1)
    function(1, 1), function(5, 5)
    assert function.explain(1, 1).startswith("hit")
    scale = 3
    assert function.explain(1, 2).endswith("in argument y, variable scale")


def test_a_directory_is_private_or_refused(cache, tmp_path):
    assert cache.path.stat().st_mode & 0o077 == 0
    (tmp_path / "open").mkdir()
    (tmp_path / "open").chmod(0o777)
    with pytest.raises(ValueError, match="others can write"):
        emberkv.Cache(tmp_path / "open")


def test_a_cache_in_a_store_lasts_and_stays_with_its_owner(tmp_path):
    for expected in (1, 0):
        with emberkv.open(tmp_path / "store") as store:
            cache = store.cache("results")
            assert cache.memoize(np.arange)(100_000)[-1] == 99_999
            assert misses(cache) == expected
            with pytest.raises(TypeError, match="one owner"):
                pickle.dumps(cache)


def test_a_call_that_changes_an_input_is_not_cached_unless_it_returns_it(cache):
    draw = cache.memoize(lambda random: random.random())
    for _ in range(2):
        random = np.random.default_rng(0)
        with pytest.warns(UserWarning, match="changed the argument random"):
            assert [draw(random), draw(random)] == np.random.default_rng(0).random(2).tolist()
    ordered = cache.memoize(lambda values: values.sort() or values)
    assert (ordered([2, 1]), ordered([2, 1]), misses(cache)) == ([1, 2], [1, 2], 5)


def test_a_result_under_autograd_is_not_cached(cache):
    weight = torch.ones(1, requires_grad=True)
    with pytest.warns(UserWarning, match="autograd"):
        assert cache.memoize(lambda x: x * weight)(torch.ones(4, 2)[:1, 0]).grad_fn


def test_ignoring_an_argument_leaves_a_helpers_default_of_that_name(cache):
    def helper(n=2):
        return n

    function = cache.memoize(lambda n=0: helper(), ignore="n")
    assert (function(1), function(5), misses(cache)) == (2, 2, 1)
    helper.__defaults__ = (3,)
    assert function(1) == 3


def test_a_method_is_keyed_by_its_instance(cache):
    @dataclasses.dataclass
    class Scaler:
        factor: int
        scale = cache.memoize(lambda self, x: self.factor * x)

    assert (Scaler(2).scale(3), Scaler(4).scale(3), Scaler(2).scale.refresh(3)) == (6, 12, 6)
    assert Scaler(4).scale.explain(3).startswith("hit")
