import pytest

import emberkv


@pytest.fixture
def store(tmp_path):
    with emberkv.open(tmp_path / "store", memory="8MiB") as store:
        yield store
