"""What the Python benchmarks share."""

import functools
import json
import math
import os
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

BATCH = 26_624
ZIPF_EXPONENT = 1.05
SHORTEST_TIMING = 0.02
ROOT = Path(__file__).parents[2]
PEERS = ROOT / "benches/peers/target"
COMMAND = ROOT / "target/release/emberkv"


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


def record(
    work: str,
    unit: str,
    ours: float,
    peers: Mapping[str, float],
    target: float | None = None,
) -> None:
    """Prints one comparison for `report.py`. Less is better, and the ratio is to the best peer."""
    fields = {"work": work, "unit": unit, "ours": ours, "peers": peers, "target": target}
    print(json.dumps(fields), flush=True)


def race(
    work: str,
    ours: Callable[[], Any],
    peers: Mapping[str, Callable[[], Any]],
    agree: Callable[[Any, Any], object] = np.testing.assert_array_equal,
    target: float | None = None,
) -> None:
    """Records the time of one call of each side. `agree` raises if two answers differ."""
    if not re.search(os.environ.get("ONLY", ""), work):
        return
    for theirs in peers.values():
        agree(ours(), theirs())

    def repeat(side: Callable[[], Any], calls: int) -> None:
        for _ in range(calls):
            side()

    sides = {"": ours, **peers}
    calls = {name: math.ceil(SHORTEST_TIMING / seconds(side)) for name, side in sides.items()}
    times = in_turns({n: functools.partial(repeat, sides[n], calls[n]) for n in sides}, rounds=3)
    unit, scale = ("ms", 1e3) if times[""] / calls[""] > 1e-3 else ("µs", 1e6)
    figures = {name: total / calls[name] * scale for name, total in times.items()}
    record(work, unit, figures.pop(""), figures, target)


def command(*arguments: object) -> str:
    """What the `emberkv` command prints."""
    return subprocess.check_output([COMMAND, *map(str, arguments), "--quiet"], text=True)


def synced(path: Path) -> None:
    """We sync each file that we write, so a peer's is synced too."""
    with path.open("rb") as file:
        os.fsync(file.fileno())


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
