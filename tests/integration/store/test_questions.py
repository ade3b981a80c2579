"""One answer for each question, and its reply nowhere but under the seal."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client import generate_latest

from examples.shop import Response
from profilelease import InvalidInput, ProfileLeaseError
from profilelease.core.access import Role
from profilelease.protocol import calls
from profilelease.server.api.metrics import FleetCollector
from profilelease.services import access_tokens, approvals, questions, webhooks
from profilelease.services.context import Fleet
from profilelease.services.profiles import registration
from tests.support.product import histories
from tests.support.product.commands import cli


@pytest.fixture
def fleet():
    with Fleet() as fleet:
        registration.add(fleet, "shop-1", {})
        histories.grant(fleet, "shop-1", "order-1")
        yield fleet


def ask(fleet, **fields):
    return histories.question(fleet, "shop-1", 1, **fields)


def test_the_reply_is_that_of_the_one_who_is_heard_and_goes_with_the_lease(database, fleet):
    question_id = ask(fleet)

    def answer(person):
        with Fleet() as own:
            try:
                return questions.answer(own, question_id, by=person, text=f"code of {person}").by
            except ProfileLeaseError as error:
                return str(error)

    with ThreadPoolExecutor(4) as people:
        results = list(people.map(answer, "abcd"))
    (heard,) = [result for result in results if len(result) == 1]
    assert all(f"was answered by {heard}" in each for each in results if each != heard)
    assert (
        fleet.key.open(fleet.store.read("shop-1").profile.lease.sealed_reply).decode() == f"code of {heard}"
    )
    for table in ("approvals", "profiles", "events", "tasks"):
        assert "code of" not in repr(fleet.store.database.query(f"SELECT * FROM {table}"))
    histories.crash(fleet, "shop-1", 1)
    assert 'sealed_reply":"' not in fleet.store.database.query("SELECT body FROM profiles")[0][0]


def test_a_question_is_no_approval_and_ends_with_its_lease(database, fleet):
    question_id, approval_id = ask(fleet), histories.ask(fleet, "shop-1", 1)
    assert [each.id for each in (*questions.waiting(fleet), *approvals.waiting(fleet))] == [
        question_id,
        approval_id,
    ]
    with pytest.raises(InvalidInput, match="There is no approval"):
        approvals.answer(fleet, question_id, approved=True, by="ann")
    assert approvals.contents(fleet, question_id) is None
    assert b"profilelease_waiting_questions 1.0" in generate_latest(FleetCollector(fleet))

    access_tokens.create(fleet, "ann", Role.REVIEWER)
    code, _ = access_tokens.create_login_link(fleet, "shop-1", *access_tokens.current(fleet), question_id)
    assert access_tokens.unused_login_link(fleet, code).question == question_id
    histories.crash(fleet, "shop-1", 1)
    assert not access_tokens.use_login_link(fleet, code, "a cookie")
    with pytest.raises(ProfileLeaseError, match=r"was withdrawn \(its lease ended\)"):
        questions.answer(fleet, question_id, by="ann", text="1")
    assert b'profilelease_questions_total{status="withdrawn"} 1.0' in generate_latest(FleetCollector(fleet))


@pytest.mark.parametrize(
    ("reply", "given", "told"),
    [
        (True, {}, "wants a reply"),
        (True, {"text": " "}, "wants a reply"),
        (True, {"text": "7" * 2001}, "up to 2,000 characters"),
        (True, {"text": "77\x1b[2J"}, "no control codes"),
        (True, {"text": "77\ud800"}, "no control codes"),
        (True, {"text": "77", "decline": True}, "not both"),
        (False, {"text": "77"}, "takes no text"),
    ],
)
def test_a_bad_answer_changes_nothing_and_is_not_repeated(fleet, reply, given, told):
    question_id = ask(fleet, reply=reply)
    with pytest.raises(InvalidInput, match=told) as refusal:
        questions.answer(fleet, question_id, by="ann", **given)
    assert ("77" in str(refusal.value), questions.find(fleet, question_id).waits) == (False, True)


def test_a_strangers_message_is_bounded_and_stays_text(fleet, shop, monkeypatch):
    call = calls.load("ask", {"message": "<!channel>\x1b[2J\n\u202e" + "x" * 1_000_000}, calls.By.WORKER)
    question_id = ask(fleet, message=call.message)
    for printed in (cli("questions").stdout, cli("log", "shop-1").stdout):
        assert r"<!channel>\x1b[2J\n\u202exxx" in printed
        assert (len(printed) < 5000, all(map(str.isprintable, printed.splitlines()))) == (True, True)

    shop.routes["POST", "/hook"] = lambda request: Response()
    monkeypatch.setenv("PROFILELEASE_WEBHOOK", f"{shop.url}/hook")
    with Fleet() as sender:
        while webhooks.send_next(sender, pytest.fail, "https://console.example"):
            pass
    (message,) = [json.loads(request.body) for request in shop.requests]
    assert (message["type"], message["url"]) == (
        "question.asked",
        f"https://console.example/questions/{question_id}",
    )
    assert "says: “&lt;!channel&gt;" in message["text"]
    assert len(message["text"]) < 500
