"""Measures `skep serve`, beside LangGraph and DBOS where they compare. Linux only.

It needs what compare.py does. Every sample is a new process on a new SQLite database at
synchronous=FULL, and every skep task is a round trip to a worker process.
"""

from __future__ import annotations

import argparse
import json
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median, quantiles
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import machine
import memory
import process
import transactions
from compare import TARGET, some_of
from drive_peer import WAL_AND_FULL
from drive_skep import instant
from figures import megabytes, milliseconds
from served import Server, serve
from workloads import BenchError

RUNS, STEPS = 200, 5
IN_FLIGHT = 10_000
UNPACED = 1e9


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise BenchError(f"{what}: {found}, not {wanted}")


def spread(rates: list[float]) -> str:
    return f"{median(rates):,.0f} ({min(rates):,.0f} to {max(rates):,.0f})"


def timed(server: Server, topic: str, events: list[Any], runs: int, pause: float) -> float:
    """From before the first event is sent until the last run has ended, in seconds."""
    before, began = server.await_idle(), time.perf_counter()
    server.publish(topic, events)
    expect("runs that succeeded", server.await_idle(pause) - before, runs)
    return time.perf_counter() - began


def shares(server: Server, seconds: float) -> str:
    busy = server.busy_seconds().items()
    return "of a core: " + ", ".join(f"{name} {spent / seconds:.0%}" for name, spent in busy)


