import pytest
from msgspec.structs import replace

from profilelease.core import confirmations
from profilelease.core.records import Status, Task
from profilelease.core.recovery import verdicts
from profilelease.core.states import Verdict
from profilelease.core.writes import ledger
from profilelease.core.writes.ledger import Ledger, Risk, Write, WriteOutcome
from profilelease.core.writes.rules import Rule, hidden_payment
from profilelease.protocol.errors import ProfileLeaseError
from profilelease.services.rules import editing
from tests.support.product import stores

PAID = Ledger(finished={"cart": False, "pay": True})


@pytest.mark.parametrize(
    ("task", "asked_about"),
    [
        ({"ledger": PAID}, ["retry"]),
        ({"ledger": Ledger(accepted=("POST https://shop.example/checkout",))}, ["retry"]),
        ({"status": Status.DONE}, ["retry", "resume"]),
        ({"ledger": PAID, "named": False}, []),
        ({"ledger": Ledger(finished={"cart": False}, unfinished=("pay",))}, []),
    ],
)
def test_which_verdicts_repeat_finished_work(task, asked_about):
    task = Task(id="t", profile="p", **task)
    assert [each for each in Verdict if verdicts.finished_work_repeated(task, each)] == asked_about


@pytest.mark.parametrize(
    ("write", "outcome", "kept"),
    [
        ({}, WriteOutcome.ACCEPTED, ("POST https://shop.example/checkout",)),
        ({}, WriteOutcome.REJECTED, ()),
        ({"risk": Risk.PLAIN}, WriteOutcome.ACCEPTED, ()),
        ({"steps": ("pay",)}, WriteOutcome.ACCEPTED, ()),
    ],
)
def test_a_payment_outside_steps_outlasts_a_checkpoint_and_a_verdict(write, outcome, kept):
    sent = Write(id="w", method="POST", url="https://shop.example/checkout?ref=", risk=Risk.SENSITIVE, why="")
    book = ledger.answer(Ledger(writes=(replace(sent, **write),)), "w", 200, outcome)
    assert ledger.forgive(ledger.checkpoint(book), step_done=False).accepted == kept


@pytest.mark.parametrize(
    ("pattern", "operation", "example"),
    [
        ("*", None, "https://shop.example/checkout"),
        ("/*", "-", "https://shop.example/checkout"),
        ("https://*", "*", "https://shop.example/graphql"),
        ("*.bank.example/api/*", None, "https://shop.bank.example/api/checkout"),
        ("*bank.example*", None, "https://bank.example/checkout"),
        ("http://127.0.0.1:*/*", None, "http://127.0.0.1:1/checkout"),
        ("*.php", None, "https://shop.example/checkout.php"),
        ("bank.example/graphql", "*", "https://bank.example/graphql"),
        ("bank.example/graphql", None, "https://bank.example/graphql"),
        ("bank.example/graphql", "placeOrder", None),
        ("bank.example/graphql", "-", None),
        ("bank.example/checkout", None, None),
        ("*", "heartbeat", None),
        ("*track*", None, None),
        ("shop.example/api/track*", None, None),
        ("shop.example/analytics/*", None, None),
    ],
)
def test_which_rules_are_wide_enough_to_hide_a_payment(pattern, operation, example):
    payment = hidden_payment(Rule(Risk.HARMLESS, pattern, None, "POST", operation))
    assert (payment and payment.url) == example
    assert hidden_payment(Rule(Risk.SENSITIVE, pattern, None, "POST", operation)) is None


def test_a_sensitive_rule_that_comes_after_the_check_is_kept(fleet, monkeypatch):
    monkeypatch.setattr(confirmations, "require", lambda *_: stores.rule("sensitive", "/track"))
    with pytest.raises(ProfileLeaseError, match="has just made '/track' sensitive"):
        editing.add_rule(fleet, Rule(Risk.HARMLESS, "/track"))
    assert editing.rules_of(fleet, None) == [Rule(Risk.SENSITIVE, "/track")]


def test_a_question_is_bounded():
    with pytest.raises(confirmations.NeedsConfirmation, match=r"^(No\. ){5}There are 95 more"):
        confirmations.require(["No."] * 100, False)
