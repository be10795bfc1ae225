"""The time and the memory of one search, among 10,000 entries and among 100,000."""

from __future__ import annotations

import json
import random
from pathlib import Path
from statistics import median

from product import Skep

QUERIES = 21
WORDS_IN_ENTRY = 8


def report(skep: Skep, data: Path, model: Path) -> None:
    """An entry is a run of words from LoCoMo's turns, with a number that makes it unique."""
    samples = json.loads((data / "locomo/conversations.json").read_text())
    sessions = [it for s in samples for it in s["conversation"].values() if isinstance(it, list)]
    words = [word for turns in sessions for turn in turns for word in turn["text"].split()]
    questions = [question["question"] for question in samples[0]["qa"][:QUERIES]]
    chance, stored = random.Random(1), 0
    skep = Skep(skep.binary, skep.folder / "scale")
    print("| Entries | Search | Time | Peak memory | Store |\n|---|---|---|---|---|")
    for count in 10_000, 100_000:
        for number in range(stored, count):
            at = chance.randrange(len(words) - WORDS_IN_ENTRY)
            text = " ".join([str(number), *words[at : at + WORDS_IN_ENTRY]])
            skep.write(f"notes/{count}/{number}.txt", text)
        stored = count
        for way, folder in ("Words", None), ("Words and meaning", model):
            skep.use(folder)
            adding = skep.time("memory", "add", f"notes/{count}").seconds
            runs = [skep.time("memory", "search", question) for question in questions]
            size = (skep.folder / ".home/SKEP_HOME/skep.db").stat().st_size
            print(
                f"| {count:,} | {way} | {median(it.seconds for it in runs) * 1000:.0f} ms "
                f"| {median(it.peak_bytes for it in runs) / 1e6:.0f} MB | {size / 1e6:.0f} MB |"
                f" (adding took {adding:.0f} s)",
                flush=True,
            )
