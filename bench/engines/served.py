"""A `skep serve` of its own for one sample, driven through its API."""

from __future__ import annotations

import json
import os
import re
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import process
from workloads import BenchError

TOKEN = "a token for the benchmark"


class Server:
    def __init__(self, pid: int, address: str) -> None:
        self.pid = pid
        self._http = HTTPConnection(address, timeout=process.TIMEOUT_SECONDS)

    def request(self, path: str, body: object = None) -> str:
        """Waits while the server's queue is full."""
        headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"}
        method, text = ("GET", None) if body is None else ("POST", json.dumps(body).encode())
        while True:
            self._http.request(method, path, text, headers)
            response = self._http.getresponse()
            answer = response.read().decode()
            if response.status < 300:
                return answer
            if response.status != 429:
                raise BenchError(f"{path}: {response.status} {answer}")
            time.sleep(0.05)

    def events(self, path: str) -> Iterator[dict[str, Any]]:
        """The data of each server-sent event, as it comes."""
        self._http.request("GET", path, headers={"Authorization": f"Bearer {TOKEN}"})
        lines = self._http.getresponse()
        return (json.loads(line[5:]) for line in lines if line.startswith(b"data:"))

    def publish(self, topic: str, events: list[Any]) -> None:
        for start in range(0, len(events), 1000):
            page = [{"data": data} for data in events[start : start + 1000]]
            self.request("/v1/events", {"topic": topic, "events": page})

    def await_idle(self, pause: float = 0.02) -> int:
        """Waits until no event is queued and no run is active. Gives how many runs succeeded."""
        deadline = time.monotonic() + process.TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            page = self.request("/metrics")
            if not re.search(r"^skep_(active_runs|queued_events\S*) [1-9]", page, re.MULTILINE):
                return sum(map(int, re.findall(r'status="succeeded"} (\d+)', page)))
            time.sleep(pause)
        raise BenchError("the server did not finish")

    def runs(self) -> Iterator[dict[str, Any]]:
        before = ""
        while page := json.loads(self.request(f"/v1/runs?limit=1000{before}")):
            yield from page
            before = f"&before={page[-1]['run']}"

    def busy_seconds(self) -> dict[str, float]:
        """The processor time of its first thread, which is the engine, and of its others."""
        spent = {"engine": 0.0, "store": 0.0}
        for thread in Path(f"/proc/{self.pid}/task").iterdir():
            ticks = sum(map(int, (thread / "stat").read_text().rpartition(")")[2].split()[11:13]))
            spent["engine" if thread.name == str(self.pid) else "store"] += ticks
        return {name: ticks / os.sysconf("SC_CLK_TCK") for name, ticks in spent.items()}

    def resident_bytes(self) -> int:
        pages = int(Path(f"/proc/{self.pid}/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE")


@contextmanager
def serve(
    binary: Path, swarm: Path, folder: Path, *flags: str, store: str = ""
) -> Iterator[Server]:
    argv = [str(binary), "serve", str(swarm), "--listen", "127.0.0.1:0", "--max-runs", "10000"]
    settings = {"SKEP_HOME": str(folder / "home"), "SKEP_TOKEN": TOKEN, "SKEP_STORE": store}
    env = process.environment(settings)
    with (folder / "log").open("a") as log:
        child = subprocess.Popen(
            [*argv, *flags], env=env, stdout=subprocess.PIPE, stderr=log, text=True
        )
    try:
        line = child.stdout.readline() if child.stdout else ""
        if not line:
            raise BenchError((folder / "log").read_text())
        yield Server(child.pid, line.strip().partition("http://")[2])
    finally:
        child.terminate()
        child.wait()
