import multiprocessing
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import python, rows_of

import emberkv


def test_an_exception_still_commits(tmp_path):
    with pytest.raises(ZeroDivisionError), emberkv.open(tmp_path) as store:
        store.table("t")["a"] = b"1"
        raise ZeroDivisionError
    with emberkv.open(tmp_path) as store:
        assert store.table("t")["a"] == b"1"


def test_a_program_that_never_closes_still_commits(tmp_path):
    python("-c", f"import emberkv; t = emberkv.open({str(tmp_path)!r}).table('t'); t['a'] = b'1'")
    with emberkv.open(tmp_path) as store:
        assert dict(store.table("t")) == {b"a": b"1"}


def test_errors_are_the_matching_built_ins(store, tmp_path):
    with pytest.raises(BlockingIOError):
        emberkv.open(store.path)
    with pytest.raises(FileNotFoundError):
        emberkv.open(tmp_path / "absent", create=False)
    with pytest.raises(KeyError, match="nope"):
        store.restore("nope")
    with pytest.raises(ValueError, match="memory"):
        emberkv.open(tmp_path / "other", memory="lots")
    with pytest.raises(ValueError, match="embedx_dim"):
        store.ctr("t", embedx_dims=3)


def test_a_closed_store_raises(store):
    rows, notes = store.embedding("rows"), store.table("notes")
    store.close()
    for call in [lambda: rows.pull([1]), lambda: len(rows), lambda: notes.get("a"), store.commit]:
        with pytest.raises(emberkv.ClosedError):
            call()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_raises_and_harms_nothing(store):
    table = store.embedding("rows", dim=1)

    def child():
        for call in [lambda: table.pull([1]), lambda: len(table), table.compact, store.commit]:
            with pytest.raises(emberkv.ClosedError, match="fork"):
                call()

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join(30)
    assert process.exitcode == 0
    table.push([1], [[1]])
    store.commit()
    assert len(table) == 1


def test_ctrl_c_stops_a_pass_which_then_changes_nothing(store, tmp_path, request):
    # A shell starts its background jobs with this signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    table = store.embedding("rows", dim=32, delete_below_count=2)
    table.push(np.arange(500_000), np.ones((500_000, 32), np.float32))
    table.push(np.arange(400_000), np.ones((400_000, 32), np.float32))

    def interrupt(done, total):
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep(1)

    with pytest.raises(KeyboardInterrupt):
        table.compact(shrink=True, save="checkpoint", to=tmp_path / "out", progress=interrupt)
    assert len(table) == 500_000
    assert not (tmp_path / "out").exists()
    assert table.compact(shrink=True).dropped == 100_000


def test_threads_share_a_table(store):
    table = store.embedding("rows", dim=1, optimizer="sgd", lr=1, init_std=0)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: table.push(range(1000), [[-1]] * 1000), range(40)))
    assert (table.pull(range(1000)) == 40).all()


def test_a_tag_is_read_and_restored(store):
    table = store.embedding("rows", dim=2)
    table.push([1], [[1, 1]])
    store.tag("one")
    before = rows_of(table)
    table.push([1, 2], [[1, 1], [2, 2]])
    assert (store.tags(), store.tags(current=True)) == (["one"], [])
    with emberkv.open(store.path, tag="one") as past:
        assert rows_of(past.embedding("rows")) == before
        with pytest.raises(ValueError, match="read-only"):
            past.embedding("rows").push([1], [[1, 1]])
    store.restore("one")
    assert (rows_of(table), store.tags(current=True)) == (before, ["one"])


def test_a_snapshot_is_a_store_of_its_own(store, tmp_path):
    store.table("t")["a"] = b"1"
    store.snapshot(tmp_path / "copy")
    store.table("t")["a"] = b"2"
    with emberkv.open(tmp_path / "copy") as copy:
        assert copy.table("t")["a"] == b"1"


def test_a_policy_saves_while_training_goes_on(tmp_path):
    with emberkv.open(tmp_path / "s", data_dirs=[tmp_path / "disk"]) as store:
        table = store.embedding("t", dim=2)
        table.set_policy("often", every=0.01, save="changes", to=tmp_path / "out/{n}", rate="1GiB")
        for _ in range(30_000):
            table.push(np.arange(999), np.ones((999, 2), np.float32))
            if len(store.stats()["tables"][0]["passes"]) > 2:
                break
        table.remove_policy("often")
        table.compact(save="changes", to=tmp_path / "out/{n}")
        follower = store.embedding("follower", dim=2)
        saves = sorted((tmp_path / "out").iterdir(), key=lambda save: int(save.name))
        for save in saves:
            follower.import_from(save)
        assert len(saves) > 3 and not table.cancel_pass()
        assert np.array_equal(follower.pull(np.arange(999)), table.pull(np.arange(999)))
    assert emberkv.drain(tmp_path / "s", tmp_path / "disk") > 0


def test_a_check_finds_damage_and_a_repair_names_the_loss(tmp_path):
    with emberkv.open(tmp_path / "s") as store:
        store.table("t").update({b"large": bytes(200_000), b"small": b"1"})
    assert emberkv.check(tmp_path / "s")["damage"] == []
    next((tmp_path / "s/runs").glob("*.blob")).unlink()
    assert emberkv.check(tmp_path / "s")["damage"][0]["table"] == "t"
    assert emberkv.repair(tmp_path / "s", to=tmp_path / "new")["losses"][0]["lost_keys"] == [
        b"large"
    ]
    assert dict(emberkv.open(tmp_path / "new").table("t")) == {b"small": b"1"}
