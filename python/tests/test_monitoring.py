import logging
import os
import shutil
import subprocess
import time

import numpy as np
import pytest
from support import python

import emberkv

NAME = "<img src=x onerror=document.title=1>&amp;"


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_page_shows_a_live_store_and_keeps_names_as_text(tmp_path):
    with emberkv.open(tmp_path / NAME) as store:
        clicks, random = store.ctr("clicks", shard_num=1), np.random.default_rng(0)
        for day in range(40):
            keys = (random.zipf(1.2, 3000) * 7919 % 99_991).astype(np.uint64)
            values = np.ones((len(keys), clicks.push_width), np.float32)
            values[:, 2] = random.random(len(keys)) < 0.2
            clicks.set_day(day)
            clicks.push(keys, values)
            if day in (3, 6):
                clicks.compact(shrink=True, save="base", to=tmp_path / "{n}")
        clicks.set_policy("daily", every=86_400, save="base", to=tmp_path / "<b>{n}")
        slow = store.cache("results").memoize(lambda: time.sleep(0.1))
        assert slow() is slow()
        python("-m", "emberkv", "stats", store.path, "--html", tmp_path / "page.html")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --dump-dom" + " --no-sandbox" * (
        os.geteuid() == 0
    )
    command = ["chromium", *flags.split(), f"--user-data-dir={tmp_path / 'browser'}"]
    shown = subprocess.run(
        [*command, (tmp_path / "page.html").as_uri()],
        capture_output=True,
        text=True,
        timeout=120,
        check=True,
    ).stdout
    assert "&lt;img src=x onerror=document.title=1&gt;&amp;amp;</h1>" in shown
    assert not any(tag in shown for tag in ["<img", "<b>", "<script", "<link"])
    for text in [
        "delete_threshold",
        "delete_after_unseen_days",
        "shrink, base",
        "Hits have saved 0.",
    ]:
        assert text in shown


def test_events_reach_logging(store, tmp_path, caplog):
    caplog.set_level(logging.INFO, "emberkv")
    table = store.embedding("t")
    table.compact()
    assert "a pass has ended" in caplog.text and "committed" not in caplog.text
    (tmp_path / "taken").write_text("mine")
    table.set_policy("p", every=0.01, save="checkpoint", to=tmp_path / "taken")
    for _ in range(6000):
        if len(table) == 0 and caplog.records[-1].levelno == logging.WARNING:
            break
        time.sleep(0.01)
    assert "a policy's pass failed" in caplog.text


def test_a_child_forked_during_a_save_does_not_hold_up_the_next(tmp_path):
    script = """
import os, sys, emberkv, numpy as np
table = emberkv.open("store").embedding("t", dim=1)
table.push(np.arange(999), np.ones((999, 1), np.float32))
(wait, release), children = os.pipe(), []
def fork(*_):
    if not children and children.append(os.fork()) is None and children == [0]:
        os.close(release), os.read(wait, 1), os._exit(0)
table.compact(save="checkpoint", to="out", rate=50_000, progress=fork)
print(len(children), table.compact(save="checkpoint", to="out").saved)
"""
    assert python("-c", script, cwd=tmp_path) == "1 999\n"
