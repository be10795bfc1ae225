"""Runs skep beside LangGraph and DBOS, and prints the figures as Markdown. Linux only.

    cargo build --profile dist -p skep -p skep-noop-worker
    python3 -m venv target/bench-venv
    target/bench-venv/bin/pip install -r bench/requirements.txt
    target/bench-venv/bin/python bench/engines/compare.py

Every repetition is a new process on a new SQLite database at synchronous=FULL. A missed target
shows in the table; the exit status is non-zero only if something could not be measured.
"""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Callable, Collection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Protocol

import machine
import process
import storage
from drive_peer import Peer
from drive_skep import Skep
from figures import Figures
from tables import markdown
from workloads import CASES, ENGINES, SKEP, START, TENFOLD, BenchError, Sample, Workload

TARGET = Path(__file__).resolve().parents[2] / "target"


class Engine(Protocol):
    def sample(self, workload: Workload, folder: Path) -> Sample: ...


def some_of(known: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        chosen = text.split(",")
        for name in chosen:
            if name not in known:
                raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(known)}")
        return [name for name in known if name in chosen]

    return parse


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--skep", type=Path, default=TARGET / "dist/skep", help="default: the dist build")
    add("--worker", type=Path, default=TARGET / "dist/skep-noop-worker", help="likewise")
    add("--reps", type=int, default=7, help="repetitions of each case (default: %(default)s)")
    add("--cases", type=some_of(CASES), default=list(CASES), help=f"some of {','.join(CASES)}")
    add("--only", type=some_of(ENGINES), default=ENGINES, help=f"some of {','.join(ENGINES)}")
    add("--dir", type=Path, default=TARGET / "bench", help="a folder on the disk to measure")
    args = parser.parse_args()
    if args.reps < 1:
        parser.error("--reps must be at least 1")
    for binary in (args.skep, args.worker) if SKEP in args.only else ():
        if not binary.is_file():
            parser.error(f"no {binary}: run cargo build --profile dist -p skep -p skep-noop-worker")
    return args


def take(name: str, engine: Engine, workload: Workload, scratch: Path) -> Sample:
    with TemporaryDirectory(dir=scratch) as folder:
        try:
            return engine.sample(workload, Path(folder))
        except BenchError as error:
            raise BenchError(f"{name}, {workload.title}: {error}") from error


def measure(engines: dict[str, Engine], cases: list[str], reps: int, scratch: Path) -> Figures:
    workloads = dict.fromkeys(workload for case in cases for workload in CASES[case])
    names = list(engines) if workloads else []
    for name in names:  # Not recorded: it fills the page cache and compiles Python's bytecode.
        take(name, engines[name], START, scratch)

    figures = Figures()
    for rep in range(reps):
        print(f"Repetition {rep + 1} of {reps}", file=sys.stderr)
        if "floor" in cases:
            with TemporaryDirectory(dir=scratch) as folder:
                figures.commits.append(storage.commit_seconds(Path(folder)))
        for workload in workloads:
            for name in names:
                if name == SKEP or workload not in TENFOLD.values():
                    figures.add(name, workload, take(name, engines[name], workload, scratch))
        # Rotate, so that no engine always goes first.
        names = names[1:] + names[:1]
    return figures


def main() -> None:
    args = arguments()
    scratch = args.dir.resolve()
    scratch.mkdir(parents=True, exist_ok=True)
    engines: dict[str, Engine] = {}
    versions = []
    for name in args.only:
        if name == SKEP:
            engines[name] = skep = Skep(args.skep.resolve(), args.worker.resolve())
            versions.append(process.run([str(skep.binary), "--version"], scratch).stdout.strip())
        else:
            engines[name] = Peer(name)
            versions.append(machine.peer_version(name))

    load = os.getloadavg()[0]
    figures = measure(engines, args.cases, args.reps, scratch)
    setting = [
        f"Repetitions: {args.reps}; load average before the first: {load:.2f}",
        f"Hardware: {machine.hardware(scratch)}",
        f"Versions: {', '.join(versions)}, {machine.python_version()}",
    ]
    print(markdown(figures, args.only, setting))


if __name__ == "__main__":
    try:
        main()
    except BenchError as error:
        sys.exit(f"error: {error}")
