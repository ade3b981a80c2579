"""All that a guard keeps in memory for one task, and whether that task's work can be whole."""

import asyncio
import contextlib
import math
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from profilelease.core.records import Lease
from profilelease.core.writes.duplicates import Attempt, Moment, Unanswered
from profilelease.core.writes.ledger import Step, Write
from profilelease.core.writes.outcomes import OwnWrites
from profilelease.guard.gate.resends import Site
from profilelease.guard.gate.upstream import Failures
from profilelease.guard.store_writer import Counts
from profilelease.host.clock import uptime_s
from profilelease.protocol.results import Denial

MAX_DENIALS = 100  # that the worker can read back
MAX_PERSONS_WRITES = 1000  # likewise
MAX_SHORTFALLS = 100  # past this many, further ones cannot be made up for

Caller = Callable[[], bool]  # is it still there?


class Redirect(NamedTuple):
    """Of an own write, until the browser follows it."""

    to: str
    keeps_body: bool
    attempt: Attempt
    site: Site
    ended: Write | None
    settled: bool


class Shortfalls:
    """Why the work is not whole: writes that it needed were refused, denied or dropped."""

    def __init__(self) -> None:
        self.count = 0
        self._standing: dict[str, tuple[int, str]] = {}  # by what would make up for it, the latest last

    def add(self, why: str, digest: str = "") -> None:
        """With an approval's `digest`, the same write can still be approved and sent."""
        digest = digest if len(self._standing) < MAX_SHORTFALLS else ""
        self.count += 1
        self._standing.pop(digest, None)
        self._standing[digest] = (self.count, why)

    def make_up_for(self, digest: str) -> None:
        self._standing.pop(digest, None)

    def forget(self, after: int = 0) -> None:
        self._standing = {digest: each for digest, each in self._standing.items() if each[0] <= after}

    def latest(self, after: int = 0) -> str:
        """The latest that stands, if it came after that many."""
        number, why = next(reversed(self._standing.values()), (0, ""))
        return why if number > after else ""


class RepeatableSteps:
    """Such a step excuses writes only while whoever began it is still there to end it.

    Otherwise one killed helper would make all that the task sends afterwards harmless.
    """

    def __init__(self, on_end: Callable[[], None]) -> None:
        self._on_end = on_end
        self._open: list[tuple[str, Caller]] = []

    def begin(self, name: str, caller: Caller) -> None:
        self._open.append((name, caller))

    def end(self, name: str) -> None:
        if latest := next((entry for entry in reversed(self._open) if entry[0] == name), None):
            self._open.remove(latest)
        self._on_end()

    def drop_orphans(self) -> None:
        for entry in [entry for entry in self._open if not entry[1]()]:
            self._open.remove(entry)
            self._on_end()

    def in_force(self, running: Iterable[Step]) -> list[Step]:
        self.drop_orphans()
        return [
            step
            for step in running
            if not step.repeatable or any(step.name == name for name, _ in self._open)
        ]


class TaskState:
    """A lease without a task has one too."""

    def __init__(self, lease: Lease, repeatable_steps: RepeatableSteps, unreachable: Failures) -> None:
        self.restart_clock(lease)
        self.checkpoint_at: Moment | None = None  # when the latest that is stored was asked for
        self.repeatable_steps, self.unreachable = repeatable_steps, unreachable
        self.looking = False  # for the effect of the sensitive step that is running
        self.blinded_by: Write | None = None  # a write that was refused while the task verified
        self.questions = 0
        self.person: str | None = None  # who has its tab
        self.tab_is_taken = False  # through a server. Nothing shows that anyone is at a window
        self.persons_writes: dict[str, Write] = {}  # of its latest question, by id

        self.own = OwnWrites()
        self.unanswered = Unanswered(for_task=lease.policy.has_task)
        self.awaited: dict[asyncio.Event, None] = {}  # the ends of the writes that a mark would wait for
        self.redirects: OrderedDict[str, Redirect] = OrderedDict()  # by the id of the request
        self.signs: dict[str, asyncio.Task[None]] = {}  # of unwatched traffic, recorded since the last mark
        self.counts: Counts = {}
        self.denials: deque[Denial] = deque(maxlen=MAX_DENIALS)

        self.shortfalls = Shortfalls()
        # By sensitive step: why it has sent nothing, or None once an own write of it is accepted.
        self._unsent: dict[str, str | None] = {}
        # By running step: the shortfalls and own writes before it, which are not its failures.
        self._began: dict[str, tuple[int, int]] = {}

    def restart_clock(self, lease: Lease) -> None:
        self.stop_at_s = uptime_s() + (lease.terms.max_runtime_s or math.inf)

    @contextlib.contextmanager
    def runtime_paused(self) -> Iterator[None]:
        left_s, self.stop_at_s = self.stop_at_s - uptime_s(), math.inf
        try:
            yield
        finally:
            self.stop_at_s = uptime_s() + left_s

    def note_persons(self, write: Write) -> None:
        """As it leaves, and again with its answer."""
        if write.id in self.persons_writes or len(self.persons_writes) < MAX_PERSONS_WRITES:
            self.persons_writes[write.id] = write

    def why_unfinished(self) -> str:
        """Why the work so far cannot be whole, apart from what its ledger doubts. Empty if it can."""
        return self.shortfalls.latest() or self.own.why_unfinished()

    def note_unsent(self, write: Write, why: str) -> None:
        """What looks like its steps' effect was refused. They have none, unless another write is accepted."""
        self._unsent = dict.fromkeys(write.steps, why) | self._unsent

    def note_accepted(self, write: Write) -> None:
        self._unsent.update(dict.fromkeys(write.steps))

    def begin_step(self, name: str) -> None:
        self._began.setdefault(name, (self.shortfalls.count, self.own.now()))

    def end_step(self, name: str, *, sensitive: bool, confirmed: bool | None) -> str:
        """Returns what the step lacks. `confirmed` says what a look at the site has shown."""
        shortfalls, since = self._began.pop(name, (self.shortfalls.count, self.own.now()))
        unsent = self._unsent.pop(name, None)
        failed = self.own.why_unfinished(sensitive_step=name if sensitive else None, since=since)
        missing = self.shortfalls.latest(after=shortfalls) or failed or unsent or ""
        if sensitive:
            self.own.step_ended(name, on_trust=confirmed is None and not missing)
            self.looking = False
        if confirmed:
            self.shortfalls.forget(after=shortfalls)
            return ""
        return missing if confirmed is None else f"The site does not show its effect. {missing}".strip()
