"""Measures a cluster on PostgreSQL, beside DBOS on the same server. Linux only.

It needs what compare.py does, and runs under `.ci/postgres` with SKEP_TEST_POSTGRES_FSYNC=on.
Every sample has a new database and new processes, and they reach the server without TLS.
"""

from __future__ import annotations

import json
import os
import signal
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import psycopg
from figures import milliseconds
from served import Server, serve
from serving import RUNS, STEPS, Bench, expect, main, spread, timed

SLOTS, WAIT, TASKS = 8, 0.25, 640
SLEEPER = [sys.executable, str(Path(__file__).resolve().with_name("sleeper.py"))]


def ask(query: str, url: str = "") -> Any:
    with psycopg.connect(url or os.environ["SKEP_TEST_POSTGRES_URL"], autocommit=True) as server:
        cursor = server.execute(query)
        return cursor.fetchall()[0][0] if cursor.description else None


@contextmanager
def database() -> Iterator[str]:
    expect("fsync", ask("SHOW fsync"), "on")
    name = f"bench_{uuid.uuid4().hex}"
    ask(f"CREATE DATABASE {name}")
    yield f"{os.environ['SKEP_TEST_POSTGRES_URL'].rpartition('/')[0]}/{name}?sslmode=disable"
    ask(f"DROP DATABASE {name} WITH (FORCE)")


def postgres_seconds(url: str) -> float:
    """The processor time of the server's processes that serve this database or all of them."""
    own = "datname = current_database() OR datname ISNULL"
    pids = ask(
        f"SELECT array_agg(pid) FROM pg_stat_activity WHERE ({own}) AND pid <> pg_backend_pid()",
        url,
    )
    stats = (Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids)
    return sum(int(it[11]) + int(it[12]) for it in stats) / os.sysconf("SC_CLK_TCK")


def chain(length: int, **step: object) -> dict[str, Any]:
    return {f"s{n}": {"needs": [f"s{n - 1}"] if n else [], **step} for n in range(length)}


@dataclass(frozen=True)
class Cluster:
    nodes: list[Server]
    folder: Path
    url: str

    def began(self) -> list[tuple[float, str]]:
        log = self.folder / "began"
        lines = map(str.split, log.read_text().splitlines() if log.exists() else [])
        return [(float(at), worker) for at, worker in lines]

    def await_began(self, count: int) -> list[tuple[float, str]]:
        deadline = time.monotonic() + 60
        while len(began := self.began()) < count:
            expect("tasks that began in a minute", time.monotonic() < deadline or len(began), True)
            time.sleep(0.02)
        return began

    def timed(self, events: list[Any]) -> float:
        """From before the events are sent to one node until all their runs have succeeded."""
        began, query = (
            time.perf_counter(),
            "SELECT count(*) FROM skep.runs WHERE status = 'succeeded'",
        )
        self.nodes[0].publish("t", events)
        with psycopg.connect(self.url, autocommit=True) as server:
            while server.execute(query).fetchall()[0][0] < len(events):
                expect("done within five minutes", time.perf_counter() - began < 300, True)
                time.sleep(0.02)
        return time.perf_counter() - began


