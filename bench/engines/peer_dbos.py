"""One workload on DBOS, with its system database on SQLite in WAL mode or at $PEER_POSTGRES."""

from __future__ import annotations

import asyncio
import os
import sqlite3
import time
from collections.abc import Callable
from contextlib import closing

from dbos import DBOS
from peer import STORE, Job
from sqlalchemy import event
from sqlalchemy.pool import Pool

# DBOS's decorators are applied as calls, so that this file type-checks without DBOS installed.


def chain(job: Job) -> Callable[[], int]:
    def advance(_previous: str | None) -> str | None:
        return job.body()

    step = DBOS.step()(advance)

    def flow() -> int:
        results: list[str | None] = []
        for _ in range(job.steps):
            results.append(step(results[-1] if results else None))
        return len(results)

    workflow: Callable[[], int] = DBOS.workflow()(flow)
    return workflow


def fan(job: Job) -> Callable[[], int]:
    """Concurrent steps of one workflow, which spares DBOS a queued workflow for each task."""

    async def spread(_number: int) -> str | None:
        return job.body()

    async def gather(results: list[str | None]) -> int:
        job.body()
        return len(results)

    task, join = DBOS.step()(spread), DBOS.step()(gather)

    async def flow() -> int:
        return int(await join(await asyncio.gather(*map(task, range(job.steps)))))

    workflow = DBOS.workflow()(flow)
    return lambda: asyncio.run(workflow())


def watch_connections(job: Job) -> set[sqlite3.Connection]:
    """Inspects each of DBOS's connections as it closes, and returns the set of those still open."""
    connections: set[sqlite3.Connection] = set()

    def opened(connection: sqlite3.Connection, _record: object) -> None:
        connection.execute("PRAGMA synchronous=FULL")
        connections.add(connection)

    def closed(connection: sqlite3.Connection, _record: object) -> None:
        connections.discard(connection)
        job.inspect(connection)

    event.listen(Pool, "connect", opened)
    event.listen(Pool, "close", closed)
    return connections


def main() -> None:
    job = Job()
    url, connections = os.environ.get("PEER_POSTGRES"), set[sqlite3.Connection]()
    if not url:
        # DBOS does not choose a journal mode, and WAL, the faster one, is a property of the file.
        with closing(sqlite3.connect(STORE)) as database:
            database.execute("PRAGMA journal_mode=WAL")
        url, connections = f"sqlite:///{STORE}", watch_connections(job)
    DBOS(
        config={
            "name": "engines",
            "application_version": "bench",
            "system_database_url": url,
            "enable_otlp": False,
            "log_level": "ERROR",
        }
    )
    workflow = fan(job) if job.fans_out else chain(job)
    DBOS.launch()

    began = time.perf_counter()
    if job.runs == 1:
        result = workflow()
    else:
        handles = [DBOS.start_workflow(workflow) for _ in range(job.runs)]
        result = sum(handle.get_result() for handle in handles)
    seconds = time.perf_counter() - began

    for connection in connections.copy():
        job.inspect(connection)
    job.finish(result, seconds)


if __name__ == "__main__":
    main()
