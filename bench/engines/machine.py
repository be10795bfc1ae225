"""Describes the hardware and the versions that the figures come from."""

from __future__ import annotations

import os
import platform
import sqlite3
from importlib import metadata
from pathlib import Path

from workloads import BenchError

PACKAGES = {"langgraph": ("langgraph", "langgraph-checkpoint-sqlite"), "dbos": ("dbos",)}


def hardware(folder: Path) -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return (
        f"{next(models, platform.machine())}, {os.cpu_count()} cores, {memory / 2**30:.0f} GiB, "
        f"{file_system(folder)}, {platform.system()} {platform.release()}"
    )


def file_system(folder: Path) -> str:
    mounts = (line.split() for line in Path("/proc/mounts").read_text().splitlines())
    kinds = {Path(point): kind for _, point, kind, *_ in mounts}
    return next((kinds[path] for path in (folder, *folder.parents) if path in kinds), "unknown")


def python_version() -> str:
    return f"Python {platform.python_version()} with SQLite {sqlite3.sqlite_version}"


def peer_version(peer: str) -> str:
    try:
        return ", ".join(f"{package} {metadata.version(package)}" for package in PACKAGES[peer])
    except metadata.PackageNotFoundError as error:
        raise BenchError(f"{peer} is missing: install bench/requirements.txt") from error
