"""A sharded table beside an embedded one, on a table 8 times its memory.

It starts Ray, which listens on every interface, so run it in a private network.
"""

import functools
import json
from pathlib import Path
from typing import Any

import numpy as np
import ray
from workload import BATCH, ROOT, draw_rows, in_turns, record, scratch, seconds

import emberkv
from emberkv.ray import ShardedTable

BATCHES = 60


def train(table: emberkv.CtrTable, batches: Any, values: Any) -> None:
    out = np.empty((BATCH, table.pull_width), np.float32)
    for keys in next(batches):
        table.pull(keys, out=out)
        table.push(keys, values)


def measure(folder: Path, dim: int, rows: int) -> None:
    memory, options = rows * (8 + dim) * 4 // 8, {"embedx_dim": dim, "embedx_threshold": 0}
    every_key, values = emberkv.keys(np.arange(rows)), np.ones((BATCH, 4 + dim), np.float32)
    values[:, 3:] = np.random.default_rng(0).random((BATCH, 1 + dim), np.float32) - 0.5
    with emberkv.open(folder / "embedded", memory=memory, threads=1) as store:
        embedded = store.ctr("rows", **options)
        for keys in np.split(every_key, range(BATCH, rows, BATCH)) * 2:
            embedded.push(keys, values[: len(keys)])
        with ShardedTable.from_table(embedded, folder / "one", 1, memory=memory, threads=1) as one:
            for name, zipf in [("Zipf", True), ("uniform", False)]:
                drawn = draw_rows(rows, (10 * BATCHES, BATCH), zipf=zipf, seed=1)
                keys = every_key[drawn].reshape(10, BATCHES, BATCH)
                tables = {"embedded": embedded, "sharded": one}
                sides = {
                    n: functools.partial(train, t, iter(keys), values) for n, t in tables.items()
                }
                alone, far = (t * 1e9 / BATCH / BATCHES for t in in_turns(sides, 9).values())
                record(f"One shard, {name}, D = {dim}", "ns a key", far, {"Embedded": alone}, 0.5)
            assert np.array_equal(one.pull(keys[0, 0]), embedded.pull(keys[0, 0]))
            if dim == 64:
                print_costs(one, folder, values)


def print_costs(table: ShardedTable, folder: Path, values: Any) -> None:
    save = functools.partial(table.compact, save="base", to=folder / "base")
    calls = seconds(lambda: [table.push([1], values[:1]) for _ in range(1000)])
    reshard = seconds(lambda: table.reshard(folder / "two", 2).close())
    rows, saving = len(table), seconds(save)
    print(
        f"\nA call takes {calls:.2f} ms. At D = 64, a row takes {reshard / rows * 1e9:.0f} ns",
        end=" ",
    )
    print(f"to reshard, and {saving / rows * 1e9:.0f} ns in a joined save.")


def main() -> None:
    ray.init(
        **json.loads((ROOT / "python/tests/on_ray/cluster.json").read_text()), log_to_driver=False
    )
    for dim, rows in [(8, 4_000_000), (64, 2_000_000)]:
        with scratch() as folder:
            measure(Path(folder), dim, rows)


if __name__ == "__main__":
    main()
