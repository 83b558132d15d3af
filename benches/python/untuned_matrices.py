"""Matrices, frames and memoized calls, on inputs that nothing was tuned to."""

import functools
import itertools
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import polars as pl
import scipy.io
import scipy.sparse
import sklearn.preprocessing
from frames import make_log
from workload import command, race, scratch, synced

import emberkv
from emberkv import frame


def close(ours: Any, theirs: Any) -> None:
    assert abs(ours - theirs.reshape(ours.shape)).max() <= 1e-9 * abs(theirs).max()


def same_frames(ours: Any, theirs: pl.DataFrame) -> None:
    assert pl.DataFrame(ours).equals(theirs)


def matrix_file(path: Path, name: str, matrix: Any, peer: str, write: Any, read: Any) -> None:
    other, is_sparse = path.with_stem("theirs"), scipy.sparse.issparse(matrix)
    race(
        f"Write {path.suffix}, {name}",
        lambda: emberkv.write_matrix(matrix, path),
        {peer: lambda: (write(other, matrix), synced(other))},
        lambda *_: close(read(path), read(other)),
    )
    write(other, matrix)
    ours = functools.partial(emberkv.read_matrix, other, sparse=is_sparse)
    race(f"Read {path.suffix}, {name}", ours, {peer: lambda: read(other)}, close)


def write_csv(path: Path, matrix: Any) -> None:
    pl.from_numpy(matrix).write_csv(path, include_header=False)


def read_csv(path: Path) -> Any:
    return pl.read_csv(path, has_header=False).to_numpy()


def dense(folder: Path, store: emberkv.Store, rows: int, cols: int) -> None:
    matrix, size = np.random.default_rng(0).normal(size=(rows, cols)), f"{rows:,} × {cols:,}"
    matrix_file(folder / "ours.csv", size, matrix, "polars", write_csv, read_csv)
    matrix_file(folder / "ours.npy", size, matrix, "NumPy", np.save, np.load)
    table, path = store.matrices("matrices"), folder / "theirs.npy"
    table["x"] = matrix
    race(
        f"Put a matrix and commit, {size}",
        lambda: (table.update(x=matrix), store.commit()),
        {"NumPy": lambda: (np.save(path, matrix), synced(path))},
        lambda *_: close(table["x"], np.load(path)),
    )
    race(f"Get a matrix, {size}", lambda: table["x"], {"NumPy": lambda: np.load(path)}, close)


def operations(cache: emberkv.Cache, name: str, matrix: Any) -> None:
    """Each is a miss, which keeps its result."""
    traced, is_sparse = cache.matrix(matrix), scipy.sparse.issparse(matrix)
    thin = np.random.default_rng(0).random((matrix.shape[1], 8))
    cases: dict[str, Any] = {
        "x.T @ x": lambda x: x.T @ x,
        "x @ y": lambda x: x @ thin,
        "x * x + x": lambda x: x * x + x,
        "x.sum(0)": lambda x: x.sum(0),
    }

    def compute(work: Any, as_sparse: bool) -> Any:
        cache.clear()
        return work(traced).scipy() if as_sparse else work(traced).numpy()

    for formula, work in cases.items():
        ours = functools.partial(compute, work, scipy.sparse.issparse(work(matrix)))
        peer = {"SciPy" if is_sparse else "NumPy": functools.partial(work, matrix)}
        race(f"`{formula}`, {name}", ours, peer, close)
    race(
        f"Trace {name}",
        lambda: cache.matrix(matrix).shape,
        {"joblib's hash": lambda: joblib.hash(matrix) and matrix.shape},
    )


