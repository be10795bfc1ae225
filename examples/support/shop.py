"""Stands in for a shop's API, its payment provider and its mail. It serves the scripted model too.

Like a real provider, it acts once for each `Idempotency-Key`, and repeats a webhook that fails.
"""

from __future__ import annotations

import base64
import hmac
import json
import threading
import time
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import unquote

import model

ORDERS: dict[tuple[str, str], dict[str, Any]] = {
    ("customer-1", "1001"): {"item": "kettle", "state": "delivered", "total": 40},
    ("customer-2", "1002"): {"item": "lamp", "state": "shipped", "total": 90},
}


class Shop(ThreadingHTTPServer):
    def __init__(self, webhook: str, secret: str, settles_after: float) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.webhook, self.secret, self.settles_after = webhook, secret, settles_after
        self.requests: dict[str, Any] = {}
        self.refundable = {number: order["total"] for (_, number), order in ORDERS.items()}
        self.done: dict[str, Any] = {}
        self.lock = threading.Lock()

    def act_once(self, action: str, key: str, body: dict[str, Any]) -> Any:
        """Gives None for a refund of more than is left of its order."""
        with self.lock:
            if key not in self.done:
                if action == "refunds":
                    if body["amount"] > self.refundable[body["order"]]:
                        return None
                    self.refundable[body["order"]] -= body["amount"]
                self.done[key] = {"id": f"{action}-{len(self.done) + 1}"}
                print(f"{action}: {json.dumps(body)}", flush=True)
                if action == "refunds":
                    refund = self.done[key]["id"]
                    threading.Thread(target=self.settle, args=[refund], daemon=True).start()
            return self.done[key]

    def settle(self, refund: str) -> None:
        time.sleep(self.settles_after)
        body = json.dumps({"refund": refund, "state": "paid"})
        event = f"{refund}-{int(time.time())}"
        while True:
            now = str(int(time.time()))
            tag = hmac.digest(self.secret.encode(), f"{event}.{now}.{body}".encode(), "sha256")
            signature = f"v1,{base64.b64encode(tag).decode()}"
            headers = {
                "webhook-id": event,
                "webhook-timestamp": now,
                "webhook-signature": signature,
            }
            try:
                urllib.request.urlopen(urllib.request.Request(self.webhook, body.encode(), headers))
                return
            except OSError:
                time.sleep(0.5)


class Handler(BaseHTTPRequestHandler):
    server: Shop

    def do_GET(self) -> None:
        self.route({})

    def do_POST(self) -> None:
        self.route(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))

    def route(self, body: dict[str, Any]) -> None:
        path = [unquote(part) for part in self.path.split("/")[1:]]
        if path[0] == "model":
            self.begin(200, "text/event-stream")
            for chunk in model.chunks(body):
                self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())
                time.sleep(0.04)
            self.wfile.write(b"data: [DONE]\n\n")
        elif path[0] in ("refunds", "mail"):
            done = self.server.act_once(path[0], self.headers["Idempotency-Key"], body)
            self.answer(200 if done else 422, done or "that is more than is left of this order")
        elif path[0] == "requests":
            self.answer(200, self.server.requests.get(path[1]))
        elif len(path) < 4 or (path[1], path[3]) not in ORDERS:
            self.answer(404, "this customer has no such order")
        elif self.command == "POST":
            self.server.requests[path[5]] = {
                "order": path[3],
                "left": self.server.refundable[path[3]],
            }
            self.answer(200, {"requested": True})
        else:
            self.answer(200, ORDERS[path[1], path[3]])

    def begin(self, status: int, kind: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()

    def answer(self, status: int, value: object) -> None:
        self.begin(status, "application/json")
        self.wfile.write(json.dumps(value).encode())

    def log_message(self, format: str, *args: Any) -> None:
        """Its output is only what the shop has done."""
