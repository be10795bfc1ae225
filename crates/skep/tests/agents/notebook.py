"""An MCP server that serves each call on a thread, and rewrites the file `notes` without a lock."""

import json
import os
import sys
import threading
import time
from pathlib import Path
from typing import Any

TOOLS = {"add": {}, "meet": {"readOnlyHint": True}, "meet_unmarked": {}}
NOTES = Path("notes")
pair, output = threading.Barrier(2), threading.Lock()


def answer(request: dict[str, Any], **body: object) -> None:
    with output:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **body}), flush=True)


def call(request: dict[str, Any]) -> None:
    """`add` writes once the file that `until` names exists. The others wait for a second call."""
    args = request["params"]["arguments"]
    if request["params"]["name"] == "add":
        old = NOTES.read_text() if NOTES.exists() else ""
        time.sleep(0.02)
        while not Path(args.get("until", ".")).exists():
            time.sleep(0.02)
        NOTES.write_text(f"{old}{args['note']}\n")
    else:
        pair.wait()
    answer(request, result={"content": [{"type": "text", "text": str(os.getpid())}]})


for request in map(json.loads, sys.stdin):
    if request["method"] == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "notebook", "version": "1"}}
        answer(request, result={"protocolVersion": "2025-06-18", **about})
    elif request["method"] == "tools/list":
        schema = {"inputSchema": {"type": "object"}}
        tools = [{"name": name, "annotations": marks, **schema} for name, marks in TOOLS.items()]
        answer(request, result={"tools": tools})
    elif request["method"] == "tools/call":
        threading.Thread(target=call, args=[request], daemon=True).start()
    elif "id" in request:
        answer(request, error={"code": -32601, "message": "Method not found"})
