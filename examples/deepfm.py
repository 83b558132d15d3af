"""DeepFM (Guo et al., 2017) on a Criteo-format log, with its embeddings in a store.

    python examples/deepfm.py train log.tsv.gz run        # the same command resumes after a kill
    python examples/deepfm.py evaluate log.tsv.gz run     # also while that is running

Each checkpoint comes with a save of the rows that changed, in run/changes, for a server to import.
"""

import argparse
import itertools
import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

import emberkv
import emberkv.torch

BATCH = 32
FACTORS = 8
HOLDOUT = 0.2

Batch = tuple[NDArray[np.uint64], NDArray[np.float32]]


class DeepFM(nn.Module):
    def __init__(self, store: emberkv.Store, fields: int) -> None:
        super().__init__()
        # A row is the feature's own weight and then its factors.
        table = store.embedding(
            "features", dim=1 + FACTORS, init_std=0.01, lr=0.1, initial_accumulator_value=0.01
        )
        self.features = emberkv.torch.Embedding(table)
        self.deep = nn.Sequential(nn.Linear(fields * FACTORS, 32), nn.ReLU(), nn.Linear(32, 1))

    def forward(self, keys: NDArray[np.uint64]) -> torch.Tensor:
        rows = self.features(keys)
        weights, factors = rows[..., 0], rows[..., 1:]
        pairs = (factors.sum(1).square() - factors.square().sum(1)).sum(1) / 2
        logits: torch.Tensor = weights.sum(1) + pairs + self.deep(factors.flatten(1)).squeeze(1)
        return logits


class Log:
    """A log's batches, of which the last few are held out."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.fields = next(self.batches(0, 1))[0].shape[1]
        self.training_steps = round(sum(1 for _ in self.batches(0, None)) * (1 - HOLDOUT))

    def batches(self, start: int, stop: int | None) -> Iterator[Batch]:
        return itertools.islice(emberkv.read_clicks(self.path, batch=BATCH), start, stop)


def train(log: Log, run: Path, memory: str, checkpoint_every: int) -> None:
    torch.manual_seed(0)
    with emberkv.open(run / "model.ember", memory=memory) as store:
        model = DeepFM(store, log.fields)
        optimizer = emberkv.torch.Optimizer(model, torch.optim.Adam(model.parameters()))

        def checkpoint(step: int) -> None:
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}
            torch.save(state, run / "checkpoint.new")
            (run / "checkpoint.new").replace(run / "checkpoint.pt")
            model.features.table.compact(save="changes", to=run / "changes/{n}", format="parquet")
            print(f"checkpoint at step {step} of {log.training_steps}", flush=True)

        if not (run / "checkpoint.pt").exists():
            checkpoint(0)
        state = torch.load(run / "checkpoint.pt")
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])

        batches = itertools.chain(log.batches(state["step"], log.training_steps), [None])
        for step, (batch, upcoming) in enumerate(itertools.pairwise(batches), state["step"] + 1):
            assert batch is not None
            if upcoming is not None:
                model.features.prefetch(upcoming[0])
            logits, clicks = model(batch[0]), torch.from_numpy(batch[1])
            optimizer.zero_grad()
            nn.functional.binary_cross_entropy_with_logits(logits, clicks).backward()  # type: ignore[no-untyped-call]
            optimizer.step()
            if step % checkpoint_every == 0 or upcoming is None:
                checkpoint(step)


@torch.no_grad()
def evaluate(log: Log, run: Path, memory: str) -> None:
    state = torch.load(run / "checkpoint.pt")
    tag = emberkv.torch.tag_of(state["model"])
    with emberkv.open(run / "model.ember", tag=tag, memory=memory) as store:
        model = DeepFM(store, log.fields).eval()
        model.load_state_dict(state["model"])
        scored = [(model(keys), clicks) for keys, clicks in log.batches(log.training_steps, None)]
    logits, clicks = (np.concatenate(column) for column in zip(*scored, strict=True))
    others, clicked = np.sort(logits[clicks == 0]), logits[clicks == 1]
    below = others.searchsorted(clicked, "left") + others.searchsorted(clicked, "right")
    loss = np.logaddexp(0, np.where(clicks, -logits, logits)).mean()
    auc = below.mean() / 2 / len(others)
    print(json.dumps({"step": state["step"], "auc": float(auc), "log_loss": float(loss)}))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("command", choices=["train", "evaluate"])
    parser.add_argument("log", type=Path)
    parser.add_argument("run", type=Path, help="the directory for the store and checkpoints")
    parser.add_argument("--memory", default="1GiB")
    parser.add_argument("--checkpoint-every", type=int, default=1000, metavar="STEPS")
    arguments = parser.parse_args()
    log = Log(arguments.log)
    if arguments.command == "train":
        train(log, arguments.run, arguments.memory, arguments.checkpoint_every)
    else:
        evaluate(log, arguments.run, arguments.memory)


if __name__ == "__main__":
    main()
