"""`acquire()` and `Lease`, as far as they need no browser."""

import os
import pickle
import sys

import pytest

import profilelease
from tests.support.product import stores
from tests.support.tiers import BASIC

pytestmark = BASIC


@pytest.fixture(autouse=True)
def _profile():
    stores.add("a")


def test_a_task_resumes_from_its_checkpoint_and_is_done_once():
    def fail_half_way():
        with profilelease.acquire("a", task="t") as lease:
            with lease.step("pay", sensitive=True):
                pass
            lease.checkpoint("paid", {"total": "3 €"})
            raise KeyError("secret")

    with pytest.raises(KeyError) as caught:
        fail_half_way()
    assert "resume_pending" in caught.value.__notes__[0]
    assert "secret" not in str(stores.trail("a"))

    with profilelease.acquire("a", task="t") as lease:
        assert (lease.attempt, lease.resume.name, lease.resume.data) == (2, "paid", {"total": "3 €"})
        assert lease.playwright_options.keys() == {"user_data_dir", "executable_path", "proxy"}
        assert lease.finished("pay")
        with pytest.raises(profilelease.StepAlreadyDone), lease.step("pay", sensitive=True):
            pytest.fail("the step ran twice")
    with pytest.raises(profilelease.LeaseLost):
        lease.check()

    with pytest.raises(profilelease.AlreadyDone) as caught, profilelease.acquire("a", task="t"):
        pytest.fail("the task ran twice")
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (str(copy), copy.profile, copy.task, copy.checkpoint.name) == (str(caught.value), "a", "t", "paid")


@pytest.mark.parametrize(("code", "done"), [(0, True), (None, True), (3, False)])
def test_only_a_successful_exit_records_the_task_as_done(code, done):
    with pytest.raises(SystemExit), profilelease.acquire("a", task="t"):
        sys.exit(code)
    assert ("done" in [event.kind for event in stores.trail("a")]) is done


def test_bad_marks_are_refused_and_the_lease_goes_on():
    with profilelease.acquire("a") as lease:
        for data in (object(), float("nan"), "x" * 1_000_001, "x" * 9_000_000, "\ud800"):
            with pytest.raises(profilelease.InvalidInput, match=r"JSON|1 MB"):
                lease.checkpoint("c", data)
        with pytest.raises(ValueError, match="both"), lease.step("s", sensitive=True, repeatable=True):
            pytest.fail("the step ran")
        lease.checkpoint("c", "é" * 499_000)
    assert [event.kind for event in stores.trail("a")].count("checkpoint") == 1
    assert stores.profile("a").state == "available"


def test_a_flag_sends_a_finished_task_to_review():
    with profilelease.acquire("a", task="t") as lease:
        lease.flag("logged out")
    incident = stores.profile("a").incident
    assert (incident.cause, incident.outcome) == ("flagged", "manual_review")
    assert "logged out" in incident.reason


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_cannot_end_the_lease():
    block = profilelease.acquire("a", task="t")
    lease = block.__enter__()
    if (pid := os.fork()) == 0:
        try:
            block.__exit__(None, None, None)
        finally:
            os._exit(0)
    os.waitpid(pid, 0)
    lease.check()
    assert stores.profile("a").task.status == "open"
    block.__exit__(None, None, None)


@pytest.mark.parametrize(
    "options", [{}, {"profile": "a", "tag": "x"}, {"profile": "a", "task": ""}, {"profile": 7}]
)
def test_a_request_that_makes_no_sense_is_refused(options):
    with pytest.raises(profilelease.InvalidInput), profilelease.acquire(**options):
        pytest.fail("it was granted")