class ClusterBench(Bench):
    @contextmanager
    def cluster(
        self, nodes: int, slots: int, worker: list[str], steps: dict[str, Any]
    ) -> Iterator[Cluster]:
        swarm = {
            "inputs": {"it": {}},
            "agents": {"w": {"worker": worker, "concurrency": 1000}},
            "steps": {name: {"agent": "w", **step} for name, step in steps.items()},
            "triggers": {
                "t": {"topic": "t", "inputs": {"it": "${{ event }}"}, "concurrency": RUNS}
            },
        }
        with database() as url, TemporaryDirectory(dir=self.scratch) as name, ExitStack() as stack:
            folder, flags = Path(name), ("--slots", str(slots), "--drain", "1ms")
            file = folder / "swarm.json"
            file.write_text(json.dumps(swarm))
            started = (serve(self.skep, file, folder, *flags, store=url) for _ in range(nodes))
            yield Cluster(list(map(stack.enter_context, started)), folder, url)

    def steps(self) -> Iterator[str]:
        for runs, length in [(RUNS, STEPS), (1, 1000)]:
            ours, theirs = [], []
            for _ in range(self.reps):
                with self.cluster(1, RUNS, [str(self.worker)], chain(length)) as it:
                    ours.append(runs * length / timed(it.nodes[0], "t", [0] * runs, runs, 0.004))
                with database() as url:
                    report = self.peer("dbos", "chain", length, 0, runs, PEER_POSTGRES=url)
                expect("DBOS's steps", report["bodies_run"], runs * length)
                theirs.append(runs * length / report["seconds"])
            yield f"{runs} runs of {length}: skep {spread(ours)}, DBOS {spread(theirs)} steps/s"
            yield f"  against it: {median(ours) / median(theirs):.1f} times"

    def cost(self) -> Iterator[str]:
        count, written = 20_000, "SELECT pg_current_wal_lsn() - '0/0'"
        for length in (1, STEPS):
            with self.cluster(1, RUNS, [str(self.worker)], chain(length)) as it:
                node, log, busy = it.nodes[0], ask(written), postgres_seconds(it.url)
                seconds = timed(node, "t", [0] * count, count, 0.05)
                log, busy = ask(written) - log, postgres_seconds(it.url) - busy
                spent = {**node.busy_seconds(), "PostgreSQL": busy}
                size = ask(
                    "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables", it.url
                )
            each = ", ".join(f"{name} {1e6 * it / count:.0f} µs" for name, it in spent.items())
            yield f"{length} steps to an event: {count / seconds:,.0f} events a second"
            yield f"  for each: {each}; {log / count:,.0f} bytes of WAL, {size / count:,.0f} stored"

    def scale(self) -> Iterator[str]:
        wait = {"args": {"seconds": WAIT}}
        shapes: list[tuple[str, dict[str, Any], list[Any]]] = [
            ("many runs", chain(2, **wait), [0] * (TASKS // 2)),
            ("one fan-out", {"s": {**wait, "for_each": "${{ inputs.it }}"}}, [list(range(TASKS))]),
        ]
        for title, steps, events in shapes:
            rates: dict[int, list[float]] = {1: [], 4: []}
            for nodes in [*rates] * self.reps:
                with self.cluster(nodes, SLOTS, SLEEPER, steps) as it:
                    rates[nodes].append(TASKS / it.timed(events))
                    expect("tasks", len(it.began()), TASKS)
            one, four = rates.values()
            yield f"{title}: 1 node {spread(one)}, 4 nodes {spread(four)} tasks a second"
            yield f"  against one: {median(four) / median(one):.2f} times"

    def takeover(self) -> Iterator[str]:
        runs = 100
        for title, blow in [("killed", signal.SIGKILL), ("frozen", signal.SIGSTOP)]:
            firsts, lasts = [], []
            for _ in range(self.reps):
                with self.cluster(3, runs, SLEEPER, chain(1, args={"seconds": 600})) as it:
                    for _ in range(runs):
                        it.nodes[0].request("/v1/runs", {"inputs": {"it": 0}})
                    it.await_began(runs)
                    struck = time.time()
                    os.kill(it.nodes[0].pid, blow)
                    again = [at - struck for at, _ in it.await_began(2 * runs)[runs:]]
                    os.kill(it.nodes[0].pid, signal.SIGKILL)
                firsts.append(min(again))
                lasts.append(max(again))
            first, last = milliseconds(median(firsts)), milliseconds(median(lasts))
            yield f"{title}, {runs} runs: the first goes on after {first}, the last after {last}"


CASES: dict[str, Callable[[ClusterBench], Iterator[str]]] = {
    it.__name__: it
    for it in (ClusterBench.steps, ClusterBench.cost, ClusterBench.scale, ClusterBench.takeover)
}


if __name__ == "__main__":
    print("PostgreSQL", ask("SHOW server_version"))
    main(__doc__, ClusterBench, CASES)
