"""Stands in for three data services, with made-up figures. One of them has a daily quota."""

from datetime import datetime, timezone
from typing import Any

from skep_worker import Failure, Task, serve

DATA: dict[str, dict[str, Any]] = {
    "trends": {"Iberia": "summer hikes", "Nordics": "winter commutes"},
    "competitors": {"Iberia": 24, "Nordics": 31},
    "reviews": {"Iberia": "cold all day", "Nordics": "easy to open with gloves on"},
}
DAILY_CALLS = {"trends": 1}


def source(task: Task) -> dict[str, Any]:
    name, now = task.args["name"], datetime.now(timezone.utc)
    if name in DAILY_CALLS:
        key = f"shared:quota/{name}/{now.date()}"
        callers = {*(task.get(key).value or []), task.idempotency_key}
        if len(callers) > DAILY_CALLS[name]:
            raise Failure(f"{name} is over its quota for today", retryable=False)
        task.set(key, sorted(callers))
    return {"fetched": now.isoformat(), "rows": DATA[name]}


serve(source)
