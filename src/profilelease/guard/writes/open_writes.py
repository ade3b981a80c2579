"""The writes that no reason excuses. Each waits its turn, is recorded, leaves, and is followed to its end."""

import asyncio
import contextlib
import enum
import heapq
import itertools
import math
import os
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from typing import Protocol
from weakref import WeakValueDictionary

from msgspec.structs import replace

from profilelease.core.change import Change
from profilelease.core.leasing import progress
from profilelease.core.writes import outcomes
from profilelease.core.writes.duplicates import Attempt, Moment, SentForms
from profilelease.core.writes.ledger import Ledger, Risk, Write, WriteOutcome
from profilelease.core.writes.outcomes import SENDS_BODY_ON
from profilelease.core.writes.polls import Polls, Run
from profilelease.core.writes.refusals import Refusal
from profilelease.core.writes.rules import matches
from profilelease.guard.cdp_pipe import Pipe
from profilelease.guard.context import Guard
from profilelease.guard.gate.resends import Site, Transit
from profilelease.guard.store_writer import NEXT_COMMIT_S
from profilelease.guard.task_state import Redirect, TaskState
from profilelease.guard.writes.activity import Activity
from profilelease.guard.writes.paused_request import Answer, is_known, refuse, release, release_if_wanted
from profilelease.host.clock import uptime_s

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

_NO_ANSWER, _NO_LEDGER = Answer(), Ledger()


class TakesScreenshots(Protocol):
    def write_leaves(self, write: Write, frame: str) -> None: ...

    def write_ended(self, write: Write) -> None: ...

    async def of_frame(self, pipe: Pipe, frame: str, *, whole: bool) -> bytes | None: ...


class _Stage(enum.Enum):
    JUDGED = enum.auto()
    QUEUED = enum.auto()  # held back for want of a turn
    RECORDING = enum.auto()
    LEFT = enum.auto()


@dataclass
class _Open:
    """A write, a preflight, or a read that an own write's redirect has led to. That one has `ended` already."""

    attempt: Attempt
    site: Site
    task: TaskState
    if_abandoned: Callable[[], None] | None = None  # only an approved write has it
    ended: Write | None = None  # with its outcome
    confirmed: bool = False  # the worker has seen its step's effect
    stage: _Stage = _Stage.JUDGED
    turns: tuple[asyncio.Semaphore, ...] = ()  # those that it holds
    place: int = 0  # in the line for a probe
    run: Run | None = None
    left_s: float = 0.0
    in_turn: bool = False  # it came straight after an answer, so another may follow its own
    recorded_as_over: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def under_way(self) -> bool:
        return self.stage in (_Stage.RECORDING, _Stage.LEFT)

    @property
    def write(self) -> Write:
        return self.attempt.write

    @property
    def recorded(self) -> bool:
        """Before it leaves."""
        return not (self.write.excuse or self.attempt.preflight)


