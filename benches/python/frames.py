"""Reading and encoding a CSV file beside polars, pyarrow and SystemDS, and other work beside polars.

Every side has all cores. SystemDS needs what `cached.py` says.
"""

import json
import os
import statistics
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.csv
from workload import in_turns, race, record, scratch, systemds

from emberkv import frame

ROWS = 500_000
COUNTS = [f"I{number}" for number in range(1, 14)]
# How many values each category can take: from a few to a million, as in Criteo's logs.
SIZES = {f"C{number}": int(3 * 1.66 ** (number - 1)) for number in range(1, 27)}
SPEC = {"recode": list(SIZES)}
TYPES = dict.fromkeys(COUNTS, pl.Float64) | dict.fromkeys(SIZES, pl.String)
ENCODE = """
for (round in 1:4) {
    start = time();
    F = read('log.csv', data_type='frame', format='csv', header=TRUE);
    [X, M] = transformencode(target=F, spec='SPEC');
    answer = sum(X[, 14:39] == 1);
    while (FALSE) {}
    print('timed ' + (time() - start) / 1e9 + ' ' + answer);
}
"""


def make_log(rows: int) -> pl.DataFrame:
    random, columns = np.random.default_rng(0), {}
    for at, name in enumerate(COUNTS):
        counts = np.exp(random.random(rows) * (2 + at / 1.5)).astype(int)
        columns[name] = pl.Series(counts).set(pl.Series(random.random(rows) < 0.2), None)
    for name, size in SIZES.items():
        ranks, places = np.unique((size ** random.random(rows)).astype(int), return_inverse=True)
        tokens = pl.Series([f"{rank * 2_654_435_761 % 2**32:08x}" for rank in ranks.tolist()])
        columns[name] = tokens.gather(places).set(pl.Series(random.random(rows) < 0.05), None)
    return pl.DataFrame(columns)


def polars_codes(data: pl.DataFrame) -> Any:
    """Categories are numbered as they first appear."""
    kinds = {name: pl.Categorical(pl.Categories.random()) for name in SIZES}
    coded = (pl.col(name).cast(kind).to_physical() + 1 for name, kind in kinds.items())
    return data.with_columns(coded).cast(pl.Float64).to_numpy()


def with_pyarrow(path: Path) -> Any:
    types = dict.fromkeys(COUNTS, pa.float64()) | dict.fromkeys(SIZES, pa.string())
    options = pa.csv.ConvertOptions(column_types=types, strings_can_be_null=True)
    table = pa.csv.read_csv(path, convert_options=options)
    matrix = np.empty(table.shape, order="F")

    def fill(at: int) -> None:
        column = table[at]
        if at >= len(COUNTS):
            column = pa.chunked_array(chunk.indices for chunk in column.dictionary_encode().chunks)
        np.add(column.to_numpy(), int(at >= len(COUNTS)), out=matrix[:, at])

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(fill, range(table.num_columns)))
    return matrix


def encoding(folder: Path) -> None:
    path = folder / "log.csv"
    sides: dict[str, Callable[[], Any]] = {
        "emberkv": lambda: frame.encode(path, SPEC)[0],
        "polars": lambda: polars_codes(pl.read_csv(path, schema=TYPES)),
        "pyarrow": lambda: with_pyarrow(path),
    }
    ours = sides["emberkv"]()
    np.testing.assert_array_equal(ours, sides["pyarrow"]())
    # polars numbers categories in the order that its threads meet them.
    np.testing.assert_array_equal(np.nanmax(ours, 0), np.nanmax(sides["polars"](), 0))
    times = in_turns(sides)
    rounds = systemds(ENCODE.replace("SPEC", json.dumps(SPEC)), folder)
    assert rounds[-1][1] == (ours[:, 13:] == 1).sum()
    millis = {name: time * 1e3 for name, time in times.items()}
    mine, jvm = millis.pop("emberkv"), statistics.median(seconds for seconds, _ in rounds[1:])
    record("Read CSV and encode", "ms", mine, millis, 2)
    record("Read CSV and encode", "ms", mine, {"SystemDS": jvm * 1e3}, 8)


