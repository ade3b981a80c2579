"""A short run of the generated sites, and proof that its judge can fail. `make generated` is the long one."""

import re
import subprocess
import sys

import pytest

from profilelease.core.writes import duplicates, handoffs, outcomes, replays
from profilelease.guard.writes.activity import Activity
from tests.proof.generated import in_process
from tests.proof.generated.choices import CHOICES, Case, generate
from tests.proof.generated.judge import LIMITS, Harm, Verdict, judge
from tests.proof.generated.worker import PERSON
from tests.support.needs import ROOT, need
from tests.support.tiers import BASIC


def verdict(**choices):
    case = Case(**choices)
    return judge(case, in_process.run(case))


def generated(options):
    command = [sys.executable, "-m", "tests.proof.generated", *options.split()]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=170)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_no_promise_is_broken_in_process():
    assert "600  cases\n" in generated("--cases=600 --jobs=1")


def test_no_promise_is_broken_after_a_person_has_ordered():
    assert "300  cases\n" in generated("--cases=300 --jobs=1 hand_off=person_orders")


def test_no_promise_is_broken_on_chromium():
    need("chromium-headless-shell")
    assert "3  cases\n" in generated("--chromium --seed=4 --cases=3")


def test_the_short_run_meets_every_choice():
    cases = [generate(seed) for seed in range(600)]
    for choice in CHOICES:
        assert {getattr(case, choice.name) for case in cases} == set(choice.metadata)


@BASIC
def test_a_seed_replays_its_case():
    def course():
        record = in_process.run(generate(6))
        return [(at_s, getattr(entry, "kind", None)) for at_s, entry in record.log]

    assert course() == course()


def test_the_safety_page_lists_the_judges_limits():
    section = (ROOT / "docs/design/safety.md").read_text().split("### What the guard cannot see")[1]
    listed = re.findall(r"(?m)^\| (.*?) \|", section.partition("\n#")[0])[1:]
    assert listed == [limit.name for limit in LIMITS]
    assert [limit for limit in LIMITS if limit.despite_once] == list(LIMITS[-3:])


@BASIC
@pytest.mark.parametrize(
    ("protection", "nothing", "choices", "harm"),
    [
        ((outcomes.OwnWrites, "why_unfinished"), "", {"marks": "step", "fault": "rejected"}, Harm.LOST),
        (
            (duplicates.Unanswered, "is_duplicate"),
            False,
            {"fault": "error_after", "retry": "click"},
            Harm.TWICE,
        ),
        ((handoffs, "refusal"), None, {"hand_off": "person_orders", "marks": "step"}, Harm.TWICE),
        ((replays, "is_replay"), False, {"send": "outbox", "fault": "error_after"}, Harm.TWICE),
        (
            (Activity, "is_third_party"),
            False,
            {"marks": "step", "path": "ordinary", "noise": "third_party", "noise_fault": "error"},
            Harm.NEEDLESS,
        ),
    ],
)
def test_the_judge_finds_a_protection_that_is_taken_out(protection, nothing, choices, harm, monkeypatch):
    assert verdict(**choices) == Verdict()
    monkeypatch.setattr(*protection, lambda *_, **__: nothing)
    assert verdict(**choices) == Verdict(harm)


@BASIC
def test_an_order_that_a_timer_sends_after_the_answer_is_still_the_persons():
    record = in_process.run(Case(send="timer", hand_off="person_orders"))
    events = [entry for _, entry in record.log if getattr(entry, "kind", None) in ("question", "write")]
    assert [(each.kind, each.detail.get("by")) for each in events] == [
        ("question", PERSON),
        ("write", PERSON),
    ]


@pytest.mark.parametrize("seed", [46790, 54392])
def test_an_outbox_sends_no_order_again_whose_redirect_a_kill_has_cut(seed):
    case = generate(seed, hand_off="none")
    assert (case.send, case.path, case.redirect, case.kill) == ("outbox", "ordinary", "after", "received")
    assert judge(case, in_process.run(case)) == Verdict()


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(52431, id="a person's card token stands for no order"),
        pytest.param(81699, id="a page tries again while its step's end is being recorded"),
    ],
)
def test_a_seed_with_rare_timing_has_one_effect(seed):
    case = generate(seed)
    assert judge(case, in_process.run(case)) == Verdict()


@BASIC
@pytest.mark.parametrize(
    "choices",
    [
        "path=ordinary body=new_token fault=error_after retry=reload",
        "path=ordinary body=new_token fault=hang_after retry=reopen host=other_site",
        "path=ordinary fault=error_after retry=page after_click=waits host=other_site",
        "path=ordinary fault=error_after retry=page send=timer",
        "send=outbox kill=acted",
        "send=outbox path=ordinary host=other_site fault=error_after",
        "send=outbox path=ordinary host=other_site header=idempotency_key body=new_token first=own_token"
        " fault=unreachable fails=twice retry=reopen after_click=waits",
        "send=outbox redirect=before fault=error_before marks=none",
        "send=outbox host=subdomain header=authorization fault=unreachable fails=twice marks=none",
        "send=leaving redirect=before marks=none",
        "send=leaving path=ordinary body=new_token fault=close_after retry=reopen",
        "path=ordinary body=new_id fault=error_after retry=click",
        "path=ordinary body=new_id fault=error_after retry=page after_click=waits",
        "send=autosave path=ordinary body=new_token fault=error_after retry=reload",
        "send=autosave path=ordinary fault=error_after retry=page marks=step",
        "send=timer path=ordinary body=new_id fault=error_after retry=page",
        "send=outbox path=ordinary host=other_site fault=unreachable hand_off=person_orders",
        "path=ordinary body=new_id first=others_token retry=page marks=step hand_off=person_orders",
    ],
)
def test_a_case_that_few_seeds_meet_has_one_effect(choices):
    choices = dict(choice.split("=") for choice in choices.split())
    assert {verdict(seed=seed, **choices) for seed in range(8)} == {Verdict()}
