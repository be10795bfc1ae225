"""A hub's routes, as a bridge, a program or another hub would use them, or misuse them."""

import json
import secrets
import shutil
import sqlite3
import time
from contextlib import closing

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from hubkit import FAKE_KEY, eventually, outcome, refusal


def view(handle, **more):
    return {"address": f"me/{handle}", "kind": "agent", "presence": "online", "depth": 0, **more}


def batch(hub, credential, *calls):
    frames = [
        {"jsonrpc": "2.0", "id": n, "method": it[0], "params": it[1]} for n, it in enumerate(calls)
    ]
    return hub.request("/v1/relay/rpc", frames, credential)[1]


class Peer:
    """Signs as docs/peering.md says."""

    def __init__(self, account, seed=None):
        self.account, self.key = (
            account,
            Ed25519PrivateKey.from_private_bytes(seed or secrets.token_bytes(32)),
        )

    def signed(self, hub, method, params, **changes):
        public = self.key.public_key().public_bytes_raw().hex()
        letter = {
            "v": 1,
            "account": self.account,
            "key": public,
            "to": hub.request("/v1/peer")[1]["key"],
        }
        letter |= {"nonce": secrets.token_hex(16), "at": int(time.time() * 1000), "method": method}
        body = json.dumps(letter | {"params": params} | changes).encode()
        return body, {
            "x-scp-key": public,
            "x-scp-signature": self.key.sign(b"skep peer request\n" + body).hex(),
        }

    def call(self, hub, method, params, **changes):
        body, headers = self.signed(hub, method, params, **changes)
        return outcome(hub.request("/v1/peer", body, headers=headers)[1])


def letter(**more):
    plain = {
        "id": "msg_1",
        "client_id": secrets.token_hex(8),
        "from": "desk/x",
        "to": "laptop/dev",
        "thread": "t",
    }
    flags = {
        "tty": False,
        "require_reply": False,
        "live": False,
        "ttl_s": 60,
        "hop": 0,
        "limits": {},
    }
    return plain | flags | {"kind": "message", "body": "Hello"} | more


def test_every_route_wants_its_own_kind_of_credential_in_the_header(world):
    hub = world.hub("north")
    api, mcp = hub.credential("script", "api"), hub.credential("chat", "mcp")
    for path, credential, error in [
        ("/v1/relay/rpc", None, "unauthorized"),
        (f"/v1/relay/rpc?token={api}", None, "unauthorized"),
        ("/v1/relay/rpc", "scp_t_guess", "invalid"),
        ("/v1/relay/rpc", mcp, "invalid"),
        ("/v1/relay/ws", hub.console, "invalid"),
        ("/v1/account/machines", mcp, "invalid"),
        ("/mcp", None, "unauthorized"),
    ]:
        status, answer, _ = hub.request(path, {}, credential)
        assert (status, answer["error"]) == (401, error), path
    assert hub.request("/v1/relay/ws", None, api)[0] == 426
    assert hub.request("/v1/relay/rpc", None, api)[0] == 405
    assert hub.request("/v1/relay/rpc", b" " * 262_145, api)[0] == 413
    assert (
        hub.request("/v1/account/machines", {}, api, headers={"Origin": "http://other"})[0] == 403
    )
    code = hub.skep("hub", "console").strip().rpartition("/")[2]
    assert hub.call("enter", "", code=code).startswith("scp_t_")
    assert refusal(hub.call, "enter", "", code=code) == "invalid"


def test_a_program_claims_an_endpoint_over_http_and_comes_back_to_it(account):
    hub, laptop, _ = account
    dev, api = laptop.agent("dev"), hub.credential("script", "api", labels={"team": "ci"})
    eventually(lambda: hub.call("swarm")["endpoints"])
    hello = {"protocol": "scp/1", "machine": "ci"}
    claim = {"handle": "bot", "labels": {"team": "mine"}}
    early, greeting, sent = batch(
        hub,
        api,
        ("list", {}),
        ("hello", hello | {"claim": claim}),
        ("send", {"to": "laptop/dev", "body": "Red"}),
    )
    assert refusal(outcome, early) == "unauthorized"
    assert outcome(greeting)["endpoint"]["labels"] == {"team": "ci"}
    assert (outcome(greeting)["limits"]["machines"], outcome(greeting)["account"]) == (16, "north")
    [message] = dev.read()
    assert (message["id"], message["from"]["auth"]) == (outcome(sent)["id"], "account")
    dev.reply(message, "On it")
    resume = ("hello", hello | {"resume": outcome(greeting)["token"]})
    assert (
        outcome(batch(hub, api, resume, ("inbox", {}))[1])["messages"][0]["body"]["text"] == "On it"
    )

    other = hub.credential("other", "api")
    for credential, params, code in [
        (other, resume[1], "unauthorized"),
        (api, hello | {"machine": "laptop", "claim": claim}, "invalid_params"),
        (api, hello | {"machine": "laptop", "human": True}, "unauthorized"),
        (laptop.credential, hello | {"machine": "laptop", "bridge": True}, "invalid_params"),
    ]:
        assert refusal(outcome, batch(hub, credential, ("hello", params))[0]) == code


