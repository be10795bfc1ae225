"""Prints the licences of the crates in the binary for one target, each text once."""

import json
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

NOTICES = ("LICEN", "COPYING", "NOTICE", "UNLICENSE")


def cargo(*args: str) -> str:
    return subprocess.check_output(["cargo", *args, "--locked"], text=True)


def main(target: str) -> None:
    tree = cargo("tree", "-p=skep", "--edges=normal", "--prefix=none", f"--target={target}")
    linked = {" ".join(line.split()[:2]) for line in tree.splitlines()}
    metadata = json.loads(cargo("metadata", "--format-version=1", f"--filter-platform={target}"))
    crates: dict[str, list[str]] = defaultdict(list)
    for package in metadata["packages"]:
        name = f"{package['name']} v{package['version']}"
        if name in linked and package["source"]:
            files = sorted(Path(package["manifest_path"]).parent.iterdir())
            notices = [it for it in files if it.is_file() and it.name.upper().startswith(NOTICES)]
            texts = [it.read_text(errors="replace").strip() for it in notices]
            for text in texts or ["These crates name their licence, and ship no text of it."]:
                crates[text].append(f"{name} ({package['license']})")
    for text, names in crates.items():
        print("=" * 80, *names, "", text, "", sep="\n")


if __name__ == "__main__":
    main(sys.argv[1])
