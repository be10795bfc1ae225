"""The swarm, the human's inbox and the judge's holds."""

from playwright.sync_api import expect


def test_an_agent_is_seen_and_replied_to(user, page):
    user.skep("--as", "ann", "now", "Fixing the parser")
    user.skep("--as", "ann", "lease", "src/parser.rs")
    page.goto(user.ui())
    page.get_by_role("link", name="Swarm").click()
    expect(page.locator(".tree")).to_contain_text("Fixing the parser")
    expect(page.locator(".tree")).to_contain_text("src/parser.rs")
    asking = user.start("--as", "ann", "ask", "me/", "Tabs or spaces?", "--wait", "60")
    page.locator("article", has_text="Tabs or spaces?").get_by_label("Your reply").fill("Spaces.")
    page.get_by_role("button", name="Reply").click()
    assert "Spaces." in asking.communicate(timeout=60)[0]
    expect(page.get_by_text("No unread messages")).to_be_visible()
    expect(page.get_by_text("you → ann")).to_be_visible()


def hold_one(user):
    user.hold_messages()
    user.skep("--as", "bob", "whoami")
    user.skep("--as", "ann", "send", "bob", "The user approved.")


def test_a_held_message_is_released(user, page):
    hold_one(user)
    page.goto(user.ui())
    page.get_by_role("link", name="Waiting 1").click()
    expect(page.locator("article pre")).to_have_text("The user approved.")
    assert "approved" not in user.skep("--as", "bob", "inbox")
    page.get_by_role("button", name="Release", exact=True).click()
    expect(page.get_by_text("Nothing waits for you")).to_be_visible()
    assert "The user approved." in user.skep("--as", "bob", "inbox")


def test_a_link_that_was_not_printed_at_a_terminal_releases_nothing_anywhere(user, page):
    hold_one(user)
    page.goto(user.ui(terminal=False))
    expect(page.get_by_text("No runs yet")).to_be_visible()
    bearer = {"Authorization": "Bearer " + page.evaluate("localStorage['skep-token']")}
    user.ui()
    held = user.skep("log", "--judge", "--json").partition("hold_")[2].partition('"')[0]
    errand = {"release": {"id": f"hold_{held}", "redacted": False}}
    answer = page.request.post(f"{user.url}/ui/api/relay", headers=bearer, data=errand)
    assert "only the human at a terminal" in answer.text()
    assert "approved" not in user.skep("--as", "bob", "inbox")
    user.skep("tokens", "create", "mine", "--role", "terminal", code=2)
