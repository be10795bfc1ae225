"""Goes round with a person. Calls and answers are journaled, so it can wait for days."""

from typing import Any

from skep_worker import Failure, Task, serve

ROUNDS = 5


def editor(task: Task) -> dict[str, Any]:
    region = task.args["region"]
    feedback: list[str] = []
    for revisions in range(ROUNDS):
        text = task.call("writer", {"brief": task.args, "feedback": feedback})
        answer = task.ask(f"Publish in {region}? {text}")
        if answer.approved:
            return {"region": region, "text": text, "revisions": revisions}
        if not answer.note:
            return {"region": region, "text": None, "revisions": revisions}
        feedback.append(answer.note)
    raise Failure(f"{ROUNDS} drafts for {region} were rejected", retryable=False)


serve(editor)
