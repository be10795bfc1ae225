"""Writes a workload as a swarm, in which every step is a round trip to the worker."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any

from workloads import Shape, Workload


def expression(source: str) -> str:
    return "${{ " + source + " }}"


def swarm(workload: Workload, worker: Path) -> dict[str, Any]:
    shapes = {Shape.CHAIN: chain, Shape.FAN: fan, Shape.CLOCK: clock}
    file = {
        "agents": {"noop": {"worker": [str(worker)]}},
        "limits": {"tasks": 2 * workload.steps + 10},
        **shapes[workload.shape](workload),
    }
    return weighed(file) if workload.weigh else file


def chain(workload: Workload) -> dict[str, Any]:
    steps = {}
    for index in range(workload.steps):
        args: dict[str, Any] = {"bytes": workload.result_bytes} if workload.result_bytes else {}
        if index > 0:
            args["previous"] = expression(f"steps.s{index - 1}")
        steps[f"s{index}"] = {"agent": "noop", "args": args}
    return {"steps": steps, "result": expression(f"steps.s{workload.steps - 1}")}


def fan(workload: Workload) -> dict[str, Any]:
    return {
        "inputs": {"numbers": {"type": "array", "default": list(range(workload.steps))}},
        "steps": {
            "spread": {
                "agent": "noop",
                "for_each": expression("inputs.numbers"),
                "args": {"number": expression("item")},
            },
            "gather": {"agent": "noop", "args": {"results": expression("steps.spread")}},
        },
        "result": expression("steps.spread | length"),
    }


def clock(_: Workload) -> dict[str, Any]:
    return {
        "steps": {"first": {"agent": "noop", "args": {"clock": True}}},
        "result": expression("steps.first"),
    }


def weighed(file: dict[str, Any]) -> dict[str, Any]:
    """Adds a last step that reads peak memory while all of the run's processes are still alive."""
    probe = {"command": [sys.executable, str(Path(__file__).resolve().with_name("memory.py"))]}
    step = {"agent": "probe", "needs": list(file["steps"])[-1:], "args": {"harness": os.getpid()}}
    return {
        **file,
        "agents": {**file["agents"], "probe": probe},
        "steps": {**file["steps"], "weigh": step},
        "result": {"workload": file["result"], "processes": expression("steps.weigh")},
    }
