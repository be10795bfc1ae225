"""Hubs behind nginx, which has the TLS and is set up as docs/hub.md says."""

import re

from hubkit import REPOSITORY, Hub, Machine, eventually, free_address, make_authority
from playwright.sync_api import expect

LOCATION = re.search(r"```nginx\n(.*?)```", (REPOSITORY / "docs/hub.md").read_text(), re.S)[1]


def hub_behind_nginx(world, account, authority):
    hub, front, back = world.add(Hub, account, (), authority), free_address(), free_address()
    hub.certify("127.0.0.1")
    config = f"""
        daemon off; master_process off; pid pid; events {{}}
        http {{ access_log off; server {{
            listen {front} ssl; ssl_certificate cert; ssl_certificate_key key;
            {LOCATION.replace("127.0.0.1:7539", back)}
        }} }}"""
    hub.start("/usr/sbin/nginx", "-e", "stderr", "-p", ".", "-c", hub.write("nginx.conf", config))
    eventually((hub.folder / "pid").exists)
    hub.serve(account, "--url", f"https://{front}", listen=back)
    hub.url = f"https://{front}"
    return hub


def test_contacts_talk_and_the_console_works_through_a_proxy(world, browser):
    authority = make_authority(world.folder)
    north, south = (hub_behind_nginx(world, it, authority) for it in ("north", "south"))
    laptop = world.add(Machine, "laptop", (), authority).link(north, "laptop")
    desk = world.add(Machine, "desk", (), authority).link(south, "desk")
    north.befriend(south)
    coder, reviewer = laptop.agent("coder"), desk.agent("reviewer")
    eventually(lambda: "south/desk/reviewer" in laptop.skep("list", "--contacts"))
    coder.send("south/desk/reviewer", "Which branch?")
    reviewer.reply(reviewer.read()[0], "parser-fix")
    assert coder.texts(1) == ["parser-fix"]

    with browser.new_context(ignore_https_errors=True) as context:
        page = context.new_page()
        page.goto(north.skep("hub", "console").strip())
        expect(page.get_by_role("main")).to_contain_text("laptop")
        assert page.url.startswith(north.url)
