"""Following runs, answering them and moving them on."""

import json
import re

from playwright.sync_api import expect

WAIT = "[sh, -c, 'touch began; while [ ! -e go ]; do sleep 0.05; done; cat']"
SWARM = f"""
inputs:
  city: {{ type: string }}
  days: {{ type: integer, default: 2 }}
  pace: {{ enum: [slow, fast], default: slow }}
agents: {{ echo: {{ command: [cat] }}, slow: {{ command: {WAIT} }} }}
steps:
  first: {{ agent: echo, args: "${{{{ inputs }}}}", save: plan }}
  aside: {{ agent: echo }}
  second: {{ agent: slow, args: {{ from: "${{{{ context.plan.city }}}}" }} }}
  each: {{ agent: echo, for_each: [1, 2, 3], args: {{ it: "${{{{ steps.second }}}}" }} }}
"""


def node(page, name):
    return page.locator(".node", has=page.get_by_text(name, exact=True))


def expect_status(page, status):
    expect(page.locator("header.top .badge")).to_contain_text(status)


def test_a_run_is_started_from_a_form_and_followed_live(user, page):
    user.write("swarm.yaml", SWARM)
    page.goto(user.ui())
    expect(page.get_by_text("No runs yet")).to_be_visible()
    page.get_by_role("link", name="Start a run").click()
    page.get_by_label("city").fill("02134")
    page.get_by_label("pace").select_option(label="fast")
    page.get_by_role("button", name="Start").click()
    expect(node(page, "second")).to_have_class(re.compile("running"))
    expect(node(page, "each")).to_have_class(re.compile("pending"))
    user.write("go", "")
    expect_status(page, "succeeded")
    expect(node(page, "each")).to_contain_text("3 of 3")

    node(page, "second").click()
    expect(page.get_by_role("complementary")).to_contain_text("context.plan@1from first")
    page.get_by_role("complementary").get_by_role("link", name="first").click()
    page.reload()
    args = page.locator("aside section", has_text="Arguments").locator("pre")
    assert json.loads(args.inner_text()) == {"city": "02134", "days": 2, "pace": "fast"}
    page.get_by_role("link", name="Timeline").click()
    expect(page.locator(".critical")).to_have_text(
        [re.compile(it) for it in ("first", "second", "each")]
    )
    expect(page.get_by_text("Its longest step is second")).to_be_visible()


def test_a_draft_is_rejected_with_a_note_and_then_approved(user, page):
    user.write(
        "swarm.yaml",
        """
agents: { mail: { command: [cat], approval: Send it? } }
steps:
  review: { ask: Is the draft good? }
  send: { agent: mail, args: { wish: "${{ steps.review.note }}" } }
""",
    )
    user.skep("run", "--id", "r", code=3)
    page.goto(user.ui())
    page.get_by_role("link", name="Waiting 1").click()
    page.get_by_label("A note to send back").fill("shorter")
    with page.expect_response("**/ui/api/waiting"):
        pass
    page.get_by_role("button", name="Reject").click()
    expect(page.locator("article", has_text="Send it?")).to_contain_text('"wish": "shorter"')
    page.get_by_role("button", name="Approve").focus()
    page.keyboard.press("Enter")
    expect(page.get_by_text("Nothing waits for you")).to_be_visible()
    page.goto(f"{user.url}/#/runs/r")
    expect_status(page, "succeeded")
    result = json.loads(user.skep("runs", "show", "r", "--json"))["result"]
    assert result["review"] == {"approved": False, "note": "shorter"}


def test_a_runs_page_is_loaded_only_when_another_process_changes_the_run(user, page):
    user.write("swarm.yaml", SWARM)
    user.start("run", "--id", "r", "--input", "city=Oslo")
    page.goto(user.ui())
    page.get_by_role("link", name="r", exact=True).click()
    expect(node(page, "second")).to_have_class(re.compile("running"))
    expect(node(page, "aside")).to_have_class(re.compile("succeeded"))
    page.wait_for_timeout(1000)
    asked, took = [], node(page, "second").inner_text()
    page.on("request", lambda request: asked.append(request.url))
    page.wait_for_timeout(2500)
    assert [url for url in asked if "/runs/" in url] == []
    assert node(page, "second").inner_text() != took
    user.write("go", "")
    expect(page.locator("header.top .badge")).to_contain_text("succeeded", timeout=5000)


def test_a_run_is_resumed_cancelled_and_forked(user, page):
    user.write("swarm.yaml", SWARM)
    runner = user.start("run", "--id", "r", "--input", "city=Oslo")
    page.goto(user.ui())
    page.get_by_role("link", name="r", exact=True).click()
    expect(node(page, "second")).to_have_class(re.compile("running"))
    runner.kill()
    expect_status(page, "interrupted")
    page.get_by_role("button", name="Resume").click()
    expect(node(page, "second")).to_contain_text("2 tries")
    page.get_by_text("Cancel", exact=True).click()
    page.get_by_role("button", name="Cancel this run").click()
    expect_status(page, "cancelled")
    user.write("go", "")
    page.get_by_text("Fork", exact=True).click()
    page.get_by_role("checkbox", name="second").check()
    page.get_by_role("button", name="Start the fork").click()
    expect_status(page, "succeeded")
    expect(page.locator(".facts").first).to_contain_text("Fork ofr")


