"""Runs one process to its end and times it."""

from __future__ import annotations

import os
import shlex
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from workloads import BenchError

TIMEOUT_SECONDS = 300
# Settings such as SKEP_STORE or LANGSMITH_TRACING would change what is measured.
ENGINE_SETTINGS = ("SKEP_", "DBOS_", "LANGCHAIN_", "LANGGRAPH_", "LANGSMITH_", "OTEL_")


@dataclass(frozen=True)
class Finished:
    stdout: str
    spawned_at: float
    """By the wall clock, which other processes can read too."""
    seconds: float


def environment(settings: dict[str, str] | None) -> dict[str, str]:
    env = {key: value for key, value in os.environ.items() if not key.startswith(ENGINE_SETTINGS)}
    return env | (settings or {})


def run(argv: list[str], folder: Path, settings: dict[str, str] | None = None) -> Finished:
    env = environment(settings)
    spawned_at, began = time.time(), time.perf_counter()
    try:
        done = subprocess.run(
            argv,
            cwd=folder,
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=TIMEOUT_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise BenchError(str(error)) from error
    seconds = time.perf_counter() - began
    if done.returncode != 0:
        said = (done.stdout[:500] + b"\n" + done.stderr[-2000:]).decode(errors="replace").strip()
        raise BenchError(f"{shlex.join(argv)} exited with {done.returncode}:\n{said}")
    return Finished(done.stdout.decode(), spawned_at, seconds)
