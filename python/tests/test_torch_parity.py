"""The modules and optimizer beside PyTorch's own, from the same weights."""

import pytest
import torch
from support import rows_of

import emberkv
import emberkv.torch

ROWS, DIM = 40, 4
torch.sparse.check_sparse_tensor_invariants.disable()


def start(store, **options):
    torch.manual_seed(0)
    table = store.embedding("t", dim=DIM, **options)
    return table, torch.from_numpy(table.pull(range(ROWS)))


def assert_same(table, module):
    ours = torch.from_numpy(table.pull(range(ROWS)))
    torch.testing.assert_close(ours, module.weight.detach(), atol=2e-5, rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "theirs", "options"),
    [
        ("sgd", torch.optim.SGD, {}),
        ("adagrad", torch.optim.Adagrad, {}),
        ("adagrad", torch.optim.Adagrad, {"lr_decay": 0.1, "initial_accumulator_value": 0.5}),
        ("adam", torch.optim.SparseAdam, {}),
    ],
)
def test_rows_track_pytorch(store, name, theirs, options):
    table, weights = start(store, optimizer=name, **options)
    ours = emberkv.torch.Embedding(table)
    plain = torch.nn.Embedding(ROWS, DIM, sparse=True, _weight=weights.clone())
    sides = [(ours, emberkv.torch.Optimizer(ours)), (plain, theirs(plain.parameters(), **options))]
    for _ in range(50):
        ids = torch.randint(ROWS, (5, 3))
        for module, optimizer in sides:
            optimizer.zero_grad()
            (module(ids) - 1).square().sum().backward()
            optimizer.step()
    assert_same(table, plain)
    assert (plain.weight - weights).abs().max() > 0.01


def test_accumulation_clipping_scaling_and_schedules_track_pytorch(store):
    table, weights = start(store, optimizer="sgd", lr=0.1)
    plain = torch.nn.Embedding(ROWS, DIM, _weight=weights)
    heads = []
    for embedding in (emberkv.torch.Embedding(table), plain):
        torch.manual_seed(1)
        model = torch.nn.Sequential(embedding, torch.nn.Linear(DIM, 1))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        if embedding is not plain:
            optimizer = emberkv.torch.Optimizer(model, optimizer)
        schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
        scaler = torch.amp.GradScaler("cpu")
        for step in range(12):
            for _ in range(3):
                ids = torch.randint(ROWS, (2, 8))
                loss = (model(ids[0]) * model(ids[1])).sum() * (torch.inf if step == 5 else 1)
                scaler.scale(loss).backward()
            scaler.unscale_(optimizer)
            torch.nn.utils.clip_grad_norm_(model.parameters(), 2.0)
            scaler.step(optimizer)
            scaler.update()
            schedule.step()
            model.zero_grad(set_to_none=step % 2 == 1)
        heads.append(model[1].weight)
    assert_same(table, plain)
    torch.testing.assert_close(*heads)


@pytest.mark.parametrize("mode", ["sum", "mean"])
@pytest.mark.parametrize("padding_idx", [None, 3])
@pytest.mark.parametrize("offsets", [None, torch.tensor([0, 0, 4, 9, 12])])
def test_bags_track_pytorch(store, mode, padding_idx, offsets):
    table, weights = start(store, optimizer="sgd", lr=0.1)
    ours = emberkv.torch.EmbeddingBag(table, mode=mode, padding_idx=padding_idx)
    plain = torch.nn.EmbeddingBag(ROWS, DIM, mode=mode, padding_idx=padding_idx, _weight=weights)
    ids = torch.randint(6, (4, 3) if offsets is None else (12,))
    outcomes = []
    sides = [(ours, emberkv.torch.Optimizer(ours)), (plain, torch.optim.SGD([plain.weight], 0.1))]
    for module, optimizer in sides:
        scales = torch.arange(12.0).view(ids.shape).requires_grad_()
        bags = module(ids, offsets, scales if mode == "sum" else None)
        bags.square().mean().backward()
        optimizer.step()
        outcomes.append((bags, scales.grad))
    torch.testing.assert_close(*outcomes)
    assert_same(table, plain)
    assert padding_idx not in rows_of(table)
