"""Drives a hub as its console does, and links brokers to it."""

from __future__ import annotations

import json
import os
import re
import signal
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, TypeVar

from drive_skep import LIFTED, Skep
from process import PATH, PATIENCE_SECONDS, BenchError, Command
from wire import Agent

T = TypeVar("T")

HUB_LIFTED = (
    *("callsPerMinute", "bridgeCallsPerMinute", "accountCallsPerMinute"),
    *("acksPerMinute", "accountAcksPerMinute"),
    *("contactPerMinute", "contactPerHour", "contactPerDay"),
)


def until(check: Callable[[], T | None], what: str) -> T:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := check()):
        if time.monotonic() > deadline:
            raise BenchError(f"gave up waiting for {what}")
        time.sleep(0.005)
    return found


def online(agent: Agent) -> set[str]:
    """The addresses of the agents that it sees."""
    agent.post("list")
    rows = agent.result()["endpoints"]
    return {row["address"] for row in rows if (row["kind"], row["presence"]) == ("agent", "online")}


class Hub:
    def __init__(self, binary: Path, scratch: Path, account: str) -> None:
        self.binary, self.scratch, self.account = binary, scratch, account
        self.home = Path(mkdtemp(dir=scratch))
        self.env = {"HOME": str(self.home), "PATH": PATH}
        self.start("127.0.0.1:0")
        link = Command([str(binary), "hub", "console"], self.env).run().output
        self.credential = ""
        self.credential = self.call("enter", code=link.split()[-1].rpartition("/")[2])

    def start(self, address: str) -> None:
        limits, log = self.home / "limits.json", self.home / "hub.log"
        limits.write_text(json.dumps(dict.fromkeys(LIFTED + HUB_LIFTED)))
        flags = ["--account", self.account, "--listen", address, "--limits", str(limits)]
        with log.open("wb") as file:
            serve = Command([str(self.binary), "hub", "serve", *flags], self.env)
            self.pid = serve.start(file.fileno())
        self.url = until(lambda: re.search(r"http://[\d.:]+\d", log.read_text()), "the hub")[0]

    def kill(self) -> None:
        os.kill(self.pid, signal.SIGKILL)
        os.waitpid(self.pid, 0)

    def call(self, method: str, **params: object) -> Any:
        headers = {"Authorization": f"Bearer {self.credential}"} if self.credential else {}
        url, body = f"{self.url}/v1/account/{method}", json.dumps(params).encode()
        with urllib.request.urlopen(urllib.request.Request(url, body, headers)) as answer:
            return json.load(answer)

    def machine(self, name: str) -> Skep:
        """A machine that has logged in. Its broker is not running."""
        machine = Skep(self.binary, Path(mkdtemp(dir=self.scratch)), [])
        secret = machine.home / "secret"
        secret.write_text(self.call("credential_create", name=name, power="machine")["secret"])
        login = machine.command("login", self.url, "--with-credential")
        login._replace(input_file=str(secret)).run()
        machine.command("daemon", "stop").run()
        return machine

    def is_drained(self) -> bool:
        """Whether the machines have acknowledged all that it took for them."""
        return not any(it["queued"] for it in self.call("machines")["machines"])

    def befriend(self, other: Hub) -> None:
        self.call("contact_invite", url=other.url)
        fingerprint = self.call("overview")["fingerprint"]
        other.call("contact_accept", account=self.account, fingerprint=fingerprint)
