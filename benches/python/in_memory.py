"""Embeddings that fit in memory, beside PyTorch's sparse AdaGrad and FBGEMM, on one thread.

Needs torch and fbgemm-gpu-cpu. The peers get dense row numbers, and emberkv scattered 64-bit keys.
"""

import argparse
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from fbgemm_gpu import split_table_batched_embeddings_ops_training as fbgemm
from workload import BATCH, draw_rows, in_turns, record, scratch

import emberkv
import emberkv.torch

ROWS = 1_000_000
RATE, EPS = 0.01, 1e-3
FIELDS = 26

Step = Callable[[Any], object]


def fbgemm_table(weights: torch.Tensor, rule: str) -> Any:
    place = (*weights.shape, fbgemm.EmbeddingLocation.HOST, fbgemm.ComputeDevice.CPU)
    kind = fbgemm.OptimType[f"EXACT_{rule.upper()}"]
    table = fbgemm.SplitTableBatchedEmbeddingBagsCodegen(
        [place], optimizer=kind, learning_rate=RATE, eps=EPS
    )
    table.split_embedding_weights()[0].copy_(weights)
    return table


def each_batch(step: Step, batches: list[Any]) -> None:
    for batch in batches:
        step(batch)


def compare(store: emberkv.Store, dim: int, batch: int, rule: str) -> None:
    """Pull and push: every side reads a batch, adds up its repeats, and applies the rule."""
    torch.manual_seed(0)
    weights, gradient = torch.randn(ROWS, dim), torch.randn(batch, dim)
    numbers = draw_rows(ROWS, (min(3000, 40 * BATCH // batch), batch), zipf=True, seed=1)
    every_key = emberkv.keys(np.arange(ROWS))
    keys, indices = list(every_key[numbers]), list(torch.from_numpy(numbers))

    tables = [store.embedding(name, dim=dim, optimizer=rule, lr=RATE, eps=EPS) for name in "ab"]
    for table in tables:
        table.set_rows(every_key, weights.numpy())
    store.commit()
    pushed, out = gradient.numpy(), np.empty((batch, dim), np.float32)
    module = emberkv.torch.Embedding(tables[1])
    optimizer = emberkv.torch.Optimizer(module)
    plain = torch.nn.Embedding(ROWS, dim, sparse=True, _weight=weights.clone())
    adagrad = torch.optim.Adagrad(plain.parameters(), lr=RATE, eps=EPS)
    fused, offsets = fbgemm_table(weights, rule), torch.arange(batch + 1)

    def direct(keys: Any) -> None:
        tables[0].pull(keys, out=out)
        tables[0].push(keys, pushed, merge=True)

    def through(module: torch.nn.Module, optimizer: torch.optim.Optimizer, ids: Any) -> None:
        optimizer.zero_grad()
        module(ids).backward(gradient)
        optimizer.step()

    sides: dict[str, tuple[Step, list[Any]]] = {
        "table": (direct, keys),
        "module": (functools.partial(through, module, optimizer), keys),
        "torch": (functools.partial(through, plain, adagrad), indices),
        "fbgemm": (lambda ids: fused(ids, offsets).backward(gradient), indices),
    }
    times = in_turns({name: functools.partial(each_batch, *side) for name, side in sides.items()})
    answers = [tables[1].pull(keys[0]), fused(indices[0], offsets).detach()]
    answers += [plain(indices[0]).detach()] if rule == "adagrad" else []
    for answer in answers:
        np.testing.assert_allclose(tables[0].pull(keys[0]), answer, atol=1e-3)
    for table in tables:
        store.drop_table(table.name)
    nanos = {name: time * 1e9 / numbers.size for name, time in times.items()}
    work, is_usual = f"{rule}, D = {dim}, batches of {batch:,}", batch == BATCH
    if rule == "adagrad":
        peers = {"PyTorch": nanos["torch"]}
        record(work, "ns a key", nanos["table"], peers, 6 if is_usual else None)
        record(f"{work}, by the module", "ns a key", nanos["module"], peers)
    if is_usual:
        record(work, "ns a key", nanos["table"], {"FBGEMM": nanos["fbgemm"]}, 1 / 1.5)


def whole_step(store: emberkv.Store, dim: int) -> None:
    """A step of a small network over 26 fields, with Adam for its dense weights."""
    numbers = draw_rows(ROWS, (40, BATCH), zipf=True, seed=2).reshape(40, -1, FIELDS)
    batches, labels = list(torch.from_numpy(numbers)), torch.rand(BATCH // FIELDS, 1).round()
    weights = torch.randn(ROWS, dim) / 10
    table = store.embedding("c", dim=dim, lr=RATE, eps=EPS)
    table.set_rows(np.arange(ROWS), weights.numpy())
    store.commit()
    ours = emberkv.torch.Embedding(table)
    plain = torch.nn.Embedding(ROWS, dim, sparse=True, _weight=weights)
    losses = {}

    def trainer(embedding: torch.nn.Module, rows: torch.optim.Optimizer) -> Callable[[], None]:
        torch.manual_seed(0)
        layers = [torch.nn.Linear(FIELDS * dim, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1)]
        network = torch.nn.Sequential(torch.nn.Flatten(), *layers)
        dense = torch.optim.Adam(network.parameters())

        def step(ids: torch.Tensor) -> None:
            logits = network(embedding(ids))
            loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, labels)
            loss.backward()  # type: ignore[no-untyped-call]
            for optimizer in (rows, dense):
                optimizer.step()
                optimizer.zero_grad()
            losses[embedding] = loss.item()

        return functools.partial(each_batch, step, batches)

    adagrad = torch.optim.Adagrad(plain.parameters(), lr=RATE, eps=EPS)
    times = in_turns(
        {"ours": trainer(ours, emberkv.torch.Optimizer(ours)), "torch": trainer(plain, adagrad)}
    )
    np.testing.assert_allclose(losses[ours], losses[plain], atol=0.02)
    store.drop_table("c")
    mine, theirs = (time * 1e3 / len(batches) for time in times.values())
    record(f"A whole training step, D = {dim}", "ms", mine, {"PyTorch": theirs})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dim", type=int, nargs="+", default=[8, 64])
    parser.add_argument("--batch", type=int, nargs="+", default=[BATCH, 256, 1])
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    torch.sparse.check_sparse_tensor_invariants.disable()  # type: ignore[no-untyped-call]
    cases = [(dim, batch, "adagrad") for batch in arguments.batch for dim in arguments.dim]
    cases += [(dim, arguments.batch[0], "rowwise_adagrad") for dim in arguments.dim]
    with (
        scratch() as folder,
        emberkv.open(Path(folder), memory="4GiB", threads=1, commit_every=3600) as store,
    ):
        for case in cases:
            compare(store, *case)
        for dim in arguments.dim:
            whole_step(store, dim)


if __name__ == "__main__":
    main()
