"""One account, on several machines."""

import hashlib
import hmac
import json
import queue
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs

from hubkit import FAKE_KEY, SKEP, Machine, eventually, refusal


def test_a_login_waits_for_the_console_and_a_logout_ends_it(world):
    hub, laptop = world.hub("north"), world.add(Machine, "laptop")
    assert "only for this machine's loopback" in laptop.skep("login", "http://hub.example", code=2)
    login = laptop.start(SKEP, "login", hub.url, "--machine", "laptop", stderr=subprocess.PIPE)
    link = next(line for line in login.stderr if "#/machines" in line)
    hash_ = parse_qs(link.strip().partition("?")[2])["hash"][0]
    assert hub.call("machines") == {"machines": []}
    hub.call("credential_create", name="laptop", power="machine", hash=hash_)
    assert login.communicate()[0] == "This is the machine `laptop` of the account `north`.\n"
    assert "laptop (this)  online" in laptop.skep("machines")

    file = laptop.folder / "relay/hub.json"
    secret = json.loads(file.read_text())["credential"]
    assert file.stat().st_mode & 0o777 == 0o600
    assert all(
        secret.encode() not in it.read_bytes() for it in (hub.folder / "state/hub").iterdir()
    )
    laptop.skep("logout")
    assert hub.call("machines") == {"machines": []}
    assert refusal(hub.call, "machines", secret) == "revoked"
    assert "not linked" in laptop.skep("machines", code=2)


def test_send_ask_and_list_work_as_on_one_machine(account):
    _, laptop, build = account
    tester = build.agent("tester")
    tester.call("title", text="Runs the tests")
    eventually(lambda: "Runs the tests" in laptop.skep("list"))
    ask = laptop.start(SKEP, "ask", "--as", "dev", "build/tester", "Green?", "--require-reply")
    [question] = tester.read()
    assert question["require_reply"]
    sender = {"address": "me/laptop/dev", "auth": "account+bridge", "machine": "laptop"}
    assert sender.items() <= question["from"].items()
    tester.reply(question, "All 12 pass.")
    said = ask.communicate()[0]
    assert ask.returncode == 0
    assert 'from="me/build/tester"' in said and "All 12 pass." in said
    assert "on another machine" in laptop.skep("status", "--as", "dev", "last")

    tester.send("laptop/me", "Done.")
    assert "Done." in laptop.skep("inbox", "--wait", "30")
    laptop.skep("reply", "last", "Thanks.")
    assert tester.read()[0]["from"]["human"]
    assert "did you mean `build/tester`" in laptop.skep("send", "build/testr", "Hi", code=1)
    assert "not to both" in laptop.skep("send", "dev,build/tester", "Hi", code=1)


def test_an_asker_hears_when_a_required_reply_is_given_up_on_another_machine(account):
    _, laptop, build = account
    dev, tester = laptop.agent("dev"), build.agent("tester")
    laptop.await_address("me/build/tester")
    asked = dev.send("build/tester", "Green?", kind="request", require_reply=True)
    tester.read()
    tester.call("leave")
    [notice] = dev.read()
    assert (notice["kind"], notice["reply_to"]) == ("status", asked["id"])
    assert "its session ended" in notice["body"]["text"]


def test_mail_waits_for_a_machine_that_is_down_and_outlives_the_hub(account):
    hub, laptop, build = account
    dev, tester = laptop.agent("dev"), build.agent("tester")
    laptop.await_address("me/build/tester")
    build.skep("daemon", "stop")
    laptop.await_address("me/build/tester", "offline")
    bodies = [f"note {n}" for n in range(5)]
    assert all(dev.send("build/tester", it)["deliveries"][0]["queued"] for it in bodies)
    hub.kill()
    eventually(lambda: dev.call("cloud_status")["state"] == "connecting")
    assert refusal(dev.send, "build/tester", "Lost?") == "unavailable"
    hub.resume()
    tester.connect()
    assert tester.texts(5) == bodies
    eventually(lambda: not any(it["queued"] for it in hub.call("machines")["machines"]))


def test_private_data_attachments_and_credentials_stay_on_their_machine(account):
    _, laptop, build = account
    dev, tester = laptop.agent("dev", cwd=str(laptop.folder)), build.agent("tester")
    laptop.await_address("me/build/tester")
    assert refusal(dev.send, "build/tester", "Pay", data_class="private") == "data_class_refused"
    assert refusal(dev.send, "build/tester", f"Use {FAKE_KEY}") == "secret_refused"
    attachment = {"kind": "path", "path": laptop.write("notes", "")}
    sent = dev.send("build/tester", "See this", attachments=[attachment])
    assert sent["warnings"] == ["attachments stay on this machine"]
    [message] = tester.read()
    assert (message["body"]["text"], message["attachments"]) == ("See this", [])


