"""A user whose every process has little memory and little time."""

import json
import os
import re
import resource
import subprocess
import time
import urllib.error
import urllib.request
from pathlib import Path

import pytest

SKEP = str(Path(__file__).parents[4] / "target/debug/skep")
TOKEN = "a token for these tests"
MEMORY, SECONDS = 1 << 30, 100


def cap():
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
    resource.setrlimit(resource.RLIMIT_CPU, (SECONDS, SECONDS))


class User:
    def __init__(self, folder):
        self.folder, self.started = folder, []
        places = {"SKEP_HOME": "disk/state", "SCP_DIR": "disk/relay", "XDG_CONFIG_HOME": "config"}
        self.env = {name: str(folder / it) for name, it in places.items()}
        self.env |= {"PATH": os.environ["PATH"], "HOME": str(folder), "SKEP_TOKEN": TOKEN}

    def write(self, name, content):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(
            content if isinstance(content, str) else json.dumps(content)
        )

    def skep(self, *args, code=0, given=""):
        """All that it printed."""
        options = {"cwd": self.folder, "env": self.env, "text": True, "preexec_fn": cap}
        ended = subprocess.run(
            [SKEP, *args], input=given, capture_output=True, timeout=2 * SECONDS, **options
        )
        assert ended.returncode == code, (ended.stdout + ended.stderr)[-2000:]
        return ended.stdout + ended.stderr

    def start(self, *args, capped=True):
        options = {"cwd": self.folder, "env": self.env, "preexec_fn": cap if capped else None}
        with open(self.folder / f"{args[0]}.log", "a") as log:
            self.started.append(
                subprocess.Popen(
                    [SKEP, *args], stdout=subprocess.PIPE, stderr=log, text=True, **options
                )
            )
        return self.started[-1]

    def serve(self, *flags, **options):
        server = self.start("serve", "--listen", "127.0.0.1:0", *flags, **options)
        self.url = re.search(r"http\S+", server.stdout.readline())[0]
        return server

    def broker(self, **options):
        broker = self.start("daemon", **options)
        self.eventually((self.folder / "disk/relay/relay.sock").exists)
        return broker

    def request(self, route, body=None):
        """The status and the answer."""
        headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"}
        request = urllib.request.Request(
            self.url + route, body and json.dumps(body).encode(), headers
        )
        try:
            answer = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
        except urllib.error.HTTPError as error:
            answer = error
        with answer:
            text = answer.read()
            return answer.status, text if text == b"ok" else json.loads(text)

    def publish(self, events):
        return self.request("/v1/events", {"topic": "t", "events": events})[0]

    def runs(self):
        listed = self.skep("runs", "list", "--json", "--limit", "100000")
        return [json.loads(line) for line in listed.splitlines() if line.startswith("{")]

    def eventually(self, check):
        deadline = time.monotonic() + 90
        while not (found := check()):
            assert time.monotonic() < deadline, "it did not happen"
            time.sleep(0.1)
        return found

    def leave(self):
        for process in self.started:
            process.kill()
            process.wait()
        self.skep("daemon", "stop")


@pytest.fixture
def user(tmp_path_factory):
    user = User(tmp_path_factory.mktemp("u"))
    yield user
    user.leave()
