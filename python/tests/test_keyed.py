import numpy as np
import pytest


def test_a_table_is_an_ordered_mapping(store):
    table = store.table("t")
    table.update({"b": b"2", "a": bytearray(b"1"), "ba": np.array([51], np.uint8)})
    assert list(table.items()) == [(b"a", b"1"), (b"b", b"2"), (b"ba", b"3")]
    assert list(table.prefix("b")) == list(table.range("b")) == [(b"b", b"2"), (b"ba", b"3")]
    assert (table.pop("a"), len(table), "a" in table) == (b"1", 2, False)
    with pytest.raises(KeyError):
        del table["a"]
    with pytest.raises(TypeError, match="bytes-like, not str"):
        table["a"] = "text"
    table.clear()
    assert not table


def test_a_batch_is_all_or_nothing(store):
    table = store.table("t")
    with pytest.raises(ValueError, match="key"), table.batch() as batch:
        batch["a"] = batch["k" * 2000] = b""
    assert not table


def test_modify_passes_on_an_exception_and_refuses_to_deadlock(store):
    table = store.typed("t")
    table.modify("n", lambda count: (count or 0) + 1)
    with pytest.raises(ZeroDivisionError):
        table.modify("n", lambda count: count // 0)
    with pytest.raises(ValueError, match="cannot use a store"):
        table.modify("n", lambda _: table["n"])
    assert table["n"] == 1


def test_plain_data_survives_an_export(store, tmp_path):
    value = {"list": [1, 2.5, None], 3: b"\xff" * 300_000}
    store.typed("t")["k"] = value
    store.typed("t").export_to(tmp_path / "t.jsonl")
    store.typed("copy").import_from(tmp_path / "t.jsonl")
    assert store.typed("copy")["k"] == value
