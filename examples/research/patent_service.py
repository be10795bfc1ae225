"""Stands in for a patent office's HTTP service: python3 patent_service.py [PORT]."""

from __future__ import annotations

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import tables


class Search(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        query = parse_qs(urlsplit(self.path).query).get("q", [""])[0].lower()
        found = [patent for patent in tables.read("patents") if query in patent["title"].lower()]
        body = json.dumps(found).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


if __name__ == "__main__":
    port = int(sys.argv[1]) if len(sys.argv) > 1 else 8642
    with ThreadingHTTPServer(("127.0.0.1", port), Search) as server:
        print(f"http://127.0.0.1:{server.server_port}", flush=True)
        server.serve_forever()
