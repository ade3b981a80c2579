"""One answer for each approval, and nothing of its fields outside the seal."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from examples.shop import Response
from profilelease import Busy, ProfileLeaseError
from profilelease.core.leasing import asking
from profilelease.services import approvals, webhooks
from profilelease.services.context import Fleet
from profilelease.services.profiles import registration
from profilelease.store import queries
from tests.support.product import histories
from tests.support.product.commands import cli, report


@pytest.fixture
def fleet():
    with Fleet() as fleet:
        registration.add(fleet, "shop-1", {})
        histories.grant(fleet, "shop-1", "order-1")
        yield fleet


def ask(fleet, **request):
    return histories.ask(fleet, "shop-1", 1, **request)


def test_of_those_who_answer_at_once_one_is_heard(database, fleet):
    start = threading.Barrier(4)

    def answer(approval_id, person):
        with Fleet() as own:
            start.wait(60)
            try:
                return approvals.answer(own, approval_id, approved=person % 2 == 0, by=f"person {person}")
            except ProfileLeaseError as error:
                return str(error)

    for _ in range(5):
        approval_id = ask(fleet)
        with ThreadPoolExecutor(4) as people:
            results = list(people.map(answer, [approval_id] * 4, range(4)))
        (heard,) = [result for result in results if not isinstance(result, str)]
        assert all(f"was {heard.status} by {heard.by}" in each for each in results if each is not heard)
        assert approvals.find(fleet, approval_id) == heard
    assert [event.kind for event in queries.events(fleet.store, "shop-1")].count("approval") == 5


def test_the_stores_clock_decides_what_is_late(fleet):
    approval_id = ask(fleet)
    expires_at = approvals.find(fleet, approval_id).expires_at.timestamp()
    with Fleet(clock=lambda: expires_at + 0.001) as later:
        assert (approvals.waiting(later), approvals.contents(later, approval_id)) == ([], None)
        with pytest.raises(ProfileLeaseError, match="had no answer in 300 s"):
            approvals.answer(later, approval_id, approved=True, by="ann")

    approvals.answer(fleet, approval_id, approved=True, by="ann")
    histories.apply(fleet, "shop-1", 1, asking.expire, approval_id)
    assert approvals.find(fleet, approval_id).status == "approved"


def test_a_silent_workers_write_can_be_denied_but_not_approved(fleet):
    silent_at = fleet.store.read("shop-1").profile.lease.expires_at
    with Fleet(clock=lambda: silent_at + 1) as later:
        approval_id = ask(later)
        with pytest.raises(Busy, match="has gone silent"):
            approvals.answer(later, approval_id, approved=True, by="ann")
        assert approvals.answer(later, approval_id, approved=False, by="ann").status == "denied"


@pytest.mark.parametrize("end", ["answer", "crash"])
def test_the_fields_are_sealed_and_go_with_the_wait(database, fleet, end):
    approval_id = ask(fleet, body=b"to=Elm+Street", screenshot=b"a picture")
    assert approvals.contents(fleet, approval_id).screenshot == b"a picture"
    for table in ("approvals", "profiles", "events"):
        assert "Elm" not in repr(fleet.store.database.query(f"SELECT * FROM {table}"))

    if end == "answer":
        approvals.answer(fleet, approval_id, approved=False, by="ann")
    else:
        histories.crash(fleet, "shop-1", 1)
    assert fleet.store.database.query("SELECT sealed FROM approvals") == [(None,)]
    assert fleet.store.database.query("SELECT incident FROM outbox") == []


def test_the_webhook_links_to_the_console_and_carries_no_field(fleet, shop, monkeypatch):
    shop.routes["POST", "/hook"] = lambda request: Response()
    monkeypatch.setenv("PROFILELEASE_WEBHOOK", f"{shop.url}/hook")
    approval_id = ask(fleet, body=b"street=Elm")
    with Fleet() as sender:
        while webhooks.send_next(sender, pytest.fail, "https://console.example"):
            pass

    (request,) = shop.requests
    message = json.loads(request.body)
    assert (message["type"], message["data"]["id"]) == ("approval.requested", approval_id)
    assert message["url"] == f"https://console.example/approvals/{approval_id}"
    assert b"street" not in request.body
    assert b"Elm" not in request.body


def test_a_strangers_fields_stay_text_in_the_terminal(fleet):
    approval_id = ask(fleet, body=b"a%1B[2J=%1B]0;x%07%0AStatus+approved%E2%80%AE&password=hunter2")
    lines = cli("approvals", approval_id).stdout.splitlines()

    assert r"  | a\x1b[2J = \x1b]0;x\x07\nStatus approved\u202e" in lines
    assert "  | password = ••••" in lines
    assert all(line.isprintable() for line in lines)
    assert [each["id"] for each in report("approvals")] == [approval_id]
    assert "no approval 'nothing'" in cli("deny", "nothing", code=2).stderr
