"""Drives skep through its command line and its socket, with a broker and a store of its own."""

from __future__ import annotations

import json
import os
import socket
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from process import PATH, PATIENCE_SECONDS, BenchError, Command, succeeds
from wire import Agent

LIFTED = (
    *("inboxMax", "hopMax", "threadMax", "userPerDay", "pingPongAlternations"),
    *("pairBurst", "pairPerMinute", "pairPerHour"),
    *("treePerMinute", "treePerHour", "groupPerMinute"),
)
LONGEST_SOCKET_PATH = 100
TWO_DAYS_MS = 2 * 86_400_000


class Usage(NamedTuple):
    resident_bytes: int
    ticks: int
    cpu_seconds: float


def usage(pid: int) -> Usage:
    folder = Path("/proc", str(pid))
    fields = (folder / "stat").read_text().rpartition(")")[2].split()
    resident = (folder / "smaps_rollup").read_text().partition("Rss:")[2].split()[0]
    threads = (file.read_text().split()[0] for file in folder.glob("task/*/schedstat"))
    ticks = int(fields[11]) + int(fields[12])
    return Usage(int(resident) * 1024, ticks, sum(map(int, threads)) / 1e9)


class Skep:
    name = "skep"

    def __init__(self, binary: Path, home: Path, handles: Sequence[str]) -> None:
        self.binary, self.home, self.handles = binary, home, handles
        home.mkdir(exist_ok=True)
        self.socket, self.store = home / "scp/relay.sock", home / "scp/relay.db"
        if len(bytes(self.socket)) > LONGEST_SOCKET_PATH:
            raise BenchError(f"{self.socket} is too long for a socket: choose a shorter --dir")
        self.env = {
            "HOME": str(home),
            "PATH": PATH,
            "SCP_DIR": str(self.socket.parent),
            "XDG_CONFIG_HOME": str(home / "config"),
        }
        self.pid = 0

    def command(self, *args: str) -> Command:
        return Command([str(self.binary), *args], self.env)

    def send(self, sender: str, to: str, text: str) -> Command:
        return self.command("send", "--as", sender, to, text)

    def wait(self, handle: str) -> Command:
        return self.command("inbox", "--as", handle, "--wait", "10")

    def catch_up(self) -> None:
        """Has each agent read its mail, which also makes the agent if it is new."""
        for handle in self.handles:
            self.command("inbox", "--as", handle).run()

    @contextmanager
    def serving(self) -> Iterator[Skep]:
        """Runs the broker. After an error it is left to end with the PID namespace."""
        limits, log = self.home / "limits.json", self.home / "broker.log"
        limits.write_text(json.dumps(dict.fromkeys(LIFTED)))
        with log.open("wb") as file:
            self.pid = self.command("daemon", "--limits", str(limits)).start(file.fileno())
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not self.listens():
            if os.waitpid(self.pid, os.WNOHANG)[0] or time.monotonic() > deadline:
                raise BenchError(f"the broker did not start: {log.read_text()}")
            time.sleep(0.01)
        self.catch_up()
        yield self
        # Had it died, a command would have started another, and that one would have been timed.
        if os.waitpid(self.pid, os.WNOHANG)[0]:
            raise BenchError(f"the broker died: {log.read_text()}")
        self.command("daemon", "stop").run()
        if not succeeds(self.pid):
            raise BenchError(f"the broker did not stop cleanly: {log.read_text()}")

    def listens(self) -> bool:
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(self.socket)) == 0

    def usage(self) -> Usage:
        return usage(self.pid)

    def fill(self, text: str, messages: int, endpoints: int) -> None:
        with (
            closing(Agent(self.socket, "reader")),
            closing(Agent(self.socket, "writer")) as writer,
        ):
            writer.send_many("reader", text, messages)
        for number in range(endpoints):
            Agent(self.socket, f"past-{number}").close()
        time.sleep(0.5)  # For the broker to see the last ones go; `backdate` checks that it did.

    def backdate(self, endpoints: int) -> None:
        """Moves the times of the endpoints of `fill` two days back. The broker must be stopped."""
        with closing(sqlite3.connect(self.store)) as store, store:
            query = "SELECT id, doc FROM endpoints WHERE handle GLOB 'past-*' AND NOT present"
            rows = store.execute(query).fetchall()
            if len(rows) != endpoints:
                raise BenchError(f"{len(rows)} endpoints went offline, not {endpoints}")
            for key, text in rows:
                doc = json.loads(text)
                for field in ("created", "seen", "worked", "mailed"):
                    if doc.get(field):
                        doc[field] -= TWO_DAYS_MS
                compact = json.dumps(doc, separators=(",", ":"))
                store.execute("UPDATE endpoints SET doc = ? WHERE id = ?", (compact, key))

    def check_holds(self, messages: int, endpoints: int = 0) -> None:
        """Fails if the store has less than the figures claim. The broker must be stopped."""
        with closing(sqlite3.connect(self.store)) as store:
            for table, least in (("messages", messages), ("endpoints", endpoints)):
                (count,) = store.execute(f"SELECT count(*) FROM {table}").fetchone()
                if count < least:
                    raise BenchError(f"the store holds {count} {table}, not {least}")
