"""The recorder: it judges each request that the browser pauses, by the marks that the worker has set."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Sequence
from typing import Any

from msgspec.structs import replace

from profilelease.core import progress
from profilelease.core.errors import Busy, NeedsReview, ProfileLeaseError
from profilelease.core.records import StoredCheckpoint
from profilelease.core.writes import approvals, classes, refusals, resubmissions
from profilelease.core.writes.classes import Circumstances
from profilelease.core.writes.duplicates import Moment
from profilelease.core.writes.ledger import Excuse, Risk, Step, Write
from profilelease.core.writes.refusals import Refusal
from profilelease.core.writes.requests import READS, UNWATCHED, Request, redact
from profilelease.core.writes.resubmissions import Submission
from profilelease.core.writes.rules import Rule
from profilelease.fleet.holding.holder import Holder
from profilelease.guard.cdp_pipe import CdpError, Pipe
from profilelease.guard.gate.server import Gate
from profilelease.guard.store_writer import StoreWriter
from profilelease.guard.tasks import spawn
from profilelease.guard.writes import tabs
from profilelease.guard.writes.activity import Activity
from profilelease.guard.writes.counter import Counter
from profilelease.guard.writes.held_writes import HeldWrites
from profilelease.guard.writes.open_writes import OpenWrites, new_write_id
from profilelease.guard.writes.paused_request import (
    Paused,
    is_answer,
    read_paused,
    refuse,
    refuse_with_error_page,
    release,
)
from profilelease.guard.writes.repeatable_steps import Caller, RepeatableSteps

LATE_WRITE_S = 0.5  # a sensitive step that has sent nothing waits this long for its write

_log = logging.getLogger(__name__)
_KINDS_THAT_WRITE = ("Document", "XHR", "Fetch", "Ping", "Other")


class Recorder:
    """One for the whole lease, across its browsers."""

    def __init__(
        self, holder: Holder, store_writer: StoreWriter, gate: Gate, counter: Counter, rules: Sequence[Rule]
    ) -> None:
        self._holder, self._store_writer, self._gate = holder, store_writer, gate
        self._counter, self._rules = counter, rules
        self.repeatable_steps = RepeatableSteps(gate.forget_unwatched)
        self.activity = Activity(gate.forget_unwatched)
        self._failures_before: dict[str, int] = {}  # as each running step began
        self._link_rules = [rule for rule in rules if rule.method in READS]
        self._first: asyncio.Task[Any] | None = None
        self._reached_network = False
        self.open_writes = OpenWrites(store_writer, gate, counter)
        self.held_writes = HeldWrites(holder, store_writer, gate, counter, self.open_writes)
        self.open_writes.withdraw_held = self.held_writes.withdraw_all
        self._approve = holder.lease.terms.approve
        self._acted = asyncio.Event()  # has the latest sensitive step sent anything?
        self._turn = asyncio.Lock()  # while it is held, new writes wait to be judged

    @property
    def patterns(self) -> list[dict[str, str]]:
        """What `Fetch` must pause. An image can follow a link too."""
        return [{}] if self._link_rules else [{"resourceType": kind} for kind in _KINDS_THAT_WRITE]

    def paused(self, pipe: Pipe, event: dict[str, Any]) -> None:
        try:
            self._paused(pipe, event)
        except Exception:  # a page's odd request must cost that request, and not the browser's pipe
            _log.exception("a paused request could not be judged")
            unread = Write(method="*", url=redact(event["request"]["url"]), risk=Risk.PLAIN, why="")
            self._counter.add(unread, Refusal.UNREADABLE)
            refuse(pipe, event["requestId"])

    def _paused(self, pipe: Pipe, event: dict[str, Any]) -> None:
        request_id, url = event["requestId"], event["request"]["url"]
        if is_answer(event):
            release(pipe, request_id)
            return self.open_writes.close(request_id, event.get("responseStatusCode"), failed=True)
        if not url.startswith("http"):
            return release(pipe, request_id)
        seen = read_paused(event) if self._link_rules or event["request"]["method"] not in READS else None
        if seen and classes.is_write(seen.request, self._link_rules):
            return self._judge_in_turn(pipe, request_id, seen)
        return self._let_go(pipe, request_id, url)

    async def unwatched(self, host: str, port: int, websocket: bool) -> None:
        """Record that bytes which we cannot read are about to go to a site. Raises if they may not."""
        request = Request(UNWATCHED, f"{host}:{port}", websocket=websocket)
        if not websocket:
            self.activity.act()  # the site may answer it through the page
        async with self._turn:
            write = self._describe(request, may_be_extension=self.activity.has_extensions)
        if refusal := self._refusal(request, write):
            self._counter.add(write, refusal)
            raise ProfileLeaseError(refusals.message(write, refusal))
        await self._reach(None)
        if write.excuse:
            return self._counter.add(write)
        self._acted.set()
        await self._store_writer.commit(progress.request, replace(write, id=new_write_id()))
        return None

    @property
    def moment(self) -> Moment:
        return self.activity.moment

    async def checkpoint(self, checkpoint: StoredCheckpoint, asked_at: Moment) -> None:
        """What the browser sends meanwhile waits, and is judged anew: it may turn out to need no record."""
        if waiting := self.open_writes.waiting:
            raise Busy(
                f"{waiting} writes still wait for their turn. Wait for the page, then set the checkpoint."
            )
        if self._approve:
            self.held_writes.withdraw_all("a checkpoint came first", only_work=True)
        if missing := self._counter.last_failure:  # a task that resumed from here would never send it
            raise ProfileLeaseError(f"The checkpoint '{checkpoint.name}' is not set. {missing}")
        self._gate.forget_unwatched()
        async with self._turn:
            self.open_writes.word_given(await self._store_writer.commit(progress.checkpoint, checkpoint))
            self.activity.checkpoint(asked_at)

    @contextlib.asynccontextmanager
    async def between_tasks(self) -> AsyncIterator[None]:
        """What the browser sends meanwhile waits, and is judged when it is known whose it is."""
        async with self._turn:
            await asyncio.sleep(0)  # a write that was just judged takes its place before the task's end
            self.open_writes.refuse_waiting()
            await self._counter.flush()
            self._gate.forget_unwatched()
            yield

    def begin_task(self, asked_at: Moment) -> None:
        """Forget all that was kept for the last task. The next begins as if from a checkpoint."""
        self._failures_before.clear()
        self.repeatable_steps.end_all()
        self.open_writes.begin_task()
        self.held_writes.begin_task()
        self._counter.begin_task()
        self.activity.checkpoint(asked_at)

    async def begin_step(self, step: Step, caller: Caller) -> None:
        if step.sensitive:
            self._acted.clear()
        await self._store_writer.commit(progress.begin_step, step)
        self._failures_before.setdefault(step.name, self._counter.failures)
        if step.sensitive:
            self._gate.forget_unwatched()  # what was excused before the step may not be inside it
        if step.repeatable:
            self.repeatable_steps.begin(step.name, caller)

    async def end_step(self, name: str, ok: bool, first: Awaitable[None]) -> None:
        """`first` must be done before the end is recorded."""
        counter, task = self._counter, self._holder.task
        sensitive = bool(task and Step(name, sensitive=True) in task.ledger.running)
        try:
            await first
            if sensitive:
                self.open_writes.refuse_waiting()
            else:
                self.held_writes.withdraw_all("its step ended first", only_work=True)
            refused = counter.failure_after(self._failures_before.pop(name, counter.failures))
            unsent = self.open_writes.take_unsent(name)
            missing = refused or unsent
            self.open_writes.word_given(
                await self._store_writer.commit(progress.end_step, name, ok and not missing)
            )
        finally:  # the worker has left the step, whether or not that could be recorded
            self.repeatable_steps.end(name)
        if ok and missing and sensitive:
            raise NeedsReview(f"The sensitive step '{name}' is not finished. {missing}")
        if ok and missing:
            raise ProfileLeaseError(f"The step '{name}' is not finished. {missing}")

    async def wait_for_first_write(self) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._acted.wait(), LATE_WRITE_S)
        async with self._turn:  # a form may be waiting to be told from a reload
            pass

    def _judge_in_turn(self, pipe: Pipe, request_id: str, seen: Paused) -> None:
        earlier = self.open_writes.sent_forms.find(seen.fingerprint()) if seen.request.form else None

        async def later() -> None:
            async with self._turn:
                if not (earlier and await self._refuse_resubmission(pipe, request_id, seen, earlier)):
                    self._judge(pipe, request_id, seen)

        if earlier or self._turn.locked():
            spawn(later())
        else:
            self._judge(pipe, request_id, seen)

    async def _refuse_resubmission(
        self, pipe: Pipe, request_id: str, seen: Paused, earlier: Submission
    ) -> bool:
        """It goes by the class that the form had when it was sent, whatever would excuse it now."""
        refusal, navigation = Refusal.RESUBMISSION, None
        try:
            navigation = await tabs.navigation_type(pipe, seen.frame)
            if not resubmissions.is_resubmission(earlier, Submission(seen.frame, self.moment), navigation):
                return False
        except CdpError:
            refusal = Refusal.UNREADABLE
        write = classes.describe(*approvals.unexcused(seen.request, self._circumstances()))
        message = refusals.message(write, refusal)
        self._counter.add(write, refusal)
        self.open_writes.note_unsent(write, message)
        (refuse_with_error_page if navigation == resubmissions.HISTORY else refuse)(pipe, request_id)
        spawn(tabs.log_error(pipe, seen.frame, message))
        return True

    def _judge(self, pipe: Pipe, request_id: str, seen: Paused) -> None:
        """All before any wait, so that it goes by the steps that were running when the browser sent it."""
        if not self._gate.serves_browser:  # pages write as they close; it never leaves, so it is no evidence
            return refuse(pipe, request_id)
        write = self._describe(seen.request, may_be_extension=seen.from_extension)
        sensitive = write.risk is Risk.SENSITIVE
        fingerprint = seen.fingerprint() if sensitive else None
        refusal = self._refusal(seen.request, write)
        if not refusal and self._needs_approval(seen.request):
            return self._hold(
                pipe, request_id, seen, is_work=write.excuse not in (Excuse.BEACON, Excuse.IDLE)
            )
        if not (refusal or write.excuse):
            refusal = self.open_writes.refusal(write, fingerprint, self.moment)
        if refusal or write.excuse:
            self._counter.add(write, refusal)
            return refuse(pipe, request_id) if refusal else self._let_go(pipe, request_id, seen.request.url)
        if sensitive:
            self._acted.set()
        self._note_first_request(write.url)
        submission = Submission(seen.frame, self.moment)
        return self.open_writes.add(pipe, request_id, write, seen.site, fingerprint, submission)

    def _hold(self, pipe: Pipe, request_id: str, seen: Paused, *, is_work: bool) -> None:
        write = classes.describe(*approvals.unexcused(seen.request, self._circumstances()))
        write, fingerprint = replace(write, unprompted=self.activity.unprompted), seen.fingerprint()
        refusal = self.open_writes.refusal(write, fingerprint, self.moment) or self.held_writes.hold(
            pipe, request_id, seen, write, fingerprint, self.moment, is_work=is_work
        )
        if refusal:
            self._counter.add(write, refusal)
            return refuse(pipe, request_id)
        if write.risk is Risk.SENSITIVE:
            self._acted.set()
        self._note_first_request(write.url)
        return None

    def _needs_approval(self, request: Request) -> bool:
        return bool(self._approve) and approvals.is_needed(self._approve, request, self._circumstances())

    def _circumstances(self, *, may_be_extension: bool = True) -> Circumstances:
        task = self._holder.task
        return Circumstances(
            self._rules,
            self.repeatable_steps.in_force(task.ledger.running if task else ()),
            repeatable=self._holder.lease.terms.repeatable,
            idle=self.activity.idle and not may_be_extension and bool(task and task.named),
        )

    def _describe(self, request: Request, *, may_be_extension: bool) -> Write:
        circumstances = self._circumstances(may_be_extension=may_be_extension)
        write = classes.describe(request, circumstances)
        self._counter.matched(classes.deciding_rules(request, circumstances, write.why))
        return replace(write, unprompted=self.activity.unprompted)

    def _refusal(self, request: Request, write: Write) -> Refusal | None:
        holder = self._holder
        if holder.lease.terms.read_only and not refusals.only_reads(request, self._rules):
            return Refusal.READ_ONLY
        if holder.profile.between_tasks and not refusals.only_reads(request, self._rules):
            return Refusal.NO_TASK
        if holder.doubt and refusals.may_repeat(request, write, self._rules, holder.doubt.evidence.writes):
            return Refusal.UNRESOLVED
        if request.unwatched and self._needs_approval(request):
            return Refusal.CANNOT_ASK
        return None

    def _let_go(self, pipe: Pipe, request_id: str, url: str) -> None:
        """Only the lease's very first request waits, for the record that the account was reached."""

        async def after_first() -> None:
            try:
                await self._reach(redact(url))
            finally:
                (release if self._reached_network else refuse)(pipe, request_id)

        if self._reached_network:
            release(pipe, request_id)
        elif self._gate.serves_browser:
            spawn(after_first())
        else:
            refuse(pipe, request_id)

    def _note_first_request(self, url: str | None) -> asyncio.Task[Any]:
        self._first = self._first or spawn(self._store_writer.commit(progress.first_request, url))
        return self._first

    async def _reach(self, url: str | None) -> None:
        if not self._reached_network:
            await asyncio.shield(self._note_first_request(url))
            self._reached_network = True
