"""An action goes to what the person saw, and does what the page then says."""

import re

from playwright.sync_api import expect

PAY = """
inputs: { amount: { type: integer } }
agents: { bank: { command: [cat], approval: Pay it? } }
steps: { pay: { agent: bank, args: { amount: "${{ inputs.amount }}" } } }
"""


def ask_to_pay(user, run, amount):
    user.write("swarm.yaml", PAY)
    user.skep("run", "--id", run, "--input", f"amount={amount}", code=3)


def card(page, amount):
    return page.locator("article", has_text=f'"amount": {amount}\n')


def press(page):
    """Clicks wherever the pointer is."""
    page.mouse.down()
    page.mouse.up()


def expect_status(page, status):
    expect(page.locator("header.top .badge")).to_contain_text(status)


def test_a_new_question_does_not_take_the_place_of_the_one_under_the_pointer(user, page):
    ask_to_pay(user, "small", 5)
    page.goto(user.ui())
    page.get_by_role("link", name="Waiting 1").click()
    card(page, 5).get_by_role("button", name="Approve").hover()
    ask_to_pay(user, "large", 9000)
    expect(card(page, 9000).get_by_role("button", name="Approve")).to_be_enabled()
    press(page)
    expect(page.get_by_role("status")).to_have_text("Approved pay of small.")
    assert len(user.report("large")["questions"]) == 1


def test_a_question_that_is_answered_elsewhere_keeps_its_room(user, page):
    ask_to_pay(user, "large", 9000)
    ask_to_pay(user, "small", 5)
    page.goto(user.ui())
    page.get_by_role("link", name="Waiting 2").click()
    card(page, 5).get_by_role("button", name="Approve").hover()
    place = card(page, 9000).bounding_box()
    user.skep("approve", "small", "pay")
    expect(card(page, 5)).to_have_attribute("inert", "")
    assert card(page, 9000).bounding_box() == place
    press(page)
    page.get_by_role("button", name="Clear what has left this list").click()
    expect(card(page, 5)).to_have_count(0)
    assert len(user.report("large")["questions"]) == 1


def test_a_button_that_has_just_slid_under_the_pointer_takes_no_click(user, page):
    ask_to_pay(user, "large", 9000)
    ask_to_pay(user, "small", 5)
    page.clock.install()
    page.goto(user.ui())
    page.get_by_role("link", name="Waiting 2").click()
    card(page, 5).get_by_role("button", name="Approve").hover()
    page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 3600)
    press(page)
    expect(card(page, 5)).to_have_count(0)
    press(page)
    expect(page.get_by_role("status")).to_contain_text("that click did nothing")
    assert len(user.report("large")["questions"]) == 1
    page.clock.resume()
    card(page, 9000).get_by_role("button", name="Reject").click()
    expect(page.get_by_role("status")).to_have_text("Rejected pay of large.")


def test_a_runs_questions_are_counted_and_come_in_pages(user, page):
    steps = {f"s{number}": {"ask": f"Question {number}?"} for number in range(22)}
    user.write("swarm.json", {"steps": steps})
    user.skep("run", "--id", "r", code=3)
    page.goto(user.ui())
    page.get_by_role("link", name="Waiting 22").click()
    page.locator(".callout", has_text="r has 2 more questions").get_by_role("link").click()
    expect(page.get_by_text("This page has 20 of 22 open questions.")).to_be_visible()
    page.get_by_role("link", name="Later questions").click()
    expect(page.locator("article .lead")).to_have_text(["Question 20?", "Question 21?"])


def book_with_a_key(user):
    """Leaves a run waiting that has something to undo, and that needs a variable to go on."""
    user.write(
        "swarm.yaml",
        """
agents:
  book: { command: [cat], env: { KEY: "${{ secrets.BOOKING_KEY }}" } }
  unbook: { command: [touch, undone] }
steps:
  book: { agent: book, undo: { agent: unbook } }
  check: { ask: Keep it?, needs: [book] }
""",
    )
    user.env["BOOKING_KEY"] = "made-up"
    user.skep("run", "--id", "r", code=3)


def cancel(page):
    page.get_by_role("link", name="r", exact=True).click()
    page.get_by_text("Cancel", exact=True).click()
    page.get_by_role("button", name="Cancel this run").click()


