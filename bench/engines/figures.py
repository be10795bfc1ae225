"""Collects samples, and reduces them to medians."""

from __future__ import annotations

import statistics
from collections.abc import Callable
from dataclasses import dataclass, field

from workloads import PEERS, Sample, Workload


def milliseconds(seconds: float) -> str:
    value = seconds * 1000
    return f"{value:,.{0 if value >= 100 else 1 if value >= 1 else 3}f} ms"


def megabytes(size: float) -> str:
    return f"{size / 1e6:,.{1 if size >= 1e7 else 2}f} MB"


@dataclass(frozen=True)
class Metric:
    title: str
    read: Callable[[Sample], float | None]
    show: Callable[[float], str]


WORKFLOW = Metric("workflow", lambda sample: sample.workflow_seconds, milliseconds)
PROCESS = Metric("whole process", lambda sample: sample.process_seconds, milliseconds)
FIRST_STEP = Metric("start to first step", lambda sample: sample.first_step_seconds, milliseconds)
MEMORY = Metric("peak memory", lambda sample: sum(sample.peak_bytes.values()), megabytes)
DISK = Metric("disk", lambda sample: sample.disk_bytes, megabytes)


@dataclass
class Figures:
    samples: dict[tuple[str, Workload], list[Sample]] = field(default_factory=dict)
    commits: list[float] = field(default_factory=list)
    """The floor, in seconds a commit, once for each repetition."""

    def add(self, engine: str, workload: Workload, sample: Sample) -> None:
        self.samples.setdefault((engine, workload), []).append(sample)

    def values(self, engine: str, workload: Workload, metric: Metric) -> list[float]:
        values = map(metric.read, self.samples.get((engine, workload), []))
        return [value for value in values if value is not None]

    def median(self, engine: str, workload: Workload, metric: Metric) -> float | None:
        values = self.values(engine, workload, metric)
        return statistics.median(values) if values else None

    def best_peer(self, workload: Workload, metric: Metric) -> tuple[float, str] | None:
        """The lowest median among the peers that were measured, and whose it is."""
        medians = ((self.median(peer, workload, metric), peer) for peer in PEERS)
        return min(((value, peer) for value, peer in medians if value is not None), default=None)
