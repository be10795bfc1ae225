"""Runs a benchmark in new network and PID namespaces: nothing gets out, or outlives it."""

from __future__ import annotations

import os
import platform
import sqlite3
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from process import PATH, BenchError

TARGET = Path(__file__).resolve().parents[2] / "target"
UNSHARE = ("unshare", "--net", "--pid", "--fork", "--mount-proc", "--kill-child")
# The script stands for a harness, and the first process would be taken for the system's.
INIT = ("sh", "-c", '"$@"; exit', "sh")
SCRATCH = "BENCH_SCRATCH"


def print_isolated(report: Callable[[Path], str], folder: Path) -> None:
    """Runs the script again in the namespaces, where `report` gets an empty part of `folder`."""
    try:
        if SCRATCH not in os.environ:
            sys.exit(run_again(folder))
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
        print(report(Path(os.environ[SCRATCH])))
    except (BenchError, OSError, sqlite3.Error, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def run_again(folder: Path) -> int:
    if sys.platform != "linux" or os.geteuid() != 0:
        raise BenchError("the namespaces need Linux and root")
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder.resolve()) as scratch:
        env = {"PATH": PATH, "HOME": scratch, SCRATCH: scratch}
        argv = [*UNSHARE, *INIT, sys.executable, *sys.argv]
        return subprocess.call(argv, env=env, stdin=subprocess.DEVNULL)


def hardware(folder: Path) -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    disk = subprocess.check_output(["df", "--output=fstype", folder], text=True).split()[-1]
    return (
        f"{next(models, platform.machine())}, {os.cpu_count()} cores, {memory / 2**30:.0f} GiB, "
        f"{disk}, {platform.system()} {platform.release()}"
    )
