"""Hypothesis drives the real store through any order of calls, with any token ever issued."""

import itertools
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from profilelease.core.kinds import LeaseKind
from profilelease.core.leasing import leases, progress
from profilelease.core.leasing.admission import LeaseRequest
from profilelease.core.processes import ProcessId
from profilelease.core.profiles import registry
from profilelease.core.records import (
    Evidence,
    Options,
    Owner,
    Recoverer,
    Ruling,
    Stop,
    StoredCheckpoint,
)
from profilelease.core.recovery import incidents, verdicts
from profilelease.core.recovery.incidents import Ending, Signs
from profilelease.core.states import Cause, Verdict
from profilelease.core.terms import Terms
from profilelease.core.writes import classes
from profilelease.core.writes.ledger import Step
from profilelease.core.writes.requests import UNWATCHED, Request
from profilelease.guard.control.next_task import Switch
from profilelease.protocol.errors import (
    AlreadyDone,
    Busy,
    InvalidInput,
    LeaseLost,
    NeedsReview,
    StepAlreadyDone,
)
from profilelease.store.sqlite import SQLite
from profilelease.store.store import Store
from tests.proof.promises import LIVE, Promises
from tests.proof.simulation import MEMORY

NAME = "shop"
TERMS = Terms(ttl_s=30, grace_s=15, resume_within_s=60, verify_after_s=20)
PROCESS = ProcessId("boot", 1, 1, 1)
OWNER = Owner(label="worker", host="here", worker=PROCESS, guard=PROCESS)

step_names = st.sampled_from(["pay", "browse"])
fates = st.lists(st.sampled_from([200, 200, 402, 504, "abandoned", "cut", "never sent"]), max_size=2)
requests = st.sampled_from(
    [
        Request("POST", "http://shop/cart"),
        Request("POST", "http://shop/cart", form=True),
        Request("POST", "http://shop/pay"),
        Request("POST", "http://shop/seen", beacon=True),
        Request(UNWATCHED, "shop:443", websocket=True),
    ]
)
marks = st.one_of(
    st.just((leases.heartbeat,)),
    st.just((progress.first_request, None)),
    st.tuples(st.just(progress.begin_step), st.builds(Step, step_names, st.booleans())),
    st.tuples(st.just(progress.end_step), step_names, st.booleans()),
    st.tuples(st.just(progress.checkpoint), st.builds(StoredCheckpoint, st.sampled_from("ab"))),
)


