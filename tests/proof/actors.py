"""Who lives in the simulation: guards with their workers, recoverers, a person, and the site."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from profilelease.core import decision
from profilelease.core.cookies import Jar
from profilelease.core.leasing import admission, leases, progress
from profilelease.core.leasing.admission import LeaseRequest
from profilelease.core.processes import Liveness
from profilelease.core.records import Ruling, StoredCheckpoint
from profilelease.core.recovery import verdicts
from profilelease.core.recovery.incidents import Ending
from profilelease.core.states import Cause, State, Verdict
from profilelease.core.writes import classes, duplicates, outcomes, refusals
from profilelease.core.writes.duplicates import Attempt, Moment, Submission
from profilelease.core.writes.ledger import Excuse, Step, WriteOutcome
from profilelease.core.writes.operations import Body
from profilelease.core.writes.refusals import Refusal
from profilelease.core.writes.requests import Request
from profilelease.host import clock
from profilelease.host.clock import uptime_s
from profilelease.protocol.errors import (
    AlreadyDone,
    Busy,
    LeaseLost,
    NeedsReview,
    ProfileLeaseError,
    StoreUnavailable,
)
from profilelease.services import rounds, snapshotting
from profilelease.services.context import new_id
from profilelease.services.holder import Renewals
from profilelease.services.leasing import acquiring, maintenance, prepare
from profilelease.services.recovery import lapsed_leases, review
from profilelease.store import queries
from tests.proof.promises import require

LATE_S = 3  # the site acts on an order within this long
CHECK_S = 1  # a worker looks for it for this long, so it may give up too soon
CART, DRAFT = Request("POST", "http://shop/cart"), Request("POST", "http://shop/draft")
PAY, PLAIN_PAY = Request("POST", "http://shop/pay"), Request("POST", "http://shop/api")
FORM_PAY = PLAIN_PAY._replace(form=True)
PAYING = Step("pay", sensitive=True)
CONCEALED = "error inside a 200"
FAILURES = {
    "cannot connect": None,
    "rejected": 402,
    "5xx before acting": 503,
    "5xx after acting": 500,
    "5xx while acting": 504,
    CONCEALED: 200,
}


@dataclass(eq=False)
class Job:
    ref: str
    profile: str | None  # None: any of the pool
    named: bool = True
    declares_step: bool = True
    confirms: bool = False  # its step, by a look at the site
    fills_cart: bool = True
    pays_by: Request = PAY
    verifies: bool = False
    can_tell: bool = True  # from the site, whether its order went through
    read_only: bool = False
    cancelled: bool = False


class Site:
    """Counts carts and orders, and rotates each account's login cookie, which is a rising number."""

    def __init__(self, promises):
        self._promises = promises
        self.orders = Counter()
        self.carts = Counter()  # since a person last looked
        self.on_their_way = []  # orders
        self.cookie = Counter()
        self.shared = Counter()  # the newest cookie known to be in the store
        self.oldest_accepted = Counter()

    def request(self, name, token):
        require(self._promises.profiles[name].lease == token, f"2: the site heard from old token {token}")

    def order(self, ref):
        self.orders[ref] += 1
        require(self.orders[ref] == 1, f"4: the site counted two orders for {ref}")

    def fill_cart(self, ref):
        self.carts[ref] += 1
        require(self.carts[ref] == 1, f"4: the cart of {ref} was filled twice")

    def act_late(self, ref):
        if ref in self.on_their_way:
            self.on_their_way.remove(ref)
            self.order(ref)

    def rotate(self, name, presented):
        require(
            presented >= self.oldest_accepted[name], f"5: {name} came back with the old cookie {presented}"
        )
        self.oldest_accepted[name] = self.cookie[name] = self.cookie[name] + 1
        return self.cookie[name]

    def host_lost(self, name):
        """What had not reached the store went with it."""
        self.oldest_accepted[name] = self.shared[name]


class Over(Exception):
    """The lease has ended badly. Its one argument is the cause."""


