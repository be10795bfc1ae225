"""Reads peak resident memory from Linux's /proc.

As a program, this is a skep `command` agent. Given `{"harness": PID}`, it finds the runner that
the harness started, and describes that process and all of its descendants except itself.
"""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path


def status(pid: int) -> dict[str, str]:
    lines = Path(f"/proc/{pid}/status").read_text(errors="replace").splitlines()
    return {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}


def peak_bytes(pid: int) -> int:
    """VmHWM. Unlike ru_maxrss, it does not inherit the size of the process that forked this one."""
    return int(status(pid)["VmHWM"].split()[0]) * 1024


def parents() -> dict[int, int]:
    found = {}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        try:
            found[pid] = int(status(pid)["PPid"])
        except OSError:
            continue  # It ended after the listing.
    return found


def runner_and_descendants(harness: int) -> list[int]:
    parent = parents()
    runner = os.getpid()
    while parent[runner] != harness:
        runner = parent[runner]
        if runner not in parent:
            sys.exit(f"this process does not descend from the harness, process {harness}")
    family = [runner]
    for member in family:
        family.extend(pid for pid in parent if parent[pid] == member and pid != os.getpid())
    return family


def main() -> None:
    family = runner_and_descendants(json.load(sys.stdin)["harness"])
    found = [
        {"program": os.readlink(f"/proc/{pid}/exe"), "peak": peak_bytes(pid)} for pid in family
    ]
    json.dump(found, sys.stdout)


if __name__ == "__main__":
    main()
