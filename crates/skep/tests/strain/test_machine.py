"""A disk that fills, and a clock that jumps, under a server and a broker that keep running."""

import glob
import itertools
import json
import subprocess

import pytest

SWARM = {
    "inputs": {"text": {"default": ""}},
    "agents": {"a": {"command": ["cat"]}},
    "triggers": {"t": {"topic": "t"}},
    "steps": {"s": {"agent": "a", "args": "${{ inputs.text }}"}},
}


@pytest.fixture
def disk(user):
    folder = user.folder / "disk"
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=24m", "none", folder], check=True)
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def fill(disk):
    subprocess.run(["dd", "if=/dev/zero", f"of={disk}/filler", "bs=4k"], capture_output=True)


def test_a_server_takes_nothing_that_a_full_disk_cannot_keep_and_then_goes_on(user, disk):
    user.write("swarm.yaml", SWARM)
    server, accepted = user.serve(), []
    for n in itertools.count():
        if n == 20:
            fill(disk)
        status = user.publish([{"id": f"e{n}", "data": {"text": f"{n} " * 4000}}])
        if status != 202:
            break
        accepted.append(f"e{n}")
    assert status in (500, 503, 507) and len(accepted) >= 20
    (disk / "filler").unlink()
    user.eventually(lambda: user.publish([{"id": "late", "data": {}}]) == 202)

    def succeeded():
        runs = (it["run"] for it in user.runs() if it["status"] == "succeeded")
        return sorted(it.split(":")[2].partition(".")[0] for it in runs)

    user.eventually(lambda: succeeded() == sorted([*accepted, "late"]))
    assert server.poll() is None and "full" in (user.folder / "serve.log").read_text()


def test_a_full_disk_shows_in_healthz_and_pruning_frees_it(user, disk):
    user.write("swarm.yaml", SWARM)
    user.serve()
    events = [{"id": f"e{n}", "data": {"text": f"{n} " * 50_000}} for n in range(20)]
    assert user.publish(events) == 202
    user.eventually(lambda: [it["status"] for it in user.runs()] == ["succeeded"] * 20)
    user.eventually((disk / "state/reserve").exists)
    fill(disk)
    assert user.request("/healthz")[0] == 503
    assert "Deleted 20 runs" in user.skep("runs", "prune", "--all")
    assert user.request("/healthz")[0] == 200


def test_a_broker_does_the_same(user, disk):
    broker, accepted = user.broker(), []
    user.skep("whoami", "--as", "b")
    fill(disk)
    with pytest.raises(AssertionError, match="full"):
        for n in range(1000):
            user.skep("send", "b", f"{n} " * 4000)
            accepted.append(f"{n} " * 4000)
    (disk / "filler").unlink()
    user.skep("send", "b", "late")
    messages = json.loads(user.skep("inbox", "--as", "b", "--json"))["messages"]
    assert [it["body"]["text"] for it in messages] == [*accepted, "late"] and broker.poll() is None


@pytest.fixture
def jump(user):
    """Sets the wall clock of each of the user's processes off by so much."""
    [library] = glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")
    user.env |= {"LD_PRELOAD": library, "FAKETIME_TIMESTAMP_FILE": str(user.folder / "offset")}
    user.env |= {"FAKETIME_NO_CACHE": "1", "FAKETIME_DONT_FAKE_MONOTONIC": "1"}

    def jump(offset):
        user.write("next", offset)
        (user.folder / "next").replace(user.folder / "offset")

    jump("+0")
    return jump


@pytest.mark.parametrize("offset", ["+3d", "-3d"])
def test_a_task_a_lease_and_a_schedule_outlast_a_jump(user, jump, offset):
    wait = "echo >> began; until [ -e go ]; do sleep 0.1; done"
    agents = {"a": {"command": ["sh", "-c", wait]}}
    steps = {"s": {"agent": "a", "timeout": "1m", "when": "${{ inputs.slow }}"}}
    triggers = {"tick": {"cron": "* * * * * *"}}
    user.write(
        "swarm.yaml",
        {
            "inputs": {"slow": {"default": False}},
            "agents": agents,
            "steps": steps,
            "triggers": triggers,
        },
    )
    user.serve()
    user.request("/v1/runs", {"id": "slow", "inputs": {"slow": True}})
    user.eventually((user.folder / "began").exists)
    jump(offset)
    before = len(user.runs())
    # The schedule goes on, and makes up for no more than one slot.
    assert (
        user.eventually(lambda: (count := len(user.runs())) >= before + 7 and count) < before + 100
    )
    user.write("go", "")
    assert user.request("/v1/runs/slow?wait=60")[1]["status"] == "succeeded"
    assert (user.folder / "began").read_text() == "\n"


@pytest.mark.parametrize("offset", ["+3d", "-3d"])
def test_a_wait_for_mail_outlasts_a_jump(user, jump, offset):
    user.broker()
    reader = user.start("inbox", "--as", "b", "--wait", "60")
    user.eventually(lambda: "online" in user.skep("list"))
    jump(offset)
    user.skep("send", "--as", "a", "b", "After the jump")
    assert "After the jump" in reader.communicate()[0]
