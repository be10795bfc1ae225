"""A worker for a cluster's tests. Its argument names the function that it serves."""

import json
import os
import random
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[4] / "sdk/python"))
from skep_worker import Refused, serve


def call(task):
    return task.call("inner")


def count(task):
    """Adds one to a shared key, and leaves a trail of itself before and after."""
    attempt = int(task.id.rpartition(".")[2])
    me = {"task": task.args["task"], "attempt": attempt, "node": os.environ["NODE"]}
    with open("log", "a") as log:
        log.write(json.dumps(me) + "\n")
    task.request("MEMORY_UPDATE", {"key": "shared:trail", "append": me})
    while True:
        time.sleep(random.uniform(0, 0.2))
        value, version = task.get("shared:count")
        update = {"key": "shared:count", "value": (value or 0) + 1, "if_version": version}
        try:
            task.request("MEMORY_UPDATE", {**update, "op_id": "count"})
            break
        except Refused as refusal:
            if refusal.code != "conflict":
                raise
    task.request("MEMORY_UPDATE", {"key": "shared:trail", "append": me})
    return me


serve(globals()[sys.argv[1]])
