"""Measures what the dashboard's pages cost on a small store and on a large one. Linux only.

It needs the dist builds that compare.py does, and no peer.
"""

from __future__ import annotations

import argparse
import json
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from urllib.parse import quote

from compare import TARGET
from figures import milliseconds
from served import Server
from serving import Bench, timed

LOOKS = 21


def cost(server: Server, route: str) -> str:
    times = []
    for _ in range(LOOKS):
        began = time.perf_counter()
        size = len(server.request(f"/ui/api/{route}"))
        times.append(time.perf_counter() - began)
    first, later = milliseconds(times[0]), milliseconds(median(times[1:]))
    return f"first {first}, then {later}, {size:,} bytes"


def costs(bench: Bench, runs: int, tasks: int) -> Iterator[tuple[str, str]]:
    step = {"for_each": "${{ [0] * inputs.it }}", "args": {"at": "${{ index }}"}}
    with bench.serving({"s": step}, concurrency=256) as server:
        timed(server, "t", [1] * runs, runs, pause=0.05)
        timed(server, "t", [tasks], 1, pause=0.05)
        run = quote(json.loads(server.request("/v1/runs?limit=1"))[0]["run"])
        for title, route in {
            "the counts on every page": "shell",
            "the list": "runs",
            "the failed runs": "runs?status=failed",
            "a search that finds nothing": "runs?search=nowhere",
            "one run": f"runs/{run}",
            "a step's slowest tasks": f"runs/{run}/steps/0?only=slowest",
            "one task": f"runs/{run}/tasks/0",
            "the agents' health": "health",
        }.items():
            yield title, cost(server, route)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--builds", type=Path, default=TARGET / "dist")
    builds, scratch = parser.parse_args().builds.resolve(), TARGET / "bench"
    scratch.mkdir(parents=True, exist_ok=True)
    bench = Bench(builds / "skep", builds / "skep-noop-worker", scratch, reps=1)
    for runs, tasks in [(100, 50), (100_000, 10_000)]:
        print(f"{runs:,} runs, and one of {tasks:,} tasks")
        for title, figures in costs(bench, runs, tasks):
            print(f"  {title}: {figures}", flush=True)


if __name__ == "__main__":
    main()
