"""Each phase of a guard may go only so long without progress."""

import threading

import pytest

from profilelease.core.leasing.phases import RECOVERY_S, STALL_S, Phase, limit_s
from profilelease.core.terms import Terms
from profilelease.guard import watchdog as deadline_module
from profilelease.guard.watchdog import Deadline
from profilelease.protocol.errors import LeaseLost


@pytest.fixture
def happened():
    return []


@pytest.fixture
def deadline(happened):
    return Deadline(end_process=happened.append)


@pytest.mark.parametrize("phase", Phase)
def test_every_phase_ends_the_process_after_its_last_act(phase, deadline, happened):
    deadline.enter(phase, lambda error: happened.append(str(error)))
    assert deadline.spend(limit_s(phase, Terms()))
    assert happened == []
    assert not deadline.spend(1)
    assert f"while {phase}" in happened[0]
    assert happened[1:] == [1]


def test_progress_and_a_new_phase_each_start_the_count_again(deadline):
    deadline.enter(Phase.PREPARING)
    for start_again in (deadline.progress, deadline.progress, lambda: deadline.enter(Phase.RELEASING)):
        assert deadline.spend(STALL_S - 1)
        start_again()
    assert deadline.spend(STALL_S - 1)


def test_a_phase_outlasts_any_outage_that_its_lease_could():
    assert limit_s(Phase.CLOSING, Terms(ttl_s=3000, grace_s=500)) == 3500


def test_a_last_act_that_fails_or_hangs_does_not_save_the_process(deadline, happened, monkeypatch):
    def fail(error):
        raise LeaseLost("fenced")

    monkeypatch.setattr(deadline_module, "LAST_ACT_S", 0.01)
    never = threading.Event()
    for last_act in (fail, lambda error: never.wait()):
        deadline.enter(Phase.RELEASING, last_act)
        assert not deadline.spend(RECOVERY_S)
    never.set()
    assert happened == [1, 1]
