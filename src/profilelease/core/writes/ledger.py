"""What a task has done that bears on the decision: its steps and writes, as pure updates."""

from collections.abc import Collection, Iterable
from enum import StrEnum

from msgspec import Struct, field
from msgspec.structs import replace

from profilelease.core.site_limits import page_host
from profilelease.core.sites import same_site
from profilelease.core.writes.requests import UNWATCHED

MAX_WRITES = 200  # the trail has them all; past this many, the ledger keeps one of each sort
MAX_FLAGS = 20
MAX_ACCEPTED = 5
MAX_BY_PERSON = 100


class Risk(StrEnum):
    SENSITIVE = "sensitive"
    PLAIN = "plain"
    UNWATCHED = "unwatched"
    HARMLESS = "harmless"


_NO_WORK = (Risk.HARMLESS, Risk.UNWATCHED)


class Excuse(StrEnum):
    RULE = "rule"
    REPEATABLE = "repeatable"
    BEACON = "beacon"
    GRAPHQL_QUERY = "graphql_query"
    TELEMETRY = "telemetry"
    IDLE = "idle"
    WORKERS_WORD = "workers_word"
    NEVER_SENT = "never_sent"
    LEAVING = "leaving"
    MADE_UP_FOR = "made_up_for"


class WriteOutcome(StrEnum):
    ACCEPTED = "accepted"
    REJECTED = "rejected"
    UNKNOWN = "unknown"
    NEVER_SENT = "never_sent"


