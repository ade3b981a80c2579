"""What a worker's token does not open, and bad input. None of it disturbs another lease."""

import contextlib
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

import profilelease
from profilelease.client import remote
from profilelease.core.leasing import leases, progress
from profilelease.core.records import StoredCheckpoint
from profilelease.protocol import calls
from profilelease.server.app import ROUTERS
from profilelease.server.leases.passage import MAX_CDP_MESSAGE_BYTES
from profilelease.services.context import Fleet
from tests.support.network.loopback import free_port
from tests.support.product import histories, stores
from tests.support.product.commands import cli, report
from tests.support.product.workers import decided
from tests.support.serving.servers import Server, Tool
from tests.support.tiers import BASIC
from tests.support.waiting import until

LEASES = "/api/v1/leases"


def refusal(kind, *arguments, **options):
    with pytest.raises(kind) as raised, profilelease.acquire(*arguments, **options):
        pass
    assert os.environ.get("PROFILELEASE_ACCESS_TOKEN", "plt_") not in str(raised.value)
    return str(raised.value)


def test_a_workers_token_must_have_a_scope_and_no_other_may():
    assert "must say what it may lease" in cli("token", "create", "a", "--role", "worker", code=2).stderr
    assert "Only a worker's" in cli("token", "create", "a", "--role", "admin", "--tag", "x", code=2).stderr
    made = cli("token", "create", "a", "--role", "worker", "--profile", "shop-1", "--tag", "pool")
    assert "No profile has the name 'shop-1' yet" in made.stderr
    assert [(each["profiles"], each["tags"]) for each in report("token", "list")] == [(["shop-1"], ["pool"])]


@BASIC
def test_a_workers_token_opens_no_other_route_and_no_other_token_leases(server, name, token):
    api = server.api(token)
    routes = [
        (m, each.path) for router in ROUTERS for each in router.routes for m in getattr(each, "methods", ())
    ]
    assert len(routes) > 30
    for method, path in routes:
        if path not in ("/healthz", "/readyz", "/login"):
            assert api.request(method, path.replace("{name}", name)).status_code == 403, (method, path)
    with pytest.raises(InvalidStatus, match="403"):
        Tool(
            f"ws://127.0.0.1:{server.port}/profiles/{name}/live", additional_headers=dict(api.headers.items())
        )
    assert server.client().post("/login", data={"token": token}, follow_redirects=True).status_code == 401
    assert "Only a worker's token" in server.client("admin").post(LEASES, json={"profile": name}).text


@BASIC
def test_nothing_is_told_of_a_profile_or_a_task_outside_the_scope(server, new_profile, use):
    mine, other = new_profile(tags=["mine", "both"]), new_profile(tags=["both"])
    with Fleet() as fleet:
        number = histories.grant(fleet, other, "finished elsewhere")
        histories.apply(fleet, other, number, progress.checkpoint, StoredCheckpoint("secret", '"secret"'))
        histories.apply(fleet, other, number, progress.finish)
        histories.apply(fleet, other, number, leases.release)
        histories.in_review(fleet, other, "doubted elsewhere")
        histories.in_review(fleet, mine, "another worker's")
    api, trail = server.api(server.worker_token(tags=["mine"])), stores.trail(other)

    def answer(**asked):
        return api.post(LEASES, json=asked).text

    assert answer(profile=other) == answer(profile="nobody").replace("nobody", other)
    assert answer(tag="both") == answer(tag="none").replace("none", "both")
    told = {
        answer(**way, task=task).replace(task, "TASK").replace(f'"{mine}"', "null")
        for way in ({"profile": mine}, {"tag": "mine"})
        for task in ("finished elsewhere", "doubted elsewhere")
    }
    assert [json.loads(each) for each in told] == [
        {
            "error": "InvalidInput",
            "message": "Task 'TASK' belongs to another profile. Ask for that profile, or give this work a new task id.",
            "retryable": False,
            "profile": None,
            "task": "TASK",
            "checkpoint": None,
            "declined": None,
        }
    ]
    assert "secret" not in answer(profile=other, task="finished elsewhere")
    assert api.post(f"{LEASES}/done", json={"task": "finished elsewhere"}).status_code == 410
    assert f"'{mine}' waits for a person. Next" in answer(profile=mine)  # with no word of that incident
    assert stores.trail(other) == trail


