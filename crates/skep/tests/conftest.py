"""A browser, for the tests of the dashboard and of the hub's console."""

import os
import queue
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect, sync_playwright

QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update"]

expect.set_options(timeout=30_000)


@pytest.fixture(scope="session")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=QUIET, chromium_sandbox=os.geteuid() != 0
        )


class NextListener(BaseHTTPRequestHandler):
    """Another program, which notes the bearer tokens that it is sent."""

    def do_GET(self):
        if bearer := self.headers["Authorization"]:
            self.server.heard.put(bearer.removeprefix("Bearer "))
        self.send_error(404)

    do_POST = do_GET


@pytest.fixture
def overhear(page):
    """Takes a port that skep has left, and gives all that the open page sends it or has stored."""

    def overhear(url):
        with ThreadingHTTPServer(("127.0.0.1", int(url.rpartition(":")[2])), NextListener) as other:
            other.heard = queue.Queue()
            threading.Thread(target=other.serve_forever, daemon=True).start()
            sent = other.heard.get(timeout=60)
            page.reload()
            stored = page.evaluate("Object.values({ ...localStorage, ...sessionStorage })")
            other.shutdown()
        return {sent, *stored}

    return overhear


@pytest.fixture
def page(browser):
    """Fails the test if a script throws, or the content security policy has to step in."""
    with browser.new_context() as context:
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda it: "Security Policy" in it.text and faults.append(it.text))
        yield page
        assert faults == []
