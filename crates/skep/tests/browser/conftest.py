"""A user with a home of their own."""

import json
import os
import pty
import re
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

SKEP = str(Path(__file__).parents[4] / "target/debug/skep")


class User:
    def __init__(self, folder):
        self.folder = folder / "shop"
        self.folder.mkdir()
        places = {"SKEP_HOME": "state", "SCP_DIR": "relay", "XDG_CONFIG_HOME": "config"}
        self.env = {name: str(folder / it) for name, it in places.items()}
        self.env |= {"PATH": os.environ["PATH"], "HOME": str(folder)}
        self.started = []

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text if isinstance(text, str) else json.dumps(text))

    def start(self, *args, **streams):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, **streams}
        process = subprocess.Popen(
            [SKEP, *args], cwd=self.folder, env=self.env, text=True, **streams
        )
        self.started.append(process)
        return process

    def skep(self, *args, code=0):
        process = self.start(*args, stderr=subprocess.STDOUT)
        said = process.communicate(timeout=60)[0]
        assert process.returncode == code, said
        return said

    def at_terminal(self, *args):
        reader, writer = pty.openpty()
        process = self.start(*args, stdin=writer)
        said = process.communicate(timeout=60)[0]
        os.close(reader)
        os.close(writer)
        assert process.returncode == 0, said
        return said

    def ui(self, listen="127.0.0.1:0", terminal=True):
        """Starts the dashboard, and gives its link."""
        reader, writer = pty.openpty() if terminal else os.pipe()
        self.server = self.start("ui", "--no-open", "--listen", listen, stdout=writer)
        os.close(writer)
        with open(reader, closefd=False) as output:
            link = output.readline().strip()
        self.url = link.partition("/#")[0]
        return link

    def kill_server(self):
        """Gives the address that it had."""
        self.server.kill()
        self.server.wait()
        return self.url.removeprefix("http://")

    def serve(self, listen="127.0.0.1:0"):
        self.server = self.start("serve", "--listen", listen)
        self.url = re.search("http\\S+", self.server.stdout.readline())[0]

    def hold_messages(self, sender="kind:agent"):
        """With a judge whose model refuses to answer, so that it holds whatever agents send."""
        model = HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler)
        threading.Thread(target=model.serve_forever, daemon=True).start()
        judge = {
            "mode": "enforce",
            "fail": "closed",
            "timeout_s": 1,
            "boundaries": [{"from": sender, "to": "kind:agent", "across": "tree"}],
            "model": {"id": "openai/m", "base_url": f"http://127.0.0.1:{model.server_port}/v1"},
        }
        self.write("../config/skep/policy.json", {"judge": judge})

    def lift_rates(self):
        """Starts the relay with no limit on how fast an agent sends."""
        rates = ["pairBurst", "pairPerMinute", "pairPerHour", "treePerMinute", "treePerHour"]
        self.write("../limits.json", dict.fromkeys(rates))
        self.skep("daemon", "--detach", "--limits", "../limits.json")

    def report(self, run):
        shown = self.start("runs", "show", run, "--json")
        return json.loads(shown.communicate(timeout=60)[0])

    def leave(self):
        for process in self.started:
            process.kill()
            process.wait()
        self.start("daemon", "stop").wait()


@pytest.fixture
def user(tmp_path_factory):
    user = User(tmp_path_factory.mktemp("u"))
    yield user
    user.leave()
