"""What the engines are asked to do, and what one repetition yields."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from enum import Enum

SKEP = "skep"
PEERS = ("langgraph", "dbos")
ENGINES = (SKEP, *PEERS)


class BenchError(Exception):
    """A repetition went wrong, so no figure of this benchmark run can be trusted."""


class Shape(Enum):
    CHAIN = "chain"
    """Each step reads the result of the one before."""
    FAN = "fan"
    """Independent tasks, then one more that reads all of their results."""
    CLOCK = "clock"
    """One step, whose result is the time at which its body ran."""


@dataclass(frozen=True)
class Workload:
    shape: Shape
    steps: int
    result_bytes: int = 0
    weigh: bool = False
    """Read peak memory. That costs skep an extra step, so these repetitions are never timed."""

    @property
    def title(self) -> str:
        if self.shape is Shape.CLOCK:
            return "One step"
        name = "Chain" if self.shape is Shape.CHAIN else "Fan-out"
        size = f" with results of {self.result_bytes:,} bytes" if self.result_bytes else ""
        return f"{name} of {self.steps:,}{size}"


@dataclass(frozen=True)
class Sample:
    workflow_seconds: float
    process_seconds: float
    disk_bytes: int
    first_step_seconds: float | None = None
    peak_bytes: dict[str, int] = field(default_factory=dict)
    """Peak resident memory, for each process of the engine."""


CHAIN = Workload(Shape.CHAIN, 200)
FAN = Workload(Shape.FAN, 1000)
START = Workload(Shape.CLOCK, 1)
WEIGHED = (replace(CHAIN, weigh=True), replace(FAN, weigh=True))
STORED = (Workload(Shape.CHAIN, 200, 1024), Workload(Shape.CHAIN, 400, 1024))
TENFOLD = {base: replace(base, steps=base.steps * 10) for base in (CHAIN, FAN)}

CASES: dict[str, tuple[Workload, ...]] = {
    "chain": (CHAIN,),
    "fan": (FAN,),
    "start": (START,),
    "memory": WEIGHED,
    "floor": (),  # No engine takes part: see storage.commit_seconds.
    "disk": STORED,
    "scaling": (*TENFOLD, *TENFOLD.values()),
}
