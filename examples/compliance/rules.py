"""The rules of the checks. Each gives its flags, and none if all is well."""

from __future__ import annotations

import csv
from pathlib import Path
from statistics import median
from typing import Any, TypedDict

Transaction = dict[str, Any]

#: Banks must report cash from this amount, so payments that stay just under it stand out.
THRESHOLD = 10_000
HISTORY = 20
SUSPICIOUS = 50


class Flag(TypedDict):
    weight: int
    reason: str


def _table(name: str) -> dict[str, str]:
    with (Path(__file__).parent / "data" / name).open(encoding="utf-8-sig") as file:
        return {key.casefold(): value for key, value in list(csv.reader(file))[1:]}


UNVERIFIED, SANCTIONS = _table("unverified.csv"), _table("sanctions.csv")


def kyc(transaction: Transaction) -> list[Flag]:
    gap = UNVERIFIED.get(transaction["account"].casefold())
    return [Flag(weight=30, reason=f"KYC: {gap}")] if gap else []


def sanctions(transaction: Transaction) -> list[Flag]:
    return [
        Flag(weight=weight, reason=f"sanctions: its {field} is listed under {programme}")
        for field, weight in [("counterparty", 100), ("country", 40)]
        if (programme := SANCTIONS.get(" ".join(transaction[field].split()).casefold()))
    ]


def pattern(transaction: Transaction, history: dict[str, float]) -> list[Flag]:
    """`history` has the account's latest amounts by id. After a crash, this one may be there."""
    amount, flags = transaction["amount"], []
    earlier = [it for id, it in history.items() if id != transaction["id"]]
    if len(earlier) >= 3 and amount > 10 * (usual := median(earlier)):
        flags.append(Flag(weight=30, reason=f"pattern: over ten times the usual {usual:g}"))
    near = [it for it in [*earlier[-4:], amount] if 0.9 * THRESHOLD <= it < THRESHOLD]
    if len(near) >= 3 and amount in near:
        flags.append(Flag(weight=60, reason=f"pattern: {len(near)} just under {THRESHOLD:,}"))
    return flags


def extended(history: dict[str, float], transaction: Transaction) -> dict[str, float]:
    return dict([*history.items(), (transaction["id"], transaction["amount"])][-HISTORY:])


def analysis(flags: list[Flag]) -> dict[str, Any]:
    risk = min(100, sum(flag["weight"] for flag in flags))
    reasons = [flag["reason"] for flag in sorted(flags, key=lambda flag: -flag["weight"])]
    return {"risk": risk, "suspicious": risk >= SUSPICIOUS, "reasons": reasons}
