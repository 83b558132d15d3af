"""The manual's shell examples, each in a folder that has the files that they name."""

import gzip
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file
from support import ROOT, examples_in, python

import emberkv

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# The others build, install, test or time the project.
EXAMPLES = [
    example
    for page in PAGES
    for example in examples_in(page, "sh")
    if example.values[0].startswith(("emberkv ", "echo "))
]
FILES = {
    "train.csv": "town,size\nBern,3\nOslo,5\n",
    "test.csv": "town,size\nOslo,4\n",
    "old.csv": "town,size\nBern,3\n",
    "spec.json": '{"recode": ["town"]}',
}


def prepare(folder):
    """Returns the key of a value in the cache."""
    for name, text in FILES.items():
        (folder / name).write_text(text)
    log = "label\tsite\n" + "".join(f"{n % 2}\tsite{n % 7}\n" for n in range(200))
    (folder / "log.tsv").write_text(log)
    for name in ("log", "monday", "today"):
        (folder / f"{name}.tsv.gz").write_bytes(gzip.compress(log.encode()))
    np.savetxt(folder / "weights.csv", np.random.default_rng(0).random((100, 4)), delimiter=",")
    emberkv.frame.write(emberkv.frame.read(folder / "old.csv"), folder / "new.parquet")
    save_file({"weight": np.ones((5, 8), np.float32)}, folder / "vectors.safetensors")
    shutil.copy(ROOT / "tests/fixtures/systemds/lineage-ridge/beta.csv.lineage", folder)
    with emberkv.open(folder / "model.ember") as store:
        table = store.ctr("clicks", ageing="eager", shard_num=3)
        table.train(folder / "log.tsv")
        table.export_to(folder / "checkpoint")
    cache = emberkv.Cache(folder / "cache.ember")
    cache.memoize(abs)(-1)
    listed = python("-m", "emberkv", "lineage", "cache.ember", "--json", cwd=folder)
    return re.search("[0-9a-f]{32}", listed)[0]


@pytest.mark.parametrize("script", EXAMPLES)
def test_an_example_runs(script, tmp_path):
    script = script.replace("3fa9", prepare(tmp_path)[:4]).replace("/mnt/", f"{tmp_path}/")
    script = f'set -e; emberkv() {{ "$0" -m emberkv "$@"; }}\n{script}'
    done = subprocess.run(
        ["bash", "-c", script, sys.executable], cwd=tmp_path, capture_output=True, check=False
    )
    assert done.returncode == 0, done.stderr
