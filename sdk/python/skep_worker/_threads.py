"""Runs jobs on threads that do not keep the process alive."""

from __future__ import annotations

import threading
from queue import SimpleQueue
from typing import Callable


class Threads:
    """Starts another whenever none is idle, so a job that hangs holds no other up."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._idle: list[None] = []

    def run(self, job: Callable[[], None]) -> None:
        """Only one thread may call this."""
        self._jobs.put(job)
        if self._idle:
            self._idle.pop()
        else:
            threading.Thread(target=self._work, daemon=True).start()

    def _work(self) -> None:
        while True:
            self._jobs.get()()
            self._idle.append(None)
