"""Draws the ratios in the tables of docs/performance.md."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

MET, MISSED = "#2a78b5", "#d9622b"


def rows_in(page: Path) -> list[tuple[str, dict[str, str]]]:
    """Each row that has a ratio, by column, with the name of its suite."""
    rows = []
    for suite, text in re.findall("<!-- (.+?) -->(.*?)<!-- end -->", page.read_text(), re.DOTALL):
        for table in text.split("\n\n"):
            lines = [
                [cell.strip() for cell in line.split("|")] for line in table.strip().split("\n")
            ]
            rows += [(suite, dict(zip(lines[0], line, strict=True))) for line in lines[2:]]
    return [(suite, row) for suite, row in rows if "Ratio" in row]


def ratio(row: dict[str, str]) -> float:
    return float(row["Ratio"].replace(",", ""))


def label(suite: str, row: dict[str, str]) -> str:
    peer, _ = row["Peer"].rsplit(maxsplit=1)
    return f"{suite.removeprefix('untuned-')}: {row['Work'].replace('`', '')} ({peer})"


def draw(rows: list[tuple[str, dict[str, str]]], title: str, to: Path) -> None:
    figure, axes = plt.subplots(figsize=(9, 1.2 + 0.19 * len(rows)), layout="constrained")
    for at, (_, row) in enumerate(rows):
        target = row.get("Target", "")
        is_missed = "missed" in target if target else ratio(row) < 1
        axes.barh(at, ratio(row) - 1, 0.7, left=1, color=MISSED if is_missed else MET)
        if target:
            axes.plot(float(target.split(",")[0]), at, "k|")
    axes.set_yticks(range(len(rows)), [label(*each) for each in rows], fontsize=8)
    axes.set(xscale="log", xlabel="The peer's figure ÷ emberkv's", ylim=(len(rows), -1))
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.grid(axis="x", alpha=0.3)
    figure.suptitle(title)
    with plt.rc_context({"svg.fonttype": "none", "svg.hashsalt": "emberkv"}):
        figure.savefig(to, metadata={"Date": None})
    plt.close(figure)


def plot_ratios(page: Path) -> None:
    rows = rows_in(page)
    targets = [(suite, row) for suite, row in rows if row.get("Target")]
    draw(targets, "A tick is the target, and orange misses it", page.with_name("targets.svg"))
    untuned = sorted(
        (each for each in rows if "untuned" in each[0]), key=lambda each: ratio(each[1])
    )
    draw(untuned, "Untuned work, worst first", page.with_name("untuned.svg"))
