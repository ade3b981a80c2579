"""On one host, a step of the wall clock neither shortens nor lengthens a wait."""

import time

import pytest

from profilelease.core import decision
from profilelease.core.leasing import leases, progress
from profilelease.host import process
from profilelease.services import approvals, questions
from profilelease.services.recovery import lapsed_leases
from profilelease.store import queries
from tests.support.product import histories, stores


@pytest.fixture
def step(monkeypatch):
    def step(seconds):
        before = time.time
        monkeypatch.setattr(time, "time", lambda: before() + seconds)

    return step


def work(fleet):
    token = histories.grant(fleet, "shop-1", "order-1")
    histories.apply(fleet, "shop-1", token, progress.finish)
    histories.apply(fleet, "shop-1", token, leases.release)


@pytest.mark.parametrize("seconds", [86_400, -3600])
def test_a_healthy_lease_goes_on_and_the_trail_has_the_new_time(seconds, fleet, step):
    stores.add("shop-1")
    token = histories.grant(fleet, "shop-1", "order-1")
    step(seconds)
    assert not any(lapsed_leases.recover(fleet, "shop-1"))
    s = fleet.store.read("shop-1")
    assert 0 < s.profile.lease.expires_at - s.now <= s.profile.lease.terms.ttl_s + 0.1
    histories.apply(fleet, "shop-1", token, progress.finish)
    assert stores.trail("shop-1")[-1].at == pytest.approx(time.time(), abs=30)


def test_a_short_rest_does_not_last_an_hour(fleet, step):
    stores.add("shop-1", tags=["pool"])
    stores.configure("shop-1", min_gap_s=0.001)
    work(fleet)
    step(-3600)
    time.sleep(0.02)  # the rest
    assert queries.free_in_pool(fleet.store, "pool", 1) == ["shop-1"]
    assert [s.profile.ready_at < s.now for s in queries.all_profiles(fleet.store)] == [True]
    assert histories.grant(fleet, "shop-1", "order-2")


def test_what_waits_for_a_person_can_still_be_answered(fleet, step):
    stores.add("shop-1")
    token = histories.grant(fleet, "shop-1", "order-1")
    write, question = histories.ask(fleet, "shop-1", token), histories.question(fleet, "shop-1", token)
    step(86_400)
    histories.apply(fleet, "shop-1", token, leases.heartbeat)
    assert queries.count_waiting(fleet.store) == {"approval": 1, "question": 1}
    assert approvals.contents(fleet, write)
    assert approvals.answer(fleet, write, approved=False, by="ann").status == "denied"
    assert questions.answer(fleet, question, by="ann", text="123456").status == "answered"


def test_a_long_rest_is_not_cut_short_but_by_a_restart(fleet, step, monkeypatch):
    stores.add("shop-1")
    stores.configure("shop-1", min_gap_s=1000)
    work(fleet)
    step(3600)
    assert (s := fleet.store.read("shop-1")).profile.ready_at - s.now > 900
    monkeypatch.setattr(process, "uptime_id", lambda: "another boot")
    assert (s := fleet.store.read("shop-1")).profile.ready_at < s.now


def test_a_task_does_not_verify_early(fleet, step):
    stores.add("shop-1")
    histories.in_review(fleet, "shop-1", "order-1")
    step(3600)
    assert decision.wait_to_verify_s(fleet.store.read("shop-1"), 1000) > 900
