import os
import subprocess
import sys
import time

import pytest
from support import python

PRELUDE = """
import os, sys, time, emberkv, numpy as np
cache = emberkv.Cache("cache")

@cache.memoize
def slow(n, depth=1):
    if depth:
        return slow(n, 0)
    with open("calls", "a") as calls:
        calls.write("x")
    time.sleep(float(os.environ.get("NAP", 0.5)))
    return np.full(100_000, n)
"""


def run(tmp_path, script):
    (tmp_path / "script.py").write_text(f"{PRELUDE}\nif __name__ == '__main__':\n {script}")
    return python("script.py", cwd=tmp_path)


@pytest.mark.parametrize(
    "script",
    [
        "import multiprocessing as m; print(m.get_context('fork').Pool(4).map(slow, [7] * 4)[3][0])",
        "import multiprocessing as m; print(m.get_context('spawn').Pool(4).map(slow, [7] * 4)[3][0])",
        "import joblib as j; print(j.Parallel(4)(j.delayed(slow)(7) for _ in range(4))[3][0])",
        "import multiprocessing.pool as m; print(m.ThreadPool(8).map(slow, [7] * 8)[3][0])",
    ],
    ids=["fork", "spawn", "loky", "threads"],
)
def test_workers_compute_a_key_once_and_the_next_run_hits(tmp_path, script):
    assert run(tmp_path, script) == run(tmp_path, "print(slow(7)[0])") == "7\n"
    assert (tmp_path / "calls").read_text() == "x"


def test_a_waiter_takes_over_from_a_killed_process(tmp_path):
    def start(nap):
        command, variables = [sys.executable, "-c", PRELUDE + "slow(7)"], {"NAP": nap}
        return subprocess.Popen(command, cwd=tmp_path, env=os.environ | variables)

    with start("60") as first:
        while not (tmp_path / "calls").exists():
            assert first.poll() is None
            time.sleep(0.01)
        with start("0") as second:
            with pytest.raises(subprocess.TimeoutExpired):
                second.wait(1.5)
            first.kill()
            assert second.wait(30) == 0
    assert (tmp_path / "calls").read_text() == "xx"


def test_a_killed_script_keeps_an_expensive_result(tmp_path):
    run(tmp_path, "slow(7, 0); os._exit(0)")
    assert run(tmp_path, "slow(7, 0); print(cache.stats()['disk_hits'])") == "1\n"


def test_an_upgraded_package_misses(tmp_path):
    (tmp_path / "site-packages").mkdir()
    script = "sys.path.append('site-packages'); import lib; print(cache.memoize(lambda: lib.K)())"
    for version in ("1", "22"):
        (tmp_path / "site-packages" / "lib.py").write_text(f"K = {version}")
        assert run(tmp_path, script) == f"{version}\n"


GRID_SEARCH = """
import emberkv, numpy as np
from sklearn import base, linear_model, model_selection, pipeline

class Centre(base.TransformerMixin, base.BaseEstimator):
    def fit(self, x, y=None):
        with open("calls", "a") as calls:
            calls.write("x")
        self.mean_ = x.mean(0)
        return self

    def transform(self, x):
        return x - self.mean_

x = np.random.default_rng(0).random((90, 3))
steps = [("centre", Centre()), ("ridge", linear_model.Ridge())]
model = pipeline.Pipeline(steps, memory=emberkv.Cache("cache"))
search = model_selection.GridSearchCV(model, {"ridge__alpha": [1e-6, 1, 10, 100]}, cv=3, n_jobs=4)
print(search.fit(x, x.sum(1)).best_params_)
"""


def test_it_serves_a_parallel_grid_search(tmp_path):
    for _ in range(2):
        assert python("-c", GRID_SEARCH, cwd=tmp_path) == "{'ridge__alpha': 1e-06}\n"
        assert (tmp_path / "calls").read_text() == "xxxx"  # three folds and the refit
