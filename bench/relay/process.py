"""Starts and times processes with `posix_spawn`, so that the driver adds little."""

from __future__ import annotations

import os
import select
import time
from typing import Any, NamedTuple

PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
PATIENCE_SECONDS = 60


class BenchError(Exception):
    """Something could not be measured."""


class Finished(NamedTuple):
    seconds: float
    output: str


class Command(NamedTuple):
    argv: list[str]
    env: dict[str, str]
    input_file: str | None = None

    def start(self, output: int) -> int:
        streams: list[tuple[Any, ...]] = [(os.POSIX_SPAWN_DUP2, output, fd) for fd in (1, 2)]
        if self.input_file:
            streams.append((os.POSIX_SPAWN_OPEN, 0, self.input_file, os.O_RDONLY, 0))
        return os.posix_spawn(self.argv[0], self.argv, self.env, file_actions=streams)

    def run(self, expect: str = "") -> Finished:
        """Times it from start to exit. It must succeed, and print what is expected."""
        with open(os.memfd_create("output"), errors="replace") as file:
            started = time.perf_counter()
            succeeded = succeeds(self.start(file.fileno()))
            seconds = time.perf_counter() - started
            file.seek(0)
            output = file.read()
        if not succeeded or expect not in output:
            fault = f"did not print {expect!r}" if succeeded else "failed"
            raise BenchError(f"`{' '.join(self.argv)}` {fault}: {output[-1000:]}")
        return Finished(seconds, output)


def succeeds(pid: int) -> bool:
    return os.waitpid(pid, 0)[1] == 0


def wake_seconds(wait: Command, send: Command, text: str, pause: float) -> float:
    """From starting `send` until `wait`, which has had `pause` seconds to block, prints `text`."""
    reader, writer = os.pipe()
    waiter = wait.start(writer)
    os.close(writer)
    with open(reader, "rb", buffering=0) as pipe, open(os.devnull, "wb") as null:
        time.sleep(pause)
        printed, wanted = b"", text.encode()
        started = time.perf_counter()
        sender = send.start(null.fileno())
        while wanted not in printed:
            ready = select.select([pipe], [], [], PATIENCE_SECONDS)[0]
            if not ready or not (chunk := pipe.read(65536)):
                raise BenchError(f"`{' '.join(wait.argv)}` did not print the message: {printed!r}")
            printed += chunk
        seconds = time.perf_counter() - started
        pipe.readall()
    if not all([succeeds(sender), succeeds(waiter)]):
        raise BenchError(f"`{' '.join(wait.argv)}`, or the send that woke it, failed")
    return seconds


class Tally(NamedTuple):
    sent: int
    failed: int
    seconds: float


def repeat(command: Command, start: float, seconds: float) -> Tally:
    """Runs it again and again from `start`, a time of the monotonic clock."""
    outcomes = []
    with open(os.devnull, "wb") as null:
        time.sleep(max(0, start - time.monotonic()))
        while (elapsed := time.monotonic() - start) < seconds:
            outcomes.append(succeeds(command.start(null.fileno())))
    return Tally(outcomes.count(True), outcomes.count(False), elapsed)
