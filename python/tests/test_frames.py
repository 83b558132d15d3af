import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

from emberkv import frame
from emberkv.sklearn import FrameEncoder

COLUMNS = {
    "city": ["Oslo", None, "Lima", "Oslo"],
    "age": [20, 40, None, 30],
    "pay": [0.5, 1, 2, 3.0],
}
SPEC = {"dummycode": ["city"], "impute": [{"name": "age", "method": "global_mean"}]}
ENCODED = [[1, 0, 20, 0.5], [0, 0, 40, 1], [0, 1, 30, 2], [1, 0, 30, 3]]
LIBRARIES = [pd.DataFrame, pl.DataFrame, lambda data: pa.table(data)]


def columns(data):
    return frame.Frame(data).to_arrow().to_pydict()


@pytest.mark.parametrize("make", LIBRARIES)
def test_each_library_goes_in_and_comes_back(make):
    data = make(COLUMNS)
    matrix, encoder = frame.encode(data, SPEC)
    assert_array_equal(matrix, ENCODED)
    assert_array_equal(frame.apply(data, SPEC, encoder.metadata, sparse=True).toarray(), ENCODED)
    results = (
        encoder.decode(matrix),
        frame.compare("<=", data, data),
        frame.drop_invalid(data, ["STRING"] * 2 + ["INT32"]),
    )
    assert {type(result) for result in results} == {type(data)}
    assert columns(results[0]) == COLUMNS | {"age": [20, 40, 30, 30]}
    assert columns(results[1]) == {name: [True] * 4 for name in ("C1", "C2", "C3")}
    assert columns(results[2]) == COLUMNS | {"pay": [None, 1, 2, 3]}


def test_an_index_and_categories_are_not_columns():
    data = pd.DataFrame(COLUMNS, index=[9, 7, 5, 3]).astype({"city": "category", "age": "Int8"})
    assert_array_equal(frame.encode(data, SPEC)[0], ENCODED)
    assert frame.detect_schema(data) == ["STRING", "INT32·n", "FP32"]
    assert list(frame.compare("eq", data, data).index) == [9, 7, 5, 3]
    with pytest.raises(ValueError, match="column `mixed`"):
        frame.encode(pd.DataFrame({"mixed": [1, "a"]}), {})


def test_files_and_metadata_go_both_ways(tmp_path):
    pd.DataFrame(COLUMNS).to_csv(tmp_path / "in.csv", index=False, sep=";", decimal=",")
    matrix, encoder = frame.encode(tmp_path / "in.csv", SPEC)
    assert_array_equal(matrix, ENCODED)
    for name in ("meta.csv", "meta.parquet"):
        frame.write(encoder.metadata, tmp_path / name)
        assert_array_equal(frame.apply(tmp_path / "in.csv", SPEC, tmp_path / name), ENCODED)
        assert columns(frame.decode(matrix, SPEC, tmp_path / name))["city"] == COLUMNS["city"]
    pl.DataFrame(COLUMNS).write_parquet(tmp_path / "in.parquet")
    frame.write(frame.read(tmp_path / "in.parquet"), tmp_path / "out.arrow")
    assert pl.read_ipc(tmp_path / "out.arrow").to_dict(as_series=False) == COLUMNS


@pytest.mark.parametrize("compression", [None, "lz4"])
@pytest.mark.parametrize("kind", [pa.string(), pa.dictionary(pa.int32(), pa.string())])
@pytest.mark.parametrize("rows", [0, 3, 400_000])
def test_an_arrow_file_of_many_batches_reads_whole(tmp_path, rows, kind, compression):
    numbers = np.random.default_rng(0).integers(2**60, size=rows)
    texts = pa.array(numbers.astype(str), pa.string())
    kinds = pa.array((numbers % 3).astype(str), pa.string())
    table = pa.table({"n": numbers, "kind": kinds.cast(kind), "text": texts})
    options = pa.ipc.IpcWriteOptions(compression=compression)
    with pa.ipc.new_file(tmp_path / "in.arrow", table.schema, options=options) as writer:
        writer.write_table(table, max_chunksize=70_000)
    assert columns(frame.read(tmp_path / "in.arrow")) == table.to_pydict()
    whole = (tmp_path / "in.arrow").read_bytes()
    for damaged in [whole[:8], whole[:-1], whole[:8] + whole[-20:]]:
        (tmp_path / "in.arrow").write_bytes(damaged)
        with pytest.raises(ValueError, match=r"in\.arrow"):
            frame.read(tmp_path / "in.arrow")


def test_the_transformer_fits_in_a_pipeline_and_pickles():
    data, target = pd.DataFrame(COLUMNS), [1, 2, 3, 4]
    model = make_pipeline(FrameEncoder(SPEC), Ridge()).fit(data, target)
    copy = pickle.loads(pickle.dumps(model))
    assert_array_equal(copy.predict(data[["pay", "age", "city"]]), model.predict(data))
    assert list(copy[0].get_feature_names_out()) == ["city_Oslo", "city_Lima", "age", "pay"]
    with pytest.raises(ValueError, match="omit"):
        FrameEncoder({"omit": ["age"]}).fit(data)


