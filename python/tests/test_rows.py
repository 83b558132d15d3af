import numpy as np
import pytest
from support import rows_of

import emberkv


@pytest.fixture
def table(store):
    return store.embedding("t", dim=2, optimizer="sgd", lr=1, init_std=0)


def test_any_layout_of_array_works(table):
    keys, gradients = np.arange(6)[::2], np.arange(6, dtype=np.float32).reshape(2, 3).T
    keys.flags.writeable = gradients.flags.writeable = False
    table.push(keys, gradients)
    out = np.zeros((2, 3), np.float32).T
    assert table.pull([0, 2, 4], out=out) is out
    np.testing.assert_array_equal(out, -gradients)
    assert table.pull([]).shape == (0, 2)
    table.push([], [])


def test_a_negative_key_is_the_unsigned_one(table):
    table.push([-1, 2**63], [[1, 1], [2, 2]])
    assert rows_of(table).keys() == {2**64 - 1, 2**63}
    assert table.pull(np.array([-(2**63)]))[0, 0] == -2


@pytest.mark.parametrize(
    ("keys", "gradients", "error", "message"),
    [
        (np.ones(1), [[1, 1]], TypeError, "keys must be uint64 or int64, not float64"),
        ([[1]], [[1, 1]], ValueError, r"keys must have shape \(n,\)"),
        ([2**64], [[1, 1]], ValueError, "64 bits"),
        ([1], np.ones((1, 2)), TypeError, "gradients must be float32, not float64"),
        ([1], [[1, 1, 1]], ValueError, r"gradients must have shape \(1, 2\)"),
        ([1, 77], [[1, 1], [1, np.nan]], ValueError, "77"),
    ],
)
def test_a_bad_push_is_named_and_changes_nothing(table, keys, gradients, error, message):
    with pytest.raises(error, match=message):
        table.push(keys, gradients)
    assert len(table) == 0


def test_a_mark_must_rise(table):
    table.push([1], [[1, 1]], mark=5)
    with pytest.raises(ValueError, match="mark"):
        table.push([1], [[1, 1]], mark=5)
    assert (table.mark, table.pull([1]).tolist()) == (5, [[-1, -1]])


def test_merging_adds_up_repeats_in_order_of_first_appearance(table):
    keys, sums = table.merge_repeats([9, 3, 9], [[1, 2], [3, 4], [5, 6]])
    assert (keys.tolist(), sums.tolist()) == ([9, 3], [[6, 8], [3, 4]])
    table.push([9, 3, 9], [[1, 2], [3, 4], [5, 6]], merge=True, lr=0.5)
    assert table.get_rows([9])[0].tolist() == [-3, -4, 1, 0]


def test_a_missing_key_reads_as_its_starting_vector(store):
    table = store.embedding("t", dim=64, init_std=0.5)
    start = table.pull(range(1000))
    assert len(table) == 0
    assert abs(start.mean()) < 0.01
    assert abs(start.std() - 0.5) < 0.01
    table.push(range(1000), np.zeros_like(start))
    np.testing.assert_array_equal(table.pull(range(1000)), start)


def test_a_shrink_drops_only_what_it_is_asked_to(table):
    table.set_day("2027-01-01")
    table.push([1, 2], [[1, 1]] * 2)
    table.set_day("2027-01-04")
    table.push([2, 3], [[1, 1]] * 2)
    assert table.compact(shrink=True).dropped == 0
    table.alter(delete_after_unseen_days=2)
    assert table.survey()["would_drop"] == 1
    assert (table.compact(shrink=True).dropped, 1 in table) == (1, False)
    table.alter(delete_below_count=2)
    table.compact(shrink=True)
    assert list(rows_of(table)) == [2]


def test_training_goes_on_alike_from_a_checkpoint(store, tmp_path):
    first, second = (store.embedding(name, dim=3, optimizer="adam") for name in "ab")
    gradients = np.random.default_rng(0).standard_normal((3, 50, 3), np.float32)
    first.push(range(50), gradients[0])
    first.push(range(50), gradients[1])
    first.compact(save="checkpoint", to=tmp_path / "save")
    assert second.import_from(tmp_path / "save").rows == 50
    for table in (first, second):
        table.push(range(25, 75), gradients[2])
    assert rows_of(first) == rows_of(second)


@pytest.mark.parametrize("format", ["parquet", "safetensors"])
def test_weights_survive_an_export(store, table, tmp_path, format):
    table.set_rows([5, 6], np.array([[1, 2], [3, 4]], np.float32))
    assert table.export_to(tmp_path / f"rows.{format}").exported == 2
    copy = store.embedding("copy", dim=2)
    copy.import_from(tmp_path / f"rows.{format}")
    assert copy.pull([6, 5]).tolist() == [[3, 4], [1, 2]]


def test_keys_never_change():
    # XXH3-64 of no bytes, from its specification.
    assert emberkv.keys([""], field=2)[0] == (0x2D06800538D394C2 + 2 * 0x9E3779B97F4A7C15) % 2**64
    assert emberkv.keys([7, -1]).tolist() == emberkv.keys([b"\7" + bytes(7), b"\xff" * 8]).tolist()
    assert len(set(emberkv.keys(np.full((1, 3), 7), field=range(3))[0])) == 3


def test_a_log_reads_as_the_trainer_reads_it(store, tmp_path):
    (tmp_path / "log").write_text("1\ta\tb\n0\ta\tc\n1\td\tb\n")
    keys, clicks = zip(*emberkv.read_clicks(tmp_path / "log", batch=2), strict=True)
    assert [batch.tolist() for batch in clicks] == [[1, 0], [1]]
    table = store.ctr("t")
    assert table.train(tmp_path / "log").examples == 3
    assert set(np.concatenate(keys).flat) <= rows_of(table).keys()
