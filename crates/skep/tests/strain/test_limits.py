"""The limits of docs/limits.md, in 1 GiB and 100 s of a debug build: a refusal names its cause,
and what is just within them works."""

import select
import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest

MIB = 1 << 20


def python(code, **step):
    return {
        "agents": {"a": {"command": ["python3", "-c", code]}},
        "steps": {"s": {"agent": "a", **step}},
    }


def agent(call="a", **fields):
    return {"agents": {"a": fields}, "steps": {"s": {"agent": call}}}


def trigger(**fields):
    return chain(1) | {"triggers": {"t": {"topic": "t", **fields}}}


def value(expression):
    return {"steps": {"s": {"value": "${{ " + expression + " }}"}}}


def chain(length):
    return {"steps": {f"s{n}": {"value": n, "needs": [f"s{n - 1}"][:n]} for n in range(length)}}


FLOOD = "import sys\nwhile True: sys.%s.write('1' * 65536)"
PAGER = """
import json, sys
hello = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}
for n, asked in enumerate(map(json.loads, sys.stdin)):
    answer = {
        "initialize": {"result": hello | {"serverInfo": {"name": "p", "version": "1"}}},
        "tools/list": {"result": {"tools": [], "nextCursor": str(n)}},
    }.get(asked["method"], {"error": {"code": -32601, "message": "no"}})
    if "id" in asked:
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], **answer}), flush=True)
"""
SUBSCRIBER = """
import json, sys
def send(kind, payload, **more):
    print(json.dumps({"type": kind, "payload": payload, **more}), flush=True)
    return json.loads(sys.stdin.readline())
task = send("AGENT_READY", {"protocol": "stable-context/1"})["message_id"]
for n in range(257):
    answer = send("SUBSCRIBE", {"topic": f"t{n}"}, message_id=str(n))
    assert (answer["type"] == "ERROR") == (n == 256)
send("TASK_RESULT", answer["payload"], correlation_id=task)
"""
DEAF = """
import json, select, sys
def send(kind, payload, **more):
    print(json.dumps({"type": kind, "payload": payload, **more}), flush=True)
send("AGENT_READY", {"protocol": "stable-context/1"})
task, sent = json.loads(input())["message_id"], 0
while sent < 5000 and select.select([], [sys.stdout], [], 5)[1]:
    send("UNSUBSCRIBE", {"topic": "t"}, message_id=str(sent).zfill(3000))
    sent += 1
assert 1024 <= sent < 1200, sent
assert [int(json.loads(input())["correlation_id"]) for _ in range(sent)] == list(range(sent))
send("TASK_RESULT", "held back, and answered", correlation_id=task)
"""
HOLDER = """
import socket, sys
clients = [socket.socket(socket.AF_UNIX) for _ in range(450)]
for client in clients:
    client.connect(sys.argv[1])
print(flush=True)
sys.stdin.read()
"""
REACTOR = {
    "a": {"value": 1, "save": "k"},
    "b": {"watch": "k", "value": "${{ change.value + 1 }}", "save": "j"},
    "c": {"watch": "j", "value": "${{ change.value }}", "save": "k"},
}
SWARMS = {
    "a large file": (lambda: "#" * (16 * MIB + 1), 2, "16 MiB"),
    "nested brackets": (lambda: "steps: " + "[" * MIB, 2, "recursion limit"),
    "too many steps": (lambda: chain(50_001), 2, "50000"),
    "a swarm that is its own child": (
        lambda: {"agents": {"a": {"swarm": "swarm.yaml"}}, "steps": {"s": {"agent": "a"}}},
        2,
        "would run itself",
    ),
    "concurrency": (lambda: agent(command=["true"], concurrency=10_001), 2, "10000"),
    "a pool": (lambda: agent(worker=["true"], pool=257), 2, "256"),
    "a trigger's batch": (lambda: trigger(batch={"size": 1001}, inputs={}), 2, "1000"),
    "a trigger's concurrency": (lambda: trigger(concurrency=10_001), 2, "10000"),
    "a trigger's queue": (lambda: trigger(queue=10_000_001), 2, "10000000"),
    "endless pages of tools": (
        lambda: agent("a.t", mcp={"command": ["python3", "-c", PAGER]}),
        1,
        "1000",
    ),
    "subscriptions": (
        lambda: agent(worker=["python3", "-c", SUBSCRIBER], subscribes=["*"]),
        0,
        "256 subscriptions",
    ),
    "unanswered requests": (
        lambda: agent(worker=["python3", "-c", DEAF]),
        0,
        "held back, and answered",
    ),
    "retries": (lambda: python("", retry=1001), 2, "1000"),
    "a long expression": (lambda: value("1" + " " * 8192 + "+ 1"), 2, "8 KiB"),
    "a deep expression": (lambda: value("(" * 4000 + "1" + ")" * 4000), 2, "48"),
    "a huge text": (lambda: value("'x' * 10 ** 12"), 1, "step `s`"),
    "a huge list": (lambda: value("[[[1] * 9999] * 9999] * 9999"), 1, "step `s`"),
    "a huge indent": (lambda: value("'a\\nb' | indent(10 ** 12)"), 1, "step `s`"),
    "a huge width": (lambda: value("'%999999999999d' | format(1)"), 1, "step `s`"),
    "huge slices": (lambda: value("[1] | slice(10 ** 12) | list"), 1, "step `s`"),
    "a huge batch": (lambda: value("[1] | batch(10 ** 12, 0) | list"), 1, "step `s`"),
    "endless output": (lambda: python(FLOOD % "stdout"), 1, "16 MiB"),
    "endless complaints": (lambda: python(FLOOD % "stderr", timeout="3s"), 1, "3s"),
    "a worker's endless line": (
        lambda: agent(worker=["python3", "-c", FLOOD % "stdout"]),
        1,
        "MiB",
    ),
    "a server's endless line": (
        lambda: agent("a.t", mcp={"command": ["python3", "-c", FLOOD % "stdout"]}),
        1,
        "MiB",
    ),
    "a deep value": (lambda: python("print('[' * 101 + ']' * 101)"), 1, "100"),
    "a long key": (lambda: {"steps": {"s": {"value": 1, "save": "k" * 513}}}, 2, "512"),
    "endless reactions": (lambda: {"steps": REACTOR}, 1, "hops"),
    "too many tasks": (
        lambda: {
            "limits": {"tasks": 1000},
            "steps": {"s": {"for_each": "${{ [0] * 100000 }}", "value": 1}},
        },
        1,
        "tasks",
    ),
    "the longest text": (
        lambda: python(f"print('\"' + 'x' * {16 * MIB - 100} + '\"')") | {"result": 1},
        0,
        "succeeded",
    ),
    "a million numbers": (lambda: python("print([1] * 10 ** 6)") | {"result": 1}, 0, "succeeded"),
    "the most steps": (lambda: chain(50_000) | {"result": 1}, 0, "succeeded"),
}


