"""An MCP server that lists one tool on each page, and misbehaves on request."""

import json
import os
import socket
import sys
import time

TOOLS = ["pid", "hang", "junk", "exit", "refuse", "aware", "grow", "place"]


def ask(task, kind, payload):
    with socket.socket(socket.AF_UNIX) as runner:
        runner.connect(task["address"])
        runner.sendall(
            json.dumps({"type": kind, "token": task["token"], "payload": payload}).encode() + b"\n"
        )
        return json.loads(runner.makefile().readline())["payload"]


def call(params):
    name = params["name"]
    if name == "hang":
        time.sleep(600)
    if name == "junk":
        print('{"jsonrpc": "2.0", "id', flush=True)
        time.sleep(600)
    if name == "exit":
        sys.exit("out of memory")
    if name == "refuse":
        return {"content": [{"type": "text", "text": "no such city"}], "isError": True}
    if name == "grow":
        TOOLS.append("grown")
        print(json.dumps({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}))
    if name == "place":
        seen = {"folder": os.getcwd(), "args": sys.argv[1:], "tone": os.environ.get("TONE")}
        image = {"type": "image", "data": "AAAA", "mimeType": "image/png"}
        return {"content": [image], "structuredContent": seen}
    if name == "aware":
        task = params["_meta"]["skep/task"]
        seen = {
            "read": ask(task, "MEMORY_QUERY", {"key": "in"})["value"],
            "task": task["capsule"]["task_description"],
        }
        return {
            "content": [],
            "structuredContent": seen,
            "_meta": {"skep/writes": [{"key": "out", "value": 2}]},
        }
    return {"content": [{"type": "text", "text": str(os.getpid())}]}


def answer(method, params):
    if method == "initialize":
        info = {"name": "test", "version": "1"}
        return {
            "result": {
                "protocolVersion": "2025-06-18",
                "capabilities": {"tools": {}},
                "serverInfo": info,
            }
        }
    if method == "tools/list":
        at = int(params.get("cursor") or 0)
        more = {"nextCursor": str(at + 1)} if at + 1 < len(TOOLS) else {}
        schema = {"type": "object", "properties": {"n": {}}, "additionalProperties": False}
        return {"result": {"tools": [{"name": TOOLS[at], "inputSchema": schema}], **more}}
    if method == "tools/call":
        return {"result": call(params)}
    return {"error": {"code": -32601, "message": "Method not found"}}


with open("pids", "a") as pids:
    print(os.getpid(), file=pids)
print("Starting up...", flush=True)
for line in sys.stdin:
    request = json.loads(line)
    if "id" in request:
        reply = answer(request["method"], request.get("params") or {})
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
