"""What every part of a working guard is given when it is made."""

from functools import partial
from typing import Protocol

from profilelease.core.leasing import leases
from profilelease.core.parsers.proxy import without_proxies
from profilelease.core.writes import refusals
from profilelease.core.writes.duplicates import Moment
from profilelease.core.writes.ledger import Write
from profilelease.core.writes.refusals import REFUSALS, Refusal
from profilelease.core.writes.requests import redact
from profilelease.core.writes.typed import Typed
from profilelease.guard.chat import ChatLog
from profilelease.guard.gate.resends import Site
from profilelease.guard.gate.server import Gate
from profilelease.guard.gate.upstream import Failures
from profilelease.guard.lifetime import Lifetime, spawn
from profilelease.guard.site_limits import SiteLimits
from profilelease.guard.store_writer import Counter, StoreWriter, Warnings
from profilelease.guard.task_state import RepeatableSteps, TaskState
from profilelease.services.holder import Holder
from profilelease.store import rules


class TellTab(Protocol):
    def __call__(self, frame: str, text: str, *, is_news: bool = False) -> None:
        """In the console of a frame's tab, or else of every tab. Only news is told again and again."""


class Guard:
    def __init__(self, holder: Holder, gate: Gate, lifetime: Lifetime, tell_tab: TellTab) -> None:
        self.holder, self.gate, self.lifetime, self.tell_tab = holder, gate, lifetime, tell_tab
        self.store_writer = StoreWriter(holder, lifetime)
        self.warnings = Warnings(self.store_writer)
        note_matches = partial(rules.note_matches, holder.fleet.store)
        self.counter = Counter(self.store_writer, lifetime, lambda: self.task.counts, note_matches)
        self.task = self._new_task()  # ask for it anew after any wait
        self.chat: ChatLog | None = None
        self.typed = Typed()  # for the whole lease, since a page keeps its address
        self.limits = SiteLimits(holder.lease, self.store_writer, lambda: self.task.tab_is_taken)

    def next_task(self, asked_at: Moment) -> None:
        """It begins as if from a checkpoint. What came in while the last one's end was committed is its own."""
        last, self.task = self.task, self._new_task()
        self.task.checkpoint_at, self.task.shortfalls = asked_at, last.shortfalls
        self.task.counts = {sort: times for sort, times in last.counts.items() if times.new}

    def note_refusal(self, write: Write, refusal: Refusal, frame: str = "", *, is_work: bool = False) -> str:
        """Returns what the worker is told."""
        message = refusals.message(write, refusal, self.holder.lease.terms.limits)
        if is_work or REFUSALS[refusal].fails_task:
            self.task.shortfalls.add(message)
        if (write, refusal) not in self.task.counts:
            self.warnings.tell_worker(message)
        if self.chat:
            self.chat.not_sent(write, "refused", message)
        self.counter.add(write, refusal)
        self.tell_tab(frame, message)
        return message

    def forget_unwatched(self) -> None:
        """Record each host, and each sign of traffic that avoids the gate, again."""
        self.gate.forget_unwatched()
        self.task.signs.clear()

    def for_trail(self, url: str) -> str:
        return self.typed.hidden_in(redact(url))

    def for_worker(self, failure: str) -> str:
        return without_proxies(failure) if self.holder.lease.terms.outsider else failure

    def _new_task(self) -> TaskState:
        return TaskState(
            self.holder.lease, RepeatableSteps(self.forget_unwatched), Failures(self._unreachable)
        )

    def _unreachable(self, site: Site, why: str) -> None:
        self.warnings.tell_worker(self.for_worker(why))
        detail = {"host": site[0], "port": site[1], "warning": why}
        spawn(self.store_writer.commit(leases.record_event, "unreachable", detail))