def test_scopes_hold_across_machines_and_a_reply_passes_them(account):
    _, laptop, build = account
    dev = laptop.agent("dev")
    shy = build.agent("shy", **{"in": ["ep:boss"], "out": ["machine:laptop"]})
    boss = laptop.agent("boss")
    eventually(lambda: "me/build/shy" in [it["address"] for it in boss.call("list")["endpoints"]])
    build.await_address("me/laptop/boss")
    assert refusal(dev.send, "build/shy", "Hello") == "not_found"
    boss.send("build/shy", "From the boss")
    shy.send("laptop/dev", "A question", kind="request")
    dev.reply(dev.read()[0], "An answer")
    assert shy.texts(2) == ["From the boss", "An answer"]
    assert refusal(dev.call, "peek", endpoint="build/shy") == "not_found"


def test_a_machine_mirrors_only_what_its_login_names(account):
    _, laptop, build = account
    login = json.loads((build.folder / "relay/hub.json").read_text())
    build.write("relay/hub.json", login | {"mirror": ["handle:pub*"], "redact": True})
    build.skep("daemon", "stop")
    hidden, public = build.agent("hidden"), build.agent("public", cwd="/srv/secret")
    assert laptop.await_address("me/build/public")["cwd"] is None
    assert "me/build/hidden" not in laptop.addresses()
    assert refusal(hidden.send, "laptop/me", "Hello") == "policy_refused"
    public.call("rename", handle="pub2")
    laptop.await_address("me/build/pub2")
    assert "me/build/public" not in laptop.addresses()


def test_a_revoked_machine_is_cut_off_and_gets_its_mail_when_it_logs_in_again(account):
    hub, laptop, build = account
    dev, tester = laptop.agent("dev"), build.agent("tester")
    laptop.await_address("me/build/tester")
    [login] = (it for it in hub.call("credentials")["credentials"] if it["name"] == "build")
    hub.call("credential_revoke", id=login["id"])
    eventually(lambda: tester.call("cloud_status")["state"] == "stopped")
    assert "skep login" in build.skep("send", "laptop/dev", "Hello", code=1)
    dev.send("build/tester", "While you were out")
    build.link(hub, "build")
    assert tester.texts(1) == ["While you were out"]


def test_a_runner_starts_a_worker_under_its_spawner_and_its_result_comes_back(account):
    _, laptop, build = account
    there = ["env", "-i", "-C", str(build.folder), *(f"{k}={v}" for k, v in build.env.items())]
    laptop.write("config/skep/runners.json", {"build": [*there, SKEP, "runner"], "bad": ["false"]})
    spawn = ("spawn", "--as", "dev", "--name", "job", "--via")
    assert "did you mean `build`" in laptop.skep(*spawn, "biuld", "--", "true", code=2)
    assert "the runner `bad` failed" in laptop.skep(*spawn, "bad", "--", "true", code=1)
    script = 'skep inbox --wait 60 | grep -c "Go on"; echo "$0 in $PWD"; exit 3'
    assert "Started build/job" in laptop.skep(*spawn, "build", "--", "sh", "-c", script, "$(x); 'y")
    assert laptop.addresses()["me/build/job"]["parent"] == "me/dev"
    laptop.skep("send", "--as", "dev", "build/job", "Go on")
    [result] = laptop.agent("dev", harness="cli").read()
    assert result["from"]["rel"] == "child"
    assert result["body"]["text"].startswith(
        f"worker me/build/job finished (exit 3)\n\n1\n$(x); 'y in {build.folder}"
    )


def test_the_hub_wakes_a_machine_by_a_signed_webhook_without_the_body(account):
    _, laptop, build = account
    calls, secret = queue.Queue(), "sixteen characters or more"

    class Waker(BaseHTTPRequestHandler):
        def do_POST(self):
            calls.put((self.headers, self.rfile.read(int(self.headers["content-length"]))))
            self.send_response(204)
            self.end_headers()

    server = HTTPServer(("127.0.0.1", 0), Waker)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    build.write("config/skep/wakers.json", {"vm": ["true"]})
    build.skep("daemon", "stop")
    build.skep("machines", "wake", f"http://127.0.0.1:{server.server_port}/wake", given=secret)
    assert build.agent("sleeper").call("hibernate", wake="vm")["mirrored"]
    build.skep("daemon", "stop")
    eventually(lambda: "offline" in laptop.skep("machines"))
    assert "hibernated" in laptop.skep("send", "build/sleeper", "The words themselves")

    headers, body = calls.get(timeout=30)
    signed = f"{headers['x-scp-timestamp']}.".encode() + body
    assert (
        headers["x-scp-signature"]
        == f"sha256={hmac.new(secret.encode(), signed, hashlib.sha256).hexdigest()}"
    )
    expected = {"machine": "build", "endpoints": ["me/build/sleeper"], "same_account": True}
    assert expected.items() <= json.loads(body).items()
    assert b"words" not in body
    server.shutdown()
