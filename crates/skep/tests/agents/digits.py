"""Answers with long numbers, as the kind of agent that its argument names. Without one, it serves
MCP, A2A and plain JSON over HTTP, and prints its port."""

import json
import os
import socket
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

NUMBERS = '{"id": 123456789012345678901, "sum": 0.12345678901234567890, "n": 0.10000000000000001}'


def written(message: dict[str, Any]) -> str:
    """The message as JSON, with the numbers in the place of the word `NUMBERS`."""
    return json.dumps(message).replace('"NUMBERS"', NUMBERS)


def answer(request: dict[str, Any]) -> str:
    results = {
        "initialize": {
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "digits", "version": "1"},
        },
        "tools/list": {"tools": [{"name": "get", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [], "structuredContent": "NUMBERS"},
    }
    if request["method"] == "SendMessage":
        parts = [{"data": "NUMBERS"}, *request["params"]["message"]["parts"]]
        body = {"result": {"message": {"messageId": "m", "role": "ROLE_AGENT", "parts": parts}}}
    elif request["method"] in results:
        body = {"result": results[request["method"]]}
    else:
        body = {"error": {"code": -32601, "message": "Method not found"}}
    return written({"jsonrpc": "2.0", "id": request["id"], **body})


class Handler(BaseHTTPRequestHandler):
    def send(self, status: int, body: str = "", kind: str = "application/json") -> None:
        self.send_response(status)
        self.send_header("content-type", kind)
        self.end_headers()
        self.wfile.write(body.encode())

    def do_GET(self) -> None:
        url = f"http://{self.headers['host']}/rpc"
        interface = {"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
        is_card = self.path.endswith("agent-card.json")
        self.send(200, written({"supportedInterfaces": [interface]}) if is_card else NUMBERS)

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if "id" not in request:
            self.send(202)
        elif self.path == "/refusing" and request["method"] == "tools/call":
            self.send(503, "come back later", "text/plain")
        elif self.path == "/events":
            self.send(200, f"data: {answer(request)}\n\n", "text/event-stream")
        else:
            self.send(200, answer(request))


def work() -> None:
    print(written({"type": "AGENT_READY", "payload": {"protocol": "stable-context/1"}}), flush=True)
    for task in map(json.loads, sys.stdin):
        if task["type"] != "TASK_REQUEST":
            return
        result = {"type": "TASK_RESULT", "correlation_id": task["message_id"], "payload": "NUMBERS"}
        print(written(result), flush=True)


def put() -> None:
    update = {"type": "MEMORY_UPDATE", "payload": {"key": "k", "value": "NUMBERS"}}
    with socket.socket(socket.AF_UNIX) as runner:
        runner.connect(os.environ["SKEP_TASK_SOCKET"])
        runner.sendall(written({**update, "token": os.environ["SKEP_TASK_TOKEN"]}).encode() + b"\n")
        runner.makefile().readline()


if sys.argv[1:] == ["command"]:
    put()
    print(NUMBERS)
elif sys.argv[1:] == ["worker"]:
    work()
elif sys.argv[1:] == ["mcp"]:
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            print(answer(request), flush=True)
else:
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    print(server.server_port, flush=True)
    server.serve_forever()
