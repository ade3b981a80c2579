import pytest

from profilelease.core.decision import decide
from profilelease.core.records import Condition, Evidence, Stop
from profilelease.core.writes.ledger import Risk, Write, WriteOutcome

NO_DOUBT = "Nothing that the task sent is in doubt, and it has no progress to resume from."


def write(risk, status=200, **more):
    return Write(
        id="w", method="POST", url="https://shop.example/x", risk=risk, why="", status=status, **more
    )


@pytest.mark.parametrize(
    ("facts", "reason"),
    [
        ({"stop": Stop.UNPROVEN}, "neither proven stopped nor cut off"),
        ({"directory": Condition.IN_USE}, "outside the lease holds the directory"),
        ({"directory": Condition.MISSING}, "directory is missing"),
        ({"directory": Condition.DAMAGED}, "directory is damaged"),
        ({"directory": Condition.UNKNOWN}, "could not be shown to be sound"),
        ({"proxy_differed": True}, "proxy differed"),
        ({"flags": ("logged out",)}, "flagged it (logged out)"),
        ({"open_review": "abc"}, "review of incident abc was already open"),
        ({"review_rollback": True, "storage_went_back_s": 90.0}, "went back 90 s"),
        ({"unfinished_steps": ("pay",)}, "sensitive step 'pay' is unfinished"),
        ({"recent_sensitive_steps": ("pay",)}, "step 'pay' has run, and the task could not skip it"),
        ({"writes": (write(Risk.SENSITIVE),)}, "sensitive write came after the last checkpoint"),
        ({"writes": (write(Risk.SENSITIVE, None, accounted=True),)}, "sensitive write is unanswered"),
    ],
)
def test_rows_one_to_three_outrank_even_done(facts, reason):
    outcome, text = decide(Evidence(done=True, checkpoint="cart", **facts))
    assert outcome == "manual_review"
    assert reason in text


@pytest.mark.parametrize(
    ("doubt", "reason"),
    [
        (write(Risk.PLAIN), "A write came after the last checkpoint (POST https://shop.example/x)"),
        (write(Risk.UNWATCHED, None), "Unwatched traffic came after"),
        (write(Risk.PLAIN, accounted=True), "A write was unanswered when its work was called finished"),
        (write(Risk.SENSITIVE, accounted=True), "A write was unanswered when its work was called finished"),
    ],
)
def test_row_five_outranks_a_checkpoint_but_not_done(doubt, reason):
    outcome, text = decide(Evidence(checkpoint="cart", writes=(doubt,)))
    assert outcome == "manual_review"
    assert text.startswith(reason)
    assert decide(Evidence(done=True, writes=(doubt,))).outcome == "available"


@pytest.mark.parametrize(
    ("facts", "outcome", "reason"),
    [
        ({"done": True, "checkpoint": "cart"}, "available", "The task is recorded as done."),
        (
            {"checkpoint": "cart", "reached_network": True},
            "resume_pending",
            "There is a checkpoint, 'cart'.",
        ),
        ({"reached_network": True}, "retry", NO_DOUBT),
        ({}, "available", "The account was never touched."),
        ({"stop": Stop.CUT_OFF, "directory": Condition.STALE}, "available", "The account was never touched."),
        ({"storage_went_back_s": 90.0, "reached_network": True}, "retry", NO_DOUBT),
    ],
)
def test_outcomes_that_need_no_person(facts, outcome, reason):
    assert decide(Evidence(**facts)) == (outcome, reason)


@pytest.mark.parametrize(("ever_wrote", "outcome"), [(True, "manual_review"), (False, "retry")])
def test_a_checkpoint_that_nobody_returns_to(ever_wrote, outcome):
    decision = decide(Evidence(checkpoint="cart", abandoned="nobody came", ever_wrote=ever_wrote))
    assert decision.outcome == outcome
    assert decision.reason.startswith("Nobody came")


def test_a_reason_names_only_what_decided_and_no_checkpoint_that_was_never_set():
    evidence = Evidence(writes=(write(Risk.PLAIN),), reached_network=True, finished_sensitive_steps=("pay",))
    assert decide(evidence).reason == "A write was sent (POST https://shop.example/x)."


def test_an_error_that_an_earlier_release_stored_is_still_an_answer():
    assert not write(Risk.SENSITIVE, 504).unanswered
    assert write(Risk.SENSITIVE, 504, outcome=WriteOutcome.UNKNOWN).unanswered
