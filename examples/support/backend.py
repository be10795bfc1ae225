"""The web backend. It keeps skep's token, says who the customer is, and passes replies on."""

from __future__ import annotations

import json
import urllib.error
import urllib.request
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

# A real backend takes this from its sign-in, and never from the page.
CUSTOMER = "customer-1"
MAX_MESSAGE_BYTES = 10_000


class Backend(ThreadingHTTPServer):
    def __init__(self, port: int, skep: str, token: str, follow_up_after: str) -> None:
        super().__init__(("127.0.0.1", port), Handler)
        self.skep, self.token, self.follow_up_after = skep, token, follow_up_after

    def open(self, path: str, body: object = None, accept: str = "application/json") -> Any:
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.skep + path, data, {**headers, "Accept": accept})
        return urllib.request.urlopen(request)

    def history(self) -> list[dict[str, str]]:
        try:
            turns = json.load(self.open(f"/v1/threads/{CUSTOMER}"))["turns"]
        except urllib.error.HTTPError as error:
            if error.code != 404:
                raise
            return []
        messages = [message for turn in turns for message in turn["messages"]]
        spoken = [message for message in messages if message["role"] in ("user", "assistant")]
        return [message for message in spoken if message["text"]]

    def reply(self, message: str) -> Iterator[dict[str, Any]]:
        """The pieces of the reply. The run goes on without us when it has to wait."""
        inputs = {"customer": CUSTOMER, "message": message, "follow_up_after": self.follow_up_after}
        run, event = {"thread": CUSTOMER, "inputs": inputs}, ""
        with self.open("/v1/runs", run, accept="text/event-stream") as stream:
            for line in stream:
                field, _, value = line.decode().partition(":")
                if field == "event":
                    event = value.strip()
                elif field == "data" and event == "delta":
                    yield json.loads(value)
                elif field == "data" and event in ("waiting", "end"):
                    if json.loads(value)["steps"]["reply"]["status"] != "succeeded":
                        yield {"restart": True, "text": "Sorry, I cannot answer just now."}
                    return


class Handler(BaseHTTPRequestHandler):
    server: Backend

    def begin(self, kind: str) -> None:
        self.send_response(200)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.end_headers()

    def do_GET(self) -> None:
        if self.path == "/history":
            history = json.dumps(self.server.history())
            self.begin("application/json")
            self.wfile.write(history.encode())
        else:
            self.begin("text/html")
            self.wfile.write(Path(__file__).with_name("page.html").read_bytes())

    def do_POST(self) -> None:
        length = int(self.headers["Content-Length"])
        # A page of another site cannot send this type without asking first.
        if self.headers["Content-Type"] != "application/json" or length > MAX_MESSAGE_BYTES:
            self.send_error(400, "Send a short message as JSON")
            return
        message = json.loads(self.rfile.read(length))["message"]
        self.begin("application/jsonl")
        for piece in self.server.reply(message):
            self.wfile.write(f"{json.dumps(piece)}\n".encode())

    def log_message(self, format: str, *args: Any) -> None:
        """skep's log has what matters."""
