"""A browser, for the tests of the dashboard and of the hub's console."""

import os
import shutil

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


@pytest.fixture
def page(browser):
    """Fails the test if a script throws, or the content security policy has to step in."""
    with browser.new_context() as context:
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda it: "Security Policy" in it.text and faults.append(it.text))
        yield page
        assert faults == []
