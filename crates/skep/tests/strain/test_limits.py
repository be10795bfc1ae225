"""The limits of docs/limits.md, in 1 GiB and 100 s of a debug build: a refusal names its cause,
and what is just within them works."""

import pytest

MIB = 1 << 20


def python(code, **step):
    return {
        "agents": {"a": {"command": ["python3", "-c", code]}},
        "steps": {"s": {"agent": "a", **step}},
    }


def value(expression):
    return {"steps": {"s": {"value": "${{ " + expression + " }}"}}}


def chain(length):
    return {"steps": {f"s{n}": {"value": n, "needs": [f"s{n - 1}"][:n]} for n in range(length)}}


FLOOD = "import sys\nwhile True: sys.%s.write('1' * 65536)"
REACTOR = {
    "a": {"value": 1, "save": "k"},
    "b": {"watch": "k", "value": "${{ change.value + 1 }}", "save": "j"},
    "c": {"watch": "j", "value": "${{ change.value }}", "save": "k"},
}
SWARMS = {
    "a large file": (lambda: "#" * (16 * MIB + 1), 2, "16 MiB"),
    "nested brackets": (lambda: "steps: " + "[" * MIB, 2, "error"),
    "too many steps": (lambda: chain(50_001), 2, "50"),
    "a swarm that is its own child": (
        lambda: {"agents": {"a": {"swarm": "swarm.yaml"}}, "steps": {"s": {"agent": "a"}}},
        2,
        "swarm",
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
        lambda: {
            "agents": {"a": {"worker": ["python3", "-c", FLOOD % "stdout"]}},
            "steps": {"s": {"agent": "a"}},
        },
        1,
        "MiB",
    ),
    "a server's endless line": (
        lambda: {
            "agents": {"a": {"mcp": {"command": ["python3", "-c", FLOOD % "stdout"]}}},
            "steps": {"s": {"agent": "a.t"}},
        },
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
        file.writelines([b"x" * MIB] * 1100)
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
    assert "error" in user.skep("send", "b", "-", given="x" * (100 * MIB), code=2)
    assert user.skep("hook", "claude", "Stop", given='{"a": "' + "x" * (65 * MIB) + '"}') == ""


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
