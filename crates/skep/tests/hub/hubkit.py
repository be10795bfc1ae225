"""Real hubs and brokers, each with a home of its own."""

import json
import os
import re
import signal
import socket
import ssl
import subprocess
import time
import urllib.error
import urllib.request
from pathlib import Path

from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

REPOSITORY = Path(__file__).parents[4]
SKEP = str(REPOSITORY / "target/debug/skep")
CERTIFY = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
FAKE_KEY = "ghp_" + "x9" * 18
NO_GUARDS = dict.fromkeys(
    [
        *(
            "pairBurst",
            "pairPerMinute",
            "pairPerHour",
            "treePerMinute",
            "treePerHour",
            "userPerDay",
        ),
        *("inboxMax", "callsPerMinute", "bridgeCallsPerMinute", "accountCallsPerMinute"),
        *("contactPerMinute", "contactPerHour", "contactPerDay"),
    ]
)


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return f"127.0.0.1:{free.getsockname()[1]}"


def run(command, cwd=None):
    subprocess.run(command, shell=True, check=True, cwd=cwd, capture_output=True)


def make_authority(folder):
    run(f"{CERTIFY} -subj /CN=authority -keyout ca.key -out ca.crt", folder)
    return folder / "ca.crt"


def eventually(check, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := check()):
        assert time.monotonic() < deadline, "it did not happen"
        time.sleep(0.05)
    return found


class Refused(Exception):
    def __init__(self, code, message, status=None):
        super().__init__(f"{code}: {message}")
        self.code, self.status = code, status


def outcome(frame):
    if "error" in frame:
        raise Refused(frame["error"].get("data", {}).get("code"), frame["error"]["message"])
    return frame["result"]


def refusal(call, *args, **params):
    """The code with which a call is refused."""
    try:
        result = call(*args, **params)
    except Refused as refused:
        return refused.code
    raise AssertionError(f"it was not refused: {result}")


class Host:
    """`prefix` is a command that puts each of its processes into a network namespace."""

    def __init__(self, folder, prefix=(), authority=None):
        folder.mkdir()
        self.folder, self.prefix, self.authority, self.started = folder, prefix, authority, []
        places = {"SKEP_HOME": "state", "SCP_DIR": "relay", "XDG_CONFIG_HOME": "config"}
        self.env = {name: str(folder / it) for name, it in places.items()}
        self.env |= {"PATH": f"{Path(SKEP).parent}:{os.environ['PATH']}", "HOME": str(folder)}
        self.env |= {"SSL_CERT_FILE": str(authority)} if authority else {}

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return str(path)

    def start(self, *argv, **streams):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, **streams}
        process = subprocess.Popen(
            [*self.prefix, *argv], cwd=self.folder, env=self.env, text=True, **streams
        )
        self.started.append(process)
        return process

    def skep(self, *args, code=0, given=""):
        """What it printed: on standard output if it succeeds, else on both."""
        process = self.start(SKEP, *args, stdin=subprocess.PIPE, stderr=subprocess.PIPE)
        out, errors = process.communicate(given, timeout=120)
        assert process.returncode == code, out + errors
        return out + errors if code else out

    def json(self, *args):
        return json.loads(self.skep(args[0], "--json", *args[1:]))

    def leave(self):
        for process in self.started:
            process.kill()
            process.wait()
        self.skep("daemon", "stop")


