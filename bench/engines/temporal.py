"""Measures skep beside Temporal's development server, both on SQLite. Linux only.

It needs what compare.py does, and the path of the `temporal` program in PEER_TEMPORAL.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from statistics import median

from compare import take
from drive_skep import Skep
from serving import RUNS, STEPS, Bench, expect, main, spread
from workloads import CHAIN, FAN, SKEP, Shape, Workload


class TemporalBench(Bench):
    def alone(self, workload: Workload) -> float:
        skep = Skep(self.skep, self.worker)
        return take(SKEP, skep, workload, self.scratch).workflow_seconds

    def beside(self, ours: Callable[[], float], workload: Workload, runs: int) -> Iterator[str]:
        steps = runs * (workload.steps + (workload.shape is Shape.FAN))
        skep, temporal = [], []
        for _ in range(self.reps):
            skep.append(steps / ours())
            report = self.peer("temporal", workload.shape.value, workload.steps, 0, runs)
            expect("Temporal's activities", report["bodies_run"], steps)
            temporal.append(steps / report["seconds"])
        yield f"skep: {spread(skep)} steps a second"
        yield f"temporal: {spread(temporal)} steps a second"
        yield f"against it: {median(skep) / median(temporal):.1f} times"

    def chain(self) -> Iterator[str]:
        return self.beside(partial(self.alone, CHAIN), CHAIN, 1)

    def fan(self) -> Iterator[str]:
        return self.beside(partial(self.alone, FAN), FAN, 1)

    def many(self) -> Iterator[str]:
        return self.beside(self.side_by_side, Workload(Shape.CHAIN, STEPS), RUNS)


CASES: dict[str, Callable[[TemporalBench], Iterator[str]]] = {
    it.__name__: it for it in (TemporalBench.chain, TemporalBench.fan, TemporalBench.many)
}

if __name__ == "__main__":
    main(__doc__, TemporalBench, CASES)
