"""Memoized hits beside diskcache and joblib, and ridge regression beside SystemDS.

Ridge needs Java, and `EMBERKV_SYSTEMDS` set to the `systemds` folder of its Python package.
"""

import functools
import itertools
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import diskcache
import joblib
import numpy as np
from workload import in_turns, print_table, scratch, systemds

import emberkv

LAMBDAS = 20
# A loop makes SystemDS warm. Each round has other data, so that none reuses the one before.
RIDGE = f"""
X0 = read('x.bin'); y = read('y.bin');
for (round in 1:6) {{
    X = X0 + (6 - round); sum = sum(X);
    start = time(); total = matrix(0, ncol(X), 1);
    for (step in 1:{LAMBDAS}) {{
        total = total + solve(t(X) %*% X + diag(matrix(step / 10, ncol(X), 1)), t(X) %*% y);
    }}
    answer = sum(total) + 0 * sum;
    while (FALSE) {{}}
    print('timed ' + (time() - start) / 1e9 + ' ' + answer);
}}
"""


def first(values: Any) -> float:
    return float(values[0])


def ones(length: int) -> Any:
    return np.ones(length)


def spin(_: int) -> None:
    end = time.perf_counter() + 0.01
    while time.perf_counter() < end:
        pass


def compare(name: str, peer: str, sides: list[Callable[[], Any]], calls: int) -> list[object]:
    np.testing.assert_array_equal(sides[0](), sides[1]())

    def repeat(side: Callable[[], Any]) -> None:
        for _ in range(calls):
            side()

    times = in_turns({str(at): functools.partial(repeat, side) for at, side in enumerate(sides)})
    ours, theirs = (each / calls for each in times.values())
    return [name, f"{ours * 1e6:.1f}", peer, f"{theirs * 1e6:.1f}", f"{theirs / ours:.1f}×"]


def hits(folder: Path) -> None:
    cache, memory = emberkv.Cache(folder / "ours", threads=1), joblib.Memory(folder, verbose=0)
    disk, bind = diskcache.Cache(folder / "diskcache"), functools.partial
    small, large = np.random.default_rng(0).random(128), np.random.default_rng(1).random(10**7)
    ours, theirs, traced = cache.memoize(first), memory.cache(first), cache.matrix(large)
    by_key, total = disk.memoize()(first), cache.memoize(lambda x: float(x[0]))
    made, loaded = cache.memoize(ones), memory.cache(ones)
    cases = [
        ("1 KB array as the argument", "diskcache", [bind(ours, small), bind(by_key, small)], 2000),
        ("1 KB of bytes", "diskcache", [bind(f, small.tobytes()) for f in (ours, by_key)], 2000),
        ("80 MB array as the argument", "joblib", [bind(ours, large), bind(theirs, large)], 2),
        ("80 MB traced matrix", "joblib", [bind(total, traced), bind(theirs, large)], 2),
        ("80 MB array as the result", "joblib", [bind(made, 10**7), bind(loaded, 10**7)], 2),
    ]
    print_table(["A hit", "µs", "Peer", "µs", "Ratio"], [compare(*case) for case in cases])
    fresh, missing = itertools.count(), cache.memoize(spin)
    times = in_turns({"miss": lambda: missing(next(fresh)), "bare": lambda: spin(0)}, rounds=100)
    print(f"A miss adds {times['miss'] / times['bare'] - 1:.1%} to a function of 10 ms.\n")


def ridge(folder: Path) -> None:
    random = np.random.default_rng(0)
    data, labels = random.random((100_000, 200)), random.random(100_000)
    cache, answers = emberkv.Cache(folder / "ridge"), []

    def solve_all(x: emberkv.Matrix) -> None:
        y = cache.matrix(labels)
        penalties = (
            emberkv.diag(cache.full((200, 1), step / 10)) for step in range(1, LAMBDAS + 1)
        )
        betas = (emberkv.solve(x.T @ x + penalty, x.T @ y).numpy() for penalty in penalties)
        answers.append(sum(beta.sum() for beta in betas))

    loaded = cache.matrix(data)
    times = in_turns(
        {
            "From a loaded matrix, with an empty cache": lambda: (cache.clear(), solve_all(loaded)),
            "With copying and hashing the array too": lambda: (
                cache.clear(),
                solve_all(cache.matrix(data)),
            ),
            "Again, from the cache": lambda: solve_all(loaded),
        }
    )
    emberkv.write_matrix(data, folder / "x.bin")
    emberkv.write_matrix(labels, folder / "y.bin")
    rounds = systemds(RIDGE, folder, "-lineage", "reuse_hybrid")
    np.testing.assert_allclose(answers, rounds[-1][1], rtol=1e-6)
    theirs = statistics.median(seconds for seconds, _ in rounds[1:])
    rows: list[list[object]] = [
        [name, f"{ours * 1e3:.1f}", f"{theirs * 1e3:.0f}", f"{theirs / ours:.1f}×"]
        for name, ours in times.items()
    ]
    print_table([f"Ridge over {LAMBDAS} λ, 100,000 × 200", "ms", "SystemDS, ms", "Ratio"], rows)


if __name__ == "__main__":
    with scratch() as folder:
        hits(Path(folder))
        ridge(Path(folder))
