import pytest

from profilelease.core import confirmations
from profilelease.core.records import Status, Task
from profilelease.core.recovery import verdicts
from profilelease.core.states import Verdict
from profilelease.core.writes.ledger import Ledger, Risk
from profilelease.core.writes.rules import Rule, hidden_payment
from profilelease.protocol.errors import ProfileLeaseError
from profilelease.services.rules import editing
from tests.support.product import stores

PAID = Ledger(finished={"cart": False, "pay": True})


@pytest.mark.parametrize(
    ("task", "asked_about"),
    [
        ({"ledger": PAID}, ["retry"]),
        ({"status": Status.DONE}, ["retry", "resume"]),
        ({"ledger": PAID, "named": False}, []),
        ({"ledger": Ledger(finished={"cart": False}, unfinished=("pay",))}, []),
    ],
)
def test_which_verdicts_repeat_finished_work(task, asked_about):
    task = Task(id="t", profile="p", **task)
    assert [each for each in Verdict if verdicts.finished_work_repeated(task, each)] == asked_about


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
