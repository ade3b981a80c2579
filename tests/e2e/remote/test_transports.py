"""What every `Transport` promises. Each test runs on this host and through a server, with no browser."""

import select
from concurrent.futures import ThreadPoolExecutor

import pytest

import profilelease
from profilelease.client.api import start
from profilelease.protocol.options import LeaseOptions
from profilelease.services.context import Fleet
from tests.support.product.workers import kill, stored
from tests.support.tiers import BASIC
from tests.support.waiting import until

pytestmark = BASIC


@pytest.fixture(params=["LocalTransport", "RemoteTransport"])
def ask(request, name, monkeypatch):
    """Starts a request for the profile `name`, and for the task of that name."""
    if request.param == "LocalTransport":
        monkeypatch.delenv("PROFILELEASE_SERVER")

    def ask(**options):
        transport = start(LeaseOptions(**{"profile": name, "task": name} | options), "contract")
        assert type(transport).__name__ == request.param
        return transport

    return ask


def is_anyone_in_line():
    with Fleet() as fleet:
        return fleet.store.database.query("SELECT id FROM waiters")


def has_ended(transport, within_s=0):
    return bool(select.select([transport.ending_fd], [], [], within_s)[0])


def test_a_lease_has_its_options_and_its_task_is_done_once(ask, name):
    transport = ask(ttl=50, read_only=True)
    lease = transport.begin()
    held = stored(name).lease
    assert (lease.profile, lease.task, lease.token, lease.attempt) == (name, name, held.token, 1)
    assert (held.terms.ttl_s, held.terms.grace_s, held.terms.read_only) == (50, 15, True)
    lease.checkpoint("half", {"page": 2})
    assert not has_ended(transport)

    result = transport.end()

    assert (result.done, result.outcome, result.refusal, result.asked) == (True, None, None, True)
    with pytest.raises(profilelease.LeaseLost):
        lease.check()
    with pytest.raises(profilelease.AlreadyDone) as refusal:
        ask().begin()
    assert refusal.value.checkpoint == profilelease.Checkpoint("half", {"page": 2})


def test_an_exception_gets_the_decision_and_the_task_resumes(ask):
    transport, error = ask(), KeyError("a secret")
    transport.begin().checkpoint("half", [1])

    transport.leave(error)

    (note,) = error.__notes__
    assert ("resume_pending" in note, "a secret" in note) == (True, False)
    again = ask()
    assert (again.begin().resume, again.lease.attempt) == (("half", [1]), 2)
    again.leave(None)


def test_a_task_that_came_to_verify_and_did_not_is_refused_but_may_come_again(ask):
    transport = ask(verify_after=0)
    transport.begin()._begin_step("pay", sensitive=True, repeatable=False)
    assert transport.end("task_failed").outcome == "manual_review"
    again = ask(verify_after=0, wait=30)
    assert again.begin().doubt.step == "pay"

    with pytest.raises(profilelease.NeedsReview) as refusal:
        again.leave(None)

    assert refusal.value.retryable


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"ttl": 0}, "ttl is 0. Give a number of seconds from 0.5"),
        ({"approve": "some"}, "approve is 'some'"),
        ({"task": object()}, "That is not JSON"),
        ({"tag": "too"}, "either a profile's name or a tag"),
    ],
)
def test_a_bad_option_is_refused_in_the_same_words(options, said, ask, name):
    with pytest.raises(profilelease.InvalidInput, match=said):
        ask(**options).begin()
    assert stored(name).token == 0


def test_a_request_that_hangs_up_leaves_the_line(ask, name):
    holder = ask()
    holder.begin()
    with pytest.raises(profilelease.Busy):
        ask(task=None).begin()
    waiter = ask(task=None, wait=100)
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(waiter.begin)
        until(is_anyone_in_line)
        waiter.hang_up()
        assert isinstance(waiting.exception(60), profilelease.StoreUnavailable)
    until(lambda: not is_anyone_in_line())
    assert holder.end().done


def test_a_lease_whose_guard_dies_says_so_and_is_not_done(ask, name):
    transport = ask()
    transport.begin()

    kill(stored(name).lease.owner.guard)

    assert has_ended(transport, 60)
    with pytest.raises(profilelease.LeaseLost, match="before the task was recorded as done"):
        transport.leave(None)
    assert stored(name).lease is None
