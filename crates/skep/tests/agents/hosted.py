"""A hosted MCP server that wants OAuth, and is busy at its first call.

Its tool `whoami` quotes the token, and `expire` ends that. A refresh token is good once, and none
is while there is a file `revoked`. Each grant is logged to the file `grants`.
"""

import base64
import hashlib
import itertools
import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit

numbers, calls = itertools.count(1), itertools.count()
valid = set()


def grant(form):
    digest = hashlib.sha256(form.get("code_verifier", "").encode()).digest()
    proof = form.get("refresh_token") or base64.urlsafe_b64encode(digest).decode().rstrip("=")
    if proof not in valid or Path("revoked").exists():
        return 400, {"error": "invalid_grant"}
    valid.remove(proof)
    with open("grants", "a") as log:
        print(form["grant_type"], file=log)
    number = next(numbers)
    tokens = {"access_token": f"access-token-{number}", "refresh_token": f"refresh-token-{number}"}
    valid.update(tokens.values())
    return 200, tokens | {"token_type": "Bearer", "expires_in": 3600}


def answer(request, token):
    if request["method"] == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "hosted", "version": "1"}}
        return {"result": {"protocolVersion": "2025-11-25", **about}}
    if request["method"] == "tools/list":
        tools = [{"name": name, "inputSchema": {"type": "object"}} for name in ["whoami", "expire"]]
        return {"result": {"tools": tools}}
    if request["method"] != "tools/call":
        return {"error": {"code": -32601, "message": "Method not found"}}
    if request["params"]["name"] == "expire":
        valid.remove(token)
    return {"result": {"content": [{"type": "text", "text": f"You are {token}."}]}}


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def send(self, status, body=None, **headers):
        self.send_response(status)
        for name, value in (headers | {"content_type": "application/json"}).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode() if body else b"")

    def do_GET(self):
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        if "oauth-protected-resource" in url.path:
            self.send(200, {"resource": f"{home}/mcp", "authorization_servers": [home]})
        elif "oauth-authorization-server" in url.path:
            names = ["authorization", "token", "registration"]
            about = {f"{name}_endpoint": f"{home}/{name}" for name in names}
            about |= {"code_challenge_methods_supported": ["S256"]}
            self.send(200, about | {"issuer": home, "response_types_supported": ["code"]})
        elif url.path == "/authorization":
            valid.add(query["code_challenge"])
            back = urlencode({"code": "c", "state": query["state"]})
            self.send(302, location=f"{query['redirect_uri']}?{back}")
        else:
            self.send(405)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"])).decode()
        token = self.headers.get("authorization", "").removeprefix("Bearer ")
        if self.path == "/registration":
            self.send(201, json.loads(body) | {"client_id": "client"})
        elif self.path == "/token":
            self.send(*grant(dict(parse_qsl(body))))
        elif token not in valid:
            metadata = f"{home}/.well-known/oauth-protected-resource/mcp"
            self.send(401, www_authenticate=f'Bearer resource_metadata="{metadata}"')
        elif "id" not in (request := json.loads(body)):
            self.send(202)
        elif request["method"] == "tools/call" and next(calls) == 0:
            self.send(429, retry_after="1")
        else:
            self.send(200, {"jsonrpc": "2.0", "id": request["id"], **answer(request, token)})


server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
home = f"http://127.0.0.1:{server.server_port}"
print(server.server_port, flush=True)
server.serve_forever()