class Hub(Host):
    def certify(self, address):
        """Writes `cert` and `key`."""
        run(
            f"{CERTIFY} -subj /CN={self.folder.name} -CA ../ca.crt -CAkey ../ca.key -keyout key "
            f"-out cert -addext subjectAltName=IP:{address} -addext basicConstraints=CA:FALSE",
            self.folder,
        )

    def serve(self, account, *flags, listen="127.0.0.1:0", limits=None):
        self.account = account
        self.flags = ["--account", account, "--limits", self.write("limits", limits or {}), *flags]
        self.listen = listen
        self.resume()
        return self

    @property
    def console(self):
        """The console's credential. A hub's start ends the last one, so this signs in again."""
        if self.signed_in is None:
            code = self.skep("hub", "console").strip().rpartition("/")[2]
            self.signed_in = self.call("enter", "", code=code)
        return self.signed_in

    def resume(self):
        self.process = self.start(SKEP, "hub", "serve", "--listen", self.listen, *self.flags)
        self.url = re.search(r"http\S+", self.process.stdout.readline())[0]
        self.listen, self.signed_in = self.url.partition("//")[2], None

    def kill(self):
        self.process.kill()
        self.process.wait()

    def request(self, path, body=None, credential=None, method=None, headers=None):
        """The status, the body and the headers."""
        headers = (headers or {}) | (
            {"Authorization": f"Bearer {credential}"} if credential else {}
        )
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, data, headers, method=method)
        tls = self.authority and ssl.create_default_context(cafile=self.authority)
        direct = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls)
        )
        try:
            response = direct.open(request, timeout=60)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return response.status, json.loads(response.read() or "null"), response.headers

    def call(self, method, credential=None, /, **params):
        """One of the account's methods, from the console unless a credential is given."""
        credential = self.console if credential is None else credential
        status, answer, _ = self.request(f"/v1/account/{method}", params, credential)
        if status != 200:
            raise Refused(answer["error"], answer["message"], status)
        return answer

    def credential(self, name, power, **more):
        return self.call("credential_create", name=name, power=power, **more)["secret"]

    def states(self):
        return {it["account"]: it["state"] for it in self.call("contacts")["contacts"]}

    def accept(self, other):
        fingerprint = other.call("overview")["fingerprint"]
        return self.call("contact_accept", account=other.account, fingerprint=fingerprint)

    def befriend(self, other):
        self.call("contact_invite", url=other.url)
        other.accept(self)

    def socket(self, credential):
        return Socket(self.url.replace("http", "ws", 1) + "/v1/relay/ws", credential)


class Socket:
    """A client of a hub's WebSocket."""

    def __init__(self, url, credential):
        headers = {"Authorization": f"Bearer {credential}"}
        self.raw, self.notes = connect(url, additional_headers=headers, proxy=None, legacy=True), []

    def call(self, method, /, **params):
        self.raw.send(json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}))
        while "id" not in (frame := json.loads(self.raw.recv(30))):
            self.notes.append(frame)
        return outcome(frame)

    def hello(self, **params):
        return self.call("hello", protocol="scp/1", **params)

    def close_code(self):
        self.notes += map(json.loads, iter(self.next_frame, None))
        return self.raw.close_code

    def next_frame(self):
        try:
            return self.raw.recv(30)
        except ConnectionClosed:
            return None


class Machine(Host):
    def link(self, hub, name):
        self.credential = hub.credential(name, "machine")
        self.skep("login", hub.url, "--with-credential", given=self.credential)
        return self

    def agent(self, handle, **claim):
        return Agent(self, handle, claim)

    def addresses(self):
        return {it["address"]: it for it in self.json("list")["endpoints"]}

    def await_address(self, address, presence="online"):
        return eventually(
            lambda: (it := self.addresses().get(address)) and it["presence"] == presence and it
        )

    def kill_broker(self):
        os.kill(self.json("list")["broker"]["pid"], signal.SIGKILL)


class Agent:
    """An endpoint that an open connection to its broker holds."""

    def __init__(self, machine, handle, claim):
        self.machine, self.claim = (
            machine,
            {"handle": handle, "harness": "test", "exact": True, **claim},
        )
        self.connect()

    def connect(self):
        self.machine.skep("daemon", "--detach")
        with socket.socket(socket.AF_UNIX) as stream:
            stream.connect(str(self.machine.folder / "relay/relay.sock"))
            self.file = stream.makefile("rw")
        self.call("hello", protocol="scp/1", claim=self.claim)

    def call(self, method, /, **params):
        print(
            json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}),
            file=self.file,
            flush=True,
        )
        if not (line := self.file.readline()):
            raise ConnectionResetError
        return outcome(json.loads(line))

    def send(self, to, body, **more):
        return self.call("send", to=to, body=body, **more)

    def reply(self, message, body):
        return self.send(message["from"]["address"], body, kind="reply", reply_to=message["id"])

    def read(self, wait_s=30):
        messages = self.call("inbox", wait_s=wait_s)["messages"]
        self.call("ack", seqs=[it["seq"] for it in messages])
        return messages

    def texts(self, count):
        """Waits for so many, and gives all that have come."""
        texts = []
        while len(texts) < count:
            messages = self.read()
            assert messages, f"only {texts} came"
            texts += [it["body"]["text"] for it in messages]
        return texts
