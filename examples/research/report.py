"""Puts the findings together as {text, lesson}. The lesson is what is worth remembering."""

from __future__ import annotations

import json
import sys
from typing import Any, NamedTuple


class Finding(NamedTuple):
    technique: str
    papers: int
    cycles: int | None
    growth: int | None
    patents: int | None

    def __str__(self) -> str:
        facts = [
            f"papers: {self.papers}",
            "not tested by us" if self.cycles is None else f"our cells last {self.cycles} cycles",
            "no forecast" if self.growth is None else f"demand grows {self.growth}% a year",
            f"patents: {'unknown' if self.patents is None else self.patents}",
        ]
        return f"- {self.technique}: {'; '.join(facts)}"


def gather(args: dict[str, Any]) -> list[Finding]:
    cycles = {row["technique"]: int(row["cycles"]) for row in args["tests"]}
    papers = [paper["technique"] for paper in args["papers"]["papers"]]
    return [
        Finding(
            name,
            papers.count(name),
            cycles.get(name),
            args["demand"].get(name),
            None if filings is None else len(filings),
        )
        for name, filings in zip(args["papers"]["techniques"], args["filings"])
    ]


def conclude(topic: str, findings: list[Finding]) -> str | None:
    """Pick the longest-lived of the tested techniques with the fewest patents."""
    known = [it for it in findings if it.cycles is not None and it.patents is not None]
    if not known:
        return None
    best = min(known, key=lambda it: (it.patents or 0, -(it.cycles or 0)))
    return f"For {topic}, pursue {best.technique}: {best.cycles} cycles, patents: {best.patents}."


def main() -> None:
    args = json.load(sys.stdin)
    findings = gather(args)
    lesson = conclude(args["topic"], findings)
    parts = [f"# {args['topic']}", "\n".join(map(str, findings)) or "No paper is on this topic."]
    if lesson:
        parts.append(lesson)
    if args["patent_error"]:
        parts.append(f"Missing: the patent search. {args['patent_error']}")
    parts += [f"From the run {it['source'].get('run')}: {it['text']}" for it in args["earlier"]]
    print(json.dumps({"text": "\n\n".join(parts), "lesson": lesson}))


if __name__ == "__main__":
    main()
