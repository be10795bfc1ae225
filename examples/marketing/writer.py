"""Writes from a template, so that no model is needed. It knows two kinds of feedback."""

from skep_worker import Task, serve


def writer(task: Task) -> str:
    brief, feedback = task.args["brief"], task.args["feedback"]
    lines = [f"{brief['product']}, made for {brief['trend']}."]
    if not any("shorter" in note.lower() for note in feedback):
        lines.append(f"Owners say it is {brief['praise']}.")
        if brief["rival_price"]:
            lines.append(f"Yours for €{brief['rival_price'] - 2}.")
    wishes = [note.rstrip(".") + "." for note in feedback if "shorter" not in note.lower()]
    return " ".join(lines + wishes)


serve(writer)
