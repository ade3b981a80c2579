"""The writes that no reason excuses. Each waits its turn, is recorded, leaves, and is followed to its end."""

import asyncio
import contextlib
import os
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from itertools import islice
from weakref import WeakValueDictionary

from msgspec.structs import replace

from profilelease.core import progress
from profilelease.core.change import Change
from profilelease.core.writes import outcomes
from profilelease.core.writes.duplicates import Attempt, Moment, Unanswered
from profilelease.core.writes.ledger import Risk, Write, WriteOutcome
from profilelease.core.writes.outcomes import SENDS_BODY_ON, OwnWrites
from profilelease.core.writes.refusals import Refusal
from profilelease.core.writes.resubmissions import SentForms
from profilelease.core.writes.rules import matches
from profilelease.guard.cdp_pipe import CdpError, Pipe
from profilelease.guard.gate.resends import Passage, Site
from profilelease.guard.gate.server import Gate
from profilelease.guard.store_writer import StoreWriter
from profilelease.guard.tasks import spawn
from profilelease.guard.writes.counter import Counter
from profilelease.guard.writes.paused_request import refuse, release, release_if_wanted

MAX_WRITES = 10_000  # waiting and under way; past this, new ones are refused
MAX_UNDER_WAY = 1024  # those are all in the ledger
MAX_UNDER_WAY_TO_A_SITE = 256
# Chromium fails a page's requests while it has 2,700, paused ones included. Its count runs ahead of ours.
CROWD = 1000
MAX_PROBES = 64
PROBE_EVERY_S = 0.25
ANSWER_WAIT_S = 3.0
EXCUSED_WAIT_S = 0.3
MAX_WAIT_S = 20.0  # for a burst whose answers keep coming


@dataclass
class _Open:
    attempt: Attempt
    site: Site
    if_abandoned: Callable[[], None] | None = None  # only an approved write has it
    ended: Write | None = None  # with its outcome
    queued: bool = False
    left: bool = False
    settled: bool = False  # its task is over, or its step is confirmed: no outcome changes anything now
    recorded_as_over: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def write(self) -> Write:
        return self.attempt.write

    @property
    def recorded(self) -> bool:
        """Before it leaves."""
        return not (self.write.excuse or self.attempt.preflight)