def frame_file(path: Path, data: pl.DataFrame, write: Any, read: Any) -> None:
    other, size = path.with_stem("polars"), f"{data.height:,} × {data.width:,}"
    race(
        f"Write a frame as {path.suffix}, {size}",
        lambda: frame.write(data, path),
        {"polars": lambda: (write(data, other), synced(other))},
        lambda *_: same_frames(*(read(file).cast(data.schema) for file in (path, other))),
    )
    write(data, other)
    race(
        f"Read a frame from {path.suffix}, {size}",
        lambda: frame.read(other),
        {"polars": lambda: read(other)},
        same_frames,
    )


def frames(folder: Path, data: pl.DataFrame) -> None:
    size, as_text = (
        f"{data.height:,} × {data.width:,}",
        functools.partial(pl.read_csv, infer_schema=False),
    )
    frame_file(folder / "frame.csv", data, pl.DataFrame.write_csv, as_text)
    frame_file(folder / "frame.parquet", data, pl.DataFrame.write_parquet, pl.read_parquet)
    frame_file(folder / "frame.arrow", data, pl.DataFrame.write_ipc, pl.read_ipc)
    source, ours, theirs = (folder / name for name in ("polars.csv", "a.parquet", "b.parquet"))
    race(
        f"Convert CSV to Parquet by the command, {size}",
        lambda: command("convert", source, ours, "--header", "yes"),
        {"polars": lambda: (as_text(source).write_parquet(theirs), synced(theirs))},
        lambda *_: same_frames(pl.read_parquet(ours), pl.read_parquet(theirs)),
    )
    texts = data.select(pl.selectors.string()).fill_null("none")
    race(
        f"One-hot, {texts.height:,} × {texts.width:,}",
        lambda: frame.encode(texts, {"dummycode": texts.columns}, sparse=True)[0],
        {"scikit-learn": lambda: sklearn.preprocessing.OneHotEncoder().fit_transform(texts)},
        lambda ours, theirs: close(*(np.sort(np.ravel(x.sum(0))) for x in (ours, theirs))),
    )


def memoized(folder: Path, cache: emberkv.Cache, log: pl.DataFrame) -> None:
    sides = cache.memoize(length), joblib.Memory(folder, verbose=0).cache(length)
    arguments = {
        "a pandas frame": log.to_pandas(),
        "100,000 strings": [str(n) for n in range(100_000)],
        "a small dict": {"depth": 3, "layers": [64, 32], "name": "run"},
    }
    for name, argument in arguments.items():
        ours, theirs = (functools.partial(side, argument) for side in sides)
        race(f"A hit on {name}", ours, {"joblib": theirs})
    fresh = itertools.count()
    race("A miss", lambda: sides[0]([next(fresh)]), {"joblib": lambda: sides[1]([next(fresh)])})


def length(values: Any) -> int:
    return len(values)


def main(folder: Path) -> None:
    random, cache = np.random.default_rng(0), emberkv.Cache(folder / "cache")
    with emberkv.open(folder / "store") as store:
        for shape in [(10, 4), (400_000, 12), (300, 10_000)]:
            dense(folder, store, *shape)
    sparse = scipy.sparse.random_array((200_000, 20_000), density=5e-4, format="csr", rng=random)
    name = "sparse 200,000 × 20,000"
    matrix_file(
        folder / "ours.mtx",
        name,
        sparse,
        "SciPy",
        scipy.io.mmwrite,
        lambda path: scipy.io.mmread(path, spmatrix=False).tocsr(),
    )
    operations(cache, name, sparse)
    for rows, cols in [(30, 5), (20_000, 500)]:
        operations(cache, f"{rows:,} × {cols:,}", random.random((rows, cols)))
    log, words = make_log(200_000), pl.Series(["red", "green", "blue"])
    columns = (
        words.gather(random.integers(3, size=500)) if at % 2 else random.random(500)
        for at in range(4000)
    )
    for data in [
        log.head(20),
        log,
        pl.DataFrame({f"c{at}": each for at, each in enumerate(columns)}),
    ]:
        frames(folder, data)
    memoized(folder, cache, log)


if __name__ == "__main__":
    with scratch() as name:
        main(Path(name))
