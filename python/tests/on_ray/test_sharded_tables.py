import os
import shutil
import signal
import threading

import numpy as np
import pytest
import ray
import torch
from support import rows_of

import emberkv
import emberkv.torch
from emberkv.ray import LostShardError, ShardedTable

OPTIONS = {
    "embedx_dim": 4,
    "embedx_threshold": 1,
    "embedx_sgd": {"rule": "adam"},
    "random_admission": True,
    "delete_threshold": 0.3,
    "shard_num": 5,
}


def batch(step, size=3000):
    random = np.random.default_rng(step)
    keys = (random.zipf(1.1, size) % 50_000).astype(np.uint64)
    values = random.normal(size=(size, 8)).astype(np.float32)
    values[:, :3] = np.c_[keys % 26, np.ones(size), random.random(size) < 0.3]
    return keys, values


def train(tables, steps):
    for step in steps:
        keys, values = batch(step, 3000 if step % 4 else 1)
        assert len({table.pull(keys).tobytes() for table in tables}) == 1
        for table in tables:
            table.push(keys, values, mark=step, merge=step % 3 == 0, lr=0.1 if step % 2 else None)
            table.set_day(step // 5) if step % 5 == 0 else None


def assert_same(sharded, single):
    assert rows_of(sharded) == rows_of(single)
    assert (len(sharded), sharded.mark, sharded.day) == (len(single), single.mark, single.day)


def process_of(table, shard):
    return ray.get(table._shards.actors[shard].__ray_call__.remote(lambda _: os.getpid()))


def on_shard(table, shard, function):
    ray.get(table._shards.actors[shard].__ray_call__.remote(function))


@pytest.fixture
def single(store):
    return store.ctr("single", **OPTIONS)


@pytest.fixture
def sharded(tmp_path):
    with ShardedTable(tmp_path / "three", 3, memory="8MiB", **OPTIONS) as table:
        yield table


def test_any_number_of_shards_equals_a_single_store_also_after_resharding(single, store, tmp_path):
    train([single], range(6))
    with ShardedTable.from_table(single, tmp_path / "one", 1, memory="8MiB") as one:
        train([single, one], range(6, 12))
        four = one.reshard(tmp_path / "four", 4, memory="8MiB")
    with four:
        train([single, four], range(12, 18))
        three = four.reshard(tmp_path / "three", 3, memory="8MiB")
    with three:
        keys = batch(13)[0]
        rows = [row for row in single.get_rows(keys[:50]) if row is not None]
        for table in (single, three):
            table.set_rows(np.arange(len(rows)) + 10**9, rows)
            table.alter(delete_threshold=0.5)
        assert three.delete(keys[50:90]) == single.delete(keys[50:90]) > 0
        assert three.survey() == single.survey()
        assert three.compact(shrink=True).dropped == single.compact(shrink=True).dropped > 0
        assert repr(three.get_rows(keys[:99])) == repr(single.get_rows(keys[:99]))
    with ShardedTable(tmp_path / "three") as three:
        train([single, three], range(18, 22))
        assert_same(three, single)
        back = three.to_table(store, "back")
    train([single, back], range(22, 30))
    assert_same(back, single)


@pytest.mark.parametrize("moment", ["_log", "_apply"])
def test_a_shard_that_dies_within_a_batch_applies_it_once(sharded, single, moment):
    def arm(shard):
        step = getattr(shard, moment)
        setattr(shard, moment, lambda *both: (step(*both), os.kill(os.getpid(), signal.SIGKILL)))

    for number in (0, 2):
        train([single, sharded], range(5 * number + 1, 5 * number + 4))
        # The commit is then ahead of the journal's start.
        on_shard(sharded, number, lambda shard: shard._store.commit())
        train([single, sharded], [5 * number + 4])
        doomed = process_of(sharded, number)
        on_shard(sharded, number, arm)
        train([single, sharded], [5 * number + 6])
        assert process_of(sharded, number) != doomed
    assert_same(sharded, single)


def test_trainers_share_a_table_while_a_shard_is_killed(tmp_path):
    @ray.remote(num_cpus=0)
    def trainer(table):
        for _ in range(150):
            table.push(np.arange(100), np.ones((100, 4), np.float32))

    with ShardedTable(tmp_path / "t", 2, embedx_dim=0) as table:
        trainers = [trainer.remote(table) for _ in range(2)]
        while not table.pull([0]).any():
            pass
        os.kill(process_of(table, 1), signal.SIGKILL)
        ray.get(trainers)
        assert (ShardedTable(tmp_path / "t").pull(np.arange(100))[:, 0] == 300).all()


@pytest.mark.parametrize("takes_the_actors", [True, False])
def test_a_trainer_that_died_within_a_batch_resumes_from_its_mark(
    sharded, single, tmp_path, takes_the_actors
):
    train([single, sharded], range(1, 7))
    keys, values = batch(7)
    shares = sharded._native._router.split(keys, values, 0.1, False)
    sharded._shards.one(
        0, "push", emberkv.ray._rows.msgpack.packb([*shares[0], ["t", 0], 7, 0.1]), True
    )
    if takes_the_actors:
        emberkv.ray._layout.stop(sharded._shards)
    with ShardedTable(tmp_path / "three") as resumed:
        assert resumed.mark == 6
        with pytest.raises(emberkv.BadInputError, match="different marks"):
            resumed.reshard(tmp_path / "two", 2)
        for table in (single, resumed):
            table.push(keys, values, mark=7, lr=0.1)
        train([single, resumed], range(8, 11))
        assert_same(resumed, single)


def parts_of(save):
    files = (file for file in save.rglob("*") if file.is_file() and file.name != "manifest.json")
    return {str(file.relative_to(save)): sorted(file.read_bytes().splitlines()) for file in files}


def test_a_pass_yields_the_save_that_a_single_store_would(sharded, single, store, tmp_path):
    followers = [store.ctr(name, **OPTIONS) for name in "ab"]
    for number, kind in enumerate(["base", "delta", "changes", "changes"]):
        train([single, sharded], range(6 * number + 1, 6 * number + 7))
        ours, theirs = (
            table.compact(shrink=True, save=kind, to=tmp_path / name / "{n}", servers=2)
            for table, name in [(sharded, "ours"), (single, "theirs")]
        )
        assert (ours.kept, ours.dropped, ours.saved) == (theirs.kept, theirs.dropped, theirs.saved)
        if kind == "changes":
            for follower, report in zip(followers, [ours, theirs], strict=True):
                follower.import_from(report.saved_to)
        else:
            assert parts_of(tmp_path / f"ours/{number + 1}") == parts_of(
                tmp_path / f"theirs/{number + 1}"
            )
    assert rows_of(followers[0]) == rows_of(followers[1]) and len(followers[0]) == len(single)
    assert sorted(os.listdir(tmp_path / "ours")) == ["1", "2", "3", "4"]
    assert sharded.export_to(tmp_path / "rows.parquet").exported == len(single)
    assert store.ctr("served", **OPTIONS).import_from(tmp_path / "rows.parquet").rows == len(single)


def test_a_save_that_fails_after_the_passes_can_be_tried_again(sharded, single, tmp_path):
    train([single, sharded], range(1, 9))
    on_shard(sharded, 0, lambda shard: setattr(shard, "join", lambda *_: os.stat("/full")))
    with pytest.raises(FileNotFoundError):
        sharded.compact(save="delta", to=tmp_path / "out/{n}")
    on_shard(sharded, 0, lambda shard: delattr(shard, "join"))
    with pytest.raises(emberkv.BadInputError, match="failed half way"):
        sharded.compact(save="base", to=tmp_path / "out/{n}")
    assert sharded.compact(save="checkpoint", to=tmp_path / "out/{n}").saved == len(single)
    sharded.compact(save="delta", to=tmp_path / "elsewhere/{n}")
    single.compact(save="delta", to=tmp_path / "expected")
    assert parts_of(tmp_path / "elsewhere/1") == parts_of(tmp_path / "expected")


def test_a_failed_save_leaves_no_stale_checkpoint_and_no_dead_end(sharded, tmp_path):
    train([sharded], range(1, 4))
    on_shard(sharded, 0, lambda shard: setattr(shard, "join", lambda *_: os.stat("/full")))
    for kind in ("checkpoint", "delta"):
        with pytest.raises(FileNotFoundError):
            sharded.compact(shrink=True, save=kind, to=tmp_path / kind / "{n}")
    on_shard(sharded, 0, lambda shard: delattr(shard, "join"))
    train([sharded], range(6, 8))
    assert sharded.compact(
        shrink=True, save="checkpoint", to=tmp_path / "checkpoint/{n}"
    ).saved == len(sharded)
    shutil.rmtree(tmp_path / "delta")
    with pytest.raises(emberkv.BadInputError, match="save a base"):
        sharded.compact(shrink=True, save="delta", to=tmp_path / "delta/{n}")
    for kind in ("base", "delta"):
        sharded.compact(save=kind, to=tmp_path / "delta/{n}")


def test_trainers_can_open_one_new_table_together(tmp_path):
    @ray.remote(num_cpus=0)
    class Rank:
        def train(self):
            ShardedTable(tmp_path / "t", 2, embedx_dim=0).push([1], np.ones((1, 4), np.float32))

    ranks = [Rank.remote() for _ in range(3)]
    ray.get([rank.train.remote() for rank in ranks])
    assert ShardedTable(tmp_path / "t").pull([1])[0, 0] == 3


def test_lost_files_are_an_error_and_a_save_restores_the_table(sharded, single, tmp_path):
    train([single, sharded], range(1, 5))
    sharded.compact(save="checkpoint", to=tmp_path / "save")
    doomed = process_of(sharded, 1)
    shutil.rmtree(tmp_path / "three/shard-1-of-3")
    os.kill(doomed, signal.SIGKILL)
    with pytest.raises(LostShardError, match="shard-1-of-3 is gone"):
        sharded.pull([1])
    with pytest.raises(LostShardError):
        sharded.close()
    with pytest.raises(LostShardError, match=r"no node has .*shard-1-of-3"):
        ShardedTable(tmp_path / "three")
    with ShardedTable(tmp_path / "new", 2, **OPTIONS) as new:
        assert new.import_from(tmp_path / "save").rows == len(single)
        assert rows_of(new) == rows_of(single)


def test_bad_input_changes_no_shard(sharded, tmp_path):
    train([sharded], range(1, 3))
    before, (keys, values) = rows_of(sharded), batch(9)
    bad = values.copy()
    bad[-1, -1] = np.nan
    (tmp_path / "taken").mkdir()
    (tmp_path / "taken/notes.txt").write_text("1 2 3")
    for call, message in [
        (lambda: sharded.push(keys, bad), "at position 2999 of the batch"),
        (lambda: sharded.push(keys, values, mark=2), "mark 2 is not above"),
        (lambda: sharded.set_rows([1, 2], [[1.0] * 7, [1.0]]), "key 2"),
        (lambda: sharded.compact(shrink=True, save="base", to=tmp_path / "taken"), "notes.txt"),
        (lambda: sharded.compact(shrink=True, save="base", to=tmp_path / "o", format="x"), "`x`"),
        (lambda: sharded.import_from(tmp_path / "taken/notes.txt"), "line 1"),
        (lambda: sharded.export_to(tmp_path / "three/out"), "inside the table"),
        (lambda: sharded.reshard(tmp_path / "three", 2), "already"),
        (lambda: ShardedTable(tmp_path / "three", 4), "has 3 shards, not 4"),
        (lambda: ShardedTable(tmp_path / "three", embedx_dim=5), "cannot change to 5"),
        (lambda: ShardedTable(tmp_path / "taken"), "holds other files"),
    ]:
        with pytest.raises(emberkv.BadInputError, match=message):
            call()
    assert rows_of(sharded) == before


def test_a_pass_runs_beside_pushes_and_can_be_cancelled(sharded):
    train([sharded], range(1, 4))
    pusher = threading.Thread(target=train, args=([sharded], [6, 7]))

    def meanwhile(*_):
        pusher.start()
        pusher.join()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sharded.compact(rate=1, progress=meanwhile)
    assert sharded.mark == 7 and not sharded.cancel_pass()


def test_torch_trains_it_and_restores_it(sharded, single):
    def model_of(table):
        model = emberkv.torch.Embedding(table)
        return model, emberkv.torch.Optimizer(model)

    def step(model, optimizer, seed):
        ids = torch.from_numpy(batch(seed, 64)[0].view(np.int64))
        (model(ids, clicks=torch.ones(64)) - 1).square().sum().backward()
        optimizer.step()

    models = [model_of(sharded), model_of(single)]
    for seed, both in ((seed, both) for seed in range(3) for both in models):
        step(*both, seed)
    state = models[0][0].state_dict()
    step(*models[0], 9)
    with pytest.warns(UserWarning, match="no tag held"):
        models[0][0].load_state_dict(state)
    assert_same(sharded, single)
