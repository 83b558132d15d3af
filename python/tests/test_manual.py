import pytest
from support import ROOT, examples_in, python

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = [example for page in PAGES if page.name != "ray.md" for example in examples_in(page)]


@pytest.mark.parametrize("code", EXAMPLES)
def test_an_example_runs(code, tmp_path):
    python("-c", code, cwd=tmp_path)


def test_the_command_is_included(tmp_path):
    assert "AUC" in python("-m", "emberkv", "demo", cwd=tmp_path).upper()


def test_importing_leaves_torch_out():
    assert python("-c", "import emberkv, sys; print('torch' in sys.modules)") == "False\n"
