"""Measures messages across hubs beside those on one machine, and prints Markdown.

    bench/all hub

It needs Linux, root, `unshare` and `ip`. Every hub and broker is a process of this machine, on
loopback without TLS, so the figures leave the network out. Messages have 200 bytes, agents keep
their connections open, and the guards and rate limits are lifted.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from cases import SENDERS, TEXT, WARM_UPS
from drive_hub import Hub, online, until
from drive_skep import Skep, usage
from isolation import TARGET, hardware, print_isolated
from process import BenchError
from tables import megabytes, rates, table, times
from wire import Agent, stream

MACHINES, AGENTS_EACH = 16, 31  # With each machine's human, the hub's limit of 512.
RUNS, ROUNDS, ROUND_SECONDS, IDLE_SECONDS = 200, 5, 2, 10


def delays(sender: Agent, to: str, reader: Agent) -> list[float]:
    """From writing a `send` until a waiting reader has the message."""
    samples = []
    for _ in range(WARM_UPS + RUNS):
        reader.post("inbox", wait_s=30)
        time.sleep(0.01)
        started = time.perf_counter()
        sender.post("send", to=to, body=TEXT)
        messages = reader.result()["messages"]
        samples.append(time.perf_counter() - started)
        sender.result()
        if len(messages) != 1:
            raise BenchError(f"{len(messages)} messages came for {to}, not one")
        reader.post("ack", seqs=[messages[0]["seq"]])
        reader.result()
    return samples[WARM_UPS:]


def rate(routes: Mapping[Agent, str], *hubs: Hub) -> float:
    """Messages a second, until the recipients' brokers have stored the last."""
    started = time.perf_counter()
    sent = stream(routes, TEXT, ROUND_SECONDS).sent
    until(lambda: all(map(Hub.is_drained, hubs)), "the last message")
    seconds = time.perf_counter() - started
    for agent in routes:
        agent.post("inbox", limit=1)
        if any(it["kind"] == "status" for it in agent.result()["messages"]):
            raise BenchError("a sender was told that its message did not arrive")
    return sent / seconds


def routes(binary: Path, scratch: Path) -> Iterator[list[str]]:
    north, south = Hub(binary, scratch, "north"), Hub(binary, scratch, "south")
    north.befriend(south)
    with ExitStack() as stack:
        here, there, abroad = (
            stack.enter_context(hub.machine(name).serving())
            for hub, name in ((north, "here"), (north, "there"), (south, "desk"))
        )
        alone = stack.enter_context(Skep(binary, scratch / "alone", []).serving())
        for title, origin, receiver, to in (
            ("One machine, with no hub", alone, alone, "reader"),
            ("One machine, linked to a hub", here, here, "reader"),
            ("Two machines of one account", here, there, "there/reader"),
            ("Two accounts, through both hubs", here, abroad, "south/desk/reader"),
        ):
            with ExitStack() as agents:
                reader = agents.enter_context(closing(Agent(receiver.socket, "reader")))
                senders = [
                    agents.enter_context(closing(Agent(origin.socket, it))) for it in SENDERS
                ]
                time.sleep(1)  # For the mirrors to reach the hubs.
                delay = times(delays(senders[0], to, reader))
                samples = [rate(dict.fromkeys(senders, to), north, south) for _ in range(ROUNDS)]
                yield [title, delay, rates(samples)]
    north.kill()
    south.kill()


def full_account(binary: Path, scratch: Path) -> Iterator[list[str]]:
    hub = Hub(binary, scratch, "north")
    with ExitStack() as stack:
        machines = [stack.enter_context(hub.machine(f"m{n}").serving()) for n in range(MACHINES)]
        started = time.perf_counter()
        agents = [
            [stack.enter_context(closing(Agent(it.socket, f"a{n}"))) for n in range(AGENTS_EACH)]
            for it in machines
        ]

        def converged() -> bool:
            return all(len(online(it[0])) >= MACHINES * AGENTS_EACH for it in agents)

        until(converged, "every machine to list every agent")
        yield ["From the first claim until every machine lists all", since(started)]
        listings = [machines[0].command("list").run(f"a{AGENTS_EACH - 1}") for _ in range(20)]
        yield ["`skep list`", times([it.seconds for it in listings])]
        yield ["Delay", times(delays(agents[0][0], "m1/a0", agents[1][0]))]

        before = usage(hub.pid).cpu_seconds
        time.sleep(IDLE_SECONDS)
        idle = usage(hub.pid).cpu_seconds - before
        yield [f"The idle hub's CPU time in {IDLE_SECONDS} s", f"{idle * 1e3:.1f} ms"]

        ring = {
            agent: f"m{(m + 1) % MACHINES}/a{n}"
            for m, machine in enumerate(agents)
            for n, agent in enumerate(machine)
        }
        samples = [rate(ring, hub) for _ in range(ROUNDS)]
        yield ["Every agent sends to one on the next machine", rates(samples)]
        largest = max(it.usage().resident_bytes for it in machines)
        memory = f"{megabytes(usage(hub.pid).resident_bytes)}, {megabytes(largest)}"
        yield ["Memory after that: the hub, the largest broker", memory]

        hub.kill()
        started = time.perf_counter()
        hub.start(hub.url.partition("//")[2])
        until(converged, "every machine to come back")
        yield ["From killing the hub until every machine lists all again", since(started)]
    hub.kill()


def since(started: float) -> str:
    return f"{time.perf_counter() - started:.1f} s"


def report(binary: Path, scratch: Path) -> str:
    head = f"{MACHINES} machines, {MACHINES * (AGENTS_EACH + 1)} endpoints"
    parts = [
        table(["Route", "Delay", f"{len(SENDERS)} senders"], list(routes(binary, scratch))),
        table([head, ""], list(full_account(binary, scratch))),
        f"Medians of {RUNS} messages, and of {ROUNDS} rounds of {ROUND_SECONDS} s.",
        f"Hardware: {hardware(scratch)}",
    ]
    return "\n\n".join(parts)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--skep", type=Path, default=TARGET / "dist/skep", help="default: the dist build")
    add("--dir", type=Path, default=TARGET / "bench", help="a folder on the disk to measure")
    given = parser.parse_args()
    print_isolated(partial(report, given.skep.resolve()), given.dir)
