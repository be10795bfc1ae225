"""An MCP server that only lists the tools in a file, and logs that it was started."""

import json
import sys
from pathlib import Path

with Path("starts").open("a") as starts:
    print(sys.argv[1], file=starts)
RESULTS = {
    "initialize": {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "listing", "version": "1"},
    },
    "tools/list": {"tools": json.loads(Path(sys.argv[1]).read_text())},
}
for line in sys.stdin:
    request = json.loads(line)
    if "id" in request:
        result = RESULTS.get(request["method"])
        unknown = {"error": {"code": -32601, "message": "Method not found"}}
        answer = {"result": result} if result else unknown
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
