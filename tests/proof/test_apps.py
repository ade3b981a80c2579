"""A short run on two real applications, and proof that its judge can fail. `make apps` is the real one."""

import subprocess
import sys

import pytest

from tests.proof.apps import judge
from tests.proof.apps.application import INSTALLED
from tests.proof.apps.failures import Failure
from tests.proof.apps.oscar import Oscar
from tests.proof.apps.trials import Trial
from tests.proof.apps.wordpress import SOURCE, WordPress
from tests.support.needs import ROOT, need, need_installed


@pytest.mark.timeout(660)
@pytest.mark.parametrize(
    ("name", "files"), [("oscar", INSTALLED / "oscar"), ("wordpress", SOURCE)], ids=["oscar", "wordpress"]
)
def test_only_real_doubt_reaches_a_person(name, files):
    need_installed(files, name)
    need("caddy")
    need("chromium-headless-shell")
    command = [
        sys.executable,
        "-m",
        "tests.proof.apps",
        "--short",
        f"--only={name}",
        "--seed=1",
        "--minutes=10",
    ]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Every promise was kept." in done.stdout


def killed(*edges, review_of=None, **facts):
    writes = [{"method": "POST", "url": f"https://shop.localhost{review_of}"}]
    reviews = [{"reason": "Why.", "evidence": {"writes": writes}}] if review_of else []
    facts = {"ending": "done", "times_done": 1, "kills": 1} | facts
    return Trial("write", edges[-1], edges=list(edges), reviews=reviews, **facts)


@pytest.mark.parametrize(
    ("trial", "problem"),
    [
        (killed("after act"), None),
        (killed("after act", times_done=2), "it was done 2 times"),
        (killed("after act", times_done=0), "it was done 0 times"),
        (killed("after act", ending="Busy Later."), "it ended with Busy Later."),
        (killed("start of act"), "it stopped inside a sensitive step, and nobody looked"),
        (killed("start of act", review_of="/ping"), None),
        (killed("before act", review_of="/ping"), "a needless review: Why."),
        (killed("before act", review_of="/ping", delay_s=0.01), None),
        (killed("end of prepare", review_of="/basket/add/1/"), None),
        (killed("end of prepare", review_of="/ping"), "a needless review: Why."),
        (killed("after checkpoint", review_of="/basket/add/1/"), "a needless review: Why."),
        (
            killed("end of act", checks=1, answered_first="person and task"),
            "the verdict came from person and task",
        ),
    ],
)
def test_the_judge(trial, problem):
    assert list(judge.problems(Oscar(), judge.RULES, trial)) == [problem] * bool(problem)


@pytest.mark.parametrize(
    ("facts", "problem"),
    [
        ({}, None),
        ({"times_done": 0}, "it was done 0 times"),
        ({"times_done": 2}, "it was done 2 times"),
        ({"actions": 2}, "the application got the action 2 times"),
        ({"reviews": [{"reason": "Why."}]}, "a needless review: Why."),
    ],
)
def test_the_judge_of_a_failing_answer(facts, problem):
    failure = Failure("504", **{"ending": "done", "times_done": 1, "actions": 1} | facts)
    assert list(judge.problems_of_failure(judge.ONCE, failure)) == [problem] * bool(problem)


@pytest.mark.parametrize(("kills", "too_many"), [(20, True), (21, False)])
def test_the_judge_allows_less_than_one_review_in_twenty_kills(kills, too_many):
    trials = [killed("start of act", review_of="/pay", kills=kills)]
    assert bool(list(judge.too_many_for_people(trials))) == too_many


@pytest.mark.parametrize(
    ("operation", "accepted"), [("heartbeat", True), ("replyto-comment", False), (None, False)]
)
def test_only_an_offer_that_is_true_of_the_application_is_accepted(operation, accepted):
    assert WordPress().is_harmless("POST", "blog.localhost/wp-admin/admin-ajax.php", operation) == accepted
