import hashlib

import pytest
from msgspec.structs import replace

from profilelease.core.writes import classes, fields, handoffs, ledger
from profilelease.core.writes.duplicates import Attempt, Moment, Submission, fingerprint_of
from profilelease.core.writes.ledger import Ledger, Step, WriteOutcome
from profilelease.core.writes.operations import Body
from profilelease.core.writes.refusals import Refusal
from profilelease.core.writes.requests import Request

FORM = {"content-type": "application/x-www-form-urlencoded"}
PAY = "https://shop.example/checkout"
MANY = "&".join(f"n{number}=1" for number in range(50))


def form(url, body, steps=()):
    request, data = Request("POST", url, form=True), Body(body.encode())
    write = classes.describe(request, classes.Circumstances(steps=steps), "w")
    attempt = Attempt(write, fingerprint_of(request, FORM, data), Submission("tab", Moment()))
    shown = fields.show(url, FORM, data)
    return attempt, handoffs.likeness_of(request, shown, lambda data: hashlib.sha256(data).hexdigest())


@pytest.mark.parametrize(
    ("persons", "workers", "refusal"),
    [
        ((PAY, "ref=1&csrf_token=a"), (PAY, "ref=1&csrf_token=b"), Refusal.SENT_BY_PERSON),
        ((PAY, "ref=1"), (PAY, "ref=2"), Refusal.LIKE_A_PERSONS),
        ((PAY, "ref=1&save_card=on"), (PAY, "ref=1"), Refusal.LIKE_A_PERSONS),
        ((PAY, f"a=1&{MANY}"), (PAY, MANY), Refusal.LIKE_A_PERSONS),
        ((f"{PAY}/{'9f86d081' * 4}", "ref=1"), (f"{PAY}/{'60303ae2' * 4}", "ref=1"), Refusal.LIKE_A_PERSONS),
        ((PAY, "street=Elm"), (PAY, "ref=1"), None),
        ((PAY, "ref=1"), ("https://other.example/checkout", "ref=1"), None),
        (
            ("https://shop.example/book", f"room=1&view={'9f86d081' * 4}&at=1798710243000"),
            ("https://shop.example/book", f"room=1&view={'60303ae2' * 4}&at=1798710299000"),
            Refusal.LIKE_A_PERSONS,
        ),
        (("https://shop.example/cart", "item=1"), ("https://shop.example/cart", "item=2"), None),
        (
            ("https://shop.example/go", "item=1"),
            ("https://shop.example/go", "item=2", [Step("pay", True)]),
            Refusal.LIKE_A_PERSONS,
        ),
    ],
)
def test_what_a_worker_may_not_send_after_a_person(persons, workers, refusal):
    assert handoffs.refusal(*form(*workers), [form(*persons)[1]]) is refusal


@pytest.mark.parametrize(
    ("steps", "outcome", "step_done", "remembered"),
    [
        ((), WriteOutcome.ACCEPTED, False, True),
        ((), WriteOutcome.UNKNOWN, False, False),
        (("pay",), WriteOutcome.ACCEPTED, False, False),
        (("pay",), WriteOutcome.UNKNOWN, True, True),
    ],
)
def test_a_verdict_forgets_only_the_payment_that_it_says_was_not_made(steps, outcome, step_done, remembered):
    write = ledger.Write(
        id="w",
        method="POST",
        url=PAY,
        risk=ledger.Risk.SENSITIVE,
        why="",
        steps=steps,
        status=200,
        outcome=outcome,
    )
    likeness = ledger.Likeness(id="w", purpose="p", values="v", names=frozenset())
    book = Ledger(writes=(write,), by_person=(likeness,))
    assert ledger.forgive(book, step_done).by_person == (likeness,) * remembered


def test_what_led_up_to_a_persons_failed_payment_finishes_no_step():
    attempt, first = form(f"{PAY}/begin", "ref=1")
    book = Ledger(by_person=(first, replace(form(PAY, "ref=1")[1], id="declined")))
    assert (
        handoffs.refusal(attempt, first, ledger.forget(book, ["another"]).by_person) is Refusal.SENT_BY_PERSON
    )
    assert (
        handoffs.refusal(attempt, first, ledger.forget(book, ["declined"]).by_person)
        is Refusal.LIKE_A_PERSONS
    )
