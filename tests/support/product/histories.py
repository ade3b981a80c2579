"""Leases and incidents written by the real rules into a real store, with no browser: quick to make."""

from msgspec.structs import replace

from profilelease.core.kinds import LeaseKind
from profilelease.core.leasing import approving, asking, leases, progress
from profilelease.core.leasing.admission import LeaseRequest
from profilelease.core.questions import Question
from profilelease.core.records import Evidence, Recoverer, StoredCheckpoint
from profilelease.core.recovery import incidents
from profilelease.core.recovery.incidents import Ending
from profilelease.core.states import Cause
from profilelease.core.terms import Terms
from profilelease.core.writes import fields
from profilelease.core.writes.approvals import Approval
from profilelease.core.writes.ledger import Risk, Step, Write
from profilelease.core.writes.operations import Body
from profilelease.host.files import make_private_dir
from profilelease.services import approvals
from profilelease.services.context import new_id
from profilelease.store.queries import approval_repeat


def grant(fleet, name, task=None, kind=LeaseKind.TASK, **terms):
    """Lease the profile to this process, and return the token."""
    wanted = LeaseRequest(
        id=new_id(), owner=fleet.owner(), kind=kind, task=task, terms=Terms(ttl_s=3600, **terms)
    )
    known = task and fleet.store.task(task)
    return fleet.store.update(name, lambda s: leases.grant(s, wanted, known)).profile.token


def apply(fleet, name, token, rule, *arguments):
    return fleet.store.update(name, lambda s: rule(s, token, *arguments))


def ask(fleet, name, token, body=b"ref=1", screenshot=None, url="https://shop.example/checkout"):
    """Have a form with that body wait for approval, and return the approval's id."""
    shown = fields.show(url, {"content-type": "application/x-www-form-urlencoded"}, Body(body))
    write = Write(method="POST", url=url, form=True, risk=Risk.SENSITIVE, why="has a sensitive word")
    digest = fleet.key.digest(name.encode() + shown.likeness)
    approval = Approval(
        id=new_id(),
        write=write,
        digest=digest,
        incomplete=shown.incomplete,
        repeats=approval_repeat(fleet.store, digest),
    )
    sealed = approvals.seal(fleet, approvals.Contents(shown.fields, screenshot))
    apply(fleet, name, token, approving.ask, approval, sealed)
    return approval.id


def question(fleet, name, token, message="Type the code", reply=True):
    """Have a question wait, and return its id."""
    asked = Question(id=new_id(), message=message, reply=reply)
    apply(fleet, name, token, asking.ask, asked, 600)
    return asked.id


def crash(fleet, name, token, **evidence):
    """End the lease as a dead worker's, and return the decided incident."""
    me = Recoverer(id=new_id(), host=fleet.host, process=fleet.owner().guard)
    change = apply(fleet, name, token, incidents.quarantine, Ending(Cause.WORKER_CRASHED), me, new_id())
    return apply(fleet, name, change.profile.token, incidents.decide, Evidence(**evidence)).incident


def resumable(fleet, name, task):
    token = grant(fleet, name, task)
    apply(fleet, name, token, progress.checkpoint, StoredCheckpoint("cart-filled"))
    return crash(fleet, name, token)


def in_review(
    fleet,
    name,
    task=None,
    step="checkout",
    url="https://shop.example/api/track?id=",
    finished=None,
    **evidence,
):
    """A task that passed a checkpoint, sent a plain write to `url`, and died inside a sensitive step.

    `finished` names a sensitive step that it had finished before all that.
    """
    make_private_dir(fleet.directory(fleet.store.read(name).profile))
    token = grant(fleet, name, task or f"order-{new_id()}")
    if finished:
        apply(fleet, name, token, progress.begin_step, Step(finished, sensitive=True))
        apply(fleet, name, token, progress.end_step, finished, True)
    write = Write(id="w1", method="POST", url=url, risk=Risk.PLAIN, why="an ordinary write")
    apply(fleet, name, token, progress.checkpoint, StoredCheckpoint("cart-filled"))
    apply(fleet, name, token, progress.request, write)
    apply(fleet, name, token, progress.answer, write.id, 200)
    apply(fleet, name, token, progress.begin_step, Step(step, sensitive=True))
    return crash(fleet, name, token, last_url=url, **evidence)


def nobody_resumes(fleet, name):
    """The time for which the profile is kept for its task is over now. Returns the review that this opens."""

    def give_up(s):
        return incidents.give_up_waiting(replace(s, profile=replace(s.profile, resume_by=s.now)), new_id())

    return fleet.store.update(name, give_up).incident