class Guard:
    """Does with the real fleet code what `guard/` does around a browser, and runs the worker's job too."""

    def __init__(self, world, worker, job, terms, wait_s):
        self._world, self._kernel, self._site, self._random = world, world.kernel, world.site, world.random
        self._worker, self._job, self._terms, self._wait_s = worker, job, terms, wait_s
        self._fleet = worker.host.fleet
        self._own, self._unanswered, self._clicks = (
            outcomes.OwnWrites(),
            duplicates.Unanswered(for_task=True),
            0,
        )
        self._holder = None
        self._open = None  # a payment whose answer may still come

    def run(self):
        job = self._job
        try:
            self._holder = self._acquire()
            self._kernel.me.handles_term = True
            if cause := self._work():
                self._recover(Ending(cause))
        except AlreadyDone:
            require(self._world.promises.tasks[job.ref].closed, "4: an open task was called done")
            self._world.close(job)
        except ProfileLeaseError as error:
            self._world.note(f"{type(error).__name__}: {error}")
        self._kernel.kill(self._worker)

    def _acquire(self):
        fleet, job = self._fleet, self._job

        def preflight(profile):
            prepare.check_reachable(fleet, profile)
            return partial(prepare.lock_and_update, check=partial(prepare.check_before_launch, None))

        owner = fleet.owner(self._worker.id, "worker")
        wanted = LeaseRequest(
            id=new_id(), owner=owner, task=job.ref if job.named else None, terms=self._terms
        )
        renewals = Renewals(lambda _: self._holder is None or self._worker.state is not Liveness.STOPPED)
        search = acquiring.Search(
            fleet, wanted, job.profile, None if job.profile else "pool", preflight, renewals
        )
        return search.run(self._wait_s, given_up=lambda: self._worker.state is Liveness.DEAD)

    def _work(self):
        """Run the job and release the lease, or return why that failed."""
        holder = self._holder
        try:
            self._run_job()
            holder.commit(progress.finish)
            if not holder.doubt and (doubt := progress.leftover_doubt(holder.task)):
                return doubt
            snapshotting.take_if_possible(holder, "after a lease", clean=True)
            holder.release()
            holder.close()
            if not holder.doubt:
                self._world.close(self._job)
        except Over as over:
            return over.args[0]
        except NeedsReview:
            return Cause.TASK_FAILED
        except LeaseLost:
            return Cause.HEARTBEAT_STOPPED
        except StoreUnavailable:
            return Cause.PARTITIONED
        return None

    def _recover(self, ending):
        holder = self._holder
        holder.close()
        if recoverer := lapsed_leases.quarantine(
            self._fleet, holder.name, holder.token, ending, patience_s=30
        ):
            lapsed_leases.finish(recoverer)

    def _run_job(self):
        holder, job = self._holder, self._job
        resume = admission.resume_point(holder.task)
        self._think()
        holder.commit(progress.first_request, "http://shop/account")
        self._visit_account()
        if holder.doubt and not self._verify():
            return
        if resume is None and job.fills_cart:
            self._post(CART)
            self._checkpoint("cart")
            self._post(DRAFT, idle=job.named)
        if "pay" not in holder.task.ledger.finished and (resume is None or resume.name != "paid"):
            (self._pay_once if job.confirms else self._pay_in_a_step if job.declares_step else self._pay)()
        self._hear_late()
        if self._random.random() < 0.5:
            self._checkpoint("paid")
            self._hear_late()
        if self._world.unlucky(0.03):
            self._mark(progress.flag, "a security prompt")
        self._think()
        self._require_whole_work()

    def _pay(self):
        """The worker does not look at what came of it, but may click again if the page shows an error."""
        ended = self._post(self._job.pays_by)
        # An ordinary write outside a step is not kept from leaving twice.
        guarded = ended and (ended.weighty or ended.steps or ended.outcome is WriteOutcome.NEVER_SENT)
        if guarded and ended.status != 200 and self._random.random() < 0.5:
            self._post(self._job.pays_by)

    def _pay_in_a_step(self):
        self._mark(progress.begin_step, PAYING)
        self._pay()
        self._end_step(ok=not self._own.why_unfinished(sensitive_step="pay"))

    def _pay_once(self):
        """The marks that `Lease.once` makes."""
        found = self._holder.task.attempts > 1 and self._has_order
        self._mark(progress.begin_step, PAYING)
        if not found:
            self._pay()
            clock.wait_until(lambda: self._think() or self._has_order, CHECK_S)
        self._open = None
        self._end_step(ok=self._check(), confirmed=self._check())

    def _check(self):
        return self._has_order

    @property
    def _has_order(self):
        return self._site.orders[self._job.ref] > 0

    def _end_step(self, ok, confirmed=False):
        self._own.step_ended("pay", on_trust=ok and not confirmed)
        self._mark(progress.end_step, "pay", ok, confirmed)
        if not ok:
            raise Over(Cause.TASK_FAILED)

    def _checkpoint(self, name):
        self._require_whole_work()
        self._mark(progress.checkpoint, StoredCheckpoint(name))

    def _require_whole_work(self):
        if self._own.why_unfinished():
            raise Over(Cause.TASK_FAILED)

    def _mark(self, rule, *args):
        self._think()
        self._holder.commit(rule, *args)

    def _visit_account(self):
        holder, site = self._holder, self._site
        sealed_files = self._fleet.sealed_files(holder.profile)
        jar = sealed_files.jar()
        self._pass_gate()
        cookie = site.rotate(holder.name, int(jar.cookies[0]["value"]) if jar else 0)
        login = {"name": "login", "value": str(cookie), "domain": "shop", "path": "/"}
        sealed = sealed_files.save_jar(Jar(token=holder.token, sequence=1, at=0, cookies=(login,)))
        (holder.directory / "Local State").write_text("{}")
        if self._fleet.shared:
            holder.commit(leases.save_jar, sealed)
            site.shared[holder.name] = max(cookie, site.shared[holder.name])

    def _verify(self):
        """Look for the order, and resolve. False if the task leaves without having done so."""
        holder, job = self._holder, self._job
        if self._random.random() < 0.25:
            self._kernel.start(self._worker.host, "person", partial(give_verdicts, self._world, self._fleet))
        if holder.doubt.evidence.writes and self._random.random() < 0.5:
            self._post(job.pays_by)  # the restored page submits again
        self._think()
        went_through = self._has_order
        self._think()
        if self._world.unlucky(0.2):
            raise Over(Cause.TASK_FAILED)
        if not job.can_tell:
            return False
        try:
            holder.commit(verdicts.resolve_own, went_through, "")
        except (Busy, AlreadyDone):  # a person was first
            return False
        holder.doubt = None
        return True

    def _post(self, request, idle=False):
        """As the guard's recorder does: refuse the write, excuse it, or record it before it leaves.

        Returns it with its outcome, if that is known at once.
        """
        holder, job = self._holder, self._job
        running = holder.task.ledger.running if holder.task else ()
        write = classes.describe(request, classes.Circumstances(steps=running, idle=idle), new_id())
        if job.read_only and not refusals.only_reads(request, ()):
            return self._mark(progress.count, [progress.Count(write, Refusal.READ_ONLY, 1)])
        if holder.doubt and refusals.may_repeat(request, write, (), holder.doubt.evidence.writes):
            return self._mark(progress.count, [progress.Count(write, Refusal.UNRESOLVED, 1)])
        require(not job.read_only, f"4: the site got a write from the read-only {job.ref}")
        if write.excuse is Excuse.IDLE:
            self._arrive(request)
            return self._mark(progress.count, [progress.Count(write, None, 1)])
        attempt = self._attempt(request, write)
        if self._unanswered.is_duplicate(attempt):
            return self._mark(progress.count, [progress.Count(write, Refusal.DUPLICATE, 1)])
        self._unanswered.add(attempt)
        self._own.sent(attempt)
        self._mark(progress.request, write)
        world = self._world
        failing = request is job.pays_by and self._random.random() < world.failing
        if world.fault("never sent", 0.03):
            return self._note_outcome(write, None, WriteOutcome.NEVER_SENT)
        if request is job.pays_by and (
            self._random.random() < 0.3 * failing or world.unlucky(0.7 if world.dwells_on_checks else 0.1)
        ):
            return self._get_no_answer(write)
        if failing:
            return self._fail_at_the_site(write)
        self._arrive(request)
        return self._note_outcome(write, None if world.unlucky(0.03) else 200)

    def _attempt(self, request, write):
        """Each write follows a click of its own."""
        self._clicks += 1
        fingerprint = duplicates.fingerprint_of(request, {}, Body(self._job.ref.encode()))
        return Attempt(write, fingerprint, Submission("tab", Moment(self._clicks, self._clicks)))

    def _note_outcome(self, write, status, outcome=None, cut=False):
        write = replace(
            write, status=status, outcome=outcome or outcomes.of_answer(status), cut=cut, failed=cut
        )
        if write.outcome is WriteOutcome.UNKNOWN:
            self._unanswered.ended_unknown(write)
        else:
            self._unanswered.forget(write.id)
        self._own.ended(write)
        if cut:
            self._mark(progress.cut, write)
        elif outcome is WriteOutcome.NEVER_SENT:
            self._mark(progress.never_sent, write.id)
        else:
            self._mark(progress.answer, write.id, status)
        return write

    def _arrive(self, request):
        self._pass_gate()
        if request is CART:
            self._site.fill_cart(self._job.ref)
        elif request is self._job.pays_by:
            self._site.order(self._job.ref)

    def _arrive_late(self):
        ref = self._job.ref
        self._world.faults["late order"] += 1
        self._site.on_their_way.append(ref)
        self._kernel.later(self._random.uniform(0, LATE_S), partial(self._site.act_late, ref))

    def _fail_at_the_site(self, write):
        """Only a worker that checks is promised anything about an error inside a 200."""
        failure = self._random.choice([each for each in FAILURES if each != CONCEALED or self._job.confirms])
        self._pass_gate()
        self._world.faults[failure] += 1
        if failure == "cannot connect":
            return self._note_outcome(write, None, WriteOutcome.NEVER_SENT)
        if failure == "5xx after acting":
            self._site.order(self._job.ref)
        elif failure == "5xx while acting":
            self._arrive_late()
        ended = self._note_outcome(write, FAILURES[failure])
        if not write.steps and (failure == "rejected" or not write.weighty):
            raise Over(Cause.TASK_FAILED)  # these are left to the worker
        return ended

    def _get_no_answer(self, write):
        """The site acts late or never. The worker fails, or goes on as if all were well."""
        self._pass_gate()
        if self._random.random() < 0.7:
            self._arrive_late()
        fate = self._random.choice(["open", "abandoned", "cut" if write.risk == "sensitive" else "open"])
        self._world.faults[f"{fate} write"] += 1
        if fate == "open":
            self._open = write
        else:
            self._note_outcome(write, None, cut=fate == "cut")
        # Nothing but the worker's word stands behind an ordinary write, so there the word is honest.
        ordinary = write.risk == "plain" and not write.form
        if ordinary or self._random.random() < 0.5:
            raise Over(Cause.TASK_FAILED)

    def _hear_late(self):
        """The answer to a payment that was left open may come after its step, or after the next checkpoint."""
        if self._open and self._open.steps and self._random.random() < 0.6:
            write, self._open = self._open, None
            self._site.act_late(self._job.ref)
            status = 200 if self._has_order else 402
            self._world.faults["late answer"] += 1
            self._note_outcome(write, self._random.choice([status, status, 504]))

    def _think(self):
        """The worker takes its time, or is frozen. Its page goes on polling either way."""
        self._kernel.sleep(self._random.expovariate(4))
        while True:
            self._pass_gate()
            if self._worker.state is Liveness.RUNNING:
                break
            self._kernel.sleep(0.3)
        if self._world.unlucky(0.01):
            raise Over(Cause.TASK_FAILED)

    def _pass_gate(self):
        heartbeat = self._holder.heartbeat
        while True:
            if self._worker.state is Liveness.DEAD:
                raise Over(Cause.WORKER_CRASHED)
            if self._world.gate_is_open(heartbeat):
                return self._site.request(self._holder.name, self._holder.token)
            if heartbeat.lost or uptime_s() >= heartbeat.forfeit_s or self._kernel.me.told_to_end:
                raise Over(Cause.PARTITIONED if heartbeat.cut_off else Cause.HEARTBEAT_STOPPED)
            self._kernel.sleep(0.25)


