"""An HTTP service that answers with what it was sent, and logs it to the file `requests`."""

import json
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

seen = []


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def send(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def serve(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0))).decode()
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = {"line": f"{self.command} {self.path}", "body": body, "headers": headers}
        with open("requests", "a") as log:
            print(json.dumps(request | {"at": time.monotonic()}), file=log)
        url = urlsplit(self.path)
        action, query = url.path.rpartition("/")[2], dict(parse_qsl(url.query))
        seen.append(action)
        if action == "redirect":
            self.send(int(query.get("status", 307)), location=query.get("to", self.path))
        elif action == "busy" and seen.count("busy") == 1:
            self.send(429, retry_after=query["for"])
        elif action == "status":
            self.send(int(query["is"]), f"not for {headers.get('authorization')}".encode())
        elif action == "endless":
            self.send(200)
            while True:
                self.wfile.write(bytes(65536))
        elif action == "says":
            self.send(200, query.get("text", "").encode("latin-1"), content_type=query["type"])
        else:
            self.send(200, json.dumps([request["line"], body]).encode(), content_type="text/json")

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = serve


server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
print(server.server_port, flush=True)
server.serve_forever()
