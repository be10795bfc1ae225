"""Measures skep's search. docs/performance.md has the method and the figures."""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path

import prompts
import recall
import scale
from product import Skep

PARTS = {"recall": recall.report, "prompts": prompts.report, "scale": scale.report}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds toole/, locomo/ and livemcpbench/")
    parser.add_argument("--only", choices=PARTS, action="append")
    parser.add_argument("--skep", type=Path, default=Path("target/dist/skep"))
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="skep-bench-") as folder:
        skep = Skep(args.skep.resolve(), Path(folder))
        skep.run("memory", "embeddings", "local")
        model = skep.folder / ".home/SKEP_HOME/models/all-MiniLM-L6-v2"
        for part in args.only or PARTS:
            PARTS[part](skep, args.data, model)
            print()


if __name__ == "__main__":
    main()
