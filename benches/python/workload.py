"""What the Python benchmarks share."""

import os
import statistics
import subprocess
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


def systemds(script: str, folder: Path, *options: str) -> list[list[float]]:
    """The numbers on each line that the script starts with `timed`."""
    home = os.environ["EMBERKV_SYSTEMDS"]
    command = ["java", "-Xmx12g", "--add-modules=jdk.incubator.vector"]
    command += ["-cp", f"{home}/SystemDS.jar:{home}/lib/*"]
    command += ["org.apache.sysds.api.DMLScript", "-exec", "singlenode", *options, "-s", script]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    timed = [line.split()[1:] for line in done.stdout.splitlines() if line.startswith("timed ")]
    assert timed, done.stdout + done.stderr
    return [[float(number) for number in line] for line in timed]