@pytest.mark.parametrize("name", SWARMS)
def test_a_swarm(user, name):
    swarm, code, words = SWARMS[name]
    user.write("swarm.yaml", swarm())
    said = user.skep("run", "--json", "--quiet", code=code)
    assert words in said and (code == 0 or len(said) < 20_000), said[:2000]


def test_child_swarms(user):
    for depth in range(16):
        user.write(f"{depth}.yaml", agent(swarm=f"{depth + 1}.yaml"))
    user.write("16.yaml", chain(1))
    user.skep("run", "1.yaml")
    assert "at most 16 deep" in user.skep("run", "0.yaml", code=2)


def test_a_catalogue(user):
    user.write("swarm.yaml", chain(1) | {"catalogue": ["all.json"]})
    agents = {f"a{n}": {"command": ["true"]} for n in range(50_000)}
    user.write("all.json", {"agents": agents})
    user.skep("run")
    user.write("all.json", {"agents": agents | {"more": {"command": ["true"]}}})
    assert "at most 50000 agents" in user.skep("run", code=2)


def test_an_openapi_document(user):
    paths = {f"/p{n}": {"get": {}} for n in range(10_001)}
    user.write("api.json", {"openapi": "3.1.0", "paths": paths})
    service = {"document": "api.json", "base_url": "http://127.0.0.1:9"}
    user.write("swarm.yaml", agent("a.get_p0", openapi=service))
    assert "10,000 operations" in user.skep("run", code=1)


def test_flags(user):
    user.write("swarm.yaml", chain(1))
    tags = [f"--tag=t{n}" for n in range(33)]
    user.skep("memory", "add", "A note.", *tags[:32])
    assert "32 tags" in user.skep("memory", "add", "A note.", *tags, code=2)
    assert "1..=100" in user.skep("memory", "search", "note", "--limit=101", code=2)
    assert "1..=100000" in user.skep("serve", "--slots=100001", code=2)


