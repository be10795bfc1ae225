"""Plan TravelPlanner's 45 training queries twice: with a model between the tools, and planned."""

from __future__ import annotations

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import plans
from dataset import Json, Query, Tables, read_queries
from judge import Case, broken_rules
from proof import UnsoundJudgeError, prove_judge
from scripted_model import Script, serving

HERE = Path(__file__).resolve().parent
SWARMS = {
    "Model between tools": HERE / "stepwise.yaml",
    "Planned": HERE.parents[1] / "examples" / "travel",
}


@dataclass(frozen=True)
class Trial:
    """One query on one swarm. It passed if `faults` is empty."""

    calls: int
    request_bytes: int
    seconds: float
    faults: list[str]


def run_trial(skep: str, swarm: Path, script: Script, tables: Tables) -> Trial:
    inputs = ["--input", f"request={script.query.text}", "--input", f"data={script.data}"]
    with serving(script) as url, tempfile.TemporaryDirectory() as home:
        env = {**os.environ, "SKEP_HOME": home, "TRAVEL_MODEL_URL": url, "NO_PROXY": "127.0.0.1"}
        env.pop("SKEP_STORE", None)
        started = time.perf_counter()
        process = subprocess.run(
            [skep, "run", swarm, "--json", *inputs], env=env, capture_output=True, text=True
        )
        seconds = time.perf_counter() - started
    if not process.stdout:
        sys.exit(f"skep could not run {swarm}:\n{process.stderr}")
    faults = _faults(json.loads(process.stdout), script, tables)
    return Trial(script.calls, script.request_bytes, seconds, faults)


def _faults(outcome: Json, script: Script, tables: Tables) -> list[str]:
    if outcome["status"] != "succeeded":
        return [str(outcome["error"])]
    result = outcome["result"]
    if isinstance(result, str):  # The orchestrator's last words: the itinerary, or an error.
        try:
            result = json.loads(result)
        except ValueError:
            return [result]
    return broken_rules(Case(tables, script.query, plans.from_swarm(result["days"])))


def report(trials: dict[str, list[Trial]], delay: float) -> None:
    print(f"\nMeans for a query, with a simulated model that takes {delay:g} s a call:\n")
    print("| | Model calls | Time | Time outside the model | Sent to the model | Plans that pass |")
    print("|---|---|---|---|---|---|")
    for name, runs in trials.items():
        calls = statistics.mean(run.calls for run in runs)
        seconds = statistics.mean(run.seconds for run in runs)
        kilobytes = statistics.mean(run.request_bytes for run in runs) / 1000
        passed = sum(not run.faults for run in runs)
        print(
            f"| {name} | {calls:.1f} | {seconds:.2f} s | {seconds - calls * delay:.2f} s "
            f"| {kilobytes:.1f} kB | {passed} of {len(runs)} ({passed / len(runs):.0%}) |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with train.jsonl and database/")
    parser.add_argument("skep", help="the skep binary")
    parser.add_argument("--delay", type=float, default=1.0, help="seconds for each model call")
    parser.add_argument("--jobs", type=int, default=1, help="how many queries may overlap")
    parser.add_argument("--first", type=int, metavar="N", help="run only the first N queries")
    args = parser.parse_args()
    if args.jobs < 1 or (args.first is not None and args.first < 1):
        parser.error("--jobs and --first must be at least 1")
    if args.delay < 0:
        parser.error("--delay cannot be negative")
    if shutil.which(args.skep) is None:
        parser.error(f"{args.skep} is not a program; build it with `cargo build --profile dist`")

    database = (args.data / "database").resolve()
    try:
        tables, queries = Tables(database), read_queries(args.data)
        print(prove_judge(tables, queries), flush=True)
    except OSError as error:
        parser.error(f"cannot read {error.filename}: {error.strerror}")
    except UnsoundJudgeError as error:
        sys.exit(f"the judge cannot be trusted on this data: {error}")

    chosen = queries[: args.first]

    def compare(position: int, query: Query) -> dict[str, Trial]:
        """Run the swarms in turn, so that a busy spell on the machine slows both."""
        if position < args.jobs:  # Spread the starts, or all would want the processor at once.
            time.sleep(position * args.delay)
        trials = {}
        for name, swarm in SWARMS.items():
            trial = run_trial(args.skep, swarm, Script(query, str(database), args.delay), tables)
            trials[name] = trial
            verdict = "; ".join(trial.faults) or "passes"
            sys.stderr.write(f"{query.number:2} {name}: {trial.seconds:.2f} s, {verdict}\n")
        return trials

    with ThreadPoolExecutor(args.jobs) as pool:
        pairs = list(pool.map(compare, range(len(chosen)), chosen))
    report({name: [pair[name] for pair in pairs] for name in SWARMS}, args.delay)


if __name__ == "__main__":
    main()
