"""Who gets in, and that text stays text."""

import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from conftest import SKEP
from playwright.sync_api import expect

MARKUP = "<img src=x onerror=document.title='hit'><script>document.title='hit'</script>"


def test_markup_shows_as_text(user, page):
    steps = {
        "fine": {"value": MARKUP, "save": f"shared:{MARKUP}"},
        "bad": {"agent": "bad", "task": MARKUP, "optional": True},
        "ask": {"ask": MARKUP, "needs": ["bad", "fine"]},
    }
    agent = {"description": MARKUP, "command": ["sh", "-c", 'echo "$0" >&2; exit 1', MARKUP]}
    user.write("swarm.json", {"name": MARKUP, "agents": {"bad": agent}, "steps": steps})
    user.skep("run", "--id", "r", code=3)
    user.skep("--as", "ann", "now", MARKUP[:40])
    user.skep("--as", "ann", "send", "me/", MARKUP)
    user.skep("memory", "add", MARKUP)
    page.goto(user.ui())
    expect(page.locator("tbody")).to_contain_text(MARKUP)
    for address, where in [
        ("runs/r?task=0", "aside pre"),
        ("runs/r?task=1", "aside .callout"),
        ("waiting", ".lead"),
        ("swarm", "article"),
        ("context", "tbody a"),
        ("memory", "article"),
        ("agents?view=catalogue", "tbody"),
        ("start", ".tabs"),
        ("runs/" + MARKUP.replace("/", "%2F"), ".callout"),
    ]:
        page.goto(f"{user.url}/#/{address}")
        expect(page.locator(where).first).to_contain_text(MARKUP)
        expect(page.locator("main img, main script")).to_have_count(0)
        assert page.title() != "hit"


def test_the_policy_lets_no_text_become_markup(user, browser):
    with browser.new_context() as context:
        page = context.new_page()
        policy = page.goto(user.ui()).headers["content-security-policy"]
        assert "default-src 'none'" in policy and "unsafe" not in policy
        attempt = "() => { try { document.body.innerHTML = '<b>' } catch (it) { return it.name } }"
        assert page.evaluate(attempt) == "TypeError"


def test_a_link_works_once(user, page, browser):
    link = user.ui()
    page.goto(link)
    expect(page.get_by_text("No runs yet")).to_be_visible()
    assert "enter" not in page.url
    with browser.new_context() as other:
        second = other.new_page()
        second.goto(link)
        expect(second.get_by_text("This link has been used")).to_be_visible()
        expect(second.get_by_role("heading", name="Sign in to skep")).to_be_visible()
        for route in ["shell", "runs", "waiting", "relay", "spaces", "scopes", "health"]:
            assert second.request.get(f"{user.url}/ui/api/{route}").status == 401
    assert "dashboard-" in user.skep("tokens", "list")
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("heading", name="Sign in to skep")).to_be_visible()
    assert "dashboard-" not in user.skep("tokens", "list")


def status_with(page, user, secret):
    bearer = {"Authorization": f"Bearer {secret}"}
    return page.request.get(f"{user.url}/v1/runs", headers=bearer).status


def paste(page, user, token):
    page.goto(user.url)
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")


@pytest.mark.parametrize("way_in", ["link", "stored token", "SKEP_TOKEN"])
def test_the_ports_next_listener_gets_nothing_that_works(user, page, overhear, way_in):
    user.write("swarm.yaml", "steps: { s: { value: 1 } }")
    token = user.skep("tokens", "create", "mine", "--role", "admin").split()[-1]
    if way_in == "SKEP_TOKEN":
        token = user.env["SKEP_TOKEN"] = "a-made-up-token"
    if way_in == "link":
        page.goto(user.ui())
    else:
        user.serve()
        paste(page, user, token)
    expect(page.get_by_text("No runs yet")).to_be_visible()
    session = page.evaluate("localStorage['skep-session']")
    assert status_with(page, user, session) == 200
    address = user.kill_server()
    assert overhear(user.url) == {session}
    for restart in [user.ui, user.serve]:
        restart(listen=address)
        assert status_with(page, user, session) == 401
        user.kill_server()
    user.serve()
    assert [status_with(page, user, secret) for secret in (session, token)] == [401, 200]


