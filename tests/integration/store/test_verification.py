"""A task that settles its own doubt: the real rules on each kind of store, with a clock that we move."""

import pytest
from msgspec.structs import replace

from profilelease import AlreadyDone, Busy, NeedsReview, ProfileLeaseError
from profilelease.core.kinds import LeaseKind
from profilelease.core.leasing import leases, progress
from profilelease.core.records import Evidence, Recoverer, Stop, StoredCheckpoint
from profilelease.core.recovery import incidents, verdicts
from profilelease.core.recovery.incidents import Ending
from profilelease.core.states import Cause, Verdict
from profilelease.core.terms import Terms
from profilelease.core.writes.ledger import Risk, Step
from profilelease.services.context import new_id
from profilelease.store import outbox
from tests.support.product import stores
from tests.unit.core.test_tasks import CART, PAY, Play

TERMS = Terms(verify_after_s=30, resume_within_s=900)
ORDER = replace(CART, id="order", url="/pay", risk=Risk.SENSITIVE, steps=("pay",), own_risk=Risk.SENSITIVE)


class Verifying(Play):
    def grant(self, task="t", **claimed):
        return super().grant(task, **{"terms": TERMS} | claimed)

    def verify(self):
        self.now += 30
        self.grant()

    def crash_unproven(self):
        me = Recoverer(id="r", host="h", process=self.fleet.owner().guard)
        change = self.write(incidents.quarantine, Ending(Cause.WORKER_CRASHED), me, new_id())
        return self.update(incidents.decide, change.profile.token, Evidence(stop=Stop.UNPROVEN)).incident

    @property
    def paged(self):
        """The incident that the webhook would be told of now."""
        due = outbox.next_due(self.store)
        return due and due[0]


@pytest.fixture
def play(database):
    stores.add("a")
    play = Verifying()
    yield play
    play.fleet.close()


@pytest.mark.parametrize("went_through", [True, False])
def test_only_its_own_task_gets_in_and_only_after_the_wait(play, went_through):
    play.crash_while_paying()
    play.now += 29
    with pytest.raises(Busy, match="in 1 s"):
        play.grant()
    play.now += 1
    for claim in ({"task": "another"}, {"terms": Terms()}):
        with pytest.raises(NeedsReview):
            play.grant(**claim)
    play.grant()
    with pytest.raises(NeedsReview, match="doubt to settle"):
        play.write(progress.checkpoint, StoredCheckpoint("paid"))
    change = play.write(verdicts.resolve_own, went_through, "")
    assert change.incident.ruling.by == "task t"
    assert change.task.ledger.finished == ({"pay": True} if went_through else {})
    play.now += 900
    assert play.paged is None


def test_the_page_waits_for_resume_within(play):
    incident = play.crash_while_paying()
    play.verify()
    play.crash()
    play.now += 869
    assert play.paged is None
    play.now += 1
    assert play.paged == incident.id


@pytest.mark.parametrize("end", [Play.crash, lambda play: play.write(leases.release)])
def test_after_three_checks_a_person_is_paged_and_only_a_person_decides(play, end):
    incident = play.crash_while_paying()
    for _ in range(3):
        assert play.paged is None
        play.verify()
        end(play)
    assert play.paged == incident.id
    with pytest.raises(NeedsReview):
        play.verify()


def test_a_doubt_about_the_profile_ends_the_checks(play):
    incident = play.crash_while_paying()
    play.verify()
    play.crash_unproven()
    assert play.paged == incident.id
    with pytest.raises(NeedsReview):
        play.verify()


def a_write_outside_the_step(play):
    play.write(progress.request, CART)


def a_flag(play):
    play.write(progress.flag, "a prompt")


def an_inner_step_that_got_no_answer(play):
    play.write(progress.begin_step, Step("inner", sensitive=True))
    play.write(progress.request, replace(ORDER, steps=("pay", "inner")))
    play.write(progress.end_step, "inner", True)


def a_checkpoint_past_the_step(play):
    play.write(progress.end_step, "pay", False)
    play.write(progress.checkpoint, StoredCheckpoint("paid"))


@pytest.mark.parametrize(
    "more", [a_write_outside_the_step, a_flag, an_inner_step_that_got_no_answer, a_checkpoint_past_the_step]
)
def test_any_doubt_beside_the_step_needs_a_person_at_once(play, more):
    play.grant()
    play.write(progress.begin_step, PAY)
    more(play)
    assert play.crash().id == play.paged
    with pytest.raises(NeedsReview):
        play.verify()


def test_a_visit_that_crashes_in_one_review_does_not_use_up_the_checks_of_the_next(play):
    play.grant()
    play.write(progress.request, CART)
    play.crash()
    play.grant(None, kind=LeaseKind.WINDOW)
    play.crash()
    play.resolve(Verdict.RETRY)
    play.crash_while_paying()
    play.verify()
    assert play.state == "held"


def test_a_person_who_comes_second_is_refused(play):
    incident = play.crash_while_paying()
    play.verify()
    play.write(verdicts.resolve_own, False, "")
    with pytest.raises(ProfileLeaseError, match="not in review"):
        play.resolve(Verdict.RETRY, incident.id)


@pytest.mark.parametrize(
    "end",
    [Play.crash, lambda play: play.write(leases.release), lambda play: play.write(leases.withdraw, "")],
    ids=["crash", "release", "withdraw"],
)
def test_a_persons_resume_holds_however_the_check_ends(play, end):
    play.crash_while_paying()
    play.verify()
    play.resolve(Verdict.RESUME, step_done=True)
    with pytest.raises(Busy, match="first"):
        play.write(verdicts.resolve_own, False, "")
    end(play)
    play.now += 899
    assert play.update(incidents.give_up_waiting, new_id()).empty
    assert (play.state, play.paged) == ("resume_pending", None)
    play.now += 1
    incident = play.update(incidents.give_up_waiting, new_id()).incident
    assert (incident.id, incident.task, incident.awaited_until) == (play.paged, "t", None)


def test_a_persons_done_is_not_undone_by_a_review_of_the_check_that_it_cut_short(play):
    play.crash_while_paying()
    play.verify()
    play.resolve(Verdict.DONE)
    with pytest.raises(AlreadyDone):
        play.write(verdicts.resolve_own, False, "")
    play.crash_unproven()
    play.resolve(Verdict.RETRY)
    with pytest.raises(AlreadyDone):
        play.grant()
