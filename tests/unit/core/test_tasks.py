"""A task's life across attempts and verdicts: the real rules on the real store, with a clock that we move."""

import pytest

from profilelease import (
    AlreadyDone,
    Busy,
    InvalidInput,
    LeaseLost,
    NeedsReview,
    ProfileLeaseError,
    StepAlreadyDone,
)
from profilelease.core.kinds import LeaseKind
from profilelease.core.leasing import leases, progress
from profilelease.core.leasing.admission import LeaseRequest
from profilelease.core.records import Evidence, Recoverer, Ruling, StoredCheckpoint
from profilelease.core.recovery import incidents, verdicts
from profilelease.core.recovery.incidents import Ending
from profilelease.core.states import Cause, Verdict
from profilelease.core.writes.ledger import Risk, Step, Write
from profilelease.services.context import Fleet, new_id
from profilelease.services.profiles import registration
from profilelease.store import queries
from tests.support.product import stores

PAY = Step("pay", sensitive=True)
CART = Write(id="w", method="POST", url="/cart", risk=Risk.PLAIN, why="")


class Play:
    def __init__(self):
        self.now = 1000.0
        self.fleet = Fleet(clock=lambda: self.now)
        self.store = self.fleet.store

    @property
    def state(self):
        return self.store.read("a").profile.state

    def update(self, rule, *arguments):
        return self.store.update("a", lambda s: rule(s, *arguments))

    def grant(self, task="t", name="a", **claimed):
        wanted = LeaseRequest(id=new_id(), owner=self.fleet.owner(), task=task, **claimed)
        change = self.store.update(name, lambda s: leases.grant(s, wanted, task and self.store.task(task)))
        self.token = change.profile.token
        return change.task

    def write(self, rule, *arguments):
        return self.update(rule, self.token, *arguments)

    def crash(self):
        me = Recoverer(id="r", host="h", process=self.fleet.owner().guard)
        change = self.write(incidents.quarantine, Ending(Cause.WORKER_CRASHED), me, new_id())
        return self.update(incidents.decide, change.profile.token, Evidence()).incident

    def crash_while_paying(self):
        self.grant()
        self.write(progress.checkpoint, StoredCheckpoint("cart", '{"items":3}'))
        self.write(progress.begin_step, PAY)
        return self.crash()

    def resolve(self, verdict, incident=None, **more):
        self.update(verdicts.resolve, Ruling(verdict=verdict, by="tester", **more), incident)


@pytest.fixture
def play():
    stores.add("a")
    play = Play()
    yield play
    play.fleet.close()


def test_silence_is_suspected_after_ttl_and_forfeits_after_grace(play):
    play.grant()
    play.now += 29.9
    assert play.update(leases.suspect).empty
    play.now += 15
    play.update(leases.suspect)
    assert play.state == "suspected_stale"
    play.write(leases.heartbeat)
    assert play.state == "held"
    play.now += 45
    with pytest.raises(LeaseLost):
        play.write(leases.heartbeat)
    assert queries.events(play.store, "a")[-1].kind == "refused"


def test_a_crash_walks_every_state_and_fences_the_token(play):
    incident = play.crash_while_paying()
    states = [event.state for event in queries.events(play.store, "a")]
    assert states[-4:] == ["suspected_stale", "quarantined", "inspected", "manual_review"]
    assert (incident.evidence.last_step, incident.evidence.step_was_sensitive) == ("pay", True)
    with pytest.raises(LeaseLost):
        play.write(progress.end_step, "pay", True)
    with pytest.raises(NeedsReview):
        play.grant()


@pytest.mark.parametrize(("verdict", "said"), [(Verdict.DONE, "already done"), (Verdict.CANCEL, "cancelled")])
def test_verdicts_that_close_the_task(play, verdict, said):
    play.crash_while_paying()
    play.resolve(verdict)
    assert play.state == "available"
    with pytest.raises(AlreadyDone, match=said) as caught:
        play.grant()
    assert caught.value.checkpoint == ("cart", {"items": 3})


