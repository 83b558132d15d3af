import copy

import pytest
import torch
from support import rows_of

import emberkv
import emberkv.torch


def train(module, ids, **more):
    module(torch.tensor(ids), **more).sum().backward()
    emberkv.torch.Optimizer(module).step()


def test_fields_use_the_documented_keys(store):
    table = store.embedding("t")
    train(emberkv.torch.Embedding(table, fields=2, padding_idx=-1), [[7, 7], [-1, 8]])
    assert rows_of(table).keys() == set(emberkv.keys([7, 7, 8], field=[0, 1, 1]).tolist())


def test_a_ctr_table_counts_shows_and_clicks(store):
    table = store.ctr("t", embedx_dim=2)
    module = emberkv.torch.Embedding(table)
    train(module, [[1, 2], [1, 3], [1, 3]], clicks=torch.tensor([1.0, 0, 1]))
    assert table.pull([1, 2, 3])[:, :2].tolist() == [[3, 2], [1, 1], [2, 1]]
    assert module([1]).tolist() == table.pull([1])[:, 2:].tolist()


def test_evaluating_and_prefetching_change_nothing(store):
    table = store.ctr("t", create_on_pull=True)
    module = emberkv.torch.Embedding(table)
    module.prefetch([1, 2])
    with torch.no_grad():
        module([1])
    assert not module.eval()([2]).requires_grad
    assert len(table) == 0


def test_a_non_finite_gradient_updates_no_table(store):
    modules = torch.nn.ModuleList(emberkv.torch.Embedding(store.embedding(name)) for name in "ab")
    (modules[0]([1]).sum() + modules[1]([1]).sum() * torch.nan).backward()
    with pytest.raises(ValueError, match="'b' is not finite"):
        emberkv.torch.Optimizer(modules).step()
    assert [len(module.table) for module in modules] == [0, 0]


def test_mistakes_are_named(store):
    module = emberkv.torch.Embedding(store.embedding("t"), fields=2)
    with pytest.raises(TypeError, match="input must be uint64 or int64, not float32"):
        module(torch.ones(1, 2))
    with pytest.raises(ValueError, match="fields=2"):
        module([1, 2, 3])
    with pytest.raises(ValueError, match="takes no clicks"):
        module([[1, 2]], clicks=[1])
    with pytest.raises(ValueError, match="offsets"):
        emberkv.torch.EmbeddingBag(module.table)([1, 2], [0, 5])
    with pytest.raises(ValueError, match="Adam cannot step rows"):
        torch.optim.Adam(module.parameters()).step()
    with pytest.raises(TypeError, match="cannot be pickled or copied"):
        copy.deepcopy(module)


def test_loading_restores_rows_and_keeps_later_training(store):
    modules = torch.nn.ModuleList(emberkv.torch.Embedding(store.embedding(name)) for name in "ab")
    table = modules[0].table
    train(modules[0], [1])
    state, saved = modules.state_dict(), rows_of(table)
    assert store.tags() == [emberkv.torch.tag_of(state)]
    train(modules[0], [1, 2])
    later = rows_of(table)
    with pytest.warns(UserWarning, match="torch-unsaved-000001"):
        modules.load_state_dict(state)
    assert rows_of(table) == saved
    store.restore("torch-unsaved-000001")
    assert rows_of(table) == later


def test_only_the_latest_states_are_kept(tmp_path):
    with emberkv.open(tmp_path, keep_state_dicts=2) as store:
        module = emberkv.torch.Embedding(store.embedding("t"))
        states = [(train(module, [step]), module.state_dict())[1] for step in range(3)]
        assert store.tags() == ["torch-000002", "torch-000003"]
        with pytest.raises(emberkv.NotFoundError, match="torch-000001"):
            module.load_state_dict(states[0])
        assert len(module.table) == 3
        module.load_state_dict(states[1])
        assert len(module.table) == 2
