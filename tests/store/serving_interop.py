"""Checks the files for serving against pyarrow and safetensors. `serving.rs` runs it."""

import json
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from safetensors.numpy import load_file, save_file

EMBERKV, THREE_SERVERS = sys.argv[1:]


def run(*arguments):
    return subprocess.run([EMBERKV, *arguments], check=True, stdout=subprocess.PIPE).stdout


def scan(store):
    rows = map(json.loads, run("scan", store, "t", "--json").splitlines())
    return {int(row["key"]): row for row in rows}


def read_parquet(path):
    table = pq.read_table(path)
    columns = {name: table[name].to_numpy() for name in table.column_names}
    return columns | {"embedx_w": np.stack(columns["embedx_w"])}


run("import", "merged", "t", THREE_SERVERS)
rows = scan("merged")
for name, read in [("rows.parquet", read_parquet), ("rows.safetensors", load_file)]:
    for precision, dtype in [("f32", np.float32), ("fp16", np.float16), ("int8", np.int8)]:
        run("export", "merged", "t", name, "--precision", precision)
        columns = read(name)
        assert sorted(columns["key"].tolist()) == sorted(rows)
        ordered = [rows[key] for key in columns["key"].tolist()]
        for column in ["show", "click", "embed_w"]:
            assert (columns[column] == np.float32([row[column] for row in ordered])).all()
        assert columns["extended"].tolist() == ["embedx_w" in row for row in ordered]
        exact = np.float32([row.get("embedx_w", [0] * 8) for row in ordered])
        assert exact.any() and columns["embedx_w"].dtype == dtype
        if precision == "int8":
            scale = columns["embedx_scale"][:, None]
            assert (abs(columns["embedx_w"] * scale - exact) <= 0.501 * scale).all()
            assert (scale[:, 0] == abs(exact).max(axis=1) / np.float32(127)).all()
        else:
            assert (columns["embedx_w"] == exact.astype(dtype)).all()

# Pretrained embeddings, under other names and with or without keys.
weights = np.random.default_rng(0).normal(size=(50, 8)).astype(np.float32)
ids = np.arange(-25, 25)
pq.write_table(pa.table({"item_id": ids, "vector": weights.tolist()}), "theirs.parquet")
save_file({"embedding.weight": weights}, "theirs.safetensors")
for name, keys in [
    ("theirs.parquet", ids.astype(np.uint64).tolist()),
    ("theirs.safetensors", range(50)),
]:
    run("import", f"{name}.ember", "t", name)
    rows = scan(f"{name}.ember")
    assert len(rows) == 50
    assert (np.float32([rows[key]["embedx_w"] for key in keys]) == weights).all()