class OpenWrites:
    def __init__(
        self,
        store_writer: StoreWriter,
        gate: Gate,
        counter: Counter,
        *,
        for_task: bool,
        login_url: str | None,
    ) -> None:
        """Without a task nothing is ever called done, and a person may try again after an error."""
        self._store_writer, self._gate, self._counter = store_writer, gate, counter
        self._for_task, self._login_url = for_task, login_url
        self._open: dict[str, _Open] = {}  # by Fetch's request id
        self._under_way: dict[str, Callable[[], None]] = {}  # what gives each one's turn back
        self._awaited: dict[asyncio.Event, None] = {}
        # By the id of a request that was redirected: to which URL, and whether its body goes along.
        self._redirected: OrderedDict[str, tuple[_Open, str, bool]] = OrderedDict()
        self._unanswered = Unanswered(for_task=for_task)
        self.own = OwnWrites()
        self.answers = 0  # to prompted writes that a mark would wait for
        self.sent_forms = SentForms()
        self._turns = asyncio.Semaphore(MAX_UNDER_WAY)
        self._turns_by_site: WeakValueDictionary[Site, asyncio.Semaphore] = WeakValueDictionary()
        self._prober: asyncio.Task[None] | None = None
        # By sensitive step: why it has sent nothing, or None once an own write of it is accepted.
        self._unsent: dict[str, str | None] = {}
        self._pipe: Pipe | None = None
        self.withdraw_held: Callable[[str], None] = lambda why: None

    @property
    def waiting(self) -> int:
        """How many are held back for want of a turn."""
        return sum(entry.queued for entry in self._open.values())

    @property
    def unanswered(self) -> list[str]:
        """Those that somebody waits for, as opposed to a page's own long polls."""
        writes = (entry.write for entry in self._open.values() if entry.recorded and not entry.ended)
        return [write.label for write in writes if write.needs_answer or not write.unprompted]

    @property
    def awaits_any(self) -> bool:
        return bool(self._awaited)

    @property
    def only_preflights(self) -> bool:
        """Is that all there is to wait for? Their writes are still to come."""
        awaited = [entry for entry in self._open.values() if entry.recorded_as_over in self._awaited]
        return bool(awaited) and all(entry.attempt.preflight for entry in awaited)

    def refusal(self, attempt: Attempt) -> Refusal | None:
        is_duplicate = self._is_once_only(attempt.write) and self._unanswered.is_duplicate(attempt)
        if is_duplicate or self._unanswered.repeats_confirmed(attempt):
            return Refusal.DUPLICATE
        full = len(self._open) >= MAX_WRITES or self._unanswered.full or self.own.full
        return Refusal.OVERLOAD if full else None

    def add(
        self,
        pipe: Pipe,
        request_id: str,
        attempt: Attempt,
        site: Site,
        *,
        if_abandoned: Callable[[], None] | None = None,
    ) -> None:
        """A write that is excused, or a preflight, is only followed, to learn whether the task's work arrived.

        `if_abandoned` is for an approved write. That has waited so long that its page may have given it up.
        """
        self._pipe = pipe
        write = replace(attempt.write, id=attempt.write.id or new_write_id())
        attempt = attempt._replace(write=write)
        self._open[request_id] = entry = _Open(attempt, site, if_abandoned)
        if entry.recorded:
            self._unanswered.add(attempt)
        self._awaited[entry.recorded_as_over] = None
        if write.excuse and not write.weighty:  # it may be a long poll, and only has to reach its site
            asyncio.get_running_loop().call_later(EXCUSED_WAIT_S, self._stop_awaiting, entry)
        if self._for_task:
            self.own.sent(attempt)
        if not entry.recorded:
            self._under_way[request_id] = lambda: None
            self._let_go(pipe, request_id, entry)
        else:
            spawn(self._send(pipe, request_id, entry))

    def sent_on(self, redirected: str, url: str) -> Attempt | None:
        """The write that a 307 or 308 has made a new request of. That one counts in its place."""
        if entry := self._take_redirected(redirected, url, with_body=True):
            self.own.forget(entry.write.id)
        return entry.attempt if entry else None

    def follow_redirect(self, pipe: Pipe, request_id: str, redirected: str, url: str) -> bool:
        """Let a read go that an own write has led to, to see where it leads, and whether it arrives."""
        if (earlier := self._take_redirected(redirected, url, with_body=False)) is None:
            return False
        entry = _Open(earlier.attempt, earlier.site, ended=earlier.ended, settled=earlier.settled, left=True)
        self._open[request_id], self._under_way[request_id] = entry, lambda: None
        self._awaited[entry.recorded_as_over] = None
        release(pipe, request_id, see_answer=True)
        self._prober = self._prober or spawn(self._notice_abandoned(pipe))
        return True

    def _take_redirected(self, redirected: str, url: str, *, with_body: bool) -> _Open | None:
        """Where a script's request is sent on to another origin, the browser does not say which it was."""
        for request_id, (entry, to, keeps_body) in self._redirected.items():
            if keeps_body == with_body and (request_id == redirected if redirected else to == url):
                del self._redirected[request_id]
                return entry
        return None

    def close(
        self,
        request_id: str,
        status: int | None = None,
        *,
        redirect: str | None = None,
        failed: bool = False,
        allowed: bool = False,
        abandoned_while_paused: bool = False,
    ) -> None:
        """With neither a status nor `failed`, the browser has said nothing about it. `allowed` is for a preflight."""
        if (entry := self._open.pop(request_id, None)) is None:
            return
        if (give_back := self._under_way.pop(request_id, None)) is None:
            self._never_left(entry)
            return
        give_back()
        self.answers += (
            status is not None and entry.recorded_as_over in self._awaited and not entry.write.unprompted
        )
        if failed and len(self._open) >= CROWD and not entry.settled:
            self._counter.fail(
                f"{entry.write.label} failed, because its page sent too many requests at once."
            )
        passage = self._gate.close_write(entry.write.id)
        at_login = bool(redirect and self._login_url and matches(self._login_url, redirect))
        if abandoned_while_paused or (failed and passage is Passage.NOT_SENT):
            outcome = WriteOutcome.NEVER_SENT
        else:
            outcome = outcomes.of_answer(status, ends_at_login=at_login)
        if entry.attempt.preflight:
            commits, redirect = self._note_preflight(entry, status, allowed=allowed, failed=failed), None
        elif entry.ended is None:
            entry.ended = replace(
                entry.write,
                status=status,
                outcome=outcome,
                failed=failed,
                # A page's own long poll is dropped all the time, and the page begins another.
                cut=failed
                and passage is Passage.CUT
                and (self._protects(entry) or not entry.write.unprompted),
            )
            commits = self._note_outcome(entry, entry.ended, abandoned=abandoned_while_paused)
        elif at_login and entry.ended.outcome is WriteOutcome.ACCEPTED:  # a later hop
            entry.ended = replace(entry.ended, outcome=outcome)
            self.own.sent(entry.attempt)
            commits = self._note_outcome(entry, entry.ended)
        elif status is None and entry.write.replayable:  # its sender takes the write itself for failed
            commits = [self._store_writer.commit_with_others(progress.unseen_by_page, entry.write)]
        else:
            commits = []
        in_outbox = entry.write.replayable and entry.write.replayable.beside_worker
        if (
            redirect
            and entry.write.own
            and self._for_task
            and (self._login_url or in_outbox or status in SENDS_BODY_ON)
        ):
            self._redirected[request_id] = (entry, redirect.partition("#")[0], status in SENDS_BODY_ON)
            if len(self._redirected) > MAX_UNDER_WAY:  # a script need not follow a redirect
                self._redirected.popitem(last=False)

        async def record() -> None:
            try:
                await asyncio.gather(*commits)
            finally:
                self._stop_awaiting(entry)

        spawn(record())

    async def wait(self) -> bool:
        """Wait briefly for the answers, once for each write. True if some came, and none is late."""
        awaited, loop = list(self._awaited), asyncio.get_running_loop()
        latest_s = loop.time() + MAX_WAIT_S
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(ANSWER_WAIT_S) as patience:
                for over in awaited:
                    await over.wait()
                    patience.reschedule(min(loop.time() + ANSWER_WAIT_S, latest_s))
        for over in {self._open[each].recorded_as_over for each in self._under_way}.intersection(awaited):
            self._awaited.pop(over, None)
        return bool(awaited) and all(over.is_set() for over in awaited)

    def refuse_waiting(self, why: str = "its step or task ended first") -> None:
        """They have had no turn or no approval, and the work that sent them is about to be called finished."""
        self.withdraw_held(why)
        for request_id in [each for each, entry in self._open.items() if entry.queued]:
            self._never_left(entry := self._open.pop(request_id))
            self._counter.add(replace(entry.write, id="", replayable=None), Refusal.OVERLOAD)
            if self._pipe:
                refuse(self._pipe, request_id)

    def note_unsent(self, write: Write, why: str) -> None:
        self._unsent = dict.fromkeys(write.steps, why) | self._unsent

    def take_unsent(self, step: str) -> str | None:
        """Why the step had no effect, if what looks like its effect was refused and nothing else was accepted."""
        return self._unsent.pop(step, None)

    def word_given(self, change: Change) -> None:
        """What the worker's word has excused is no longer waited for, so nothing can be its duplicate."""
        for write_id in change.events[-1].detail.get("writes", ()):
            self._unanswered.forget(write_id)

    def begin_task(self) -> None:
        """What is still open was excused by its own task's end, and has no bearing on this one."""
        for entry in self._open.values():
            entry.settled = True
        self._awaited, self._unsent = {}, {}
        self._unanswered, self.own = Unanswered(for_task=True), OwnWrites()
        self._redirected.clear()

    def confirm(self, step: str, now: Moment) -> None:
        """The worker has seen the step's effect, so nobody waits for what it has sent."""
        self._unanswered.confirm(step, now)
        for entry in self._open.values():
            if step in entry.write.steps:
                entry.settled = True
                self._awaited.pop(entry.recorded_as_over, None)

    def browser_gone(self) -> None:
        self.refuse_waiting("its browser was closed")
        for request_id in list(self._open):
            self.close(request_id)
        if self._prober:
            self._prober.cancel()
        self._prober = None

    async def _send(self, pipe: Pipe, request_id: str, entry: _Open) -> None:
        site_turns = self._turns_by_site.setdefault(entry.site, asyncio.Semaphore(MAX_UNDER_WAY_TO_A_SITE))
        entry.queued = site_turns.locked() or self._turns.locked()
        await site_turns.acquire()
        await self._turns.acquire()
        entry.queued = False

        def give_back() -> None:
            self._turns.release()
            site_turns.release()

        if self._open.get(request_id) is not entry:
            return give_back()
        self._under_way[request_id], write = give_back, entry.write
        try:
            await self._store_writer.commit_with_others(progress.request, write)
            entry.left = self._open.get(request_id) is entry  # else its browser went meanwhile
        finally:
            if not entry.left:
                if self._gate.serves_browser or not write.replayable:  # or its page would keep it, unrecorded
                    refuse(pipe, request_id)
            elif entry.if_abandoned is None:
                self._let_go(pipe, request_id, entry)
            else:
                self._open_at_gate(pipe, entry)
                if not await release_if_wanted(pipe, request_id):
                    entry.if_abandoned()
                    self.close(request_id, abandoned_while_paused=True)
        return None

    def _is_once_only(self, write: Write) -> bool:
        return write.risk is Risk.SENSITIVE or (write.weighty and self._for_task and not write.excuse)

    def _protects(self, entry: _Open) -> bool:
        return self._is_once_only(entry.write) or entry.if_abandoned is not None

    def _let_go(self, pipe: Pipe, request_id: str, entry: _Open) -> None:
        self._open_at_gate(pipe, entry)
        release(pipe, request_id, see_answer=True)

    def _open_at_gate(self, pipe: Pipe, entry: _Open) -> None:
        write, entry.left = entry.write, True
        if not entry.attempt.preflight:
            self._gate.open_write(write.id, *entry.site, protect=self._protects(entry), method=write.method)
        self._prober = self._prober or spawn(self._notice_abandoned(pipe))

    def _note_outcome(self, entry: _Open, write: Write, *, abandoned: bool = False) -> list[Awaitable[None]]:
        """Returns its commits. They are made together, in that order."""
        commit, outcome = self._store_writer.commit_with_others, write.outcome
        if write.form and write.risk is Risk.SENSITIVE and outcome is not WriteOutcome.NEVER_SENT:
            self.sent_forms.add(entry.attempt.fingerprint, entry.attempt.submission)
        if outcome is WriteOutcome.NEVER_SENT:
            self._unanswered.forget(write.id)
        elif outcome is WriteOutcome.UNKNOWN:
            self._unanswered.ended_unknown(write)
        else:
            self._unanswered.answered(write.id)
        if outcome is WriteOutcome.ACCEPTED and write.own:
            self._unsent.update(dict.fromkeys(write.steps))
        if outcome is WriteOutcome.NEVER_SENT and write.weighty and not abandoned:
            self._counter.warn(f"{write.label} {outcomes.in_words(outcome, None)}.")
        if entry.settled or abandoned:  # the worker hears of an approved write that its page gave up
            self.own.forget(write.id)
        made_up_for = self.own.ended(write)
        for write_id in made_up_for:
            self._unanswered.forget(write_id)
        if write.excuse:
            return []
        first: list[Awaitable[None]] = [commit(progress.made_up_for, made_up_for)] if made_up_for else []
        if self.own.fails_finished_step(write.id):
            first.append(commit(progress.doubt_again, entry.write))
        if outcome is WriteOutcome.NEVER_SENT:
            return [*first, commit(progress.never_sent, write.id, write.status)]
        if write.cut and not entry.settled and write.id not in made_up_for:
            return [*first, commit(progress.cut, write)]
        return [*first, commit(progress.answer, write.id, write.status, outcome)]

    def _note_preflight(
        self, entry: _Open, status: int | None, *, allowed: bool, failed: bool
    ) -> list[Awaitable[None]]:
        write, commit = entry.write, self._store_writer.commit_with_others
        if allowed:
            self.own.ended(replace(write, outcome=WriteOutcome.ACCEPTED))
            return []
        is_work = write.weighty or (write.steps and entry.attempt.submission.after_input)
        if status is None and not (failed or is_work):  # its page has given it up, as pages do with reads
            self.own.forget(write.id)
            return []
        recording: list[Awaitable[None]] = (
            [] if write.excuse or entry.settled else [commit(progress.request, write)]
        )
        return [
            *recording,
            *self._note_outcome(entry, replace(write, status=status, outcome=WriteOutcome.NEVER_SENT)),
        ]

    def _never_left(self, entry: _Open) -> None:
        """Nor was it recorded."""
        self._unanswered.forget(entry.write.id)
        self.own.forget(entry.write.id)
        self._stop_awaiting(entry)

    def _stop_awaiting(self, entry: _Open) -> None:
        self._awaited.pop(entry.recorded_as_over, None)
        entry.recorded_as_over.set()

    async def _notice_abandoned(self, pipe: Pipe) -> None:
        """No event comes when a page aborts a write, or leaves. But the browser no longer knows its id."""

        async def probe(request_id: str) -> None:
            try:
                await pipe.call("Fetch.continueRequest", {"requestId": request_id})
            except CdpError as error:
                if "Invalid InterceptionId" in str(error):
                    self.close(request_id)

        while self._under_way:
            await asyncio.sleep(PROBE_EVERY_S)
            due = list(islice((each for each in self._under_way if self._open[each].left), MAX_PROBES))
            for request_id in due:  # so that the others come first next time
                self._under_way[request_id] = self._under_way.pop(request_id)
            await asyncio.gather(*map(probe, due))
        self._prober = None


def new_write_id() -> str:
    return os.urandom(6).hex()