class OpenWrites:
    def __init__(self, guard: Guard, activity: Activity, screenshots: TakesScreenshots) -> None:
        self._activity, self._screenshots = activity, screenshots
        self.answers = 0  # to prompted writes that a mark would wait for
        self.sent_forms = SentForms()
        self._guard, self._gate, self._commit = guard, guard.gate, guard.store_writer.commit_with_others
        # Without a task nothing is ever called done, and a person may try again after an error.
        self._for_task = guard.holder.lease.policy.has_task
        self.polls, self._follows_polls = Polls(for_task=self._for_task), False
        self._login_url = guard.holder.profile.options.login_url
        self._open: dict[str, _Open] = {}  # by Fetch's request id
        self._turns = asyncio.Semaphore(MAX_UNDER_WAY)
        self._turns_by_site: WeakValueDictionary[Site, asyncio.Semaphore] = WeakValueDictionary()
        self._answered_s = -math.inf
        self._places = itertools.count()
        self._prober: asyncio.Task[None] | None = None
        self._pipe: Pipe | None = None

    @property
    def _task(self) -> TaskState:
        return self._guard.task

    @property
    def waiting(self) -> int:
        return sum(entry.stage is _Stage.QUEUED for entry in self._open.values())

    @property
    def unanswered(self) -> list[str]:
        """Those that somebody waits for, as opposed to a page's own long polls."""
        recorded = (entry for entry in self._open.values() if entry.recorded and not entry.ended)
        writes = (entry.write for entry in recorded if not self._may_stay_open(entry))
        return [write.label for write in writes if write.needs_answer or not write.unprompted]

    @property
    def awaits_any(self) -> bool:
        return bool(self._awaited)

    @property
    def _awaited(self) -> list[asyncio.Event]:
        polls = {entry.recorded_as_over for entry in self._open.values() if self._may_stay_open(entry)}
        return [over for over in self._task.awaited if over not in polls]

    @property
    def only_preflights(self) -> bool:
        """Is that all there is to wait for? Their writes are still to come."""
        ends = set(self._awaited)
        awaited = [entry for entry in self._open.values() if entry.recorded_as_over in ends]
        return bool(awaited) and all(entry.attempt.preflight for entry in awaited)

    def refusal(self, attempt: Attempt) -> Refusal | None:
        is_duplicate = self._is_once_only(attempt.write) and self._task.unanswered.is_duplicate(attempt)
        if is_duplicate or self._task.unanswered.repeats_confirmed(attempt):
            return Refusal.DUPLICATE
        full = len(self._open) >= MAX_WRITES or self._task.unanswered.full or self._task.own.full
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
        self._open[request_id] = entry = _Open(attempt, site, self._task, if_abandoned)
        entry.in_turn = uptime_s() < self._answered_s + NEXT_COMMIT_S
        if if_abandoned is None:
            entry.run = self.polls.sent(attempt, uptime_s(), untouched=self._activity.untouched)
        if entry.recorded:
            self._task.unanswered.add(attempt)
            self._screenshots.write_leaves(write, attempt.submission.frame)
        self._task.awaited[entry.recorded_as_over] = None
        if write.excuse and not write.weighty:  # it may be a long poll, and only has to reach its site
            asyncio.get_running_loop().call_later(EXCUSED_WAIT_S, self._stop_awaiting, entry)
        if self._for_task:
            self._task.own.sent(attempt)
        if self._guard.chat and not attempt.preflight:
            self._guard.chat.leaves(attempt)
        if not entry.recorded:
            entry.place = next(self._places)
            self._let_go(pipe, request_id, entry)
        else:
            self._guard.lifetime.spawn(self._send(pipe, request_id, entry))

    def sent_on(self, redirected: str, url: str) -> Attempt | None:
        """The write that a 307 or 308 has made a new request of. That one counts in its place."""
        if earlier := self._take_redirect(redirected, url, with_body=True):
            self._task.own.forget(earlier.attempt.write.id)
        return earlier.attempt if earlier else None

    def follow_redirect(self, pipe: Pipe, request_id: str, redirected: str, url: str) -> bool:
        """Let a read go that an own write has led to, to see where it leads, and whether it arrives."""
        if (earlier := self._take_redirect(redirected, url, with_body=False)) is None:
            return False
        self._open[request_id] = entry = _Open(
            earlier.attempt, earlier.site, self._task, ended=earlier.ended, confirmed=earlier.settled
        )
        entry.stage, entry.place = _Stage.LEFT, next(self._places)
        self._task.awaited[entry.recorded_as_over] = None
        release(pipe, request_id, see_answer=True)
        self._prober = self._prober or self._guard.lifetime.spawn(self._notice_abandoned(pipe))
        return True

    def _take_redirect(self, redirected: str, url: str, *, with_body: bool) -> Redirect | None:
        """Where a script's request is sent on to another origin, the browser does not say which it was."""
        for request_id, each in self._task.redirects.items():
            if each.keeps_body == with_body and (request_id == redirected if redirected else each.to == url):
                return self._task.redirects.pop(request_id)
        return None

    def close(self, request_id: str, answer: Answer = _NO_ANSWER, *, abandoned: bool = False) -> None:
        """`abandoned`: its page gave it up while it was paused."""
        if (entry := self._open.pop(request_id, None)) is None:
            return
        if not entry.under_way:
            self._never_left(entry)
            return
        _give_back(entry.turns)
        write, is_awaited = entry.write, entry.recorded_as_over in self._task.awaited
        self.answers += answer.status is not None and is_awaited and not write.unprompted
        if answer.failed and len(self._open) >= CROWD and not self._is_settled(entry):
            self._task.shortfalls.add(
                f"{write.label} failed, because its page sent too many requests at once."
            )
        transit = self._gate.close_write(write.id)
        if entry.attempt.preflight:
            commits = self._close_preflight(entry, answer)
        else:
            if entry.ended:
                commits = self._close_later_hop(entry, entry.ended, answer)
            else:
                commits = self._close_write(entry, answer, transit, abandoned=abandoned)
            self._expect_redirect(request_id, entry, answer)

        async def record() -> None:
            try:
                await asyncio.gather(*commits)
            finally:
                self._stop_awaiting(entry)

        self._guard.lifetime.spawn(record())

    @contextlib.contextmanager
    def last_chance(self) -> Iterator[None]:
        """The pages are about to go, and with them what a poll's answer would have made them send for the task."""
        self._follows_polls = self._guard.holder.task is not None
        try:
            yield
        finally:
            self._follows_polls = False

    async def wait(self) -> bool:
        """Wait briefly for the answers, once for each write. True if some came, and none is late."""
        awaited, loop = self._awaited, asyncio.get_running_loop()
        polls = {each.recorded_as_over: each for each in self._open.values() if each.run and each.run.is_poll}
        latest_s = loop.time() + MAX_WAIT_S
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(ANSWER_WAIT_S) as patience:
                for over in sorted(
                    awaited, key=polls.__contains__
                ):  # the others' answers may spare the polls
                    if over in polls and self._may_stay_open(polls[over]):
                        awaited.remove(over)
                        continue
                    await over.wait()
                    patience.reschedule(min(loop.time() + ANSWER_WAIT_S, latest_s))
        under_way = {each.recorded_as_over for each in self._open.values() if each.under_way}
        for over in under_way.intersection(awaited):
            self._task.awaited.pop(over, None)
        return bool(awaited) and all(over.is_set() for over in awaited)

    def refuse_queued(self) -> None:
        for request_id in [each for each, entry in self._open.items() if entry.stage is _Stage.QUEUED]:
            self._never_left(entry := self._open.pop(request_id))
            self._guard.note_refusal(replace(entry.write, id="", replayable=None), Refusal.OVERLOAD)
            if self._pipe:
                refuse(self._pipe, request_id)

    def word_given(self, change: Change) -> None:
        """What the worker's word has excused is no longer waited for, so nothing can be its duplicate."""
        for write_id in change.events[-1].detail.get("writes", ()):
            self._task.unanswered.forget(write_id)

    def confirm(self, step: str, now: Moment) -> None:
        """The worker has seen the step's effect, so nobody waits for what it has sent."""
        self._task.unanswered.confirm(step, now)
        for entry in self._open.values():
            if step in entry.write.steps:
                entry.confirmed = True
                self._task.awaited.pop(entry.recorded_as_over, None)

    def browser_gone(self) -> None:
        for request_id in list(self._open):
            self.close(request_id)
        if self._prober:
            self._prober.cancel()
        self._prober = None

    async def _send(self, pipe: Pipe, request_id: str, entry: _Open) -> None:
        site_turns = self._turns_by_site.setdefault(entry.site, asyncio.Semaphore(MAX_UNDER_WAY_TO_A_SITE))
        if site_turns.locked() or self._turns.locked():
            entry.stage = _Stage.QUEUED
        await site_turns.acquire()
        await self._turns.acquire()
        write, entry.turns = entry.write, (self._turns, site_turns)
        if self._open.get(request_id) is not entry:
            return _give_back(entry.turns)
        entry.stage, entry.place, may_leave = _Stage.RECORDING, next(self._places), False
        try:
            await self._commit(progress.request, write, entry.attempt.likeness)
            may_leave = self._open.get(request_id) is entry  # else its browser went meanwhile
        finally:
            if not may_leave:
                if self._gate.serves_browser or not write.replayable:  # or its page would keep it, unrecorded
                    refuse(pipe, request_id)
            elif entry.if_abandoned is None:
                self._let_go(pipe, request_id, entry)
            else:
                self._open_at_gate(pipe, entry)
                if not await release_if_wanted(pipe, request_id):
                    entry.if_abandoned()
                    self.close(request_id, abandoned=True)
        return None

    def _may_stay_open(self, entry: _Open) -> bool:
        if self._follows_polls:
            return False
        task = self._guard.holder.task
        book = task.ledger if task else _NO_LEDGER
        return entry.under_way and self.polls.may_stay_open(entry.run, self._activity.moment, book)

    def _is_settled(self, entry: _Open) -> bool:
        """Then no outcome changes anything. What is open when its task ends was excused by that end."""
        return entry.confirmed or entry.task is not self._task

    def _is_once_only(self, write: Write) -> bool:
        return write.risk is Risk.SENSITIVE or (write.weighty and self._for_task and not write.excuse)

    def _protects(self, entry: _Open) -> bool:
        return self._is_once_only(entry.write) or entry.if_abandoned is not None

    def _let_go(self, pipe: Pipe, request_id: str, entry: _Open) -> None:
        self._open_at_gate(pipe, entry)
        release(pipe, request_id, see_answer=True)

    def _open_at_gate(self, pipe: Pipe, entry: _Open) -> None:
        write, entry.stage, entry.left_s = entry.write, _Stage.LEFT, uptime_s()
        if write.by and entry.recorded:
            entry.task.note_persons(write)
        if not entry.attempt.preflight:
            self._gate.open_write(write.id, *entry.site, protect=self._protects(entry), method=write.method)
        self._prober = self._prober or self._guard.lifetime.spawn(self._notice_abandoned(pipe))

    def _close_write(
        self, entry: _Open, answer: Answer, transit: Transit, *, abandoned: bool
    ) -> list[Awaitable[None]]:
        if abandoned or (answer.failed and transit is Transit.NOT_SENT):
            outcome = WriteOutcome.NEVER_SENT
        else:
            outcome = outcomes.of_answer(answer.status, ends_at_login=self._leads_to_login(answer))
        # A page's own long poll is dropped all the time, and the page begins another.
        cut = (
            answer.failed and transit is Transit.CUT and (self._protects(entry) or not entry.write.unprompted)
        )
        entry.ended = replace(
            entry.write, status=answer.status, outcome=outcome, failed=answer.failed, cut=cut
        )
        self._screenshots.write_ended(entry.ended)
        if outcome is WriteOutcome.ACCEPTED:
            self._answered_s = now_s = uptime_s()
            self.polls.accepted(entry.attempt, entry.run, now_s - entry.left_s, self._activity.moment, now_s)
        return self._note_outcome(entry, entry.ended, abandoned=abandoned)

    def _close_later_hop(self, entry: _Open, ended: Write, answer: Answer) -> list[Awaitable[None]]:
        if ended.outcome is WriteOutcome.ACCEPTED and self._leads_to_login(answer):
            entry.ended = replace(ended, outcome=outcomes.of_answer(answer.status, ends_at_login=True))
            self._task.own.sent(entry.attempt)
            return self._note_outcome(entry, entry.ended)
        if answer.status is None and entry.write.replayable:  # its sender takes the write itself for failed
            return [self._commit(progress.unseen_by_page, entry.write)]
        return []

    def _leads_to_login(self, answer: Answer) -> bool:
        return bool(answer.redirect and self._login_url and matches(self._login_url, answer.redirect))

    def _expect_redirect(self, request_id: str, entry: _Open, answer: Answer) -> None:
        write, redirects, keeps_body = entry.write, self._task.redirects, answer.status in SENDS_BODY_ON
        in_outbox = write.replayable and write.replayable.beside_worker
        if answer.redirect and write.own and self._for_task and (self._login_url or in_outbox or keeps_body):
            to, settled = answer.redirect.partition("#")[0], self._is_settled(entry)
            redirects[request_id] = Redirect(to, keeps_body, entry.attempt, entry.site, entry.ended, settled)
            if len(redirects) > MAX_UNDER_WAY:  # a script need not follow a redirect
                redirects.popitem(last=False)

    def _note_outcome(self, entry: _Open, write: Write, *, abandoned: bool = False) -> list[Awaitable[None]]:
        """Returns its commits. They are made together, in that order."""
        commit, outcome = self._commit, write.outcome
        if self._guard.chat:
            self._guard.chat.ended(write)
        if write.id in entry.task.persons_writes:
            entry.task.note_persons(write)
        if write.form and write.risk is Risk.SENSITIVE and outcome is not WriteOutcome.NEVER_SENT:
            self.sent_forms.add(entry.attempt.fingerprint, entry.attempt.submission)
        if outcome is WriteOutcome.NEVER_SENT:
            self._task.unanswered.forget(write.id)
        elif outcome is WriteOutcome.UNKNOWN:
            self._task.unanswered.ended_unknown(write)
        else:
            self._task.unanswered.answered(write.id)
        if outcome is WriteOutcome.ACCEPTED and write.own:
            entry.task.note_accepted(write)
        if outcome is WriteOutcome.NEVER_SENT and write.weighty and not abandoned:
            self._guard.warnings.tell_worker(f"{write.label} {outcomes.in_words(outcome, None)}.")
        # The worker hears of an approved write that its page gave up.
        if self._is_settled(entry) or abandoned:
            self._task.own.forget(write.id)
        made_up_for = self._task.own.ended(write)
        for write_id in made_up_for:
            self._task.unanswered.forget(write_id)
        if write.excuse:
            return []
        first: list[Awaitable[None]] = [commit(progress.made_up_for, made_up_for)] if made_up_for else []
        if self._task.own.fails_finished_step(write.id):
            first.append(commit(progress.doubt_again, entry.write))
        if outcome is WriteOutcome.NEVER_SENT:
            return [*first, commit(progress.never_sent, write.id, write.status)]
        if write.cut and not self._is_settled(entry) and write.id not in made_up_for:
            return [*first, commit(progress.cut, write)]
        # With or without its answer, such a write is in doubt until the worker's word.
        is_plain = write.risk is Risk.PLAIN and not (write.weighty or write.by)
        if is_plain and entry.in_turn and outcome is WriteOutcome.ACCEPTED:
            commit = self._guard.store_writer.commit_with_next
        return [*first, commit(progress.answer, write.id, write.status, outcome)]

    def _close_preflight(self, entry: _Open, answer: Answer) -> list[Awaitable[None]]:
        write, status = entry.write, answer.status
        if answer.allows_origin:
            self._task.own.ended(replace(write, outcome=WriteOutcome.ACCEPTED))
            return []
        is_work = write.weighty or (write.steps and entry.attempt.submission.after_input)
        if status is None and not (answer.failed or is_work):  # its page gave it up, as pages do with reads
            self._task.own.forget(write.id)
            return []
        recording = [] if write.excuse or self._is_settled(entry) else [self._commit(progress.request, write)]
        never_sent = replace(write, status=status, outcome=WriteOutcome.NEVER_SENT)
        return [*recording, *self._note_outcome(entry, never_sent)]

    def _never_left(self, entry: _Open) -> None:
        """Nor was it recorded."""
        self._task.unanswered.forget(entry.write.id)
        self._task.own.forget(entry.write.id)
        if self._guard.chat:
            self._guard.chat.ended(replace(entry.write, outcome=WriteOutcome.NEVER_SENT))
        self._stop_awaiting(entry)

    def _stop_awaiting(self, entry: _Open) -> None:
        self._task.awaited.pop(entry.recorded_as_over, None)
        entry.recorded_as_over.set()

    async def _notice_abandoned(self, pipe: Pipe) -> None:
        """No event comes when a page aborts a write, or leaves. But the browser no longer knows its id."""

        async def probe(request_id: str) -> None:
            if not await is_known(pipe, "Fetch.continueRequest", {"requestId": request_id}):
                self.close(request_id)

        while any(entry.under_way for entry in self._open.values()):
            await asyncio.sleep(PROBE_EVERY_S)
            left = (each for each, entry in self._open.items() if entry.stage is _Stage.LEFT)
            due = heapq.nsmallest(MAX_PROBES, left, key=lambda each: self._open[each].place)
            for request_id in due:  # so that the others come first next time
                self._open[request_id].place = next(self._places)
            await asyncio.gather(*map(probe, due))
        self._prober = None


def _give_back(turns: tuple[asyncio.Semaphore, ...]) -> None:
    for turn in turns:
        turn.release()


def new_write_id() -> str:
    return os.urandom(6).hex()
