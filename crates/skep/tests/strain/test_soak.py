"""A server and a broker under steady use, for SKEP_SOAK_MINUTES (default: 20)."""

import itertools
import os
import time
from pathlib import Path
from statistics import median

AGENTS = Path(__file__).parents[1] / "agents"
SWARM = {
    "inputs": {"n": {"default": 0}},
    "agents": {
        "worker": {"worker": ["python3", str(AGENTS / "worker.py")], "pool": 2, "idle": "5s"},
        "server": {"mcp": {"command": ["python3", str(AGENTS / "server.py")]}},
        "litter": {"command": ["sh", "-c", "sleep 1000 & exit 1"]},
    },
    "triggers": {"t": {"topic": "t"}, "tick": {"cron": "*/5 * * * * *"}},
    "steps": {
        "a": {"agent": "worker", "args": {"n": "${{ inputs.n }}"}, "save": "shared:last"},
        "b": {"agent": "server.pid"},
        "c": {"agent": "litter", "fallback": [{"value": 0}]},
    },
}


def usage(process):
    """Kibibytes of memory that are no file's, and open descriptors."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("RssAnon:")[2].split()[0]), len(
        os.listdir(f"/proc/{process.pid}/fd")
    )


def processes():
    """`.ci/strain` gives the tests a namespace of their own."""
    return sum(name.isdigit() for name in os.listdir("/proc"))


def test_soak_memory_descriptors_and_processes_stay_level(user):
    at_first = processes()
    user.write("swarm.yaml", SWARM)
    limits = (
        "pairBurst",
        "pairPerMinute",
        "pairPerHour",
        "treePerMinute",
        "treePerHour",
        "userPerDay",
    )
    user.write("config/skep/limits.json", dict.fromkeys(limits))
    server, broker = user.serve("--retention", "1m", capped=False), user.broker(capped=False)
    samples, end = [], time.monotonic() + 60 * float(os.environ.get("SKEP_SOAK_MINUTES", 20))
    for n in itertools.takewhile(lambda _: time.monotonic() < end, itertools.count()):
        assert user.publish([{"data": {"n": n}}] * 5) == 202
        user.skep("spawn", "--as", "lead", "--", "echo", f"result {n}")
        assert f"result {n}" in user.skep("inbox", "--as", "lead", "--wait", "60")
        user.skep("send", "--as", f"guest-{n % 50}", "lead", "Hello")
        assert "Hello" in user.skep("inbox", "--as", "lead")
        if n % 20 == 0:
            user.write("swarm.yaml", SWARM | {"description": f"Edit {n}"})
        time.sleep(0.5)
        samples.append((*usage(server), *usage(broker), processes()))

    quarter = len(samples) // 4
    early, late = (
        [median(it) for it in zip(*part)]
        for part in (samples[quarter : 2 * quarter], samples[-quarter:])
    )
    print(len(samples), "rounds; server, broker and processes:", early, "then", late)
    assert all(now <= then + slack for then, now, slack in zip(early, late, (4096, 4, 4096, 4, 4)))
    assert {it["status"] for it in user.runs()} <= {"succeeded", "running"}
    for process in (server, broker):
        process.terminate()
        assert process.wait() == 0
    user.eventually(lambda: processes() == at_first)
