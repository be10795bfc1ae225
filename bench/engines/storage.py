"""Measures SQLite itself: what a commit costs, and what a store takes on disk."""

from __future__ import annotations

import sqlite3
import statistics
import time
from contextlib import closing
from pathlib import Path

from workloads import CHAIN, BenchError


def commit_seconds(folder: Path) -> float:
    """The median one-row commit to a new database, in WAL mode at synchronous=FULL."""
    with closing(sqlite3.connect(folder / "floor.db", isolation_level=None)) as database:
        database.execute("PRAGMA journal_mode=WAL")
        database.execute("PRAGMA synchronous=FULL")
        database.execute("CREATE TABLE journal (record BLOB)")
        times = []
        for _ in range(CHAIN.steps):
            began = time.perf_counter()
            database.execute("INSERT INTO journal VALUES (zeroblob(256))")
            times.append(time.perf_counter() - began)
    return statistics.median(times)


def settled_bytes(store: Path) -> int:
    """The size of all files in the store's folder, once its WAL is folded into the database."""
    if not store.is_file():
        raise BenchError(f"the engine left no store at {store}")
    with closing(sqlite3.connect(store)) as database:
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return sum(path.stat().st_size for path in store.parent.rglob("*") if path.is_file())
