"""Measures a server with 10,000 runs that wait for a person, on both stores. Linux only.

It needs what cluster.py does.
"""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from urllib.parse import quote

import process
from cluster import database
from figures import milliseconds
from served import Server, serve
from serving import Bench, expect, main

PARKED, SAMPLES, IDLE_SECONDS = 10_000, 40, 20


def processor_seconds(server: Server) -> float:
    threads = Path(f"/proc/{server.pid}/task").iterdir()
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e9


def until(server: Server, run: str, status: str, began: float) -> float:
    """The seconds from `began` until the server says that the run has this status."""
    while json.loads(server.request(f"/v1/runs/{quote(run)}?wait=5"))["status"] != status:
        expect("a delay under 30 s", time.perf_counter() - began < 30, True)
    return time.perf_counter() - began


def measure(bench: Bench, store: str) -> Iterator[str]:
    swarm = {
        "agents": {"w": {"worker": [str(bench.worker)]}},
        "steps": {"may": {"ask": "May I?"}, "do": {"agent": "w", "needs": ["may"]}},
        "triggers": {"t": {"topic": "t", "concurrency": 256}},
    }
    with TemporaryDirectory(dir=bench.scratch) as name:
        folder = Path(name)
        (folder / "swarm.json").write_text(json.dumps(swarm))
        settings = {"SKEP_HOME": str(folder / "home"), "SKEP_STORE": store}
        with serve(bench.skep, folder / "swarm.json", folder, store=store) as server:
            server.publish("t", [{}] * PARKED)
            server.await_idle(pause=0.2)
            waiting = [run["run"] for run in server.runs() if run["status"] == "waiting"]
            expect("runs that wait", len(waiting), PARKED)
            before = processor_seconds(server)
            time.sleep(IDLE_SECONDS)
            share = (processor_seconds(server) - before) / IDLE_SECONDS
            yield f"idle: {share:.2%} of a core"

            def answer(run: str) -> float:
                began = time.perf_counter()
                server.request(f"/v1/runs/{quote(run)}/answers", {"approved": True})
                return until(server, run, "succeeded", began)

            def cancel(run: str) -> float:
                began = time.perf_counter()
                server.request(f"/v1/runs/{quote(run)}/cancel", {})
                return until(server, run, "cancelled", began)

            def approve(run: str) -> float:
                process.run([str(bench.skep), "approve", run], folder, settings)
                return until(server, run, "succeeded", time.perf_counter())

            for title, case in {
                "from an answer's request to the run's end": answer,
                "from a cancellation's request to the run's end": cancel,
                "from the exit of `skep approve` to the run's end": approve,
            }.items():
                delays = [case(waiting.pop()) for _ in range(SAMPLES)]
                usual, longest = milliseconds(median(delays)), milliseconds(max(delays))
                yield f"{title}: {usual}, at most {longest}"


def sqlite(bench: Bench) -> Iterator[str]:
    return measure(bench, "")


def postgres(bench: Bench) -> Iterator[str]:
    with database() as url:
        yield from measure(bench, url)


CASES: dict[str, Callable[[Bench], Iterator[str]]] = {"sqlite": sqlite, "postgres": postgres}

if __name__ == "__main__":
    main(__doc__, Bench, CASES)