def test_what_was_typed_outlives_a_restart_of_the_server(user, page):
    user.write("swarm.yaml", "steps: { s: { ask: Go on? } }")
    user.skep("run", "--id", "r", code=3)
    page.goto(user.ui())
    page.get_by_role("link", name="r", exact=True).click()
    page.get_by_label("A note to send back").fill("half typed")
    address = user.kill_server()
    expect(page.get_by_role("alert")).to_contain_text("connection to skep is lost")
    link = user.ui(listen=address)
    expect(page.get_by_role("heading", name="Sign in to skep")).to_be_visible()
    with page.context.new_page() as tab:
        tab.goto(link)
        expect(tab.get_by_role("heading", name="Runs")).to_be_visible()
    expect(page.get_by_label("A note to send back")).to_be_visible()
    expect(page.get_by_label("A note to send back")).to_have_value("half typed")
    page.get_by_role("button", name="Approve").click()
    expect_status(page, "succeeded")


def test_a_fan_out_folds_and_runs_are_searched_in_pages(user, page):
    user.write(
        "swarm.yaml",
        """
inputs: { n: { default: 1 } }
steps:
  wide: { for_each: "${{ [0] * inputs.n }}", value: "${{ [1][index // 1999] }}", optional: true }
""",
    )
    user.write("rows.csv", "n\n" + "".join(f"{n}\n" for n in range(1, 61)))
    user.skep("run", "--each", "rows.csv")
    user.skep("run", "--id", "big_one", "--input", "n=2000")
    page.goto(user.ui())
    expect(page.locator("tbody tr")).to_have_count(50)
    page.get_by_role("link", name="Older").click()
    expect(page.locator("tbody tr")).to_have_count(11)
    page.keyboard.press("/")
    page.keyboard.type("G_O")
    page.get_by_role("link", name="big_one").click()
    expect(node(page, "wide")).to_contain_text("1,999 of 2,000, 1 failed")
    node(page, "wide").click()
    expect(page.locator("aside li")).to_have_count(50)
    page.get_by_role("link", name="Failed", exact=True).click()
    expect(page.locator("aside li")).to_have_text([re.compile(r"wide\[1999\]")])


def test_keys_memory_and_agents_are_browsed(user, page):
    user.write(
        "swarm.yaml",
        """
agents: { flaky: { description: Often fails., command: ["false"] } }
steps: { s: { agent: flaky, retry: 1, optional: true }, t: { value: 1, save: "shared:stock/nuts" } }
""",
    )
    user.skep("run")
    user.skep("context", "put", "shared:stock/nuts", "2")
    user.skep("memory", "add", "Trains beat flights.")
    user.skep("memory", "add", "Nuts come in boxes.")
    page.goto(user.ui())
    page.get_by_role("link", name="Context").click()
    page.get_by_role("link", name="stock/nuts").click()
    expect(page.locator("aside li")).to_have_text(
        [re.compile("Version 2"), re.compile(r"Version 1.*set by \S*t")]
    )
    page.get_by_role("link", name="Memory").click()
    expect(page.locator("article")).to_have_count(2)
    page.get_by_label("Search this memory").fill("train")
    expect(page.locator("article")).to_have_text([re.compile("Trains beat flights")])
    page.get_by_role("link", name="Agents").click()
    expect(page.locator("tbody td").nth(1)).to_contain_text("failing")
    expect(page.locator("tbody td").nth(4)).to_have_text("2")
    page.get_by_role("link", name="Catalogue").click()
    expect(page.get_by_text("Often fails.")).to_be_visible()


def test_an_answer_goes_only_to_the_question_that_was_shown(user, page):
    user.write("swarm.yaml", "steps: { a: { ask: First? }, b: { ask: Second? } }")
    user.skep("run", "--id", "r", code=3)
    page.goto(user.ui())
    page.get_by_role("link", name="Waiting 2").click()
    with page.expect_request("**/answer") as sent:
        page.get_by_role("button", name="Approve").first.click()
    expect(page.locator("article")).to_have_text([re.compile("Second?")])
    first = sent.value
    again = page.request.post(first.url, headers=first.headers, data=first.post_data)
    assert (again.status, again.json()["message"]) == (409, "that question is no longer open")

    user.kill_server()
    user.skep("approve", "r", "b")
    page.goto(user.ui())
    page.get_by_role("link", name="r", exact=True).click()
    page.get_by_role("button", name="Resume").click()
    expect_status(page, "succeeded")
