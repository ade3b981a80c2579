"""The recorder: it judges each request that the browser pauses, by the marks that the worker has set."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from profilelease.core import progress
from profilelease.core.errors import Busy, NeedsReview, ProfileLeaseError
from profilelease.core.records import Purpose, StoredCheckpoint
from profilelease.core.writes import approvals, classes, ledger, refusals, resubmissions
from profilelease.core.writes.classes import Circumstances
from profilelease.core.writes.duplicates import Attempt, Moment, Submission
from profilelease.core.writes.ledger import Excuse, Risk, Step, Write
from profilelease.core.writes.refusals import Refusal
from profilelease.core.writes.replays import Prompt
from profilelease.core.writes.requests import READS, UNWATCHED, Request, redact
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
    allows_origin,
    announced_write,
    is_answer,
    read_paused,
    redirect_of,
    refuse,
    refuse_for_good,
    refuse_with_error_page,
    release,
)
from profilelease.guard.writes.repeatable_steps import Caller, RepeatableSteps
from profilelease.guard.writes.replay_watch import ReplayWatch

LATE_WRITE_S = 0.5  # a sensitive step that has sent nothing waits this long for its write

_log = logging.getLogger(__name__)
_KINDS_THAT_WRITE = ("Document", "XHR", "Fetch", "Ping", "Other")
# In place of the host, for traffic that does not pass the gate.
_COOKIE_READ = "a client read the cookies, as Playwright's context.request does"
_ROUTED_WRITE = "a client was shown a write, which Playwright's route.fetch may send"
_NO_COOKIE_READ = (
    "Reading all cookies is refused, because a client could then send what the guard cannot see, and {why}. "
    "Send the request from the page, with page.evaluate and fetch."
)


class Recorder:
    """One for the whole lease, across its browsers."""

    def __init__(
        self, holder: Holder, store_writer: StoreWriter, gate: Gate, counter: Counter, rules: Sequence[Rule]
    ) -> None:
        self._holder, self._store_writer, self._gate = holder, store_writer, gate
        self._counter, self._rules = counter, rules
        self.repeatable_steps = RepeatableSteps(self._forget_unwatched)
        self.activity = Activity(self._forget_unwatched)
        self.replays = ReplayWatch(holder, self.activity)
        self.blinded_by: Write | None = None  # a write that was refused while the task verified
        self._began: dict[
            str, tuple[int, int]
        ] = {}  # by running step: the failures so far, and the own writes' time
        self._unseen: dict[
            str, asyncio.Task[None]
        ] = {}  # the records of traffic that avoids the gate, by its sign
        self._leaving = False
        self._link_rules = [rule for rule in rules if rule.method in READS]
        self._first: asyncio.Task[Any] | None = None
        self._reached_network = False
        self.open_writes = OpenWrites(
            store_writer,
            gate,
            counter,
            for_task=holder.lease.purpose is Purpose.TASK,
            login_url=holder.profile.options.login_url,
        )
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
            status, allowed = event.get("responseStatusCode"), allows_origin(event)
            return self.open_writes.close(
                request_id, status, redirect=redirect_of(event), failed=status is None, allowed=allowed
            )
        if not url.startswith("http"):
            return release(pipe, request_id)
        seen = read_paused(event) if self._link_rules or event["request"]["method"] not in READS else None
        if seen and classes.is_write(seen.request, self._link_rules):
            return self._judge_in_turn(pipe, request_id, seen)
        if event["request"]["method"] == "OPTIONS" and self._follow_preflight(pipe, request_id, event):
            return None
        if self.open_writes.follow_redirect(pipe, request_id, event.get("redirectedRequestId", ""), url):
            return None
        return self._let_go(pipe, request_id, url)

    async def unwatched(self, host: str, port: int, websocket: bool) -> None:
        """Record that bytes which we cannot read are about to go to a site. Raises if they may not."""
        request = Request(UNWATCHED, f"{host}:{port}", websocket=websocket)
        if not websocket:
            self.activity.act()  # the site may answer it through the page
        write = await self._describe_unwatched(request)
        if refusal := self._refusal(request, write):
            self._count_refusal(write, refusal)
            raise ProfileLeaseError(refusals.message(write, refusal))
        await self._record_unwatched(write)

    async def cookies_asked_for(self) -> None:
        """By a client whose own requests avoid the gate. Raises if it may not have them."""
        request = Request(UNWATCHED, _COOKIE_READ)
        self.activity.act()
        write = await self._describe_unwatched(request)
        if refusal := self._refusal(request, write):
            self._counter.count(write, refusal)  # some tools ask by themselves, so this fails no task
            self._note_blinding(write)
            raise ProfileLeaseError(_NO_COOKIE_READ.format(why=refusals.REFUSALS[refusal].why))
        await self._record_unseen(write)

    async def shown_to_client(self, event: dict[str, Any]) -> None:
        """A client that has paused a request may send it by itself, so that neither we nor the gate see it."""
        request = read_paused(event).request
        if classes.is_write(request, self._link_rules) and not refusals.only_reads(request, self._rules):
            await self._record_unseen(await self._describe_unwatched(Request(UNWATCHED, _ROUTED_WRITE)))

    @property
    def links_may_write(self) -> bool:
        return bool(self._link_rules)

    async def _describe_unwatched(self, request: Request) -> Write:
        async with self._turn:
            return self._describe(request, self._circumstances(may_be_extension=self.activity.has_extensions))

    async def _record_unseen(self, write: Write) -> None:
        """Once after each mark, as the gate does for each host."""
        if write.url not in self._unseen:
            self._unseen[write.url] = spawn(self._record_unwatched(write))
        await asyncio.shield(self._unseen[write.url])

    async def _record_unwatched(self, write: Write) -> None:
        await self._reach(None)
        if write.excuse:
            return self._counter.add(write)
        self._acted.set()
        await self._store_writer.commit(progress.request, replace(write, id=new_write_id()))
        return None

    def _forget_unwatched(self) -> None:
        self._gate.forget_unwatched()
        self._unseen.clear()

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
        if missing := self.why_unfinished():  # a task that resumed from here would never send it
            raise ProfileLeaseError(f"The checkpoint '{checkpoint.name}' is not set. {missing}")
        self._forget_unwatched()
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
            self._forget_unwatched()
            yield

    @contextlib.contextmanager
    def pages_leaving(self) -> Iterator[None]:
        """What pages send meanwhile is recorded. It needs no answer, and nobody is asked about it."""
        self._leaving = True
        try:
            yield
        finally:
            self._leaving = False

    @property
    def may_end_well(self) -> bool:
        task = self._holder.task
        return not (
            self._holder.doubt or (task and (self.why_unfinished() or not ledger.is_whole(task.ledger)))
        )

    def why_unfinished(self) -> str:
        """Why the task's work so far cannot be whole, apart from what its ledger doubts. Empty if it can."""
        return self._counter.last_failure or self.open_writes.own.why_unfinished()

    def begin_task(self, asked_at: Moment) -> None:
        """Forget all that was kept for the last task. The next begins as if from a checkpoint."""
        self._began.clear()
        self.repeatable_steps.end_all()
        self.open_writes.begin_task()
        self.held_writes.begin_task()
        self._counter.begin_task()
        self.activity.checkpoint(asked_at)

    async def begin_step(self, step: Step, caller: Caller) -> None:
        if step.sensitive:
            self._acted.clear()
        await self._store_writer.commit(progress.begin_step, step)
        self._began.setdefault(step.name, (self._counter.failures, self.open_writes.own.now()))
        if step.sensitive:
            self._forget_unwatched()  # what was excused before the step may not be inside it
        if step.repeatable:
            self.repeatable_steps.begin(step.name, caller)

    async def end_step(
        self, name: str, ok: bool, first: Awaitable[None], *, confirmed: bool | None = None
    ) -> None:
        """`first` must be done before the end is recorded. `confirmed` says what a look at the site has shown."""
        task = self._holder.task
        sensitive = bool(task and Step(name, sensitive=True) in task.ledger.running)
        try:
            await first
            if sensitive:
                self.open_writes.refuse_waiting()
            else:
                self.held_writes.withdraw_all("its step ended first", only_work=True)
            missing = self._what_step_lacks(name, sensitive=sensitive, confirmed=confirmed)
            self.open_writes.word_given(
                await self._store_writer.commit(progress.end_step, name, ok and not missing, bool(confirmed))
            )
        finally:  # the worker has left the step, whether or not that could be recorded
            self.repeatable_steps.end(name)
        if ok and missing and sensitive:
            raise NeedsReview(f"The sensitive step '{name}' is not finished. {missing}")
        if ok and missing:
            raise ProfileLeaseError(f"The step '{name}' is not finished. {missing}")

    def _what_step_lacks(self, name: str, *, sensitive: bool, confirmed: bool | None) -> str:
        counter, own = self._counter, self.open_writes.own
        failures, since = self._began.pop(name, (counter.failures, own.now()))
        unsent = self.open_writes.take_unsent(name)
        failed = own.why_unfinished(sensitive_step=name if sensitive else None, since=since)
        missing = counter.failure_after(failures) or failed or unsent or ""
        if sensitive:
            own.step_ended(name)
        if confirmed:
            counter.forget_failures(after=failures)
            self.open_writes.confirm(name)
            return ""
        return missing if confirmed is None else f"The site does not show its effect. {missing}".strip()

    async def wait_for_first_write(self) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._acted.wait(), LATE_WRITE_S)
        async with self._turn:  # a form may be waiting to be told from a reload
            pass

    def _judge_in_turn(self, pipe: Pipe, request_id: str, seen: Paused) -> None:
        earlier = self.open_writes.sent_forms.find(seen.fingerprint()) if seen.request.form else None
        # Input in a window is no CDP call, so only its pages can say whether a person has just clicked.
        holder = self._holder
        in_window = self.activity.has_window and holder.lease.purpose is Purpose.VISIT
        ask_pages = in_window and not seen.request.form and bool(holder.in_doubt or holder.profile.replayable)

        async def later() -> None:
            by_hand = ask_pages and await tabs.is_being_used(pipe, self.activity.tab_of(seen.frame))
            async with self._turn:
                if not (earlier and await self._refuse_resubmission(pipe, request_id, seen, earlier)):
                    self._judge(pipe, request_id, seen, by_hand=by_hand)

        if earlier or ask_pages or self._turn.locked():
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
            if not resubmissions.is_resubmission(earlier, self._submission(seen), navigation):
                return False
        except CdpError:
            refusal = Refusal.UNREADABLE
        write = classes.describe(*approvals.unexcused(seen.request, self._circumstances(seen)))
        message = refusals.message(write, refusal)
        self._counter.add(write, refusal)
        self.open_writes.note_unsent(write, message)
        (refuse_with_error_page if navigation == resubmissions.HISTORY else refuse)(pipe, request_id)
        spawn(tabs.log_error(pipe, seen.frame, message))
        return True

    def _judge(self, pipe: Pipe, request_id: str, seen: Paused, *, by_hand: bool = False) -> None:
        """All before any wait, so that it goes by the steps that were running when the browser sent it."""
        if not self._gate.serves_browser:  # pages write as they close; it never leaves, so it is no evidence
            return refuse(pipe, request_id)
        request, circumstances = seen.request, self._circumstances(seen, may_be_extension=seen.from_extension)
        write = self._describe(request, circumstances)
        refusal, needs_approval = self._refusal(request, write), self._needs_approval(request)
        if write.excuse and not (
            refusal or needs_approval or self._is_followed(write) or self._may_be_kept(write)
        ):
            return self._excuse(pipe, request_id, seen, write)
        is_work = write.excuse not in (Excuse.BEACON, Excuse.IDLE)
        if needs_approval:
            write = replace(
                classes.describe(*approvals.unexcused(request, circumstances)), unprompted=write.unprompted
            )
        attempt = self._attempt(seen, write)
        prompt = self.replays.prompt(attempt.write, seen.frame, by_hand=by_hand)
        refusal = self._repeat(attempt, prompt) or refusal or self.open_writes.refusal(attempt)
        attempt = self.replays.marked(attempt, prompt)
        if needs_approval and not refusal:
            loaded_at = self.activity.loaded_at(seen.frame)
            refusal = self.held_writes.hold(
                pipe, request_id, seen, attempt, loaded_at=loaded_at, is_work=is_work
            )
        if refusal:
            return self._refuse(pipe, request_id, seen, attempt.write, refusal)
        if write.excuse and not self._is_followed(write):
            return self._excuse(pipe, request_id, seen, write)
        # No mark waits for the long polls of a repeatable step.
        awaited = not write.excuse or write.weighty or write.leaving or prompt.after_input
        if write.own:
            self.activity.wrote(seen.frame)
        if write.risk is Risk.SENSITIVE and (write.weighty or not write.third_party):
            self._acted.set()
        self._note_first_request(write.url)
        if write.excuse:
            self._counter.add(write)
        if not needs_approval:
            self._note_sent(attempt)
            self.open_writes.add(pipe, request_id, attempt, seen.site, awaited=awaited)
        return None

    def _follow_preflight(self, pipe: Pipe, request_id: str, event: dict[str, Any]) -> bool:
        if not (self._holder.task and self._reached_network and (seen := announced_write(event))):
            return False
        circumstances = self._circumstances(seen, may_be_extension=seen.from_extension)
        write = classes.describe(seen.request, circumstances)
        write = replace(write, unprompted=self.activity.unprompted, leaving=self._leaving)
        attempt = Attempt(write, seen.fingerprint(), self._submission(seen), preflight=True)
        if not write.own or (write.unprompted and not write.weighty) or self._refusal(seen.request, write):
            return False
        attempt = self.replays.marked(attempt, self.replays.prompt(write, seen.frame, by_hand=False))
        self.open_writes.add(
            pipe, request_id, attempt, seen.site, awaited=not write.excuse or self.activity.after_input
        )
        return True

    def _is_followed(self, excused: Write) -> bool:
        """That it may be sent again does not say that the task is done without it."""
        if excused.leaving:
            return excused.excuse in (Excuse.RULE, Excuse.REPEATABLE) and not excused.third_party
        return self._reached_network and excused.own and (excused.weighty or not excused.unprompted)

    def _may_be_kept(self, write: Write) -> bool:
        """A replay is one whether or not it comes in a repeatable step, or while the worker is idle."""
        return write.excuse in (Excuse.IDLE, Excuse.REPEATABLE) and bool(self._holder.profile.replayable)

    def _attempt(self, seen: Paused, write: Write) -> Attempt:
        fingerprint = seen.fingerprint()
        if first := self.open_writes.sent_on(seen.redirected, seen.request.url):
            # It is the same piece of work at another address, whose words may say nothing.
            fingerprint = fingerprint._replace(purpose=first.fingerprint.purpose)
            was = first.write
            write = (
                replace(was, id="", url=write.url, replayable=None)
                if bool(was.excuse) == bool(write.excuse)
                else write
            )
        return Attempt(write, fingerprint, self._submission(seen))

    def _submission(self, seen: Paused) -> Submission:
        return Submission(seen.frame, self.moment, seen.sender, self.activity.after_input)

    def _repeat(self, attempt: Attempt, prompt: Prompt) -> Refusal | None:
        """Of a write from an earlier lease, or from before this page was loaded."""
        holder, write = self._holder, attempt.write
        if write.excuse in (Excuse.RULE, Excuse.TELEMETRY):
            return None
        if self.replays.is_replay(attempt, prompt):
            return Refusal.REPLAY
        if self.replays.is_second_of_a_click(attempt):
            return Refusal.REPLAY if self.replays.find(attempt) else Refusal.DISPLACED
        by_person = holder.lease.purpose is Purpose.VISIT and prompt.after_input
        if holder.profile.lease and holder.profile.lease.review and not (holder.task or by_person):
            digest = self.replays.digest(attempt.fingerprint)
            return Refusal.IN_DOUBT if refusals.repeats_a_doubt(write, digest, holder.in_doubt) else None
        return None

    def _excuse(self, pipe: Pipe, request_id: str, seen: Paused, write: Write) -> None:
        self._counter.add(write)
        if self._approve:
            self._note_sent(Attempt(write, seen.fingerprint(), self._submission(seen)))
        self._let_go(pipe, request_id, seen.request.url)

    def _note_sent(self, attempt: Attempt) -> None:
        if self._approve:
            self.held_writes.note_sent(attempt)

    def _refuse(self, pipe: Pipe, request_id: str, seen: Paused, write: Write, refusal: Refusal) -> None:
        counted = replace(write, replayable=None)
        self._count_refusal(counted, refusal)
        if refusal is Refusal.REPLAY:
            self.open_writes.note_unsent(write, refusals.message(write, refusal))
            refuse_for_good(pipe, request_id, seen.sender[0])
        elif write.replayable and write.risk is Risk.SENSITIVE:
            spawn(self._refuse_and_remember(pipe, request_id, write))
        else:
            refuse(pipe, request_id)

    async def _refuse_and_remember(self, pipe: Pipe, request_id: str, write: Write) -> None:
        """In the store first, as its page puts it in an outbox as soon as it fails."""
        try:
            await self._store_writer.commit_with_others(progress.unseen_by_page, write)
        finally:
            refuse(pipe, request_id)

    def _count_refusal(self, write: Write, refusal: Refusal) -> None:
        self._counter.add(write, refusal)
        self._note_blinding(write)

    def _note_blinding(self, write: Write) -> None:
        doubt = self._holder.doubt
        if doubt and refusals.may_blind(write, doubt.evidence.writes, after_input=self.activity.after_input):
            self.blinded_by = self.blinded_by or write

    def _needs_approval(self, request: Request) -> bool:
        return bool(self._approve) and approvals.is_needed(self._approve, request, self._circumstances())

    def _circumstances(self, seen: Paused | None = None, *, may_be_extension: bool = True) -> Circumstances:
        task, activity = self._holder.task, self.activity
        origin, referer = seen.sender if seen else ("", "")
        return Circumstances(
            self._rules,
            self.repeatable_steps.in_force(task.ledger.running if task else ()),
            repeatable=self._holder.lease.terms.repeatable,
            idle=activity.idle and not may_be_extension and bool(task and task.named),
            third_party=bool(
                seen
                and "authorization" not in seen.headers
                and activity.is_third_party(seen.request.url, seen.frame, origin)
            ),
            touched=bool(seen and seen.request.beacon and activity.is_touched(seen.frame, referer)),
        )

    def _describe(self, request: Request, circumstances: Circumstances) -> Write:
        write = classes.describe(request, circumstances)
        self._counter.matched(classes.deciding_rules(request, circumstances, write.why))
        return replace(write, unprompted=self.activity.unprompted, leaving=self._leaving)

    def _refusal(self, request: Request, write: Write) -> Refusal | None:
        holder = self._holder
        if holder.lease.terms.read_only and not refusals.only_reads(request, self._rules):
            return Refusal.READ_ONLY
        if holder.profile.between_tasks and not refusals.only_reads(request, self._rules):
            return Refusal.NO_TASK
        if holder.doubt and refusals.may_repeat(request, write, self._rules, holder.doubt.evidence.writes):
            return Refusal.UNRESOLVED
        if self._leaving and self._approve and not refusals.only_reads(request, self._rules):
            return Refusal.LEAVING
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