def in_memory(data: pl.DataFrame) -> None:
    matrix, encoder = frame.encode(data, SPEC)
    tokens = {name: data[name].drop_nulls().unique(maintain_order=True) for name in SIZES}
    kinds = {name: pl.Enum(each) for name, each in tokens.items()}
    other, texts = data.reverse(), data.cast(pl.String)
    renamed = other.rename(lambda name: f"other {name}")
    schema = ["INT64"] * len(COUNTS) + ["FP64"] * len(SIZES)
    types = dict.fromkeys(COUNTS, pl.Int64) | dict.fromkeys(SIZES, pl.Float64)

    def apply() -> Any:
        coded = (
            pl.col(name).cast(kind, strict=False).to_physical().cast(pl.Float64) + 1
            for name, kind in kinds.items()
        )
        return data.with_columns(coded).cast(pl.Float64).to_numpy()

    def decode() -> pl.DataFrame:
        ids = {name: (pl.col(name).fill_nan(None) - 1).cast(pl.UInt32) for name in SIZES}
        columns = (pl.lit(tokens[name]).gather(each).alias(name) for name, each in ids.items())
        return pl.from_numpy(matrix, data.columns).with_columns(columns)

    def compare() -> pl.DataFrame:
        both = data.hstack(renamed)
        return both.select(
            (pl.col(name) < pl.col(f"other {name}")).fill_null(False) for name in data.columns
        )

    def drop_invalid() -> pl.DataFrame:
        fits = {
            name: pl.col(name).cast(kind, strict=False).is_not_null()
            for name, kind in types.items()
        }
        return texts.select(pl.when(each).then(name) for name, each in fits.items())

    def agree(*answers: pl.DataFrame) -> None:
        assert all(a.equals(b) for a, b in zip(*answers, strict=True))

    race("Apply", lambda: encoder.apply(data), {"polars": apply})
    race("Decode", lambda: encoder.decode(matrix), {"polars": decode}, agree)
    race("Compare", lambda: frame.compare("lt", data, other), {"polars": compare}, agree)
    race("Drop invalid", lambda: frame.drop_invalid(texts, schema), {"polars": drop_invalid}, agree)


def within_budget(folder: Path, data: pl.DataFrame) -> None:
    """The categories are hashed, because tokens stay in memory whatever the budget."""
    data.with_columns(I1=np.random.default_rng(0).random(ROWS)).write_csv(folder / "large.csv")
    bins = [{"name": name, "method": "equi-height", "numbins": 10} for name in COUNTS]
    spec = {"recode": list(SIZES)[:13], "hash": list(SIZES)[13:], "K": 1000, "bin": bins}
    (folder / "spec.json").write_text(json.dumps(spec))
    measure = "import sys; from emberkv._native import run_command as run; run(sys.argv); "
    measure += "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"

    def peak(rows: str) -> int:
        line = (
            f"frame encode {rows} --spec spec.json --meta m.csv --to x.npy --memory 12MiB --quiet"
        )
        command = [sys.executable, "-c", measure, *line.split()]
        return int(subprocess.check_output(command, cwd=folder)) >> 10

    data.head(10).write_csv(folder / "tiny.csv")
    size, growth = (folder / "large.csv").stat().st_size >> 20, peak("large.csv") - peak("tiny.csv")
    print(
        f"\nEncoding {size} MiB in a budget of 12 MiB grew memory by {growth} MiB, of 61 allowed."
    )


if __name__ == "__main__":
    with scratch() as name:
        log = make_log(ROWS)
        log.write_csv(Path(name) / "log.csv")
        encoding(Path(name))
        in_memory(log)
        within_budget(Path(name), log)
