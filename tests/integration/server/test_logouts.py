"""A profile that is logged out or resting, in the webhook, the commands, the API, the pages and the metrics."""

import json

import pytest

from examples.shop import Response
from profilelease.core.change import Change
from profilelease.core.kinds import LeaseKind
from profilelease.core.leasing import leases
from profilelease.core.logins import login_status
from profilelease.core.logins.login_check import Finding
from profilelease.core.profiles import registry
from profilelease.core.records import Condition, LoginStatus, Snapshot
from profilelease.core.recovery import timeline
from profilelease.services import webhooks
from profilelease.services.context import Fleet
from tests.support.product import histories, stores
from tests.support.product.commands import cli, report
from tests.support.serving.console import Console

ODD_NAME = "7:é/<b>"


@pytest.fixture
def hook(shop, monkeypatch):
    shop.routes["POST", "/hook"] = lambda request: Response("", 204)
    monkeypatch.setenv("PROFILELEASE_WEBHOOK", f"{shop.url}/hook")
    return shop


def change(fleet, name, rule, *arguments):
    def changed(s):
        rule(made := Change(s), *arguments)
        return made

    fleet.store.update(name, changed)


def found(fleet, name, status="logged_out"):
    change(fleet, name, login_status.record, LoginStatus(status), "The <check> said so.")


def send_all(fleet):
    while webhooks.send_next(fleet, print, "https://console.example"):
        pass


def outbox(fleet):
    return [row_id for (row_id,) in fleet.store.database.query("SELECT incident FROM outbox")]


def test_the_webhook_hears_of_a_logout_and_of_the_last_attempt(database, hook):
    stores.add(ODD_NAME)
    with Fleet() as fleet:
        found(fleet, ODD_NAME)
        for _ in range(login_status.MAX_ATTEMPTS):
            send_all(fleet)
            assert len(hook.requests) == 1
            change(fleet, ODD_NAME, login_status.begin_attempt)
            found(fleet, ODD_NAME)
        send_all(fleet)
        assert outbox(fleet) == []
    first, last = (json.loads(request.body) for request in hook.requests)
    assert first["type"] == last["type"] == "profile.logged_out"
    assert [each["data"]["login"]["gave_up"] for each in (first, last)] == [False, True]
    assert "needs a person" in last["text"]
    assert "<" not in last["text"]
    assert first["url"] == "https://console.example/profiles/7%3A%C3%A9%2F%3Cb%3E"
    assert len({request.headers["Webhook-Id"] for request in hook.requests}) == 2


def test_a_notice_ends_with_its_logout_even_with_no_sender(database):
    with Fleet() as fleet:
        for name in ("1", "11", "gone"):
            stores.add(name)
            found(fleet, name)
        found(fleet, "1", "ok")
        fleet.store.update("gone", registry.remove)
        assert outbox(fleet) == ["login:2:11"]


def test_the_commands_say_what_waits_and_what_to_do():
    for name in ("out", "resting"):
        stores.add(name)
    stores.configure("out", check_url="https://shop.example/me?a&b", logged_in="#me")
    with Fleet() as fleet:
        histories.resumable(fleet, "out", "order-1")
        found(fleet, "out")
        token = histories.grant(fleet, "resting", kind=LeaseKind.WINDOW)
        histories.apply(fleet, "resting", token, leases.rest, 600, "It answered 429.")
        histories.apply(fleet, "resting", token, leases.release)
    review = cli("review").stdout
    assert "The <check> said so." in review
    assert review.endswith("Next: profilelease show out\n")
    assert report("review") == []
    assert cli("show", "out").stdout.endswith("Next: profilelease open out 'https://shop.example/me?a&b'\n")
    _, out, resting = cli("list").stdout.splitlines()
    assert "logged_out" in out
    assert "rests until" in resting
    assert stores.profile("resting").rest_reason == "It answered 429."
    gists = [timeline.gist(e.kind, e.detail) for name in ("out", "resting") for e in stores.trail(name)]
    assert {"logged out: The <check> said so.", "for 600 s: It answered 429."} <= set(gists)


def test_show_offers_the_newest_good_snapshot_for_damaged_files():
    stores.add("shop")
    with Fleet() as fleet:
        token = histories.grant(fleet, "shop", "order-1")
        for name, status, clean in [
            ("a", "ok", True),
            ("b", "ok", True),
            ("c", "ok", False),
            ("d", "unknown", True),
        ]:
            histories.apply(fleet, "shop", token, leases.check_ended, Finding(LoginStatus(status), ""), True)
            snapshot = Snapshot(id=name, clean=clean, reason="release", files=1, size_bytes=1, added_bytes=1)
            histories.apply(fleet, "shop", token, leases.save_snapshot, snapshot, True)
        histories.crash(fleet, "shop", token, directory=Condition.DAMAGED)
    assert "    profilelease restore shop b\n" in cli("show", "shop").stdout
    assert [each["login"] for each in report("snapshots", "shop")] == ["unknown", "unknown", "ok", "ok"]


def test_the_console_lists_logouts_apart_from_reviews(database):
    with Fleet() as fleet, Console() as console:
        client = console.client("reviewer")
        for name in ("b", ODD_NAME, "a"):
            stores.add(name)
            histories.resumable(fleet, name, f"task of {name}")
            found(fleet, name)
        first = client.get("/api/v1/logouts?limit=2").json()
        pages = [client.get(path).text for path in ("/", "/logouts", "/profiles/a")]
        found(fleet, ODD_NAME, "ok")  # the next page does not depend on it
        second = client.get("/api/v1/logouts", params={"after": first["next"]}).json()
        assert [each["name"] for each in first["items"] + second["items"]] == ["b", ODD_NAME, "a"]
        assert client.get("/api/v1/logouts?after=nan:a").status_code == 400
        summary = client.get("/api/v1/fleet").json()
        assert (summary["logouts"], summary["reviews"]) == (2, 0)
        assert "profilelease_logged_out_profiles 2.0" in client.get("/metrics").text
    assert all("The &lt;check&gt; said so." in page and "Nothing waits" not in page for page in pages)
    assert "Open live browser" in pages[-1]
