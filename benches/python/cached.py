"""Memoized hits beside diskcache and joblib, and ridge regression beside SystemDS.

Ridge needs Java, and `EMBERKV_SYSTEMDS` set to the `systemds` folder of its Python package.
"""

import functools
import itertools
import statistics
import time
from pathlib import Path
from typing import Any

import diskcache
import joblib
import numpy as np
from workload import in_turns, race, record, scratch, systemds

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


def hits(folder: Path) -> None:
    cache, memory = emberkv.Cache(folder / "ours", threads=1), joblib.Memory(folder, verbose=0)
    disk, bind = diskcache.Cache(folder / "diskcache"), functools.partial
    small, large = np.random.default_rng(0).random(128), np.random.default_rng(1).random(10**7)
    ours, theirs, traced = cache.memoize(first), memory.cache(first), cache.matrix(large)
    by_key, total = disk.memoize()(first), cache.memoize(lambda x: float(x[0]))
    made, loaded = cache.memoize(ones), memory.cache(ones)
    cases = [
        ("a 1 KB array", "diskcache", [bind(ours, small), bind(by_key, small)], 5),
        ("1 KB of bytes", "diskcache", [bind(f, small.tobytes()) for f in (ours, by_key)], 5),
        ("an 80 MB array", "joblib", [bind(ours, large), bind(theirs, large)], 8),
        ("an 80 MB traced matrix", "joblib", [bind(total, traced), bind(theirs, large)], 1000),
        ("an 80 MB result", "joblib", [bind(made, 10**7), bind(loaded, 10**7)], None),
    ]
    for name, peer, (mine, other), target in cases:
        race(f"A hit on {name}", mine, {peer: other}, target=target)
    fresh, missing = itertools.count(), cache.memoize(spin)
    times = in_turns({"miss": lambda: missing(next(fresh)), "bare": lambda: spin(0)}, rounds=100)
    record("A miss", "ms", times["miss"] * 1e3, {"No cache": times["bare"] * 1e3})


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
            "Ridge, from an empty cache": lambda: (cache.clear(), solve_all(loaded)),
            "Ridge, with copying and hashing the array too": lambda: (
                cache.clear(),
                solve_all(cache.matrix(data)),
            ),
        }
    )
    emberkv.write_matrix(data, folder / "x.bin")
    emberkv.write_matrix(labels, folder / "y.bin")
    rounds = systemds(RIDGE, folder, "-lineage", "reuse_hybrid")
    np.testing.assert_allclose(answers, rounds[-1][1], rtol=1e-6)
    theirs = statistics.median(seconds for seconds, _ in rounds[1:])
    for name, ours in times.items():
        record(name, "ms", ours * 1e3, {"SystemDS": theirs * 1e3}, 2)


if __name__ == "__main__":
    with scratch() as folder:
        hits(Path(folder))
        ridge(Path(folder))