@dataclass(frozen=True)
class Bench:
    skep: Path
    worker: Path
    scratch: Path
    reps: int

    def peer(self, name: str, *args: object, **settings: str) -> Any:
        argv = [sys.executable, str(Path(__file__).resolve().with_name(f"peer_{name}.py"))]
        with TemporaryDirectory(dir=self.scratch) as folder:
            said = process.run([*argv, *map(str, args)], Path(folder), settings).stdout
        return json.loads(said.splitlines()[-1])

    @contextmanager
    def serving(self, steps: dict[str, Any], **trigger: object) -> Iterator[Server]:
        """A swarm on the no-op worker, whose runs start from the topic `t`."""
        given = "${{ events }}" if "batch" in trigger else "${{ event }}"
        swarm = {
            "inputs": {"it": {}},
            "agents": {"w": {"worker": [str(self.worker)], "concurrency": IN_FLIGHT}},
            "steps": {name: {"agent": "w", **step} for name, step in steps.items()},
            "triggers": {"t": {"topic": "t", "inputs": {"it": given}, **trigger}},
        }
        with TemporaryDirectory(dir=self.scratch) as folder:
            file = Path(folder) / "swarm.json"
            file.write_text(json.dumps(swarm))
            with serve(self.skep, file, Path(folder)) as server:
                yield server

    def side_by_side(self) -> float:
        """The seconds that RUNS chains of STEPS take when they start together."""
        chain = {f"s{n}": {"needs": [f"s{n - 1}"] if n else []} for n in range(STEPS)}
        with self.serving(chain, concurrency=RUNS) as server:
            return timed(server, "t", [0] * RUNS, RUNS, pause=0.004)

    def many(self) -> Iterator[str]:
        rates: dict[str, list[float]] = {"skep": [], "langgraph": [], "dbos": []}
        for _ in range(self.reps):
            rates["skep"].append(RUNS * STEPS / self.side_by_side())
            for name in ("langgraph", "dbos"):
                report = self.peer(name, "chain", STEPS, 0, RUNS)
                found = [report["bodies_run"], report["durability"]]
                expect(name, found, [RUNS * STEPS, [WAL_AND_FULL]])
                rates[name].append(RUNS * STEPS / report["seconds"])
        yield from (f"{name}: {spread(it)} steps a second" for name, it in rates.items())
        best = max(median(rates["langgraph"]), median(rates["dbos"]))
        yield f"against the faster peer: {median(rates['skep']) / best:.1f} times"

    @contextmanager
    def screening(self) -> Iterator[Server]:
        with (
            TemporaryDirectory(dir=self.scratch) as folder,
            serve(self.skep, transactions.EXAMPLE, Path(folder)) as server,
        ):
            # A peer is not charged for starting Python either.
            first = {**transactions.stream(50)[-1], "id": "first", "account": "first"}
            timed(server, "transactions", [first], 1, pause=0.02)
            yield server

    def skep_delays(self, count: int, rate: float) -> list[float]:
        stream, due = transactions.stream(count), []
        with self.screening() as server:
            for numbers, times in transactions.paced(count, rate):
                server.publish("transactions", stream[numbers.start : numbers.stop])
                due += times
            expect("runs", server.await_idle() - 1, count - transactions.alerts(count))
            ends = [(it["run"].partition("tx-")[2], it["updated"]) for it in server.runs()]
        return [instant(at).timestamp() - due[int(id.split(".")[0])] for id, at in ends if id]

    def compliance(self) -> Iterator[str]:
        ours, theirs = [], []
        for _ in range(self.reps):
            with self.screening() as server:
                stream, ended = transactions.stream(20_000), 20_000 - transactions.alerts(20_000)
                seconds = timed(server, "transactions", stream, ended, pause=0.05)
                ours.append(len(stream) / seconds)
                load = shares(server, seconds)
            report = self.peer("compliance", 2000, UNPACED)
            expect("LangGraph's alerts", report["alerts"], transactions.alerts(2000))
            theirs.append(2000 / report["seconds"])
        yield f"skep: {spread(ours)} events a second; {load}"
        yield f"langgraph: {spread(theirs)} events a second"
        yield f"against it: {median(ours) / median(theirs):.1f} times"
        slow, fast = median(theirs) / 2, median(ours) / 2
        for name, rate, delays in [
            ("langgraph", slow, self.peer("compliance", int(20 * slow), slow)["delays"]),
            ("skep", slow, self.skep_delays(int(20 * slow), slow)),
            ("skep", fast, self.skep_delays(int(20 * fast), fast)),
        ]:
            p50, p99 = (milliseconds(quantiles(delays, n=100)[at]) for at in (49, 98))
            yield f"{name} at {rate:,.0f} a second: delay p50 {p50}, p99 {p99}"

    def top(self) -> Iterator[str]:
        step = {"args": {"it": "${{ inputs.it }}"}}
        for steps, size, count in [(1, 1, 50_000), (3, 1, 30_000), (3, 100, 200_000)]:
            batch = {"batch": {"size": size, "wait": "1s"}} if size > 1 else {}
            rates, stream = [], transactions.stream(count)
            for _ in range(self.reps):
                named = {f"s{n}": step for n in range(steps)}
                with self.serving(named, concurrency=256, **batch) as server:
                    seconds = timed(server, "t", stream, count // size, pause=0.05)
                    rates.append(count / seconds)
                    load = shares(server, seconds)
            yield f"{steps} steps, {size} to a run: {spread(rates)} events a second; {load}"

    def flight(self) -> Iterator[str]:
        hold = {"args": {"gather": IN_FLIGHT}}
        shapes: list[tuple[str, dict[str, Any], list[Any]]] = [
            ("in one run", {**hold, "for_each": "${{ inputs.it }}"}, [list(range(IN_FLIGHT))]),
            ("each in a run of its own", hold, [0] * IN_FLIGHT),
        ]
        for title, step, events in shapes:
            with self.serving({"s": step}, concurrency=IN_FLIGHT) as server:
                seconds = timed(server, "t", events, len(events), pause=0.05)
                peak = megabytes(memory.peak_bytes(server.pid))
            yield f"{IN_FLIGHT:,} tasks {title}: peak {peak}, {milliseconds(seconds)}"

    def million(self) -> Iterator[str]:
        stream = transactions.stream(100_000)
        with self.serving({"s": {"args": {"it": "${{ inputs.it }}"}}}, concurrency=256) as server:
            for done in range(len(stream), 1_000_001, len(stream)):
                rate = len(stream) / timed(server, "t", stream, len(stream), pause=0.05)
                yield f"after {done:,}: {megabytes(server.resident_bytes())}, {rate:,.0f} a second"


CASES: dict[str, Callable[[Bench], Iterator[str]]] = {
    it.__name__: it for it in (Bench.many, Bench.compliance, Bench.top, Bench.flight, Bench.million)
}


Kind = TypeVar("Kind", bound=Bench)


def main(about: str, kind: type[Kind], cases: dict[str, Callable[[Kind], Iterator[str]]]) -> None:
    parser = argparse.ArgumentParser(description=about)
    add = parser.add_argument
    add("--skep", type=Path, default=TARGET / "dist/skep", help="default: the dist build")
    add("--worker", type=Path, default=TARGET / "dist/skep-noop-worker", help="likewise")
    add("--reps", type=int, default=5, help="repetitions of each rate (default: %(default)s)")
    add("--cases", type=some_of(cases), default=list(cases), help=f"some of {','.join(cases)}")
    add("--dir", type=Path, default=TARGET / "bench", help="a folder on the disk to measure")
    args = parser.parse_args()
    args.dir.mkdir(parents=True, exist_ok=True)
    bench = kind(args.skep.resolve(), args.worker.resolve(), args.dir.resolve(), args.reps)
    print(machine.hardware(bench.scratch), machine.python_version(), sep="; ")
    try:
        for case in args.cases:
            print(f"\n{case}")
            for line in cases[case](bench):
                print(f"  {line}", flush=True)
    except BenchError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main(__doc__, Bench, CASES)