def test_leases(user):
    user.skep("lease", "--as", "a", *(f"f{n}" for n in range(1000)))
    assert "1,000 leases" in user.skep("lease", "--as", "a", "more", code=1)
    assert "24h" in user.skep("lease", "--as", "a", "f0", "--for", "25h", code=1)


def test_groups(user):
    for n in range(1024):
        user.skep("group", "create", f"g{n}", "--as", f"a{n // 8}")
    assert "at most 1024 groups" in user.skep("group", "create", "more", "--as", "b", code=1)


def test_one_processs_connections(user):
    user.broker()
    with ExitStack() as stack:
        clients = [stack.enter_context(socket.socket(socket.AF_UNIX)) for _ in range(451)]
        for client in clients:
            client.connect(str(user.folder / "disk/relay/relay.sock"))
        clients[-1].settimeout(20)
        assert clients[-1].recv(1) == b""
        assert select.select(clients[:-1], [], [], 0)[0] == []
        user.skep("list")


def test_all_connections(user):
    user.broker()
    hold = [sys.executable, "-c", HOLDER, user.folder / "disk/relay/relay.sock"]
    with ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        holders = [stack.enter_context(subprocess.Popen(hold, **pipes)) for _ in range(2)]
        assert [holder.stdout.readline() for holder in holders] == [b"\n"] * 2
        waiting = user.start("list")
        with pytest.raises(subprocess.TimeoutExpired):
            waiting.wait(3)
        holders[0].stdin.close()
        assert waiting.wait(20) == 0


ENDLESS = {
    "a swarm file": (["check", "/dev/zero"], "MiB"),
    "an input file": (["run", "--input-file", "/dev/zero"], "MiB"),
    "a file of events": (["run", "--each", "endless.jsonl"], "MiB"),
    "a table of events": (["run", "--each", "endless.csv"], "MiB"),
    "an export": (["store", "import", "endless.jsonl"], "not written by"),
    "a policy": (["policy", "--check", "/dev/zero"], "MiB"),
    "a manifest": (["agents", "add", "--yes", "endless.yaml"], "MiB"),
    "a note": (["memory", "add", "endless.txt"], "MiB"),
}


@pytest.fixture(scope="module")
def one_long_line(tmp_path_factory):
    path = tmp_path_factory.mktemp("long") / "line"
    with open(path, "wb") as file:
        # It starts as a JSON row does, so that only its size is against it.
        file.writelines([b"{"] + [b"x" * MIB] * 1100)
    yield path
    path.unlink()


@pytest.mark.parametrize("name", ENDLESS)
def test_a_file_that_is_larger_than_the_memory(user, one_long_line, name):
    user.write("swarm.yaml", chain(1))
    for suffix in ("jsonl", "csv", "yaml", "txt"):
        (user.folder / f"endless.{suffix}").symlink_to(one_long_line)
    args, words = ENDLESS[name]
    assert words in user.skep(*args, code=2)


def test_a_message_and_a_hooks_payload(user):
    user.skep("whoami", "--as", "b")
    user.skep("send", "b", "-", given="x " * (32 << 10))
    assert "bodyBytes" in user.skep("send", "b", "-", given="x " * (33 << 10), code=1)
    assert "bodyBytes" in user.skep("send", "b", "-", given="x" * (100 * MIB), code=2)
    user.env["SKEP_HOOK_DEBUG"] = "1"
    payload = '{"session_id": "s", "a": "' + "x" * (65 * MIB) + '"}'
    assert f"column {64 * MIB}" in user.skep("hook", "claude", "Stop", given=payload)


def test_a_servers_requests_and_queue(user):
    trigger = {
        "topic": "t",
        "queue": 1500,
        "batch": {"size": 1000, "wait": "1h"},
        "key": "one",
        "inputs": {},
    }
    user.write("swarm.yaml", {"triggers": {"t": trigger}, "steps": {"s": {"ask": "Go on?"}}})
    user.serve()
    assert user.publish([{"data": 1}] * 1001) == 413
    assert user.publish([{"id": "x" * 513, "data": 1}]) == 422
    assert [user.publish([{"data": 1}] * 1000) for _ in range(2)] == [202, 429]