def when(*states):
    return precondition(lambda self: self.expected.state in states)


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory(dir=MEMORY)
        self.now = self.renewed_at = 1000.0
        self.store = Store(SQLite(Path(self.folder.name, "store.db")), lambda: self.now)
        self.store.commit([registry.add(self.store.read(NAME, or_blank=True), Options())])
        self.promises = Promises()
        self.expected = self.promises.profiles[NAME]
        self.ids = map(str, itertools.count())
        self.open_writes = []

    def teardown(self):
        self.promises.check_whole_store(self.store.database)
        self.store.close()
        self.folder.cleanup()

    def update(self, rule, writer=None):
        """Writers are known to the model by their tokens."""
        try:
            return self.store.update(NAME, rule)
        finally:
            token = self.store.read(NAME).profile.token
            self.promises.terms[token] = TERMS
            self.events = self.promises.catch_up(self.store.database, NAME, writer or token)
            self.promises.check_paging(self.store.database)

    def write(self, rule, *args):
        """As the owner. It must be accepted exactly while the lease has not been forfeited."""
        token = self.expected.lease
        if self.forfeited:
            return self.assert_refused(token, rule, *args)
        with suppress(InvalidInput, NeedsReview, StepAlreadyDone):
            self.update(lambda s: rule(s, token, *args), token)
            if rule is leases.heartbeat:
                self.renewed_at = self.now
        return None

    def assert_refused(self, token, rule, *args):
        before = self.store.read(NAME)
        with pytest.raises(LeaseLost):
            self.update(lambda s: rule(s, token, *args), token)
        after = self.store.read(NAME)
        assert (after.profile.lease, after.task) == (before.profile.lease, before.task)
        assert [(event["kind"], event["token"]) for event in self.events] == [("refused", token)]

    @property
    def forfeited(self):
        return self.now >= self.renewed_at + TERMS.ttl_s + TERMS.grace_s

    def recoverer(self):
        return Recoverer(id=next(self.ids), host="there", process=ProcessId("boot", 1, 2, 2))

    @rule(task=st.sampled_from(["a", "a", "a", "b", "c", None, "a visit"]))
    def acquire(self, task):
        kind, task = (LeaseKind.WINDOW, None) if task == "a visit" else (LeaseKind.TASK, task)
        wanted = LeaseRequest(id=next(self.ids), owner=OWNER, kind=kind, task=task, terms=TERMS)
        try:
            self.update(lambda s: leases.grant(s, wanted, task and self.store.task(task)))
        except AlreadyDone:
            assert self.promises.tasks[task].closed
        except (Busy, NeedsReview):
            assert self.expected.state != "available"
            assert not (self.may_verify and self.promises.tasks.get(task) is self.expected.task)
        else:
            self.renewed_at, self.open_writes = self.now, []

    @property
    def may_verify(self):
        review, task = self.expected.review, self.expected.task
        settles = self.expected.state == "manual_review" and task and task.can_verify
        return settles and not review.needs_person and self.now >= review.opened_at + TERMS.verify_after_s

    @when("available")
    @rule(request=requests)
    def crash_in_a_step(self, request):
        """The way to a review that a task may verify. Single calls seldom find it."""
        self.acquire(f"task {next(self.ids)}")
        self.write(progress.begin_step, Step("pay", sensitive=True))
        self.send(request, idle=False, fates=[])
        self.quarantine(Cause.WORKER_CRASHED)
        self.decide(Stop.PROVEN)

    @when("manual_review")
    @rule(seconds=st.sampled_from([20, 19]))
    def come_to_verify(self, seconds):
        self.now += seconds
        task = self.store.read(NAME).task
        self.acquire(task.id if task and task.named else None)

    @precondition(lambda self: self.verifying)
    @rule(went_through=st.booleans())
    def resolve_own(self, went_through):
        self.write(verdicts.resolve_own, went_through, "")
        if not self.forfeited:
            assert self.expected.review is None
            self.renewed_at = self.now

    @precondition(lambda self: self.expected.state in LIVE and self.expected.returns_to)
    @rule()
    def resolve_second(self):
        with pytest.raises(LeaseLost if self.forfeited else (Busy, AlreadyDone)):
            self.update(lambda s: verdicts.resolve_own(s, self.expected.lease, True, ""))

    @property
    def verifying(self):
        return self.expected.state in LIVE and self.expected.reviewed and not self.expected.visiting

    @rule(seconds=st.sampled_from([10, 20, 30, 45]))
    def time_passes_and_a_recoverer_looks(self, seconds):
        self.now += seconds
        self.update(lambda s: incidents.give_up_waiting(s, next(self.ids)))
        if self.expected.state in LIVE:
            self.update(leases.suspect)
            assert (self.expected.state == "held") == (self.now < self.renewed_at + TERMS.ttl_s)
            assert bool(incidents.cause_of(self.store.read(NAME), Signs())) == self.forfeited

    @when(*LIVE)
    @rule(several=st.lists(marks, min_size=1, max_size=4))
    def mark(self, several):
        for each in several:
            self.write(*each)

    @when(*LIVE)
    @rule(request=requests, idle=st.booleans(), fates=fates)
    def send(self, request, idle, fates):
        """Send a write, and then close the oldest open ones."""
        task = self.store.read(NAME).task
        if not (task or self.expected.visiting):
            return  # the guard refuses it
        steps = task.ledger.running if task else ()
        write = classes.describe(request, classes.Circumstances(steps=steps, idle=idle), next(self.ids))
        if write.excuse:
            self.write(progress.count, [progress.Count(write, None, 1)])
        else:
            self.write(progress.request, write)
            self.open_writes += [write] * (not request.unwatched)
        for fate in fates[: len(self.open_writes)]:
            write = self.open_writes.pop(0)
            if fate == "never sent":
                self.write(progress.never_sent, write.id)
            elif fate == "cut" and write.risk == "sensitive":  # the gate cuts no others
                self.write(progress.cut, write)
            else:
                self.write(progress.answer, write.id, fate if isinstance(fate, int) else None)

    @when(*LIVE)
    @rule(name=step_names, sent=st.lists(st.tuples(requests, fates), max_size=3), confirmed=st.booleans())
    def run_a_sensitive_step(self, name, sent, confirmed):
        self.write(progress.begin_step, Step(name, sensitive=True))
        for request, its_fates in sent:
            self.send(request, idle=False, fates=its_fates)
        self.write(progress.end_step, name, True, confirmed)
        if confirmed:  # the guard waits for none of them any more
            self.open_writes = [write for write in self.open_writes if name not in write.steps]

    @when(*LIVE)
    @rule(flagged=st.booleans())
    def finish(self, flagged):
        if flagged:
            self.write(progress.flag, "a prompt")
        self.write(progress.finish)
        if not self.forfeited:
            worked = not (self.expected.visiting or self.verifying)
            if cause := progress.leftover_doubt(self.store.read(NAME).task if worked else None):
                self.quarantine(cause)
            else:
                self.write(leases.release)

    @when(*LIVE)
    @rule(task=st.sampled_from(["a", "b", "a new one", "a new one", None]))
    def go_on(self, task):
        task, before = f"task {next(self.ids)}" if task == "a new one" else task, self.store.read(NAME).task
        self.write(Switch(self.store, None, Options(), ()).to, task)
        if self.forfeited or self.verifying or self.expected.visiting:
            return
        self.open_writes = []
        if cause := progress.leftover_doubt(now := self.store.read(NAME).task):
            assert now.id == before.id
            self.quarantine(cause)
        else:
            assert before is None or self.store.task(before.id).status == "done"
            assert (now and now.id) == (task if task and not self.promises.tasks[task].closed else None)

    @when(*LIVE)
    @rule(cause=st.sampled_from([Cause.WORKER_CRASHED, Cause.HEARTBEAT_STOPPED]))
    def quarantine(self, cause):
        token, ending = self.expected.token, Ending(cause)
        if cause is Cause.FLAGGED:
            ending = Ending(
                Cause.TASK_FAILED
            )  # these leases have no directory lock, which would mean an unsound directory
        self.update(lambda s: incidents.quarantine(s, token, ending, self.recoverer(), next(self.ids)))
        assert (self.expected.state in LIVE) == (cause is Cause.HEARTBEAT_STOPPED and not self.forfeited)

    @when("quarantined")
    @rule()
    def take_over(self):
        self.update(lambda s: incidents.take_over(s, self.recoverer(), None))

    @when("quarantined")
    @rule(stop=st.sampled_from([Stop.PROVEN, Stop.PROVEN, Stop.CUT_OFF, Stop.UNPROVEN]))
    def decide(self, stop):
        self.update(lambda s: incidents.decide(s, self.expected.token, Evidence(stop=stop)))

    @precondition(lambda self: self.expected.state == "manual_review" or self.verifying)
    @rule(verdict=st.sampled_from(Verdict), step_done=st.booleans())
    def resolve(self, verdict, step_done):
        ruling = Ruling(verdict=verdict, by="test", step_done=step_done and verdict is Verdict.RESUME)
        self.update(lambda s: verdicts.resolve(s, ruling, None, confirmed=True))

    @precondition(lambda self: self.expected.token > 1)
    @rule(
        age=st.integers(1, 3),
        call=marks
        | st.sampled_from(
            [(leases.release,), (incidents.decide, Evidence()), (verdicts.resolve_own, True, "")]
        ),
    )
    def write_late(self, age, call):
        self.assert_refused(max(self.expected.token - age, 1), *call)

    @invariant()
    def the_row_is_as_the_trail_says(self):
        profile = self.store.read(NAME).profile
        assert (profile.state, profile.token) == (self.expected.state, self.expected.token)
        assert (profile.lease and profile.lease.token) == self.expected.lease


TestTheStore = Machine.TestCase
TestTheStore.settings = settings(
    max_examples=80,
    stateful_step_count=60,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
