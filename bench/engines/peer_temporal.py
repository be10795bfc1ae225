"""One workload on Temporal's development server, which is the program in $PEER_TEMPORAL.

A step is an activity, since a local activity's result is not stored before the next one begins.
"""

from __future__ import annotations

import asyncio
import os
import time
from datetime import timedelta
from typing import Any

from peer import STORE, Job
from temporalio import activity, workflow
from temporalio.testing import WorkflowEnvironment
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

QUEUE = "bench"
SERVER_FLAGS = [
    *("--sqlite-pragma", "journal_mode=WAL"),
    *("--sqlite-pragma", "synchronous=FULL"),
    # The server then hands an activity to the worker that asked for it, without a queue.
    *("--dynamic-config-value", "system.enableActivityEagerExecution=true"),
]


async def step(given: object) -> object:
    return await workflow.execute_activity(
        "body", given, start_to_close_timeout=timedelta(minutes=5)
    )


# Temporal's decorators are applied as calls, so that this file type-checks without it installed.
class Flow:
    async def run(self, fans_out: bool, steps: int) -> int:
        if fans_out:
            await step(await asyncio.gather(*map(step, range(steps))))
        else:
            previous = None
            for _ in range(steps):
                previous = await step(previous)
        return steps

    workflow.run(run)


async def main() -> None:
    job = Job()

    async def body(_given: Any) -> str | None:
        return job.body()

    server = await WorkflowEnvironment.start_local(
        dev_server_existing_path=os.environ["PEER_TEMPORAL"],
        dev_server_database_filename=STORE,
        dev_server_extra_args=SERVER_FLAGS,
    )

    async def run(name: str, steps: int) -> int:
        started = server.client.execute_workflow(
            "Flow", args=[job.fans_out, steps], id=name, task_queue=QUEUE
        )
        return int(await started)

    worker = Worker(
        server.client,
        task_queue=QUEUE,
        workflows=[workflow.defn(Flow)],
        activities=[activity.defn(body)],
        workflow_runner=UnsandboxedWorkflowRunner(),
    )
    async with server, worker:
        # It is not charged for loading its queues.
        await run("first", 5)
        job.body_times.clear()
        began = time.perf_counter()
        results = await asyncio.gather(*(run(str(n), job.steps) for n in range(job.runs)))
        seconds = time.perf_counter() - began
    job.finish(sum(results), seconds)


if __name__ == "__main__":
    asyncio.run(main())
