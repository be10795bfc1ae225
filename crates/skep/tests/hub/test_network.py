"""Two hubs and three brokers, each in a network namespace of its own, over TLS. `.ci/hub` gives
this process a namespace too, in which it routes between them."""

import itertools
import os
import socket
import subprocess
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from hubkit import NO_GUARDS, SKEP, Hub, Machine, Refused, eventually, make_authority, run

NAMES = ["north", "south", "laptop", "build", "desk"]


def address(name):
    return f"10.99.{NAMES.index(name)}.2"


@pytest.fixture
def net(world):
    assert [name for _, name in socket.if_nameindex() if "eth" in name] == [], "run it by .ci/hub"
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
    authority = make_authority(world.folder)
    hosts = {}
    for n, name in enumerate(NAMES):
        run(
            f"ip netns add {name} && ip link add to-{name} type veth peer name out netns {name} && "
            f"ip addr add 10.99.{n}.1/24 dev to-{name} && ip link set to-{name} up && "
            f"ip -n {name} addr add {address(name)}/24 dev out && ip -n {name} link set out up && "
            f"ip -n {name} link set lo up && ip -n {name} route add default via 10.99.{n}.1"
        )
        prefix = ["nsenter", f"--net=/run/netns/{name}"]
        hosts[name] = world.add(Hub if n < 2 else Machine, name, prefix, authority)
    for name in NAMES[:2]:
        hosts[name].certify(address(name))
        tls = ("--tls-cert", "cert", "--tls-key", "key")
        hosts[name].serve(name, *tls, listen=f"{address(name)}:443", limits=NO_GUARDS)
    for name, hub in [("laptop", "north"), ("build", "north"), ("desk", "south")]:
        hosts[name].write("config/skep/limits.json", {"inboxMax": None})
        hosts[name].link(hosts[hub], name)
    hosts["north"].befriend(hosts["south"])
    yield SimpleNamespace(**hosts)
    while world.hosts:
        world.hosts.pop().leave()
    run(" && ".join(f"ip link del to-{name} && ip netns del {name}" for name in NAMES))


def let_in_by_ssh(laptop, build):
    """As docs/hub.md has it: a key that can do nothing there but start workers."""
    for host in (laptop, build):
        run("ssh-keygen -q -t ed25519 -N '' -f id", host.folder)
    variables = " ".join(f"{name}={value}" for name, value in build.env.items())
    key = (laptop.folder / "id.pub").read_text()
    keys = build.write(
        "keys", f'restrict,command="cd {build.folder} && env {variables} skep runner" {key}'
    )
    config = f"HostKey {build.folder}/id\nAuthorizedKeysFile {keys}\nStrictModes no\nPidFile none\n"
    config += f"PermitUserRC no\nSetEnv HOME={build.folder}\n"
    os.makedirs("/run/sshd", exist_ok=True)
    sshd = build.start(
        "/usr/sbin/sshd", "-D", "-e", "-f", build.write("sshd", config), stderr=subprocess.PIPE
    )
    assert "listening" in sshd.stderr.readline()
    known = laptop.write("known", f"{address('build')} {(build.folder / 'id.pub').read_text()}")
    ssh = [
        "ssh",
        "-F",
        "none",
        "-i",
        str(laptop.folder / "id"),
        "-o",
        f"UserKnownHostsFile={known}",
    ]
    laptop.write("config/skep/runners.json", {"build": [*ssh, "-T", address("build")]})


def test_messages_asks_and_a_spawn_cross_machines(net):
    tester, guest = net.build.agent("tester"), net.desk.agent("guest")
    net.laptop.await_address("me/build/tester")
    for asked, to in [(tester, "build/tester"), (guest, "south/desk/guest")]:
        ask = net.laptop.start(SKEP, "ask", "--as", "dev", to, "Which port?", "--require-reply")
        asked.reply(asked.read()[0], f"8080, says {to}")
        assert f"8080, says {to}" in ask.communicate()[0]

    let_in_by_ssh(net.laptop, net.build)
    net.laptop.skep("spawn", "--as", "dev", "--via", "build", "--", "ip", "-4", "-brief", "address")
    assert address("build") in net.laptop.skep("inbox", "--as", "dev", "--wait", "30")

    assert "only for this machine's loopback" in net.desk.skep(
        "login", f"http://{address('south')}:443", code=2
    )
    del net.desk.env["SSL_CERT_FILE"]
    assert "certificate" in net.desk.skep("machines", code=1)


class Stream(threading.Thread):
    """Sends numbered messages, each until it is accepted, as a client with a `client_id` does."""

    def __init__(self, machine, handle, to):
        super().__init__(daemon=True)
        self.agent, self.to, self.accepted, self.is_over = machine.agent(handle), to, [], False

    def run(self):
        for body in (f"{self.agent.claim['handle']} {n}" for n in itertools.count()):
            while not self.attempt(body):
                time.sleep(0.2)
            self.accepted.append(body)
            if self.is_over:
                return
            time.sleep(0.02)

    def attempt(self, body):
        try:
            return self.agent.send(self.to, body, client_id=body)
        except Refused as refused:
            assert refused.code == "unavailable", refused
        except OSError:
            self.agent.connect()


def test_soak_every_accepted_message_arrives_once_and_in_order(net):
    sinks = {name: getattr(net, name).agent("sink") for name in NAMES[2:]}
    net.laptop.await_address("me/build/sink")
    net.build.await_address("me/laptop/sink")
    routes = [
        ("laptop", "build/sink"),
        ("build", "laptop/sink"),
        ("laptop", "south/desk/sink"),
        ("desk", "north/build/sink"),
    ]
    streams = [Stream(getattr(net, at), f"s{n}", to) for n, (at, to) in enumerate(routes)]
    for stream in streams:
        stream.start()

    def flow():
        before = [len(it.accepted) for it in streams]
        eventually(lambda: all(len(it.accepted) > n + 20 for it, n in zip(streams, before)), 150)

    def cut(name, seconds):
        """Only one way, so that requests arrive and their answers do not."""
        run(f"ip route add blackhole {address(name)}/32")
        time.sleep(seconds)
        run(f"ip route del blackhole {address(name)}/32")

    for fault in [
        *(lambda name=name: cut(name, 15) for name in ("laptop", "north", "south")),
        *(
            lambda hub=hub: (hub.kill(), time.sleep(1), hub.resume())
            for hub in (net.north, net.south) * 2
        ),
        *(machine.kill_broker for machine in (net.laptop, net.build, net.desk) * 2),
    ]:
        flow()
        fault()
    flow()
    for stream in streams:
        stream.is_over = True
    for stream in streams:
        stream.join(150)

    for name, sink in sinks.items():
        sink.connect()
        sent = {it.agent.claim["handle"]: it.accepted for it in streams if f"{name}/" in it.to}
        texts = sink.texts(sum(map(len, sent.values())))
        assert {who: [it for it in texts if it.startswith(who)] for who in sent} == sent
        assert sink.read(2) == []
