"""Row tables and keyed tables, on inputs that nothing was tuned to."""

import functools
import itertools
import sqlite3
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import rocksdict
import safetensors.numpy
import torch
from frames import make_log
from workload import command, draw_rows, race, scratch, synced

import emberkv

ROWS = 1_000_000


def close(ours: Any, theirs: Any) -> None:
    np.testing.assert_allclose(ours, theirs, atol=2e-2)


def same(ours: Any, theirs: Any) -> None:
    assert ours == theirs


def rule(store: emberkv.Store, name: str, dim: int, batch: int) -> None:
    rows = min(ROWS, 20_000_000 // dim)
    weights, gradient = torch.randn(rows, dim), torch.randn(batch, dim)
    numbers = draw_rows(rows, (50, batch), zipf=False, seed=1)
    table = store.embedding("rule", dim=dim, optimizer=name, lr=1e-3)
    table.set_rows(np.arange(rows), weights.numpy())
    plain = torch.nn.Embedding(rows, dim, sparse=True, _weight=weights)
    kind = {"adam": torch.optim.SparseAdam, "sgd": torch.optim.SGD}[name]
    optimizer, (mine, others) = (
        kind(plain.parameters(), lr=1e-3),
        itertools.tee(itertools.cycle(numbers)),
    )

    def ours() -> Any:
        keys = next(mine)
        pulled = table.pull(keys)
        table.push(keys, gradient.numpy(), merge=True)
        return pulled

    def theirs() -> Any:
        optimizer.zero_grad()
        pulled = plain(torch.from_numpy(next(others)))
        pulled.backward(gradient)
        optimizer.step()
        return pulled.detach()

    race(
        f"Pull + push, {name}, D = {dim}, {batch:,} uniform keys", ours, {"PyTorch": theirs}, close
    )
    store.drop_table("rule")


def row_files(store: emberkv.Store, folder: Path, rows: int, dim: int) -> None:
    keys = emberkv.keys(np.arange(rows))
    weights = np.random.default_rng(0).random((rows, dim), np.float32)
    table, size = store.embedding("files", dim=dim, optimizer="sgd"), f"{rows:,} × {dim}"
    table.set_rows(keys, weights)
    store.commit()
    lists = pa.FixedSizeListArray.from_arrays(weights.ravel(), dim)
    tensors, arrow = {"key": keys, "weight": weights}, pa.table({"key": keys, "weight": lists})
    libraries: dict[str, Any] = {
        "parquet": (
            "pyarrow",
            functools.partial(pa.parquet.write_table, arrow),
            lambda path: pa.parquet.read_table(path)["key"].to_numpy(),
        ),
        "safetensors": (
            "safetensors",
            functools.partial(safetensors.numpy.save_file, tensors),
            lambda path: safetensors.numpy.load_file(path)["key"],
        ),
    }

    def both_ways(extension: str, peer: str, write: Any, read: Any) -> None:
        mine, other = (folder / f"{name} {size}.{extension}" for name in ("ours", "theirs"))
        race(
            f"Export {extension}, {size}",
            lambda: table.export_to(mine),
            {peer: lambda: (write(other), synced(other))},
            lambda *_: np.testing.assert_array_equal(np.sort(read(mine)), np.sort(read(other))),
        )
        write(other)
        copy = store.embedding("copy", dim=dim, optimizer="sgd")
        race(
            f"Import {extension}, {size}",
            lambda: copy.import_from(other).rows,
            {f"{peer}, rewriting": lambda: (len(read(other)), write(other), synced(other))[0]},
        )
        store.drop_table("copy")

    for extension, library in libraries.items():
        both_ways(extension, *library)
    race(
        f"Scan rows, {size}",
        lambda: sum(key for key, _ in table.scan()),
        {"NumPy": lambda: sum(key for key, _ in zip(keys.tolist(), weights, strict=True))},
        same,
    )
    store.drop_table("files")


def values(store: emberkv.Store, folder: Path, count: int, length: int) -> None:
    random, size = np.random.default_rng(0), f"{count:,} × {length:,} bytes"
    pairs = [(b"%x" % key, random.bytes(length)) for key in random.integers(2**60, size=count)]
    options, blocks = rocksdict.Options(raw_mode=True), rocksdict.BlockBasedOptions()
    blocks.set_bloom_filter(10, False)
    blocks.set_block_cache(rocksdict.Cache(1 << 30))
    options.set_block_based_table_factory(blocks)
    options.set_compression_type(rocksdict.DBCompressionType.none())
    table, rocks = store.table(f"values{count}"), rocksdict.Rdict(str(folder / size), options)
    table.update(pairs)
    absent = [key + b"?" for key, _ in pairs]

    def put(mapping: Any, commit: Any) -> Any:
        for key, value in pairs:
            mapping[key] = value
        commit()
        return mapping[key]

    cases: dict[str, Any] = {
        "Get": lambda mapping, _: [mapping[key] for key, _ in pairs],
        "Get absent keys": lambda mapping, _: [mapping.get(key) for key in absent],
        "Scan values": lambda mapping, _: list(mapping.items()),
    }
    put(rocks, rocks.flush)
    for name, work in {"Put and commit": put, **cases}.items():
        theirs = functools.partial(work, rocks, functools.partial(rocks.flush_wal, True))
        ours = functools.partial(work, table, store.commit)
        race(f"{name}, {size}", ours, {"rocksdict": theirs}, same)
    rocks.close()


def records(store: emberkv.Store, folder: Path) -> None:
    table, path = store.typed("records"), folder / "records.jsonl"
    table.update(
        (f"user{n}", {"visits": n, "city": "Oslo", "score": n / 7}) for n in range(200_000)
    )
    table.export_to(path)
    frame, other = pl.read_ndjson(path), folder / "theirs.jsonl"
    race(
        "Export JSON Lines, 200,000 records",
        lambda: table.export_to(path),
        {"polars": lambda: (frame.write_ndjson(other), synced(other))},
        lambda *_: same(*(pl.read_ndjson(file).rows() for file in (path, other))),
    )
    race(
        "Import JSON Lines, 200,000 records",
        lambda: table.import_from(path).rows,
        {"polars, reading alone": lambda: len(pl.read_ndjson(path))},
    )


def large_store(folder: Path) -> None:
    """Opening, and a commit of one change, should not depend on the size."""
    path, rows = folder / "large.ember", 10 * ROWS
    with emberkv.open(path, memory="64MiB") as store:
        table = store.embedding("rows", dim=8, init_std=0)
        for keys in np.split(np.arange(rows), 200):
            table.push(keys, np.zeros((len(keys), 8), np.float32))
    with sqlite3.connect(folder / "large.db") as database:
        database.execute("create table rows (key integer primary key, row)")
        database.executemany("insert into rows values (?, zeroblob(32))", zip(range(rows)))
    select = "select row from rows where key = 12345"

    def ours() -> bytes:
        with emberkv.open(path) as store:
            return store.embedding("rows").pull([12345]).tobytes()

    def theirs() -> Any:
        return sqlite3.connect(folder / "large.db").execute(select).fetchone()[0]

    race("Open 10 million rows, pull one and close", ours, {"SQLite": theirs}, same)
    script = f"import sqlite3, sys; print(len(sqlite3.connect(sys.argv[1]).execute({select!r}).fetchall()))"
    python = [sys.executable, "-S", "-c", script, str(folder / "large.db")]
    race(
        "Pull one of 10 million rows, by the command",
        lambda: command("get", path, "rows", 12345, "--json").count("\n"),
        {"SQLite in Python": lambda: int(subprocess.check_output(python))},
    )
    with emberkv.open(path) as store, sqlite3.connect(folder / "large.db") as database:
        table, update = (
            store.embedding("rows"),
            "update rows set row = randomblob(32) where key = 7",
        )
        race(
            "Change one of 10 million rows and commit",
            lambda: (table.push([7], [[1] * 8]), store.commit(), 1)[2],
            {"SQLite": lambda: (database.execute(update).rowcount, database.commit())[0]},
        )


def training(folder: Path) -> None:
    path = folder / "log.tsv"
    log = make_log(200_000).insert_column(0, pl.Series("label", np.arange(200_000) % 2))
    log.write_csv(path, separator="\t")
    race(
        "Read 200,000 clicks as keys",
        lambda: sum(len(labels) for _, labels in emberkv.read_clicks(path)),
        {
            "polars": lambda: len(
                pl.read_csv(path, separator="\t").select(pl.all().hash()).to_numpy()
            )
        },
    )


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.sparse.check_sparse_tensor_invariants.disable()  # type: ignore[no-untyped-call]
    with scratch() as name, emberkv.open(Path(name) / "store", commit_every=3600) as store:
        for case in [("adam", 13, 4096), ("adam", 300, 512), ("sgd", 1, 50_000), ("sgd", 1000, 64)]:
            rule(store, *case)
        for shape in [(100, 4), (ROWS, 24), (30_000, 768)]:
            row_files(store, Path(name), *shape)
        for count, length in [(100_000, 30), (2000, 30_000)]:
            values(store, Path(name), count, length)
        records(store, Path(name))
        large_store(Path(name))
        training(Path(name))
