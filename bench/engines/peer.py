"""What the peers' processes share: their arguments, the body of a step, and their report."""

from __future__ import annotations

import json
import os
import sqlite3
import sys
import time
from binascii import b2a_base64
from typing import NoReturn

import memory

STORE = "peer.db"


class Job:
    """The workload on the command line: SHAPE STEPS RESULT_BYTES [RUNS]."""

    def __init__(self) -> None:
        self.fans_out = sys.argv[1] == "fan"
        self.steps = int(sys.argv[2])
        self.result_bytes = int(sys.argv[3])
        self.runs = int(sys.argv[4]) if sys.argv[4:] else 1
        self.body_times: list[float] = []
        self.durability: set[tuple[str, int]] = set()

    def body(self) -> str | None:
        """Does what skep's no-op worker does, but as a plain call in the engine's own process."""
        self.body_times.append(time.time())
        if not self.result_bytes:
            return None
        return b2a_base64(os.urandom(self.result_bytes)).decode()[: self.result_bytes]

    def inspect(self, connection: sqlite3.Connection) -> None:
        """`synchronous` belongs to a connection, so it has to be read on the engine's own."""
        (mode,) = connection.execute("PRAGMA journal_mode").fetchone()
        (synchronous,) = connection.execute("PRAGMA synchronous").fetchone()
        self.durability.add((mode, synchronous))

    def finish(self, result: int, seconds: float) -> NoReturn:
        """Reports and exits at once: a peer is not charged for shutting down its threads."""
        report = {
            "result": result,
            "seconds": seconds,
            "bodies_run": len(self.body_times),
            "first_body_at": min(self.body_times),
            "durability": sorted(self.durability),
            "peak_bytes": memory.peak_bytes(os.getpid()),
        }
        print(json.dumps(report), flush=True)
        os._exit(0)
