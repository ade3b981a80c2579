"""Undoing a wrong `done` or `cancel`, on both databases."""

import pytest

from profilelease import AlreadyDone, InvalidInput, ProfileLeaseError
from profilelease.core.leasing import leases, progress
from profilelease.core.profiles import registry
from profilelease.core.records import StoredCheckpoint
from profilelease.core.recovery import verdicts
from profilelease.core.states import Verdict
from profilelease.services.recovery import review
from profilelease.store import queries
from tests.support.product import stores
from tests.unit.core.test_tasks import PAY, Play


class Reopener(Play):
    def pay(self, task="t"):
        self.grant(task)
        self.write(progress.begin_step, PAY)
        self.write(progress.end_step, "pay", True)
        self.write(progress.checkpoint, StoredCheckpoint("paid", '{"total":3}'))

    def finish(self):
        self.write(progress.finish)
        self.write(leases.release)

    def reopen(self, task="t", seen_attempts=None):
        return review.reopen(self.fleet, task, "ann", "No order\x1b at the shop", seen_attempts)


@pytest.fixture
def play(database):
    stores.add("a")
    play = Reopener()
    yield play
    play.fleet.close()


@pytest.mark.parametrize("closed_by", ["worker", Verdict.DONE, Verdict.CANCEL])
def test_the_task_starts_over_and_the_trail_says_who(play, closed_by):
    play.pay()
    if closed_by == "worker":
        play.finish()
    else:
        play.write(progress.flag, "A prompt")
        play.crash()
        play.resolve(closed_by)
    was = play.store.task("t").status

    assert "('pay')" in play.reopen().warning

    event = queries.events(play.store, "a")[-1]
    assert (event.kind, event.task) == ("reopened", "t")
    assert event.detail == {"id": "t", "was": was, "by": "ann", "note": r"No order\x1b at the shop"}
    assert not play.store.database.query("SELECT 1 FROM checkpoints")
    again = play.grant()
    assert (again.attempts, again.checkpoint, again.ledger.finished) == (2, None, {})
    play.write(progress.begin_step, PAY)


@pytest.mark.parametrize("in_review", [False, True])
def test_another_task_on_the_profile_is_not_disturbed(play, in_review):
    play.pay()
    play.finish()
    play.pay("other")
    if in_review:
        play.write(progress.flag, "A prompt")
        play.crash()
    before = play.store.read("a")

    play.reopen()

    after = play.store.read("a")
    assert (after.task, after.incident, after.profile.lease) == (
        before.task,
        before.incident,
        before.profile.lease,
    )
    assert after.profile.state == ("manual_review" if in_review else "held")
    if in_review:
        play.resolve(Verdict.DONE)
    else:
        play.finish()
    assert (play.store.task("t").status, play.store.task("other").status) == ("open", "done")


def test_it_is_refused_until_the_task_is_closed_and_has_left_its_profile(play):
    def refused(why):
        before = play.store.task("t")
        with pytest.raises(ProfileLeaseError, match=why):
            play.reopen()
        assert play.store.task("t") == before

    refused("no task 't'")
    play.pay()
    refused("neither done nor cancelled")
    play.write(progress.flag, "A prompt")
    play.write(progress.finish)
    refused("its lease has not ended")
    play.crash()
    refused("waits for a verdict")
    play.resolve(Verdict.DONE)
    play.update(registry.remove)
    refused("was removed")
    stores.add("a")
    play.reopen()
    refused("neither done nor cancelled")


def test_a_task_without_an_id_cannot_be_reopened(play):
    made_up = play.grant(None).id
    play.finish()
    with pytest.raises(InvalidInput, match="no task"):
        play.reopen(made_up)


def test_one_who_looked_before_the_task_ran_again_undoes_nothing(play):
    play.pay()
    play.finish()
    play.reopen(seen_attempts=1)
    play.pay()
    play.finish()
    with pytest.raises(ProfileLeaseError, match="has run again since you looked"):
        play.reopen(seen_attempts=1)
    with pytest.raises(AlreadyDone):
        play.grant()


def test_one_that_is_overtaken_before_its_commit_does_not_wipe_the_new_attempt(play, monkeypatch):
    def overtaken(*arguments):
        change = rule(*arguments)
        monkeypatch.setattr(verdicts, "reopen", rule)
        play.reopen()
        play.pay()
        return change

    play.pay()
    play.finish()
    rule = verdicts.reopen
    monkeypatch.setattr(verdicts, "reopen", overtaken)
    with pytest.raises(ProfileLeaseError, match="neither done nor cancelled"):
        play.reopen()
    assert play.store.task("t").ledger.finished == {"pay": True}
