import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def python(*arguments, cwd=None):
    """What another Python prints. It must succeed."""
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(
        command, cwd=cwd, capture_output=True, text=True, timeout=300, check=False
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def rows_of(table):
    return {key: row.tolist() for key, row in table.scan()}


def examples_in(page, language="python"):
    found = re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)
    return [pytest.param(code, id=f"{page.name}-{number}") for number, code in enumerate(found)]
