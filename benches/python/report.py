"""Runs the benchmarks, and writes their tables and plots into docs/performance.md."""

import argparse
import itertools
import json
import math
import os
import re
import shlex
import subprocess
import sys
from typing import Any

from plots import plot_ratios
from workload import ROOT

PAGE = ROOT / "docs/performance.md"
PYTHON = f"{shlex.quote(sys.executable)} benches/python"
# Each prints a line of JSON for each comparison, and Markdown for anything else.
SUITES = {
    "rows": "benches/peers/run tiered",
    "rows-python": f"{PYTHON}/tiered.py",
    "hot": "benches/peers/run hot",
    "hot-python": f"{PYTHON}/in_memory.py",
    "text": "benches/peers/run text",
    "keyed": "benches/peers/run keyed",
    "eviction": "cargo test -q --workspace --lib cache:: -- --include-ignored --nocapture --test-threads 1 | grep -o '{.*}'",
    "cache": f"{PYTHON}/cached.py",
    "frames": f"{PYTHON}/frames.py",
    "online": "benches/peers/run online",
    "scale": "benches/peers/run scale",
    "ray": f'"$EMBERKV_LOOPBACK" {PYTHON}/sharded.py',
    "untuned-rows": "benches/peers/run untuned",
    "untuned-tables": f"{PYTHON}/untuned_tables.py",
    "untuned-matrices": f"{PYTHON}/untuned_matrices.py",
}
NEEDS = {"eviction": "EMBERKV_TRACES", "ray": "EMBERKV_LOOPBACK"}


def figure(number: float) -> str:
    """At least three digits."""
    return f"{number:,.{max(0, 2 - math.floor(math.log10(number)))}f}"


def cells(record: dict[str, Any]) -> dict[str, str]:
    (peer, theirs), *slower = sorted(record["peers"].items(), key=lambda each: each[1])
    ratio, target = theirs / record["ours"], record["target"]
    shown = [*slower, *record.get("shown", {}).items()]
    verdict = "" if target is None or ratio >= target else ", missed"
    return {
        "Work": record["work"],
        "Unit": record["unit"],
        "emberkv": figure(record["ours"]),
        "Peer": f"{peer} {figure(theirs)}",
        "Ratio": figure(ratio),
        "Target": "" if target is None else f"{round(target, 3):g}{verdict}",
        "Others": ", ".join(f"{name} {figure(other)}" for name, other in shown),
    }


def table(records: list[dict[str, Any]]) -> list[str]:
    rows = [cells(record) for record in records]
    names = [name for name in rows[0] if any(row[name] for row in rows)]
    rule = ["--:" if name in ("emberkv", "Peer", "Ratio") else "---" for name in names]
    lines = [names, rule, *([row[name] for name in names] for row in rows)]
    return [f"| {' | '.join(line)} |" for line in lines]


def run(command: str) -> str:
    """A suite whose answers differ from a peer's fails, and so does this."""
    shell = ["bash", "-o", "pipefail", "-c", command]
    printed = subprocess.check_output(shell, cwd=ROOT, text=True).splitlines()
    lines: list[str] = []
    for are_records, group in itertools.groupby(printed, lambda line: line.startswith("{")):
        some = list(group)
        lines += table([json.loads(line) for line in some]) if are_records else some
    return "\n".join(lines).strip()


def main() -> None:
    parser = argparse.ArgumentParser(prog="benches/run", description=__doc__)
    parser.add_argument("suites", nargs="*", choices=[[], *SUITES], help="by default, all")
    parser.add_argument("--dry-run", action="store_true", help="only print the tables")
    arguments = parser.parse_args()
    for name in arguments.suites or SUITES:
        if name in NEEDS and NEEDS[name] not in os.environ:
            print(f"{name} is left as it was, because {NEEDS[name]} is not set\n")
            continue
        text = run(SUITES[name])
        print(f"{name}\n\n{text}\n", flush=True)
        if not arguments.dry_run:
            before, _, after = re.split(
                f"(<!-- {name} -->.*?<!-- end -->)", PAGE.read_text(), flags=re.DOTALL
            )
            PAGE.write_text(f"{before}<!-- {name} -->\n{text}\n<!-- end -->{after}")
            plot_ratios(PAGE)


if __name__ == "__main__":
    main()
