"""Forms, waits, costs and live text."""

from pathlib import Path

from playwright.sync_api import expect

SDK = Path(__file__).parents[4] / "sdk/python"


def test_a_question_with_a_schema_is_a_form_and_the_page_says_what_comes_next(user, page):
    schema = {
        "type": "object",
        "required": ["amount"],
        "properties": {
            "amount": {"type": "number", "maximum": 500},
            "zip": {"type": "string"},
            "why": {"enum": ["broken", "late"]},
            "count": {"type": "integer"},
        },
    }
    steps = {"s": {"ask": "Refund?", "schema": schema}, "w": {"wait": "rating", "needs": ["s"]}}
    user.write("swarm.yaml", {"steps": steps})
    user.skep("run", "--id", "r", code=3)
    page.goto(user.ui())
    page.get_by_role("link", name="r", exact=True).click()
    page.get_by_label("amount").fill("25.5")
    page.get_by_label("zip").fill("02134")
    page.get_by_role("button", name="Approve").click()
    expect(page.locator("p.callout")).to_contain_text("w waits for the signal rating since")
    assert user.report("r")["answers"][0]["value"] == {"amount": 25.5, "zip": "02134"}


def test_a_call_has_the_arguments_that_may_be_changed(user, page):
    approval = {"text": "Pay?", "edit": ["amount"]}
    step = {"agent": "bank", "args": {"amount": 900, "to": "x"}, "approval": approval}
    user.write("swarm.yaml", {"agents": {"bank": {"command": ["cat"]}}, "steps": {"s": step}})
    user.skep("run", "--id", "r", code=3)
    page.goto(user.ui())
    page.get_by_role("link", name="r", exact=True).click()
    expect(page.get_by_label("amount")).to_have_value("900")
    page.get_by_label("amount").fill("250")
    page.get_by_role("button", name="Approve").click()
    expect(page.locator("header.top .badge")).to_contain_text("succeeded")
    assert user.report("r")["result"] == {"s": {"amount": 250, "to": "x"}}


def test_text_is_shown_as_text_while_another_process_writes_it(user, page):
    user.write(
        "w.py",
        f"""import os, sys, time
sys.path.insert(0, {str(SDK)!r})
from skep_worker import serve
def speak(task):
    task.emit("<b>First</b>")
    while not os.path.exists("go"):
        time.sleep(0.02)
    task.emit(" and second")
    time.sleep(60)
serve(speak)""",
    )
    agents = {"w": {"worker": ["python3", "w.py"]}}
    user.write("swarm.yaml", {"agents": agents, "steps": {"s": {"agent": "w"}}})
    user.start("run", "--id", "r")
    page.goto(user.ui())
    page.get_by_role("link", name="r", exact=True).click()
    expect(page.locator("#live pre")).to_have_text("<b>First</b>")
    user.write("go", "")
    expect(page.locator("#live pre")).to_have_text("<b>First</b> and second")
