"""The four agents. The first argument says which one this process is."""

import sys
from typing import Any

import rules
from skep_worker import Task, serve


def kyc(task: Task) -> list[rules.Flag]:
    return rules.kyc(task.args)


def pattern(task: Task) -> list[rules.Flag]:
    key = f"shared:history/{task.args['account']}"
    history = task.get(key).value or {}
    task.set(key, rules.extended(history, task.args))
    return rules.pattern(task.args, history)


def sanctions(task: Task) -> list[rules.Flag]:
    return rules.sanctions(task.args)


def analyst(task: Task) -> dict[str, Any]:
    return rules.analysis(task.args["flags"])


serve({it.__name__: it for it in (kyc, pattern, sanctions, analyst)}[sys.argv[1]])
