"""As much of scp/1 as it takes to claim an endpoint, to send and to read."""

from __future__ import annotations

import json
import select
import socket
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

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

    def replies(self) -> list[Any]:
        """Reads once, and gives the results that have come. A refusal is an error."""
        chunk = self.socket.recv(65536)
        if not chunk:
            raise BenchError("the broker closed a connection")
        *lines, self.partial = (self.partial + chunk).split(b"\n")
        results = []
        for line in lines:
            frame = json.loads(line)
            if "error" in frame:
                raise BenchError(f"the broker refused a request: {frame['error']}")
            if "result" in frame:
                results.append(frame["result"])
        return results

    def post(self, method: str, **params: object) -> None:
        self.socket.sendall(request(method, params))

    def result(self) -> Any:
        """Waits for the answer to the one request that is in flight."""
        while not (results := self.replies()):
            pass
        return results[0]

    def call(self, requests: Sequence[bytes]) -> None:
        self.socket.sendall(b"".join(requests))
        awaited = len(requests)
        while awaited:
            awaited -= len(self.replies())

    def send_many(self, to: str, text: str, count: int) -> None:
        batch = [request("send", {"to": to, "body": text}, n) for n in range(PIPELINED)]
        for sent in range(0, count, PIPELINED):
            self.call(batch[: count - sent])


def stream(routes: Mapping[Agent, str], text: str, seconds: float) -> Tally:
    """Keeps one `send` in flight from each agent to its address, and counts the acknowledged."""
    sends = {agent: request("send", {"to": to, "body": text}) for agent, to in routes.items()}
    busy = {agent.socket.fileno(): agent for agent in routes}
    for agent in routes:
        agent.socket.settimeout(None)  # With a timeout, Python polls before each read and write.
    sent, started = 0, time.perf_counter()
    for agent, send in sends.items():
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
                    agent.socket.sendall(sends[agent])
                else:
                    del busy[descriptor]
    return Tally(sent, 0, time.perf_counter() - started)
