"""Takes one sample of skep, through its command line."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import process
import storage
from swarm_files import swarm
from workloads import BenchError, Sample, Shape, Workload

RFC_3339 = re.compile(r"(.{19})(?:\.(\d+))?(Z|[+-]\d\d:\d\d)")


@dataclass(frozen=True)
class Skep:
    binary: Path
    worker: Path

    def sample(self, workload: Workload, folder: Path) -> Sample:
        file, home = folder / "swarm.json", folder / "home"
        source = swarm(workload, self.worker)
        file.write_text(json.dumps(source))
        home.mkdir()

        def skep(*args: str) -> process.Finished:
            return process.run([str(self.binary), *args], folder, {"SKEP_HOME": str(home)})

        finished = skep("run", str(file), "--json")
        outcome = json.loads(finished.stdout)
        check_steps(outcome, list(source["steps"]))
        result, peaks = outcome["result"], {}
        if workload.weigh:
            result, peaks = result["workload"], self.peaks(result["processes"])
        check_result(workload, result, finished)
        trace = skep("runs", "trace", outcome["run"], "--json").stdout
        return Sample(
            workflow_seconds=span(workload, [json.loads(line) for line in trace.splitlines()]),
            process_seconds=finished.seconds,
            disk_bytes=storage.settled_bytes(home / "skep.db"),
            first_step_seconds=(
                result - finished.spawned_at if workload.shape is Shape.CLOCK else None
            ),
            peak_bytes=peaks,
        )

    def peaks(self, processes: list[dict[str, Any]]) -> dict[str, int]:
        runner, *others = processes
        workers = [each["peak"] for each in others if self.worker.samefile(each["program"])]
        helpers = [each["peak"] for each in others if not self.worker.samefile(each["program"])]
        if len(workers) != 1 or len(helpers) != 1:
            raise BenchError(f"expected a runner, one helper and one worker, not {processes}")
        return {"runner": runner["peak"], "helper": helpers[0], "worker": workers[0]}


def check_steps(outcome: dict[str, Any], names: list[str]) -> None:
    if outcome["status"] != "succeeded":
        raise BenchError(f"the run is {outcome['status']}: {outcome.get('error')}")
    for name in names:
        step = outcome["steps"].get(name)
        if step is None or step["status"] != "succeeded":
            raise BenchError(f"step {name} did not succeed: {step}")


def check_result(workload: Workload, result: object, finished: process.Finished) -> None:
    if workload.shape is Shape.CLOCK:
        right = isinstance(result, float) and 0 < result - finished.spawned_at < finished.seconds
    elif workload.shape is Shape.FAN:
        right = result == workload.steps
    elif workload.result_bytes:
        right = isinstance(result, str) and len(result) == workload.result_bytes
    else:
        right = result is None
    if not right:
        raise BenchError(f"wrong result: {result!r:.200}")


def span(workload: Workload, trace: list[dict[str, Any]]) -> float:
    """From a run's first message to its last, if the trace shows an answer for every task."""
    requests = {each["message_id"] for each in trace if each["type"] == "TASK_REQUEST"}
    answers = {each.get("correlation_id") for each in trace if each["type"] == "TASK_RESULT"}
    tasks = workload.steps + (workload.shape is Shape.FAN) + workload.weigh
    if len(requests & answers) != tasks:
        raise BenchError(f"the trace has {len(requests & answers)} answered tasks, not {tasks}")
    times = [instant(each["timestamp"]) for each in trace]
    return (max(times) - min(times)).total_seconds()


def instant(timestamp: str) -> datetime:
    """Before Python 3.11, fromisoformat takes neither `Z` nor a fraction of any length."""
    parts = RFC_3339.fullmatch(timestamp)
    if parts is None:
        raise BenchError(f"not an RFC 3339 timestamp: {timestamp!r}")
    seconds, fraction, zone = parts.groups("")
    return datetime.fromisoformat(f"{seconds}.{fraction:0<6.6}{zone.replace('Z', '+00:00')}")
