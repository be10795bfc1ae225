"""Draws how skep compares with its peers, from the figures that `bench/all` wrote."""

from __future__ import annotations

import re
import sys
from pathlib import Path
from typing import NamedTuple

from matplotlib import pyplot, rc


class Bar(NamedTuple):
    title: str
    benchmark: str
    start: str
    """The ratio is the first number after this."""
    is_share: bool = False
    """It is skep's share of the peer's time or memory."""


BARS = [
    Bar("A chain of 200 steps", "runs", r"(?i)chain of 200.*? \| "),
    Bar("A fan-out of 1,000", "runs", r"(?i)fan-out of 1,000.*? \| "),
    Bar("Start to first step", "runs", r"Start to first step.*? \| "),
    Bar("Memory, in a chain", "runs", r"third of the memory \| ", is_share=True),
    Bar("200 runs at once", "serving", "against the faster peer: "),
    Bar("The compliance stream", "serving", "against it: "),
    Bar("PostgreSQL: 200 runs", "cluster", r"200 runs of.*\n +against it: "),
    Bar("PostgreSQL: one chain", "cluster", r"1 runs of.*\n +against it: "),
    Bar("Relay: a send", "relay", r"200 bytes: at most.*? \| ", is_share=True),
    Bar("Relay: an empty hook", "relay", r"hook, fresh store.*? \| ", is_share=True),
    Bar("Relay: 8 senders", "relay", r"8 parallel senders: .*? \| "),
]


def ratio(bar: Bar, file: Path) -> float:
    found = re.search(bar.start + r"([\d.]+)", file.read_text())
    if not found:
        sys.exit(f"error: {file} has no figure for: {bar.title}")
    return 1 / float(found[1]) if bar.is_share else float(found[1])


def main(figures: Path, chart: Path) -> None:
    files = ((bar, figures / f"{bar.benchmark}.txt") for bar in BARS)
    ratios = {bar.title: ratio(bar, file) for bar, file in files if file.exists()}
    rc("svg", fonttype="none", hashsalt="skep")
    figure, axes = pyplot.subplots(figsize=(8, 0.32 * len(ratios) + 1), layout="constrained")
    bars = axes.barh(list(ratios), [it - 1 for it in ratios.values()], left=1, color="#d99a1b")
    axes.bar_label(bars, [f"{it:.1f}" for it in ratios.values()], padding=3)
    axes.set_xscale("log")
    axes.set_xticks([1, 2, 5, 10, 20, 50], ["1", "2", "5", "10", "20", "50"])
    axes.set_xlabel("Times as good as the better of LangGraph and DBOS, or as hcom")
    axes.invert_yaxis()
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(chart, metadata={"Date": None})


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
