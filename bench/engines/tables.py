"""Lays the figures out as Markdown."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Iterator, Sequence

from figures import (
    DISK,
    FIRST_STEP,
    MEMORY,
    PROCESS,
    WORKFLOW,
    Figures,
    Metric,
    megabytes,
    milliseconds,
)
from targets import verdicts
from workloads import CHAIN, FAN, SKEP, START, STORED, TENFOLD, WEIGHED, Workload

ROWS: list[tuple[Workload, Metric]] = [
    *((workload, metric) for workload in (CHAIN, FAN) for metric in (WORKFLOW, PROCESS, DISK)),
    (START, FIRST_STEP),
    (START, PROCESS),
    *((workload, MEMORY) for workload in WEIGHED),
    *((workload, DISK) for workload in STORED),
    *((workload, metric) for workload in TENFOLD.values() for metric in (WORKFLOW, PROCESS, DISK)),
]


def markdown(figures: Figures, engines: Sequence[str], setting: Sequence[str]) -> str:
    judged = [
        [verdict.target, verdict.measured, "met" if verdict.met else "**missed**"]
        for verdict in verdicts(figures)
    ]
    blocks = [
        table(["Target", "Measured (against the better peer)", "Verdict"], judged),
        table(["Median (least to most)", *engines], list(measurements(figures, engines))),
        "\n".join(f"- {note}" for note in (*notes(figures), *setting)),
    ]
    return "\n\n".join(filter(None, blocks))


def table(header: list[str], rows: list[list[str]]) -> str:
    if not rows:
        return ""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def measurements(figures: Figures, engines: Sequence[str]) -> Iterator[list[str]]:
    for workload, metric in ROWS:
        cells = [cell(figures.values(name, workload, metric), metric.show) for name in engines]
        if any(cells):
            yield [f"{workload.title}, {metric.title}", *cells]


def cell(values: list[float], show: Callable[[float], str]) -> str:
    if not values:
        return ""
    median, least, most = show(statistics.median(values)), show(min(values)), show(max(values))
    return median if least == most else f"{median} ({least} to {most})"


def notes(figures: Figures) -> Iterator[str]:
    if figures.commits:
        floor = cell(figures.commits, milliseconds)
        yield f"The floor, one bare SQLite commit in WAL mode at synchronous=FULL: {floor}"
    for workload in WEIGHED:
        if samples := figures.samples.get((SKEP, workload)):
            parts = (
                f"{role} {megabytes(statistics.median(each.peak_bytes[role] for each in samples))}"
                for role in samples[0].peak_bytes
            )
            yield f"{workload.title}, skep's peak memory by process: {', '.join(parts)}"
    if any(("langgraph", workload) in figures.samples for workload in STORED):
        yield (
            "langgraph keeps the 1,024-byte results in a list, which each checkpoint stores whole; "
            "its DeltaChannel was not used"
        )
