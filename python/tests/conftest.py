import pytest

import emberkv


@pytest.fixture
def store(tmp_path):
    with emberkv.open(tmp_path / "store", memory="8MiB") as store:
        yield store


@pytest.fixture
def cache(tmp_path):
    return emberkv.Cache(tmp_path / "cache", memory="32MiB")