class Replayable(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What is remembered of a write that its site may send again by itself."""

    digest: str  # keyed, of its method, URL and body
    task: str | None = None
    weighty: bool = False
    in_step: bool = False
    after_input: bool = False
    from_worker: bool = False  # a service worker sent it
    beside_worker: bool = False  # its browser had a service worker
    until: float = 0.0


class Likeness(Struct, frozen=True, kw_only=True):
    """What is remembered of a write that a person sent from the task's tab. All but `id` are keyed digests."""

    id: str = ""
    purpose: str  # its site, method, path and operations
    values: str  # of its fields, tokens aside
    gist: str = ""  # the same, without whatever looks like an id or a time
    names: frozenset[str]  # of each field


class Step(Struct, frozen=True):
    name: str
    sensitive: bool = False
    repeatable: bool = False


class Write(Struct, frozen=True, kw_only=True, omit_defaults=True):
    id: str = ""
    at: float = 0.0
    method: str
    url: str
    operations: tuple[str, ...] = ()
    unnamed: bool = False  # it may hold an operation besides those
    opaque: bool = False  # its body is neither a form nor JSON
    form: bool = False
    websocket: bool = False
    unprompted: bool = False  # the worker had done nothing for a while
    third_party: bool = False  # it goes to another site than its tab's, without `Authorization`
    leaving: bool = False  # its page sent it as it was closed
    on_load: bool = False  # it is a tag, and no input had reached its page lately
    looking: bool = False  # the worker had done its step's action, and was looking for the effect
    by: str | None = None  # the person who had the task's tab

    risk: Risk
    why: str
    excuse: Excuse | None = None
    steps: tuple[str, ...] = ()  # the sensitive steps that sent it, until they finish
    own_risk: Risk | None = None  # its class without them, and without a repeatable step or task
    replayable: Replayable | None = None

    status: int | None = None  # the site's answer
    outcome: WriteOutcome | None = None  # earlier releases stored none, and took any status for an answer
    failed: bool = False  # the browser gave up, so no answer will come
    cut: bool = False  # by the gate, to stop a resend
    unconfirmed: bool = False  # its step finished with nothing to vouch for it
    outlived: tuple[str, ...] = ()  # the sensitive steps that finished while it had no answer
    confirmed: bool = False  # the worker has seen its step's effect at the site
    accounted: bool = field(default=False, name="before_checkpoint")  # the worker's word has been given

    @property
    def unanswered(self) -> bool:
        return (
            self.status is None or self.outcome is WriteOutcome.UNKNOWN
        ) and self.risk is not Risk.UNWATCHED

    @property
    def weighty(self) -> bool:
        """Is it a form submission, or has it a sensitive word or rule?"""
        return self.form or (self.own_risk or self.risk) is Risk.SENSITIVE

    @property
    def own(self) -> bool:
        """Could it be the task's work, as opposed to noise?"""
        if self.leaving or self.risk is Risk.UNWATCHED or (self.own_risk or self.risk) in _NO_WORK:
            return False
        return not self.is_tag

    @property
    def is_tag(self) -> bool:
        """Does it look like what a third party's script reports?"""
        return self.third_party and not self.weighty

    @property
    def needs_answer(self) -> bool:
        """Is the worker's word not enough for it?"""
        cut = self.cut and not self.third_party
        return (self.weighty or self.unconfirmed or cut) and not (self.confirmed or self.leaving)

    @property
    def operation(self) -> str | None:
        return ", ".join(self.operations) or None

    @property
    def host(self) -> str:
        """Empty for a sign of unwatched traffic, which has words in its place."""
        if self.method == UNWATCHED:
            return "" if " " in self.url else self.url.rpartition(":")[0]
        return page_host(self.url) or ""

    @property
    def label(self) -> str:
        if self.method == UNWATCHED and " " in self.url:  # it has no host, and these words in its place
            return self.url
        return f"{self.method} {self.url}" + (f" ({self.operation})" if self.operation else "")


class Ledger(Struct, frozen=True, kw_only=True, omit_defaults=True):
    running: tuple[Step, ...] = ()  # entered by this attempt and not left
    unfinished: tuple[str, ...] = ()  # sensitive steps that began and did not end well
    finished: dict[str, bool] = {}  # name -> was it sensitive
    recent_sensitive: tuple[str, ...] = ()  # sensitive steps that nothing accounts for
    accepted: tuple[str, ...] = ()  # the first sensitive writes that no sensitive step sent, and a site took
    last_step: Step | None = None
    writes: tuple[Write, ...] = ()  # those in doubt
    flags: tuple[str, ...] = ()
    reached_network: bool = False
    ever_wrote: bool = False
    hand_offs: int = 0  # how often it has offered its tab to a person
    by_person: tuple[Likeness, ...] = ()  # what they sent, unless it failed. No checkpoint forgets it

    @property
    def finished_sensitive(self) -> tuple[str, ...]:
        return tuple(name for name, sensitive in self.finished.items() if sensitive)


def begin(ledger: Ledger, step: Step) -> Ledger:
    ledger = replace(ledger, running=(*ledger.running, step), last_step=step)
    if not step.sensitive:
        return ledger
    return replace(
        ledger,
        unfinished=(*ledger.unfinished, step.name),
        recent_sensitive=(*ledger.recent_sensitive, step.name),
        ever_wrote=True,
    )


def end(ledger: Ledger, step: Step, ok: bool, *, resumable: bool = True, confirmed: bool = False) -> Ledger:
    """A finished sensitive step accounts for all that it sent, if the task can come back and skip it."""
    running = list(ledger.running)
    running.remove(step)
    ledger = replace(ledger, running=tuple(running))
    if not ok:
        return ledger
    ledger = replace(ledger, finished={**ledger.finished, step.name: step.sensitive})
    if not step.sensitive:
        return ledger
    accepted = [
        w for w in ledger.writes if step.name in w.steps and w.own and w.outcome is WriteOutcome.ACCEPTED
    ]

    def after(write: Write) -> Write:
        steps = _without(step.name, write.steps)
        write = replace(write, steps=steps, accounted=resumable and not steps)
        if confirmed or write.confirmed:
            return replace(write, confirmed=True, unconfirmed=False)
        if not (write.own and write.unanswered):
            return write
        # An error's answer has been weighed already, by what finishes a step.
        vouched = write.status is not None or any(same_site(write.url, each.url) for each in accepted)
        unconfirmed = write.unconfirmed or not vouched
        return replace(write, unconfirmed=unconfirmed, outlived=(*write.outlived, step.name))

    return replace(
        ledger,
        unfinished=_without(step.name, ledger.unfinished),
        recent_sensitive=_without(step.name, ledger.recent_sensitive)
        if resumable
        else ledger.recent_sensitive,
        writes=_still_doubted(after(w) if step.name in w.steps else w for w in ledger.writes),
    )


def record(ledger: Ledger, write: Write) -> Ledger:
    # A step may have finished while its last write was on the way to the store.
    write = replace(write, steps=tuple(name for name in write.steps if name in ledger.unfinished))
    return replace(ledger, writes=_trim((*ledger.writes, write)), reached_network=True, ever_wrote=True)


def remember(ledger: Ledger, likeness: Likeness, *, weighty: bool) -> Ledger:
    """The last ones are forgotten first, so a weighty write goes to the front."""
    both = (likeness, *ledger.by_person) if weighty else (*ledger.by_person, likeness)
    return replace(ledger, by_person=both[:MAX_BY_PERSON])


def forget(ledger: Ledger, write_ids: Collection[str]) -> Ledger:
    """They took no effect, so the worker may send the same.

    What else the person had sent may only have led up to them, so from now on it is at most like a worker's.
    """
    others = [each for each in ledger.by_person if each.id not in write_ids]
    if len(others) == len(ledger.by_person):
        return ledger
    return replace(ledger, by_person=tuple(replace(each, values="") for each in others))


def find(ledger: Ledger, write_id: str) -> Write | None:
    return None if (index := _index_of(ledger, write_id)) is None else ledger.writes[index]


def _index_of(ledger: Ledger, write_id: str) -> int | None:
    latest_first = reversed(range(len(ledger.writes)))  # what is open is recent
    return next((n for n in latest_first if ledger.writes[n].id == write_id), None)


def answer(ledger: Ledger, write_id: str, status: int | None, outcome: WriteOutcome) -> Ledger:
    """A step that finished while its write had no answer is unfinished again if that write fails."""
    if (index := _index_of(ledger, write_id)) is None:
        return ledger
    old = ledger.writes[index]
    new = replace(old, status=status, outcome=outcome, failed=status is None)
    no_news = outcome is WriteOutcome.UNKNOWN and status is None
    if old.outlived and old.needs_answer and outcome is not WriteOutcome.ACCEPTED and not no_news:
        undone = tuple(name for name in old.outlived if name in ledger.finished)
        finished = {name: was for name, was in ledger.finished.items() if name not in undone}
        ledger = replace(ledger, finished=finished, unfinished=(*ledger.unfinished, *undone))
        new = replace(new, steps=(*old.steps, *old.outlived), outlived=(), unconfirmed=False, accounted=False)
    if outcome is WriteOutcome.ACCEPTED and new.risk is Risk.SENSITIVE and not (new.steps or new.outlived):
        label = replace(new, url=new.url.partition("?")[0]).label
        ledger = replace(ledger, accepted=tuple(dict.fromkeys([*ledger.accepted, label]))[:MAX_ACCEPTED])
    kept = () if outcome is WriteOutcome.NEVER_SENT else _still_doubted([new])
    return replace(ledger, writes=_trim(ledger.writes[:index] + kept + ledger.writes[index + 1 :]))


def doubt_again(ledger: Ledger, write: Write) -> Ledger:
    """Its step has finished because another write vouched for it, and its own answer is about to say otherwise."""
    again = replace(write, steps=(), outlived=write.steps, unconfirmed=True, accounted=True)
    return replace(ledger, writes=(*drop(ledger, write.id).writes, again))


def drop(ledger: Ledger, write_id: str) -> Ledger:
    return replace(ledger, writes=tuple(w for w in ledger.writes if w.id != write_id))


def cut(ledger: Ledger, write: Write) -> Ledger:
    """It is in doubt again even if the worker's word has excused it meanwhile."""
    known = find(ledger, write.id) or replace(write, accounted=True)
    new = replace(known, outcome=WriteOutcome.UNKNOWN, failed=True, cut=True)
    return record(drop(ledger, write.id), new) if _still_doubted([new]) else ledger


def flag(ledger: Ledger, reason: str) -> Ledger:
    return replace(ledger, flags=(*ledger.flags, reason)[:MAX_FLAGS])


def checkpoint(ledger: Ledger) -> Ledger:
    """Everything so far is accounted for, except what an unfinished step sent."""
    writes = (w if w.steps else replace(w, accounted=True) for w in ledger.writes)
    return replace(ledger, recent_sensitive=(), writes=_still_doubted(writes))


def reported(ledger: Ledger, write_ids: Collection[str]) -> Ledger:
    """Like a checkpoint, but a weighty write is accounted for only once its outcome has been told."""
    writes = (
        w if w.steps or (w.weighty and w.id not in write_ids) else replace(w, accounted=True)
        for w in ledger.writes
    )
    return replace(ledger, writes=_still_doubted(writes))


def is_whole(ledger: Ledger) -> bool:
    """Could the worker's word that the task is done be true, for all that is known?"""
    return not (ledger.unfinished or any(w.unanswered and w.needs_answer for w in ledger.writes))


def forgive(ledger: Ledger, step_done: bool) -> Ledger:
    """Someone has looked: the doubts are gone, and the finished steps stay."""
    finished = ledger.finished | dict.fromkeys(ledger.unfinished if step_done else (), True)
    in_vain = () if step_done else [w.id for w in ledger.writes if w.steps or w.unanswered]
    return Ledger(
        finished=finished,
        accepted=ledger.accepted,
        last_step=ledger.last_step,
        ever_wrote=ledger.ever_wrote,
        by_person=forget(ledger, in_vain).by_person,
    )


def _without(name: str, names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(each for each in names if each != name)


def _still_doubted(writes: Iterable[Write]) -> tuple[Write, ...]:
    return tuple(w for w in writes if not w.accounted or (w.unanswered and w.needs_answer))


def _trim(writes: tuple[Write, ...]) -> tuple[Write, ...]:
    """Drop the oldest closed write that has a later twin, so that no decision can change."""
    if len(writes) <= MAX_WRITES:
        return writes
    for index, write in enumerate(writes):
        if (write.outcome or write.failed or not write.unanswered) and _sort(write) in map(
            _sort, writes[index + 1 :]
        ):
            return writes[:index] + writes[index + 1 :]
    return writes


def _sort(w: Write) -> tuple[object, ...]:
    return (
        w.risk,
        w.own_risk,
        w.steps,
        w.needs_answer,
        w.unanswered,
        w.failed,
        w.accounted,
        w.third_party,
        w.on_load,
        w.outcome,
    )
