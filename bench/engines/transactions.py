"""The stream that both engines screen, and the pace at which it comes."""

from __future__ import annotations

import random
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

EXAMPLE = Path(__file__).resolve().parents[2] / "examples/compliance"
ACCOUNTS = 1000


def stream(count: int) -> list[dict[str, Any]]:
    """One in 50 is flagged. One in 500 also waits for a person, on an account of its own."""
    amounts = random.Random(1)
    return [
        {
            "id": f"tx-{number}",
            "account": f"held-{number}" if number % 500 == 499 else f"a-{number % ACCOUNTS}",
            "amount": round(amounts.uniform(50, 400), 2),
            "counterparty": "Example Shell Trading" if number % 500 == 499 else "Corner Bakery",
            "country": "XX" if number % 50 == 49 else "PT",
        }
        for number in range(count)
    ]


def alerts(count: int) -> int:
    return count // 500


def paced(count: int, rate: float) -> Iterator[tuple[range, list[float]]]:
    """The numbers of the events that are due, with the wall-clock times at which they came due.

    A delay counts from that time, so an engine that falls behind is charged for it.
    """
    began, sent = time.time(), 0
    while sent < count:
        time.sleep(max(0, began + sent / rate - time.time()))
        due = range(sent, min(count, sent + 1000, int((time.time() - began) * rate) + 1))
        yield due, [began + number / rate for number in due]
        sent = max(sent, due.stop)
