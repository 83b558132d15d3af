"""A table 8 times its budget, from Python, beside the cache over RocksDB.

`benches/peers/run` builds the peer. It is called through ctypes, so neither side copies a batch.
"""

import ctypes
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from workload import BATCH, PEERS, draw_rows, record, scratch, seconds

import emberkv

BATCHES = 300
TARGETS = {"Load and commit": 10, "Shrink pass": 2}


class Side(NamedTuple):
    pull: Callable[[Any, Any], object]
    push: Callable[[Any, Any], object]
    commit: Callable[[], object]
    shrink: Callable[[], object]
    close: Callable[[], object]


def ember(folder: Path, dim: int, memory: int) -> Side:
    store = emberkv.open(folder, memory=memory, threads=1)
    full_rows = {"embedx_threshold": 0, "embedx_sgd": {"initial_range": 0}, "delete_threshold": 0}
    table = store.ctr("rows", embedx_dim=dim, **full_rows)
    shrink = functools.partial(table.compact, shrink=True)
    return Side(
        lambda keys, out: table.pull(keys, out=out), table.push, store.commit, shrink, store.close
    )


def rocks(folder: Path, dim: int, memory: int) -> Side:
    library, size = ctypes.CDLL(str(PEERS / "liblru_rocksdb.so")), ctypes.c_size_t
    library.peer_open.restype = ctypes.c_void_p
    peer = ctypes.c_void_p(library.peer_open(bytes(folder), size(dim), size(memory)))

    def batch(call: Any, keys: Any, values: Any) -> None:
        call(peer, keys.ctypes, size(len(keys)), values.ctypes)

    return Side(
        functools.partial(batch, library.peer_pull),
        functools.partial(batch, library.peer_push),
        functools.partial(library.peer_commit, peer),
        functools.partial(library.peer_compact, peer),
        functools.partial(library.peer_close, peer),
    )


def measure(side: Side, dim: int, rows: int) -> tuple[dict[str, float], Any]:
    random, every_key = np.random.default_rng(0), emberkv.keys(np.arange(rows))
    values = random.random((BATCH, 4 + dim), np.float32) - 0.5
    values[:, 0], values[:, 1] = np.arange(BATCH) % 26, 1
    values[:, 2] = random.random(BATCH) < 0.25
    # Paddle's first push does not train the embedding and the peer's does, so it has no gradient.
    first = np.where(np.arange(4 + dim) < 4, values, 0)
    out = np.empty((BATCH, 3 + dim), np.float32)

    def push_all(values: Any) -> None:
        for keys in np.split(every_key, range(BATCH, rows, BATCH)):
            side.push(keys, values[: len(keys)])
        side.commit()

    def train(batches: Any) -> None:
        for keys in batches:
            side.pull(keys, out)
            side.push(keys, values)

    figures = {"Load and commit": seconds(lambda: push_all(first)) / rows}
    push_all(values)
    for name, count in [("Zipf", BATCHES), ("uniform", BATCHES // 3)]:
        keys = every_key[draw_rows(rows, (count * 5 // 4, BATCH), zipf=name == "Zipf", seed=1)]
        train(keys[count:])
        spent = seconds(functools.partial(train, keys[:count]))
        figures[f"Pull + push, {name}"] = spent / (count * BATCH)
    side.commit()
    figures["Shrink pass"] = seconds(side.shrink) / rows
    side.pull(keys[0], out)
    side.close()
    return figures, out


def main() -> None:
    for dim, rows in [(8, 4_000_000), (64, 2_000_000)]:
        outcomes = []
        for start in (ember, rocks):
            with scratch() as folder:
                outcomes.append(measure(start(Path(folder), dim, rows * (8 + dim) // 2), dim, rows))
        (ours, our_answer), (theirs, their_answer) = outcomes
        np.testing.assert_allclose(our_answer, their_answer, rtol=1e-4, atol=1e-4)
        for name, time in ours.items():
            unit, peers = (
                "ns a row" if name in TARGETS else "ns a key",
                {"RocksDB": theirs[name] * 1e9},
            )
            record(f"{name}, D = {dim}", unit, time * 1e9, peers, TARGETS.get(name, 4))


if __name__ == "__main__":
    main()
