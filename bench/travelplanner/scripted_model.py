"""A stand-in for a model: an OpenAI-compatible server that waits, then answers from the labels."""

from __future__ import annotations

import json
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, HTTPServer

from dataset import Json, Query

SEARCHES = ("transport", "hotels", "restaurants", "attractions")


@dataclass
class Script:
    """What the model knows for one query, and a count of what it was sent."""

    query: Query
    data: str
    delay: float
    calls: int = 0
    request_bytes: int = 0

    def answer(self, body: bytes) -> Json:
        self.calls += 1
        self.request_bytes += len(body)
        time.sleep(self.delay)
        request = json.loads(body)
        if request.get("tools"):
            return self._next_tool(request["messages"])
        if request.get("response_format"):
            return {"content": json.dumps(self._trip())}
        return {"content": "Here is your trip."}

    def _next_tool(self, messages: list[Json]) -> Json:
        """Call each search, then the solver, then repeat its answer: no turn is wasted."""
        results = [message["content"] for message in messages if message["role"] == "tool"]
        turn = len(results)
        if turn < len(SEARCHES):
            args = {"trip": self._trip(), "data": self.data}
            return _tool_call(turn, f"{SEARCHES[turn]}__search", args)
        if turn == len(SEARCHES):
            try:
                found = {name: json.loads(result) for name, result in zip(SEARCHES, results)}
            except ValueError:
                return {"content": "A search failed."}
            return _tool_call(turn, "itinerary__plan", {"trip": self._trip(), **found})
        return {"content": results[-1]}

    def _trip(self) -> Json:
        """Give what the request states. The labelled route and the human plan stay unseen."""
        query = self.query
        return {
            "origin": query.origin,
            "destination": query.destination,
            "start": query.dates[0],
            "days": len(query.dates),
            "cities": query.cities,
            "people": query.people,
            "budget": query.budget,
            "cuisines": query.cuisines,
            "room_type": query.room_type or "any",
            "allow": [query.house_rule] if query.house_rule else [],
            "avoid": [query.banned_mode] if query.banned_mode else [],
        }


def _tool_call(turn: int, name: str, args: Json) -> Json:
    function = {"name": name, "arguments": json.dumps(args)}
    call = {"id": f"call_{turn}", "type": "function", "function": function}
    return {"content": None, "tool_calls": [call]}


def _completion(message: Json) -> Json:
    choice = {
        "index": 0,
        "message": {"role": "assistant", **message},
        "finish_reason": "tool_calls" if "tool_calls" in message else "stop",
    }
    return {"id": "scripted", "object": "chat.completion", "model": "scripted", "choices": [choice]}


@contextmanager
def serving(script: Script) -> Iterator[str]:
    """Play a script on a free loopback port, and yield the base URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            message = script.answer(self.rfile.read(int(self.headers["Content-Length"])))
            body = json.dumps(_completion(message)).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            """Keep the benchmark's output free of request lines."""

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()