def test_retry_forgets_the_checkpoint_and_the_steps(play):
    play.crash_while_paying()
    play.resolve(Verdict.RETRY)
    task = play.grant()
    assert (task.checkpoint, task.attempts) == (None, 2)
    assert play.write(progress.begin_step, PAY).task.ledger.unfinished == ("pay",)


def test_resume_lets_the_unfinished_step_run_again(play):
    play.crash_while_paying()
    play.resolve(Verdict.RESUME)
    with pytest.raises(Busy, match="kept for task 't'"):
        play.grant("other")
    assert play.grant().checkpoint.name == "cart"
    assert play.write(progress.begin_step, PAY).task.ledger.unfinished == ("pay",)


@pytest.mark.parametrize("step", [PAY, Step("pay")])
def test_resume_with_step_done_counts_it_as_finished(play, step):
    play.crash_while_paying()
    play.resolve(Verdict.RESUME, step_done=True)
    play.grant()
    with pytest.raises(StepAlreadyDone):
        play.write(progress.begin_step, step)


def test_a_verdict_on_an_older_incident_is_refused(play):
    first = play.crash_while_paying()
    play.resolve(Verdict.RETRY)
    second = play.crash_while_paying()
    with pytest.raises(ProfileLeaseError, match=second.id):
        play.resolve(Verdict.RETRY, first.id)
    assert play.state == "manual_review"


def test_a_failed_sensitive_step_cannot_start_again_or_be_checkpointed_away(play):
    play.grant()
    play.write(progress.begin_step, PAY)
    with pytest.raises(InvalidInput, match="inside the sensitive step"):
        play.write(progress.checkpoint, StoredCheckpoint("early"))
    play.write(progress.end_step, "pay", False)
    with pytest.raises(NeedsReview):
        play.write(progress.begin_step, PAY)
    play.write(progress.checkpoint, StoredCheckpoint("later"))
    assert progress.leftover_doubt(play.write(progress.finish).task) == "task_failed"


@pytest.mark.parametrize(("wrote", "state"), [(True, "manual_review"), (False, "available")])
@pytest.mark.parametrize("why", ["no id", "too late", "no progress"])
def test_a_checkpoint_that_nobody_resumes(play, why, wrote, state):
    play.grant(None if why == "no id" else "t")
    if wrote:
        play.write(progress.request, CART)
        play.write(progress.answer, "w", 200)
    play.write(progress.checkpoint, StoredCheckpoint("cart"))
    play.crash()
    if why == "too late":
        play.now += 899
        assert play.update(incidents.give_up_waiting, new_id()).empty
        play.now += 1
        play.update(incidents.give_up_waiting, new_id())
    for _ in range(3 if why == "no progress" else 0):
        assert play.state == "resume_pending"
        play.grant()
        play.write(progress.checkpoint, StoredCheckpoint("cart"))  # the same one again is no progress
        play.crash()
    assert play.state == state
    if why != "no id":
        assert play.store.task("t").checkpoint.name == "cart"


def test_a_task_stays_with_its_profile(play):
    stores.add("b")
    play.grant()
    play.crash()
    with pytest.raises(InvalidInput, match="belongs to profile 'a'"):
        play.grant(name="b")


def test_a_review_stays_open_however_a_visit_ends(play):
    incident = play.crash_while_paying()
    play.grant(None, kind=LeaseKind.WINDOW)
    with pytest.raises(NeedsReview):
        play.grant()
    play.write(leases.release)
    play.grant(None, kind=LeaseKind.WINDOW)
    play.crash()
    assert play.state == "manual_review"
    assert play.store.read("a").incident == incident


def test_the_proxy_changes_only_while_the_profile_is_available(play):
    play.grant()
    with pytest.raises(Busy, match="only while it is available"):
        registration.configure(
            play.fleet, "a", registration.checked_options(play.fleet, "a", proxy="127.0.0.1:9")
        )
