"""As much of scp/1 as it takes to claim an endpoint and to send."""

from __future__ import annotations

import json
import select
import socket
import time
from collections.abc import Sequence
from pathlib import Path

from process import PATIENCE_SECONDS, BenchError, Tally

PIPELINED = 16


def request(method: str, params: dict[str, object], number: int = 1) -> bytes:
    frame = {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
    return json.dumps(frame).encode() + b"\n"


class Agent:
    """An open connection that holds an endpoint."""

    def __init__(self, path: Path, handle: str) -> None:
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(PATIENCE_SECONDS)
        self.socket.connect(str(path))
        self.partial = b""
        claim = {"handle": handle, "harness": "bench"}
        self.call([request("hello", {"protocol": "scp/1", "claim": claim})])

    def close(self) -> None:
        self.socket.close()

    def replies(self) -> int:
        """Reads once, and counts the requests that were acknowledged. A refusal is an error."""
        chunk = self.socket.recv(65536)
        if not chunk:
            raise BenchError("the broker closed a connection")
        *lines, self.partial = (self.partial + chunk).split(b"\n")
        count = 0
        for line in lines:
            frame = json.loads(line)
            if "error" in frame:
                raise BenchError(f"the broker refused a request: {frame['error']}")
            count += "result" in frame
        return count

    def call(self, requests: Sequence[bytes]) -> None:
        self.socket.sendall(b"".join(requests))
        awaited = len(requests)
        while awaited:
            awaited -= self.replies()

    def send_many(self, to: str, text: str, count: int) -> None:
        batch = [request("send", {"to": to, "body": text}, n) for n in range(PIPELINED)]
        for sent in range(0, count, PIPELINED):
            self.call(batch[: count - sent])


def stream(agents: Sequence[Agent], to: str, text: str, seconds: float) -> Tally:
    """Keeps one `send` in flight on each connection, and counts those that are acknowledged."""
    send = request("send", {"to": to, "body": text})
    busy = {agent.socket.fileno(): agent for agent in agents}
    for agent in agents:
        agent.socket.settimeout(None)  # With a timeout, Python polls before each read and write.
    sent, started = 0, time.perf_counter()
    for agent in agents:
        agent.socket.sendall(send)
    while busy:
        ready = select.select(busy, [], [], PATIENCE_SECONDS)[0]
        if not ready:
            raise BenchError("the broker stopped answering")
        for descriptor in ready:
            agent = busy[descriptor]
            if agent.replies():
                sent += 1
                if time.perf_counter() - started < seconds:
                    agent.socket.sendall(send)
                else:
                    del busy[descriptor]
    return Tally(sent, 0, time.perf_counter() - started)
