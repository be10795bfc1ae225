"""Uses the server of one scenario of MCP's conformance suite, as a user of skep would.

Usage: conformance.py SKEP URL. It lists the tools, calls each, answers questions with their
defaults, and signs in when skep says to.
"""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

SKEP, URL = sys.argv[1:]
BROWSER = "python3 -c 'import sys, urllib.request as web; web.urlopen(sys.argv[1])'"
ARGUMENTS = {"add_numbers": {"a": 2, "b": 3}}
SIGN_INS = 3

given = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
oauth = {"client_id": given["client_id"]} if "client_id" in given else {}
if "client_secret" in given:
    oauth["client_secret"] = "${{ secrets.CLIENT_SECRET }}"
if os.environ["MCP_CONFORMANCE_SCENARIO"] == "auth/basic-cimd":
    oauth["client_id"] = "https://conformance-test.local/client-metadata.json"


def skep(*args):
    environment = {"PATH": os.environ["PATH"], "HOME": os.getcwd(), "BROWSER": BROWSER}
    environment["CLIENT_SECRET"] = given.get("client_secret", "")
    ended = subprocess.run(
        [SKEP, *args], env=environment, capture_output=True, text=True, check=False
    )
    print(args, ended.stdout, ended.stderr, file=sys.stderr)
    return ended


def signed_in(*args):
    for _ in range(SIGN_INS):
        ended = skep(*args)
        if "skep agents login" not in ended.stdout + ended.stderr:
            return ended
        if skep("agents", "login", "server").returncode:
            break
    sys.exit("skep did not sign in")


def approve():
    while True:
        time.sleep(0.1)
        for line in skep("runs", "list", "--json").stdout.splitlines():
            if skep("approve", json.loads(line)["run"]).returncode == 0:
                return


def declare(steps):
    agents = {"server": {"mcp": {"url": URL, "oauth": oauth}}}
    Path("swarm.yaml").write_text(json.dumps({"agents": agents, "steps": steps}))


with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    declare({})
    for tool in json.loads(signed_in("agents", "list", "--json").stdout):
        agent, _, name = tool["name"].partition(".")
        if agent != "server":
            continue
        declare({"call": {"agent": tool["name"], "args": ARGUMENTS.get(name, {})}})
        if "elicitation" in name:
            threading.Thread(target=approve, daemon=True).start()
        assert signed_in("run", "--wait").returncode == 0
