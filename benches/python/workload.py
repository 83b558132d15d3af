"""What the Python benchmarks share."""

import statistics
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

BATCH = 26_624
ZIPF_EXPONENT = 1.05
PEERS = Path(__file__).parents[1] / "peers" / "target"


def scratch() -> tempfile.TemporaryDirectory[str]:
    """Beside the build, because the system's temporary directory may be in memory."""
    PEERS.mkdir(exist_ok=True)
    return tempfile.TemporaryDirectory(dir=PEERS)


def draw_rows(rows: int, shape: tuple[int, int], *, zipf: bool, seed: int) -> NDArray[np.int64]:
    """Row numbers. Popular rows are spread over the table."""
    random = np.random.default_rng(seed)
    if not zipf:
        return random.integers(rows, size=shape)
    shares = np.cumsum(np.arange(1.0, rows + 1) ** -ZIPF_EXPONENT)
    return shares.searchsorted(random.random(shape) * shares[-1]) * 2_654_435_761 % rows


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def in_turns(sides: Mapping[str, Callable[[], object]], rounds: int = 5) -> dict[str, float]:
    """Each side's median seconds. They take turns, so that a slow spell hits them alike."""
    times = [{name: seconds(work) for name, work in sides.items()} for _ in range(1 + rounds)]
    return {name: statistics.median(each[name] for each in times[1:]) for name in sides}


def print_table(header: list[str], rows: list[list[object]]) -> None:
    for cells in [header, ["---", *["--:"] * (len(header) - 1)], *rows]:
        print("|", " | ".join(map(str, cells)), "|")
    print(flush=True)
