import pytest
from support import ROOT, examples_in


@pytest.mark.parametrize("code", examples_in(ROOT / "docs/ray.md"))
def test_an_example_runs(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(code, {"__name__": "__main__"})  # noqa: S102
