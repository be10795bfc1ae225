"""Prints the figures, and judges them against skep's targets. What was not measured is left out."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Sequence
from statistics import median

from cases import FRESH, FULL, STORE_COMMANDS, Figures, Plan

MESSAGES, ENDPOINTS, IDLE_SECONDS = 100_000, 10_000, 30
GROWTH = 1.3
HOOK, HOOK_SHARE = "An empty after-tool hook", 0.4
IDLE_BYTES = 20e6
TIMES = {"send": "`send`, 200 bytes", "wake": "Send to wake"}
RATES = {"parallel": ("8 parallel senders", 4), "open": ("8 open connections", 50)}


def table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [head, ["---"] * len(head), *rows] if rows else []
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def times(samples: list[float]) -> str:
    p95 = sorted(samples)[math.ceil(len(samples) * 0.95) - 1]
    return f"{median(samples) * 1e3:.2f} ms (p95 {p95 * 1e3:.2f})"


def rates(samples: list[float]) -> str:
    return f"{median(samples):,.0f} sends/s ({min(samples):,.0f} to {max(samples):,.0f})"


def megabytes(size: float) -> str:
    return f"{size / 1e6:.1f} MB"


def beside_hcom(figures: Figures) -> Iterator[list[str]]:
    samples = figures.samples
    for case, title in {"floor": "The floor: `--version`", **TIMES}.items():
        if (case, "skep") in samples:
            yield [title, times(samples[case, "skep"]), times(samples[case, "hcom"])]
    if ("hook", "hcom") in samples:
        yield [HOOK, times(samples["hook", FRESH]), times(samples["hook", "hcom"])]
    for case, (title, _) in RATES.items():
        if (case, "skep") in samples:
            theirs = rates(samples["parallel", "hcom"])
            note = ", from 8 parallel senders" if case == "open" else ""
            yield [title, rates(samples[case, "skep"]), theirs + note]
    if ("parallel", "skep") in samples:
        yield ["Failed sends, not counted", *(str(figures.failed[s]) for s in ("skep", "hcom"))]


def by_store(plan: Plan, figures: Figures) -> Iterator[list[str]]:
    for title in STORE_COMMANDS:
        if (title, FULL) in figures.samples:
            yield [title, *(times(figures.samples[title, side]) for side in (FRESH, FULL))]
    if ("hook", FULL) in figures.samples:
        yield [HOOK, *(times(figures.samples["hook", side]) for side in (FRESH, FULL))]
    if figures.idle:
        used = [figures.idle[side] for side in (FRESH, FULL)]
        yield ["Idle: resident memory", *(megabytes(each.resident_bytes) for each in used)]
        yield [
            f"Idle: CPU in {plan.idle:g} s",
            *(f"{each.ticks} ticks ({each.cpu_seconds * 1e3:.2f} ms)" for each in used),
        ]


def verdicts(plan: Plan, figures: Figures) -> Iterator[list[str]]:
    medians = {key: median(samples) for key, samples in figures.samples.items()}
    small = plan.messages < MESSAGES or plan.endpoints < ENDPOINTS

    def verdict(met: bool, reduced: bool = False) -> str:
        return "not judged: a reduced run" if reduced else "met" if met else "**missed**"

    for case, title in TIMES.items():
        if (case, "skep") in medians:
            share = medians[case, "skep"] / medians[case, "hcom"]
            target = f"{title}: at most a third of hcom's time"
            yield [target, f"{share:.3f} of it", verdict(3 * share <= 1)]
    for side in (FRESH, FULL) if ("hook", "hcom") in medians else ():
        share = medians["hook", side] / medians["hook", "hcom"]
        target = f"{HOOK}, {side} store: at most {HOOK_SHARE:.0%} of hcom's time on a fresh one"
        yield [target, f"{share:.3f} of it", verdict(share <= HOOK_SHARE, small and side == FULL)]
    for case, (title, least) in RATES.items():
        if (case, "skep") in medians:
            ratio = medians[case, "skep"] / medians["parallel", "hcom"]
            target = f"{title}: at least {least} times hcom's rate"
            yield [target, f"{ratio:.2f} times", verdict(ratio >= least)]
    for title in STORE_COMMANDS:
        if (title, FULL) in medians:
            ratio = medians[title, FULL] / medians[title, FRESH]
            target = f"{title}: at most {GROWTH} times as long on the full store"
            yield [target, f"{ratio:.3f} times", verdict(ratio <= GROWTH, small)]
    for side, used in figures.idle.items():
        reduced = plan.idle < IDLE_SECONDS or (small and side == FULL)
        yield [
            f"Idle, {side} store: under {IDLE_BYTES / 1e6:.0f} MB",
            megabytes(used.resident_bytes),
            verdict(used.resident_bytes < IDLE_BYTES, reduced),
        ]
        yield [
            f"Idle, {side} store: no CPU",
            f"{used.ticks} ticks",
            verdict(not used.ticks, reduced),
        ]


def notes(plan: Plan, figures: Figures) -> Iterator[str]:
    yield (
        f"skep's guards are lifted. Figures are medians: of {plan.runs} runs for a command, of "
        f"{plan.wakes} for a wake, and of {plan.rounds} rounds of {plan.seconds:g} s for a rate."
    )
    if figures.filler_bytes:
        yield (
            f"The full store has {plan.messages:,} unread messages between two other agents, and "
            f"{plan.endpoints:,} past endpoints, all made through the socket. With the broker "
            "stopped, the times of those endpoints were moved two days back in the database. The "
            f"broker that filled it held {megabytes(figures.filler_bytes)}; a new one was measured."
        )
    if figures.idle:
        yield (
            f"A tick is {1000 / os.sysconf('SC_CLK_TCK'):g} ms. The time beside the ticks is the "
            "scheduler's finer count."
        )


def markdown(plan: Plan, figures: Figures, setting: list[str]) -> str:
    parts = [
        table(["Case", "skep", "hcom"], list(beside_hcom(figures))),
        table(["skep", "Fresh store", "Full store"], list(by_store(plan, figures))),
        table(["Target", "Measured", "Verdict"], list(verdicts(plan, figures))),
        "\n".join(f"- {line}" for line in (*notes(plan, figures), *setting)),
    ]
    return "\n\n".join(filter(None, parts))
