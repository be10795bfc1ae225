"""Takes one sample of a peer, by running its `peer_NAME.py` as a new process."""

from __future__ import annotations

import json
import sys
from dataclasses import dataclass
from pathlib import Path

import process
import storage
from peer import STORE
from workloads import BenchError, Sample, Shape, Workload

WAL_AND_FULL = ["wal", 2]


@dataclass(frozen=True)
class Peer:
    name: str

    def sample(self, workload: Workload, folder: Path) -> Sample:
        script = Path(__file__).resolve().with_name(f"peer_{self.name}.py")
        job = [workload.shape.value, str(workload.steps), str(workload.result_bytes)]
        finished = process.run([sys.executable, str(script), *job], folder)
        report = json.loads(finished.stdout.splitlines()[-1])
        tasks = workload.steps + (workload.shape is Shape.FAN)
        counts = (report["result"], report["bodies_run"])
        if counts != (workload.steps, tasks):
            raise BenchError(f"result and steps run are {counts}, not {(workload.steps, tasks)}")
        if report["durability"] != [WAL_AND_FULL]:
            raise BenchError(f"not in WAL mode at synchronous=FULL: {report['durability']}")
        return Sample(
            workflow_seconds=report["seconds"],
            process_seconds=finished.seconds,
            disk_bytes=storage.settled_bytes(folder / STORE),
            first_step_seconds=report["first_body_at"] - finished.spawned_at,
            peak_bytes={self.name: report["peak_bytes"]} if workload.weigh else {},
        )