def test_a_cancel_that_is_refused_is_not_stored_and_an_answer_that_is_stored_says_so(user, page):
    book_with_a_key(user)
    key = user.env.pop("BOOKING_KEY")
    page.goto(user.ui())
    cancel(page)
    expect(page.locator(".notices .bad")).to_contain_text("BOOKING_KEY")
    page.keyboard.press("Escape")
    page.get_by_role("button", name="Approve").click()
    expect(page.locator(".notices .heed")).to_contain_text("That is stored")
    user.env["BOOKING_KEY"] = key
    user.skep("runs", "resume", "r")
    expect_status(page, "succeeded")
    assert not (user.folder / "undone").exists()


def test_a_cancel_undoes_a_run_that_waits(user, page):
    book_with_a_key(user)
    page.goto(user.ui())
    cancel(page)
    expect_status(page, "cancelled")
    assert (user.folder / "undone").exists()


def test_only_one_confirmation_is_open(user, page):
    ask_to_pay(user, "r", 5)
    page.goto(user.ui())
    page.get_by_role("link", name="r", exact=True).click()
    page.get_by_text("Fork", exact=True).click()
    expect(page.get_by_role("button", name="Start the fork")).to_be_visible()
    page.get_by_text("Cancel", exact=True).click()
    expect(page.get_by_role("button", name="Cancel this run")).to_be_visible()
    expect(page.get_by_role("button", name="Start the fork")).to_be_hidden()


def test_a_fork_runs_no_step_again_that_was_not_asked_for(user, page):
    user.write(
        "swarm.yaml",
        """
agents:
  lint: { command: ["false"] }
  charge: { command: [sh, -c, "echo once >> charges"] }
  ship: { command: [test, -e, mended] }
steps:
  lint: { agent: lint, optional: true }
  charge: { agent: charge, once: true }
  ship: { agent: ship, needs: [lint, charge] }
""",
    )
    user.skep("run", "--id", "r", code=1)
    user.write("mended", "")
    page.goto(user.ui())
    page.get_by_role("link", name="r", exact=True).click()
    page.get_by_text("Fork", exact=True).click()
    with page.expect_request("**/fork") as sent:
        page.get_by_role("button", name="Start the fork").click()
    assert sent.value.post_data_json == {"from": []}
    expect_status(page, re.compile("partial|succeeded"))
    assert (user.folder / "charges").read_text() == "once\n"


def start_with(user, page, inputs, fill):
    """Gives the inputs as the run got them."""
    steps = {"s": {"value": "${{ inputs }}"}}
    user.write("swarm.json", {"inputs": inputs, "steps": steps})
    page.goto(user.ui())
    page.get_by_role("link", name="Start a run").click()
    fill(lambda name: page.locator(f'[name="{name}"]'))
    page.get_by_role("button", name="Start").click()
    expect_status(page, "succeeded")
    return user.report(page.url.rpartition("/")[2])["result"]["s"]


DEFAULTS = {
    "greeting": {"type": "string", "default": "Hello\r\nthere"},
    "zip": {"type": ["string", "null"], "default": "12345"},
    "nickname": {"type": ["string", "null"], "default": None},
    "id": {"type": "integer", "default": 9007199254740993},
    "shard": {"enum": [9007199254740992, 9007199254740993], "default": 9007199254740992},
    "limit": {"type": ["integer", "null"], "default": None},
    "urgent": {"type": ["boolean", "null"], "default": True},
}


def test_the_start_form_takes_its_own_defaults(user, page):
    def look(field):
        expect(field("input id")).to_have_value("9007199254740993")

    got = start_with(user, page, DEFAULTS, look)
    assert got == {name: schema["default"] for name, schema in DEFAULTS.items()}


def test_the_start_form_gives_exactly_what_it_shows(user, page):
    def fill(field):
        field("input greeting").clear()
        field("null zip").check()
        field("input nickname").fill("007")
        field("input id").fill("9007199254740995")
        field("input shard").select_option("9007199254740993")
        field("input limit").fill("3")
        field("input urgent").select_option("null")

    assert start_with(user, page, DEFAULTS, fill) == {
        "greeting": "",
        "zip": None,
        "nickname": "007",
        "id": 9007199254740995,
        "shard": 9007199254740993,
        "limit": 3,
        "urgent": None,
    }


def test_a_cleared_number_is_refused_and_does_not_become_its_default(user, page):
    user.write("swarm.yaml", "inputs: { days: { default: 2 } }\nsteps: { s: { value: 1 } }")
    page.goto(user.ui())
    page.get_by_role("link", name="Start a run").click()
    page.get_by_label("days").clear()
    page.get_by_role("button", name="Start").click()
    expect(page.get_by_label("days")).to_be_focused()
    assert page.get_by_label("days").evaluate("field => field.validity.valueMissing")
    assert "No runs" in user.skep("runs", "list")