def test_an_encoding_in_a_cache_is_traced(cache):
    for _ in range(2):
        x, _ = frame.encode(pl.DataFrame(COLUMNS), SPEC, cache=cache)
        assert_array_equal(x.T @ x, np.array(ENCODED).T @ ENCODED)
    assert cache.stats()["misses"] == 1 + 3 * 2 + 1


def test_a_table_holds_frames(store):
    store.frames("t")["people"] = pl.DataFrame(COLUMNS)
    assert columns(store.frames("t").read("people", slice(2, None), slice(1))) == {
        "city": ["Lima", "Oslo"]
    }


def rich():
    return pd.DataFrame(
        {
            "x": np.arange(4.0),
            "y": np.arange(4.0),
            "text": ["a", None, "c", "d"],
            "kind": pd.Categorical(list("abab"), list("ba")),
            "count": pd.array([1, None, 3, 4], "Int16"),
            "when": pd.date_range("2027", periods=4, tz="Europe/Oslo"),
        },
        index=pd.Index([4, 3, 2, 1], name="id"),
    )


def test_memoize_keys_frames_by_content_and_gives_them_back_whole(cache):
    same = cache.memoize(lambda data: data)
    table, polars = pa.table(COLUMNS), pl.from_pandas(rich())
    for first, second in [
        (rich(), pd.concat([rich()[:1], rich()[1:]])),
        (polars, pl.concat([polars[:3], polars[3:]], rechunk=False)),
        (table[1:], pa.concat_tables([table[1:2], table[2:]])),
    ]:
        same(first)
        assert same(second).equals(first)
    assert cache.stats()["misses"] == 3
    pd.testing.assert_frame_equal(same(rich()), rich())


def test_memoize_tells_frames_apart(cache):
    data, function = rich(), cache.memoize(lambda data: 0)
    variants = [
        data,
        data.reset_index(drop=True),
        data.rename_axis("other"),
        data.rename(columns={"x": "z"}),
        data.astype({"count": "Int32"}),
        data.assign(count=data["count"].fillna(0)),
        data.assign(text=data.text.fillna("")),
        data.assign(kind=data.kind.cat.reorder_categories(list("ab"))),
        data.assign(when=data.when.dt.tz_convert("UTC")),
        *(pl.Series(["a"], dtype=pl.Enum(order)) for order in (["a", "b"], ["b", "a"])),
        *(pl.DataFrame({"v": cells}) for cells in (["a", "bc"], ["ab", "c"], [[1], []], [[], [1]])),
    ]
    for count, variant in enumerate(variants, 1):
        function(variant)
        assert cache.stats()["misses"] == count
    with pytest.raises(TypeError, match="collect it first"):
        function(pl.LazyFrame(COLUMNS))


def test_apply_keeps_the_order_of_columns_that_was_learnt():
    data, spec = pd.DataFrame({"a": ["x", "y"], "b": [5, 6]}), {"recode": ["a"]}
    matrix, encoder = frame.encode(data, spec)
    assert_array_equal(frame.apply(data[["b", "a"]], spec, encoder), matrix)


@pytest.mark.parametrize("spec", [{"recode": ["z"]}, {"hash": ["z"], "K": 97}])
def test_integers_that_pandas_made_floats_keep_their_codes(spec):
    whole, gappy = pd.DataFrame({"z": [1, 2, 3]}), pd.DataFrame({"z": [1, 2, None]})
    for first, second in [(whole, gappy), (gappy, whole)]:
        matrix, encoder = frame.encode(first, spec)
        assert_array_equal(encoder.apply(second)[:2], matrix[:2])


def test_periods_intervals_sparse_and_null_columns_are_read():
    data = pd.DataFrame(
        {
            "month": pd.PeriodIndex(["2020-01", None], freq="M"),
            "band": pd.cut([1, 9], [0, 5, 10]),
            "few": pd.arrays.SparseArray([0, 3]),
        }
    )
    assert frame.Frame(data).to_arrow().to_pydict() == {
        "month": ["2020-01", None],
        "band": ["(0, 5]", "(5, 10]"],
        "few": [0, 3],
    }
    assert frame.Frame(pl.DataFrame({"a": [None, None]})).shape == (2, 1)


class Priced(pd.Series):
    _metadata = ["_name", "currency"]  # noqa: RUF012


def test_memoize_sees_what_is_not_in_the_cells(cache):
    def days(holiday):
        step = pd.offsets.CustomBusinessDay(holidays=[holiday])
        return pd.date_range("2020-01-01", periods=2, freq=step)

    def priced(currency):
        series = Priced([1.0])
        series.currency = currency
        return series

    describe = cache.memoize(lambda x: (len(x), getattr(x, "currency", 0), x.shape))
    holidays = cache.memoize(lambda index: str(index.freq.holidays[0]))
    assert [holidays(days(day)) for day in ("2020-05-01", "2020-06-01")] == [
        "2020-05-01",
        "2020-06-01",
    ]
    assert [describe(priced(name))[1] for name in ("EUR", "NOK")] == ["EUR", "NOK"]
    assert [describe(pl.DataFrame({"a": [None] * rows}))[0] for rows in (1, 2)] == [1, 2]
