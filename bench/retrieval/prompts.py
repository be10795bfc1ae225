"""The planner's prompt, and the servers that start, with 50 real tools and with 5,000."""

from __future__ import annotations

import itertools
import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from statistics import median
from typing import Any, ClassVar

from product import Skep

SERVER = Path(__file__).with_name("listing_server.py").resolve()
GOALS = 20


class Model(BaseHTTPRequestHandler):
    """Answers with a plan that calls nothing, and keeps the size of each prompt."""

    sizes: ClassVar[list[int]] = []

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.sizes.append(sum(len(message["content"].encode()) for message in request["messages"]))
        message = {"role": "assistant", "content": '{"steps": {"nothing": {"value": 0}}}'}
        body = json.dumps({"choices": [{"message": message, "finish_reason": "stop"}]}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: Any) -> None:
        pass


def declare(skep: Skep, servers: list[dict[str, Any]], count: int) -> int:
    """Go round the servers until there are so many tools. Return how many servers that took."""
    agents = {}
    for number, server in enumerate(itertools.cycle(servers)):
        tools = server["tools"][:count]
        skep.write(f"tools/{number}.json", json.dumps(tools))
        command = [sys.executable, str(SERVER), f"tools/{number}.json"]
        agents[f"s{number:03}"] = {"mcp": {"command": command}}
        if not (count := count - len(tools)):
            break
    skep.write("swarm.json", json.dumps({"agents": agents}))
    return len(agents)


def report(skep: Skep, data: Path, model: Path) -> None:
    lines = (data / "livemcpbench/servers.jsonl").read_text().splitlines()
    servers = [json.loads(line) for line in lines]
    queries = (data / "toole/queries.csv").read_text().splitlines()[1:]
    goals = [query.rpartition(",")[0] for query in queries[:: len(queries) // GOALS]][:GOALS]
    planner = HTTPServer(("127.0.0.1", 0), Model)
    threading.Thread(target=planner.serve_forever, daemon=True).start()
    flags = ["--model", "openai/m", "--base-url", f"http://127.0.0.1:{planner.server_port}"]
    print(
        "| Tools | Servers | Prompt, median | Largest | Planning | Started for it | First search |"
    )
    print("|---|---|---|---|---|---|---|")
    for count in 50, 5000:
        apart = Skep(skep.binary, skep.folder / f"prompts-{count}")
        declared = declare(apart, servers, count)
        apart.use(model)
        first = apart.time("agents", "search", "weather").seconds
        listed = len(json.loads(apart.run("agents", "list", "--json"))) - 2  # Memory has two.
        apart.write("starts", "")
        Model.sizes.clear()
        times = [apart.time("run", "--dry-run", "--goal", goal, *flags).seconds for goal in goals]
        started = len((apart.folder / "starts").read_text().splitlines())
        print(
            f"| {listed:,} | {declared} | {median(Model.sizes):,.0f} B | {max(Model.sizes):,} B "
            f"| {median(times):.2f} s | {started} | {first:.0f} s |",
            flush=True,
        )
