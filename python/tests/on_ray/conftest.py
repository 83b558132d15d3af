"""These tests start Ray, which listens on every interface. `tests/run` gives them a private network."""

import json
import os
from pathlib import Path

import pytest

collect_ignore_glob = [] if os.environ.get("EMBERKV_ON_LOOPBACK") else ["test_*.py"]


@pytest.fixture(scope="session", autouse=True)
def cluster():
    import ray

    ray.init(**json.loads(Path(__file__).with_name("cluster.json").read_text()))
    yield
    ray.shutdown()