def recover(fleet):
    with suppress(StoreUnavailable):
        rounds.make_round(fleet)


def take_a_snapshot(fleet, name):
    with suppress(ProfileLeaseError), maintenance.prepared_lease(fleet, name) as holder:
        snapshotting.take(holder, "by hand", clean=True)


def give_verdicts(world, fleet):
    """A careful person: looks at the site, takes a while, then rules on the incident that was looked at."""
    with suppress(ProfileLeaseError):
        for s in queries.page_of_profiles(fleet.store):
            job = world.jobs.get(s.profile.task)
            checking = decision.is_verifying(s) and s.profile.state is not State.QUARANTINED
            if not (s.profile.state is State.MANUAL_REVIEW or checking):
                continue
            if job and job.ref in world.site.on_their_way:
                continue
            if not checking and s.now < (s.incident.awaited_until or 0) and world.random.random() < 0.95:
                continue  # nobody has been paged, but some look anyway
            if job is None or not world.site.orders[job.ref]:
                paid = s.task and s.task.checkpoint and s.task.checkpoint.name == "paid"
                may_resume = not (paid or (s.task and s.task.ledger.finished))
                choices = [(Verdict.RETRY, False), *[(Verdict.RESUME, False)] * may_resume] * 3
                choices.append((Verdict.CANCEL, False))
            else:
                choices = [(Verdict.DONE, False)] + [(Verdict.RESUME, True)] * job.declares_step
            verdict, step_done = world.random.choice(choices)
            world.kernel.sleep(world.random.expovariate(world.random.choice([1, 1, 1, 0.1])))
            with suppress(ProfileLeaseError):
                ruling = Ruling(verdict=verdict, by="simulation", step_done=step_done)
                review.resolve(fleet, s.profile.name, ruling, s.incident.id, confirmed=True)
