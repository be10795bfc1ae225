"""An MCP server with 50 tools, all about one subject. It logs that it was started."""

import json
import os
import sys

SUBJECT = sys.argv[1]
TOOLS = [
    {"name": f"t{n:02}", "description": f"Gets {SUBJECT} item", "inputSchema": {"type": "object"}}
    for n in range(50)
]
INFO = {"name": "many", "version": "1"}
RESULTS = {
    "initialize": {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": INFO},
    "tools/list": {"tools": TOOLS},
    "tools/call": {
        "content": [],
        "structuredContent": {"subject": SUBJECT, "pid": os.getpid(), "key": os.getenv("API_KEY")},
    },
}

with open("starts", "a") as starts:
    print(SUBJECT, file=starts)
for line in sys.stdin:
    request = json.loads(line)
    if "id" in request:
        result = RESULTS.get(request["method"])
        answer = {"result": result} if result else {"error": {"code": -32601, "message": "No"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
