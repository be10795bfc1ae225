"""Show that the judge can be trusted, before it judges anything."""

from __future__ import annotations

import plans
from dataset import Query, Tables
from judge import RULES, STRICT_RULES, Case, broken_rules
from mutations import MUTATIONS


class UnsoundJudgeError(Exception):
    """The judge rejected a good plan or accepted a broken one."""


def prove_judge(tables: Tables, queries: list[Query]) -> str:
    """Judge every human-written plan, then each mutation of it, and describe the outcome."""
    cases = [Case(tables, query, plans.from_human(query.human_plan)) for query in queries]
    for case in cases:
        if broken := broken_rules(case, RULES):
            raise UnsoundJudgeError(f"human plan {case.query.number} breaks {', '.join(broken)}")

    # A mutant proves something only if the plan kept the rule beforehand.
    flawless = [case for case in cases if not broken_rules(case)]
    rejected = 0
    for rule in STRICT_RULES:
        mutants = [mutant for case in flawless if (mutant := MUTATIONS[rule](case))]
        if not mutants:
            raise UnsoundJudgeError(f"no plan could be made to break {rule.__name__}")
        for mutant in mutants:
            if rule.__name__ not in broken_rules(mutant):
                raise UnsoundJudgeError(f"{rule.__name__} accepts mutant {mutant.query.number}")
        rejected += len(mutants)

    return (
        f"The judge accepts all {len(cases)} human-written plans "
        f"({len(flawless)} under the stricter rule that the swarm is held to),\n"
        f"and rejects all {rejected} broken copies, made by one mutation for each of its "
        f"{len(STRICT_RULES)} rules."
    )