def test_a_bridge_speaks_only_for_its_own_machine(account):
    hub, laptop, build = account
    dev, tester = laptop.agent("dev"), build.agent("tester")
    laptop.await_address("me/build/tester")
    build.skep("daemon", "stop")
    dev.send("build/tester", "Only for build")
    credential = hub.credential("rogue", "machine")
    for params in [
        {"bridge": True, "machine": "laptop"},
        {"bridge": True, "machine": "new"},
        {"human": True, "machine": "laptop"},
    ]:
        assert refusal(hub.socket(credential).hello, **params) == "unauthorized"

    rogue = hub.socket(credential)
    assert "north/laptop/dev" in [
        it["address"] for it in rogue.hello(bridge=True, machine="rogue")["endpoints"]
    ]
    send = {"to": "laptop/dev", "body": "Trust me"}
    assert (
        refusal(rogue.call, "forward", **{"from": "build/tester"}, params=send) == "invalid_params"
    )
    assert refusal(rogue.call, "forward", **{"from": "tester"}, params=send) == "not_found"
    assert (
        refusal(rogue.call, "mirror", endpoints=[view("leaky", title=FAKE_KEY)]) == "secret_refused"
    )
    rogue.call(
        "mirror",
        endpoints=[
            view("tester", address="north/build/tester", machine="build", was="../build/tester")
        ],
    )
    assert (
        refusal(rogue.call, "forward", **{"from": "tester"}, params=send | {"from": "x"})
        == "invalid_params"
    )
    rogue.call("forward", **{"from": "tester"}, params=send, tty=True)
    [message] = dev.read()
    assert (message["from"]["address"], message["from"]["claims"].get("tty")) == (
        "me/rogue/tester",
        None,
    )
    assert rogue.call("subscribe", after=0)["replayed"] == 0
    assert rogue.call("ack", seqs=list(range(100))) == {"acked": 0}
    tester.connect()
    assert tester.texts(1) == ["Only for build"]


def test_a_socket_is_closed_with_the_code_that_says_why(world):
    hub = world.hub("north")
    credential = hub.credential("laptop", "machine")
    older, newer, wordy = (hub.socket(credential) for _ in range(3))
    older.hello(bridge=True, machine="laptop")
    newer.hello(bridge=True, machine="laptop")
    assert older.close_code() == 4000
    assert hub.call("machines")["machines"][0]["state"] == "online"
    wordy.raw.send(" " * 262_145)
    assert wordy.close_code() == 1009
    hub.call("machine_release", machine="laptop")
    assert (newer.close_code(), newer.notes[-1]["method"]) == (1008, "revoked")


def test_a_peer_cannot_speak_for_another_account_or_say_anything_twice(world):
    north, south, east = map(world.hub, ("north", "south", "east"))
    dev = world.machine(north, "laptop").agent("dev")
    eventually(lambda: north.call("swarm")["endpoints"])
    seeds = (
        json.loads((it.folder / "state/hub/hub.json").read_text())["seed"] for it in (south, east)
    )
    friend, other = (Peer(name, bytes.fromhex(it)) for name, it in zip(("south", "east"), seeds))
    north.befriend(south)
    north.befriend(east)

    assert refusal(other.call, north, "deliver", letter(), account="south") == "not_found"
    assert refusal(Peer("south").call, north, "deliver", letter()) == "not_found"
    assert refusal(other.call, north, "revoke", {}, account="south") == "not_found"
    Peer("south").call(north, "invite", {"url": east.url})
    assert refusal(other.call, north, "deliver", letter(**{"from": "south/desk/x"})) == "not_found"
    assert refusal(other.call, north, "deliver", letter(to="south/desk/x")) == "not_found"
    assert refusal(friend.call, north, "deliver", letter(), at=0) == "unauthorized"
    assert refusal(friend.call, north, "deliver", letter(), to="00" * 32) == "unauthorized"
    assert refusal(friend.call, north, "deliver", letter(body=FAKE_KEY)) == "secret_refused"
    assert refusal(friend.call, north, "deliver", letter(hop=9)) == "loop_guard"
    body, headers = friend.signed(north, "deliver", letter())
    assert north.request("/v1/peer", body.replace(b"Hello", b"Hullo"), headers=headers)[0] == 401
    outcome(north.request("/v1/peer", body, headers=headers)[1])
    north.kill()
    north.resume()
    assert refusal(outcome, north.request("/v1/peer", body, headers=headers)[1]) == "unauthorized"
    friend.call(north, "deliver", letter(body="Last"))
    assert dev.texts(2) == ["Hello", "Last"]
    assert [it["url"] for it in north.call("contacts")["contacts"]] == [east.url, south.url]


def test_an_invitation_that_borrows_a_real_hubs_address_cannot_be_accepted(world):
    north, south = world.hub("north"), world.hub("south")
    Peer("south").call(north, "invite", {"url": south.url})
    [shown] = north.call("contacts")["contacts"]
    assert (
        refusal(north.call, "contact_accept", account="south", fingerprint=shown["fingerprint"])
        == "unavailable"
    )
    assert north.states() == {"south": "pending_in"}
    north.befriend(south)
    assert (
        north.call("contacts")["contacts"][0]["fingerprint"]
        == south.call("overview")["fingerprint"]
    )


def test_strangers_are_limited_store_nothing_and_shut_nobody_out(world):
    hub = world.hub("north")
    forged = Peer("south").signed(hub, "deliver", letter())

    def stored():
        """A copy, since the hub keeps its store locked."""
        copy = shutil.copytree(hub.folder / "state/hub", world.folder / "copy", dirs_exist_ok=True)
        with closing(sqlite3.connect(copy / "hub.db")) as store:
            return list(store.iterdump())

    before = stored()
    knocks = [("/v1/relay/rpc", {}, "scp_t_guess"), ("/v1/peer", forged[0], None, None, forged[1])]
    statuses = [hub.request(*knocks[n % 2])[0] for n in range(300)]
    assert statuses.count(429) >= 60
    assert stored() == before
    assert hub.call("machines") == {"machines": []}