def test_a_lease_gives_nothing_of_the_server(server, name, token, new_profile):
    api = server.api(token)
    for option in ("kind", "outsider", "public_only", "scope", "max_browsers", "pid", "op"):
        assert "has no option" in api.post(LEASES, json={"profile": name, option: None}).text
    assert "has no window" in refusal(profilelease.InvalidInput, name, headless=False)
    granted = api.post(LEASES, json={"profile": name})
    url = granted.json()["url"]
    assert os.environ["PROFILELEASE_HOME"] not in granted.text + api.get(url).text
    assert granted.text.count("127.0.0.1") == granted.text.count(f"127.0.0.1:{server.port}") == 2
    for method in [kind.method for kind in calls.made_by(calls.By.HOST)]:
        assert "ProfileLease has the methods" in api.post(f"{url}/marks/{method}", json={}).text
    assert api.post(f"{url[:-1]}x/done").status_code == 404
    assert api.post(f"{url}/done").json()["done"]

    port = free_port()
    proxied = new_profile(proxy=f"http://127.0.0.1:{port}")
    refused = server.api(server.worker_token(proxied)).post(LEASES, json={"profile": proxied})
    assert refused.json()["error"] == "BrowserUnavailable"
    assert (str(port) in refused.text, str(port) in server.errors()) == (False, True)


@BASIC
def test_a_wrong_token_or_address_gets_a_clear_answer(server, name, token, use, monkeypatch):
    use(server.url, "plt_wrong")
    assert "does not know the token" in refusal(profilelease.InvalidInput, name, wait=None)
    use(server.url, f"{token}\nX-Header: 1")
    assert "must hold a worker's token" in refusal(profilelease.InvalidInput, name)
    use(f"{server.url}/connect?token={token}", f" {token}\r\n")
    assert "not a server's address" in refusal(profilelease.InvalidInput, name)
    use(f"http://127.0.0.1:{free_port()}", token)
    assert "cannot be reached" in refusal(profilelease.StoreUnavailable, name)
    monkeypatch.delenv("PROFILELEASE_ACCESS_TOKEN")
    assert "must hold a worker's token" in refusal(profilelease.InvalidInput, name)
    for query in ({}, {"token": "plt_wrong"}):
        with pytest.raises(InvalidStatus, match="401") as raised:
            Tool(server.connect_url(profile=name, **query))
        assert b"Authorization: Bearer" in raised.value.response.body
    with pytest.raises(InvalidStatus, match="400") as raised:
        Tool(server.connect_url(profile=name, token=token, ttl="soon"))
    assert b"ttl is 'soon'" in raised.value.response.body
    assert "wss://" in server.client().get("/connect/json/version", params={"token": token}).text


