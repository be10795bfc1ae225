"""Drives hcom through its command line, on a store of its own."""

from __future__ import annotations

import re
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from process import PATH, BenchError, Command


class Hcom:
    """hcom names its agents itself, so `names` maps the benchmark's handles to those names."""

    name = "hcom"

    def __init__(self, binary: Path, home: Path, handles: Sequence[str]) -> None:
        self.binary = binary
        self.store = home / ".hcom/hcom.db"
        self.env = {"HOME": str(home), "PATH": PATH, "HCOM_RELAY_ENABLED": "0"}
        # Without these stamps, its commands would also pay for looking for an update.
        flags = home / ".hcom/.tmp/flags"
        flags.mkdir(parents=True)
        for stamp in ("update_check", "update_check.attempt"):
            (flags / stamp).touch()
        self.names = {handle: self.join() for handle in handles}
        self.catch_up()

    def command(self, *args: str) -> Command:
        return Command([str(self.binary), *args], self.env)

    def join(self) -> str:
        output = self.command("start").run().output
        found = re.search(r"^\[hcom:(.+)\]$", output, re.MULTILINE)
        if not found:
            raise BenchError(f"`hcom start` named no agent: {output[:300]}")
        return found[1]

    def send(self, sender: str, to: str, text: str) -> Command:
        route = (f"@{self.names[to]}", "--name", self.names[sender])
        return self.command("send", *route, "--intent", "inform", "--", text)

    def wait(self, handle: str) -> Command:
        return self.command("listen", "10", "--name", self.names[handle], "--json")

    def catch_up(self) -> None:
        """Puts hcom at its best: it slows as read cursors fall behind, and drops silent agents."""
        with closing(sqlite3.connect(self.store)) as store, store:
            store.execute("UPDATE instances SET last_event_id = (SELECT max(id) FROM events)")
        for handle, name in self.names.items():
            self.command("send", f"@{name}", "--from", "bench", "--", "stay-alive").run()
            self.wait(handle).run(expect="stay-alive")
