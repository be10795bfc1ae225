"""Measures sleeping runs, runs that are due at once, and the delay of live text. Linux only.

It needs what cluster.py does.
"""

from __future__ import annotations

import json
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime, timezone
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise
from pathlib import Path
from statistics import median, quantiles
from tempfile import TemporaryDirectory
from typing import Any

from cluster import database
from figures import milliseconds
from served import Server, serve
from serving import Bench, expect, main

SLEEPING, DUE, PIECES = 100_000, 10_000, 300


@contextmanager
def nodes(bench: Bench, swarm: object, store: str, count: int = 1) -> Iterator[list[Server]]:
    with TemporaryDirectory(dir=bench.scratch) as name, ExitStack() as stack:
        file = Path(name) / "swarm.json"
        file.write_text(json.dumps(swarm))
        servers = (serve(bench.skep, file, Path(name), store=store) for _ in range(count))
        yield [stack.enter_context(server) for server in servers]


def sleepers(bench: Bench, store: str) -> Iterator[str]:
    swarm = {
        "inputs": {"until": {"type": "string"}},
        "agents": {"w": {"worker": [str(bench.worker)]}},
        "steps": {
            "rest": {"sleep": "${{ inputs.until }}"},
            "do": {"agent": "w", "needs": ["rest"]},
        },
        "triggers": {"t": {"topic": "t", "concurrency": 256}},
    }
    with nodes(bench, swarm, store) as [server]:
        server.publish("t", [{"until": "1ms"}])
        time.sleep(1)
        idle, began = server.resident_bytes(), time.time()
        for had, count in pairwise([0, SLEEPING // 10, SLEEPING]):
            server.publish("t", [{"until": "3d"}] * (count - had))
            server.await_idle(pause=0.2)
            time.sleep(2)
            more = (server.resident_bytes() - idle) / 1e6
            yield f"{count:,} sleeping runs: {more:.1f} MB above the idle {idle / 1e6:.1f} MB"
        took = time.time() - began

        due = time.time() + 3 * took * DUE / SLEEPING + 2
        until = datetime.fromtimestamp(due, timezone.utc).isoformat()
        server.publish("t", [{"until": until}] * DUE)
        expect("runs that have ended early", server.await_idle(pause=0.2), 1)
        expect("a start before they are due", time.time() < due, True)
        while server.await_idle(pause=0.1) < DUE + 1:
            expect("a delay under two minutes", time.time() < due + 120, True)
            time.sleep(0.1)
        yield f"{DUE:,} more that are due at once: all have ended after {time.time() - due:.1f} s"


class Model(BaseHTTPRequestHandler):
    """Each piece of its reply is the time at which it was sent."""

    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        time.sleep(1)
        for number in range(PIECES):
            time.sleep(0.02)
            finish = "stop" if number == PIECES - 1 else None
            choice = {"delta": {"content": f"{time.monotonic()} "}, "finish_reason": finish}
            self.wfile.write(f"data: {json.dumps({'choices': [choice]})}\n\n".encode())
        self.wfile.write(b"data: [DONE]\n\n")

    def log_message(self, format: str, *args: Any) -> None:
        pass


def live_text(bench: Bench, store: str) -> Iterator[str]:
    model = ThreadingHTTPServer(("127.0.0.1", 0), Model)
    threading.Thread(target=model.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{model.server_port}"
    swarm = {
        "models": {"default": {"provider": "openai", "name": "m", "base_url": url}},
        "agents": {"m": {"model": "default"}},
        "steps": {"s": {"agent": "m", "task": "Go."}},
    }
    with nodes(bench, swarm, store, 2) as [owner, other]:
        for place, reader in {"the run's own server": owner, "another": other}.items():
            run = json.loads(owner.request("/v1/runs", {}))["run"]
            delays = [
                time.monotonic() - float(sent)
                for data in reader.events(f"/v1/runs/{run}/stream")
                for sent in data.get("text", "").split()
            ]
            expect("pieces", len(delays), PIECES)
            usual, rare = milliseconds(median(delays)), milliseconds(quantiles(delays, n=100)[98])
            yield f"from the model to a reader at {place}: {usual}, p99 {rare}"
    model.shutdown()


def sqlite(bench: Bench) -> Iterator[str]:
    yield from sleepers(bench, "")
    yield from live_text(bench, "")


def postgres(bench: Bench) -> Iterator[str]:
    for case in (sleepers, live_text):
        with database() as url:
            yield from case(bench, url)


CASES: dict[str, Callable[[Bench], Iterator[str]]] = {"sqlite": sqlite, "postgres": postgres}

if __name__ == "__main__":
    main(__doc__, Bench, CASES)