@contextlib.contextmanager
def answering(*answers):
    """Each status and body in turn, and then the last again."""
    ahead = list(answers)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            status, body = ahead.pop(0) if len(ahead) > 1 else ahead[0]
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as mock:
        threading.Thread(target=mock.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{mock.server_port}"
        mock.shutdown()


@pytest.mark.parametrize(
    ("status", "body", "kind", "text"),
    [
        (
            404,
            b'{"error": "NotFound", "message": "Not Found"}',
            "InvalidInput",
            "grants no leases. Upgrade it",
        ),
        (409, b'{"error": "SomethingNew", "message": "Do this."}', "ProfileLeaseError", "answered: Do this."),
        (308, b"<html>", "InvalidInput", "no profilelease server"),
        (502, b"", "StoreUnavailable", "no whole answer"),
    ],
)
def test_an_older_or_newer_server_or_none_is_named_as_such(status, body, kind, text, use, monkeypatch):
    monkeypatch.setattr(remote, "TURNED_AWAY_S", 0)
    with answering((status, body)) as url:
        use(url, "plt_any")
        assert text in refusal(getattr(profilelease, kind), "shop-1")


def test_a_request_that_will_not_wait_still_outlasts_a_proxys_errors(use, monkeypatch):
    monkeypatch.setattr(remote, "FIRST_TRIES_S", 0)
    served = (409, b'{"error": "SomethingNew", "message": "The server was reached."}')
    with answering((429, b""), (502, b"<html>"), served) as url:
        use(url, "plt_any")
        assert "The server was reached" in refusal(profilelease.ProfileLeaseError, "shop-1", wait=0)


def test_the_log_says_why_an_upload_failed_since_playwright_does_not(name, tmp_path, caplog):
    with profilelease.acquire(name) as lease, Tool(lease.cdp_url) as tool:
        assert "is not a file" in tool.call("DOM.setFileInputFiles", files=[str(tmp_path)])
    assert "is not a file" in caplog.text


def test_a_newer_client_is_told_what_the_server_lacks(server, name, token):
    refused = server.api(token).post(LEASES, json={"profile": name, "dry_run": True})
    assert refused.status_code == 400
    assert "has no option 'dry_run'. Check its spelling, or upgrade the server." in refused.text


def test_a_client_that_sends_too_much_or_stops_reading_disturbs_no_other(server, new_profile, use):
    rude, polite = new_profile(), new_profile()
    token = use(server.url, server.worker_token(rude, polite))
    api = server.api(token)
    with profilelease.acquire(polite) as lease, Tool(lease.cdp_url) as bystander:
        granted = api.post(LEASES, json={"profile": rude, "ttl": 6, "grace": 3}).json()
        with Tool(granted["cdp_url"], max_queue=1) as deaf:
            assert api.post(LEASES, content=b" " * 70_000).status_code == 413
            assert api.post(granted["url"] + "/marks/checkpoint", content=b" " * 9_000_000).status_code == 413
            with Tool(granted["cdp_url"]) as tool, pytest.raises(ConnectionClosed, match="1009"):  # noqa: PT012
                tool.socket.socket.sendall(b"\x81\xff" + (MAX_CDP_MESSAGE_BYTES + 1).to_bytes(8) + bytes(4))
                tool.socket.recv(60)
            assert deaf.call("ProfileLease.checkpoint", name="large", data="x" * 900_000) == {}
            for _ in range(40):
                deaf.ask("ProfileLease.getLease")
            until(lambda: bystander.call("Browser.getVersion") and stores.profile(rude).incident, "the fence")
            assert decided(rude).cause in ("heartbeat_stopped", "worker_crashed")
    assert stores.profile(polite).incident is None


def test_a_full_server_refuses_or_keeps_waiting_and_a_waiter_takes_no_room(new_profile, use, quick_browser):
    a, b, c = (new_profile(tags=["pool"]) for _ in range(3))
    with Server("--max-browsers", "2") as server:
        api = server.api(use(server.url, server.worker_token(tags=["pool"])))
        got = {}

        def wait_for(name):
            got[name] = api.post(LEASES, json={"profile": name, "wait": 100}).json()["url"]

        def is_waiting(name):
            threading.Thread(target=wait_for, args=[name], daemon=True).start()
            with Fleet() as fleet:
                sql = "SELECT 1 FROM waiters WHERE wants = ?"
                return until(
                    lambda: fleet.store.database.query(sql, (f"profile:{name}",)), "its place in line"
                )

        with profilelease.acquire(a):
            assert is_waiting(a)
            with profilelease.acquire(b):
                assert "The server is full" in refusal(profilelease.Busy, c)
                assert "The server is full" in refusal(profilelease.Busy, tag="pool")
                assert is_waiting(c)
                assert got == {}
            until(lambda: c in got, "the room that was freed")
        until(lambda: a in got, "the profile that was freed")
