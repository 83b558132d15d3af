"""These tests start Ray, which listens on every interface. `tests/run` gives them a private network."""

import os

import pytest

collect_ignore_glob = [] if os.environ.get("EMBERKV_ON_LOOPBACK") else ["test_*.py"]


@pytest.fixture(scope="session", autouse=True)
def cluster():
    import ray

    ray.init(
        address="local",
        _node_ip_address="127.0.0.1",
        include_dashboard=False,
        num_gpus=0,
        resources={"TPU": 0},
    )
    yield
    ray.shutdown()
