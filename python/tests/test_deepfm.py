import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, python, rows_of

import emberkv

EXAMPLE = ROOT / "examples" / "deepfm.py"


def outcome(log, run, *options):
    python(EXAMPLE, "train", log, run, *options)
    with emberkv.open(run / "model.ember") as store:
        return json.loads(python(EXAMPLE, "evaluate", log, run)), rows_of(
            store.embedding("features")
        )


def test_the_result_survives_a_small_budget_and_a_kill(tmp_path):
    values = np.random.default_rng(0).zipf(1.05, (12_000, 20)) % 10**6
    values[:, 0] = values[:, 1] % 2
    log, killed = tmp_path / "log", tmp_path / "killed"
    np.savetxt(log, values, "%d", "\t")
    scores, rows = outcome(log, tmp_path / "whole")

    options = ["--memory", "8MiB", "--checkpoint-every", "50"]
    command = [sys.executable, EXAMPLE, "train", log, killed, *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as trainer:
        next(line for line in trainer.stdout if "step 100 " in line)
        trainer.kill()
    assert 100 <= json.loads(python(EXAMPLE, "evaluate", log, killed))["step"] < scores["step"]
    assert outcome(log, killed, *options) == (scores, rows)

    with emberkv.open(tmp_path / "server") as store:
        follower = store.embedding("features", dim=9, init_std=0.01)
        for save in sorted((killed / "changes").iterdir(), key=lambda path: int(path.name)):
            follower.import_from(save)
        assert follower.pull(list(rows)).tolist() == [row[:9] for row in rows.values()]


@pytest.mark.skipif("EMBERKV_DATA" not in os.environ, reason="needs EMBERKV_DATA")
def test_it_learns_the_criteo_sample(tmp_path):
    scores, _ = outcome(Path(os.environ["EMBERKV_DATA"]) / "criteo-10k.tsv.gz", tmp_path)
    assert scores["auc"] >= 0.73
