"""Judges the figures against skep's targets. A target that was not measured is left out."""

from __future__ import annotations

import statistics
from collections.abc import Iterator
from typing import NamedTuple

from figures import DISK, FIRST_STEP, MEMORY, WORKFLOW, Figures, Metric
from workloads import CHAIN, FAN, SKEP, START, TENFOLD, WEIGHED, Workload

SLOW_DISK_COMMITS = 1.5
TENFOLD_GROWTH = 12


class Verdict(NamedTuple):
    target: str
    measured: str
    met: bool


def verdicts(figures: Figures) -> Iterator[Verdict]:
    yield from chain(figures)
    yield from faster(figures, FAN.title, FAN, WORKFLOW, 10)
    yield from faster(figures, "Start to first step", START, FIRST_STEP, 20)
    yield from leaner(figures)
    yield from scaling(figures)


def faster(
    figures: Figures, title: str, workload: Workload, metric: Metric, times: int
) -> Iterator[Verdict]:
    ours, best = figures.median(SKEP, workload, metric), figures.best_peer(workload, metric)
    if ours is not None and best is not None:
        theirs, peer = best
        yield Verdict(
            f"{title}: at least {times} times as fast",
            f"{theirs / ours:.2f} times as fast as {peer}",
            theirs >= times * ours,
        )


def chain(figures: Figures) -> Iterator[Verdict]:
    """A slow disk is one on which the bound by commits is the easier of the two to meet."""
    ours = figures.median(SKEP, CHAIN, WORKFLOW)
    for verdict in faster(figures, CHAIN.title, CHAIN, WORKFLOW, 3):
        if ours is None or not figures.commits:
            yield verdict
            continue
        commits = ours / CHAIN.steps / statistics.median(figures.commits)
        yield Verdict(
            f"{verdict.target} or, on a slow disk, within {SLOW_DISK_COMMITS} bare commits a step",
            f"{verdict.measured}; {commits:.2f} commits a step",
            verdict.met or commits <= SLOW_DISK_COMMITS,
        )


def leaner(figures: Figures) -> Iterator[Verdict]:
    for workload in WEIGHED:
        ours, best = figures.median(SKEP, workload, MEMORY), figures.best_peer(workload, MEMORY)
        if ours is not None and best is not None:
            theirs, peer = best
            yield Verdict(
                f"{workload.title}: at most a third of the memory",
                f"{ours / theirs:.3f} of that of {peer}",
                3 * ours <= theirs,
            )


def scaling(figures: Figures) -> Iterator[Verdict]:
    for base, tenfold in TENFOLD.items():
        for name, metric in (("time", WORKFLOW), ("disk", DISK)):
            small, large = figures.median(SKEP, base, metric), figures.median(SKEP, tenfold, metric)
            if small is not None and large is not None:
                yield Verdict(
                    f"{tenfold.title}: at most {TENFOLD_GROWTH} times the {name} of {base.steps:,}",
                    f"{large / small:.2f} times",
                    large <= TENFOLD_GROWTH * small,
                )
