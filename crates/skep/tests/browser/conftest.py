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

    def ui(self, listen="127.0.0.1:0", terminal=True):
        """Starts the dashboard, and gives its link."""
        reader, writer = pty.openpty() if terminal else os.pipe()
        self.server = self.start("ui", "--no-open", "--listen", listen, stdout=writer)
        os.close(writer)
        with open(reader, closefd=False) as output:
            link = output.readline().strip()
        self.url = link.partition("/#")[0]
        return link

    def serve(self):
        self.server = self.start("serve", "--listen", "127.0.0.1:0")
        self.url = re.search("http\\S+", self.server.stdout.readline())[0]

    def hold_messages(self):
        """With a judge whose model refuses to answer, so that it holds whatever agents send."""
        model = HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler)
        threading.Thread(target=model.serve_forever, daemon=True).start()
        judge = {
            "mode": "enforce",
            "fail": "closed",
            "timeout_s": 1,
            "boundaries": [{"from": "kind:agent", "to": "kind:agent", "across": "tree"}],
            "model": {"id": "openai/m", "base_url": f"http://127.0.0.1:{model.server_port}/v1"},
        }
        self.write("../config/skep/policy.json", {"judge": judge})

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
