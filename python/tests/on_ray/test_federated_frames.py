import itertools

import numpy as np
import pyarrow
import pytest

import emberkv
from emberkv import frame
from emberkv.ray import FederatedFrame, Part


def federate(table, folder, rows, cols, extension="bin"):
    folder.mkdir(exist_ok=True)
    parts = []
    for (top, bottom), (left, right) in itertools.product(*map(itertools.pairwise, (rows, cols))):
        path = folder / f"{top}-{left}.{extension}"
        frame.write(table.slice(top, bottom - top).select(range(left, right)), path)
        parts.append(Part(path, range(top, bottom), range(left, right)))
    return FederatedFrame(parts[::-1])


def messy(seed):
    cells = np.random.default_rng(seed).choice(["1", "2.5", "10", "x", None, "true"], (4, 90))
    return pyarrow.table(list(cells), list("abcd"))


@pytest.mark.parametrize("extension", ["csv", "ijv", "bin"])
@pytest.mark.parametrize("sparse", [False, True])
def test_the_acceptance_case(tmp_path, extension, sparse):
    rows = range(1234)
    table = pyarrow.table(
        [[r % 97 + 0.5 for r in rows], [f"label{r % 15}" for r in rows]], ["C1", "C2"]
    )
    spec = {"ids": True, "dummycode": [2]}
    parts = federate(table, tmp_path, [0, 617, 1234], [0, 1, 2], extension)
    matrix, encoder = parts.encode(spec, sparse=sparse)
    cells = matrix.collect().toarray() if sparse else matrix.collect()
    assert np.array_equal(cells, frame.encode(table, spec)[0])
    assert cells.sum(axis=0)[1:].tolist() == [83] * 4 + [82] * 11
    assert matrix.decode(encoder).collect().to_arrow().to_pydict() == table.to_pydict()


def test_every_step_equals_the_whole_from_files_and_stores(tmp_path):
    random = np.random.default_rng(1)
    numbers = [[None if x < -1 else x for x in column] for column in random.normal(size=(2, 90))]
    table = messy(1).select("ab").append_column("x", [numbers[0]]).append_column("y", [numbers[1]])
    spec = {
        "dummycode": ["a", "y"],
        "recode": ["b"],
        "bin": [
            {"name": name, "method": f"equi-{how}", "numbins": 4}
            for name, how in [("x", "width"), ("y", "height")]
        ],
        "impute": [{"name": "b", "method": "global_mode"}, {"name": "y", "method": "global_mean"}],
        "omit": ["a", "x"],
    }
    with emberkv.open(tmp_path / "store") as store:
        store.frames("f").update(top=table.slice(0, 7), left=table.slice(7).select("a"))
    frame.write(table.slice(7).select("bxy"), tmp_path / "right.parquet")
    parts = FederatedFrame(
        [
            Part(tmp_path / "store", range(7), range(4), "f", "top"),
            Part(tmp_path / "store", range(7, 90), range(1), "f", "left"),
            Part(tmp_path / "right.parquet", range(7, 90), range(1, 4)),
        ]
    )
    (matrix, encoder), (expected, local) = parts.encode(spec), frame.encode(table, spec)
    assert np.array_equal(matrix.collect(), expected) and len(expected) < 90
    assert encoder.metadata.to_arrow() == local.metadata.to_arrow()
    assert np.array_equal(parts.apply(spec, local).collect(), expected)
    written = matrix.decode(encoder).write(tmp_path / "decoded")
    assert FederatedFrame(written).collect().to_arrow() == local.decode(expected)


def test_comparing_and_cleaning_equal_the_local_result(tmp_path):
    left = federate(messy(1), tmp_path / "left", [0, 40, 90], [0, 1, 4])
    right = federate(messy(2), tmp_path / "right", [0, 9, 65, 90], [0, 3, 4])
    for comparison in ["eq", "ne", "lt", "le", "gt", "ge"]:
        found = left.compare(comparison, right).collect().to_arrow()
        assert found == frame.compare(comparison, messy(1), messy(2))
    schema = ["INT32", "FP64", "BOOLEAN", "STRING"]
    assert left.drop_invalid(schema).collect().to_arrow() == frame.drop_invalid(messy(1), schema)
    with pytest.raises(emberkv.BadInputError, match="3 types"):
        left.drop_invalid(schema[:3])
    with pytest.raises(emberkv.BadInputError, match="comparison"):
        left.compare("like", right)


def test_parts_that_do_not_tile_a_frame_are_named(tmp_path):
    path, other = tmp_path / "a.bin", tmp_path / "b.bin"
    frame.write(messy(1), path)
    frame.write(messy(1).rename_columns(list("badc")), other)

    def encode(*places):
        FederatedFrame(
            [Part(path, range(90), range(4)), *(Part(other, *at) for at in places)]
        ).encode({})

    for place, message in [
        ((range(89, 179), range(4)), r"a\.bin and .*b\.bin overlap in rows range\(89, 90\)"),
        ((range(91, 181), range(4)), r"no part has rows range\(90, 91\)"),
        ((range(90, 180), range(1, 4)), r"of columns range\(0, 1\)"),
        ((range(90, 100), range(4)), "has 90 × 4 cells, and its ranges have 10 × 4"),
        ((range(90, 180), range(4)), "the first rows have"),
    ]:
        with pytest.raises(emberkv.BadInputError, match=message):
            encode(place)
    with pytest.raises(emberkv.NotFoundError, match="absent"):
        FederatedFrame([Part(tmp_path / "absent", range(1), range(1))])
    mixed = FederatedFrame([Part(path, range(90), range(4)), Part(other, range(90, 180), range(4))])
    for call in [
        mixed.collect,
        lambda: mixed.compare("eq", mixed),
        lambda: mixed.drop_invalid(["STRING"] * 4),
    ]:
        with pytest.raises(emberkv.BadInputError, match="the first rows have"):
            call()