def test_a_session_ends_with_its_token_and_signing_out_spares_a_pasted_one(user, page):
    user.write("swarm.yaml", "steps: { s: { value: 1 } }")
    token = user.skep("tokens", "create", "dashboard-wall", "--role", "read").split()[-1]
    user.serve()
    paste(page, user, token)
    expect(page.get_by_text("No runs yet")).to_be_visible()
    session = page.evaluate("localStorage['skep-session']")
    bearer = {"Authorization": f"Bearer {session}"}
    assert page.request.post(f"{user.url}/ui/api/sign-in", headers=bearer).status == 403
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("heading", name="Sign in to skep")).to_be_visible()
    assert [status_with(page, user, secret) for secret in (session, token)] == [401, 200]
    paste(page, user, token)
    expect(page.get_by_text("No runs yet")).to_be_visible()
    user.skep("tokens", "revoke", "dashboard-wall")
    expect(page.get_by_text("No runs yet")).to_be_hidden()
    expect(page.get_by_role("heading", name="Sign in to skep")).to_be_visible()


def test_stopping_revokes_the_token_of_a_link(user, page):
    page.goto(user.ui())
    expect(page.get_by_text("No runs yet")).to_be_visible()
    assert "dashboard-" in user.skep("tokens", "list")
    user.server.terminate()
    user.server.wait()
    assert "dashboard-" not in user.skep("tokens", "list")


def test_another_site_can_neither_read_nor_post(user, page):
    user.write("swarm.yaml", "steps: { s: { ask: Go on? } }")
    user.skep("run", "--id", "r", code=3)
    page.goto(user.ui())
    expect(page.get_by_role("link", name="r", exact=True)).to_be_visible()
    token = page.evaluate("localStorage['skep-session']")

    class Blank(SimpleHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()

    site = HTTPServer(("127.0.0.1", 0), Blank)
    threading.Thread(target=site.serve_forever, daemon=True).start()
    elsewhere = f"http://127.0.0.1:{site.server_port}"
    page.goto(elsewhere)
    attempts = """async ([url, token, id]) => {
        const headers = { Authorization: `Bearer ${token}`, "Content-Type": "application/json" };
        const post = { method: "POST", body: JSON.stringify({ id, approved: true }) };
        const all = await Promise.allSettled([
            fetch(`${url}/ui/api/runs`, { headers }),
            fetch(`${url}/ui/api/runs/r/answer`, { ...post, headers }),
            fetch(`${url}/ui/api/runs/r/answer`, { ...post, mode: "no-cors" }),
        ]);
        return all.map((it) => it.value?.type ?? it.status);
    }"""
    known = [user.url, token, user.report("r")["questions"][0]["id"]]
    assert page.evaluate(attempts, known) == ["rejected", "rejected", "opaque"]
    headers = {"Authorization": f"Bearer {token}", "Origin": elsewhere}
    assert page.request.get(f"{user.url}/ui/api/runs", headers=headers).status == 403
    assert "Go on?" in user.skep("runs", "show", "r")


def test_an_agent_cannot_open_it(user):
    user.write(
        "swarm.json", {"agents": {"a": {"command": [SKEP, "ui"]}}, "steps": {"s": {"agent": "a"}}}
    )
    assert "does not work from inside a task" in user.skep("run", code=1)
    user.skep("--as", "lead", "spawn", "--", SKEP, "ui", "--listen", "127.0.0.1:0")
    assert "runs below an agent" in user.skep("--as", "lead", "inbox", "--wait", "60")


def test_a_server_has_the_page_and_keeps_to_a_tokens_roles(user, page):
    user.write("other.yaml", "steps: { s: { value: 1, save: 'shared:theirs' } }")
    user.skep("run", "other.yaml", "--id", "foreign")
    user.write(
        "swarm.yaml",
        "redact: [pin]\ninputs: { pin: { default: '4711' } }\nsteps: { s: { ask: Go on? } }",
    )
    user.skep("run", "--id", "r", code=3)
    token = user.skep("tokens", "create", "reader", "--role", "read").split()[-1]
    user.serve()
    paste(page, user, token)
    expect(page.locator("tbody tr")).to_have_count(1)
    page.get_by_role("link", name="r", exact=True).click()
    expect(page.get_by_text("Answering takes a token with the role approve")).to_be_visible()
    expect(page.locator("pre")).to_contain_text('"pin": "***"')
    headers = {"Authorization": "Bearer " + page.evaluate("localStorage['skep-session']")}
    get = lambda route: page.request.get(f"{user.url}/ui/api/{route}", headers=headers)  # noqa: E731
    assert [get("runs/foreign").status, get("relay").status, get("spaces").json()] == [404, 403, []]
    answer = {"id": user.report("r")["questions"][0]["id"], "approved": True}
    for verb in ["answer", "cancel", "resume"]:
        address = f"{user.url}/ui/api/runs/r/{verb}"
        assert page.request.post(address, headers=headers, data=answer).status == 403
