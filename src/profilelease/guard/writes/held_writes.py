"""The writes that wait for a person. Each stays paused in the browser until the store says what its answer is."""

import asyncio
import contextlib
import itertools
import logging
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from profilelease.core.leasing import approving, asking, progress
from profilelease.core.sites import same_site
from profilelease.core.writes import fields, offers, refusals
from profilelease.core.writes.approvals import (
    MAX_UNANSWERED_IN_A_ROW,
    MAX_WAITING,
    Approval,
    ApprovalStatus,
    listed,
    may_change_the_order,
)
from profilelease.core.writes.duplicates import Attempt, Moment
from profilelease.core.writes.fields import Field
from profilelease.core.writes.ledger import Excuse, Write
from profilelease.core.writes.refusals import Refusal
from profilelease.core.writes.requests import Request
from profilelease.core.writes.rules import Rule
from profilelease.guard.cdp_pipe import Pipe
from profilelease.guard.context import Guard
from profilelease.guard.gate.resends import Site
from profilelease.guard.task_state import MAX_SHORTFALLS
from profilelease.guard.writes.open_writes import OpenWrites, TakesScreenshots, new_write_id
from profilelease.guard.writes.paused_request import Paused, is_abandoned, refuse
from profilelease.host.clock import uptime_s
from profilelease.protocol.errors import ProfileLeaseError, StoreUnavailable
from profilelease.protocol.results import Denial
from profilelease.services import approvals
from profilelease.store import queries, rules

LOOK_EVERY_S = 0.4
LOOKS_PER_PROBE = 3
MAX_SENT = 1000  # the latest writes that left, from which a question lists those to its site
PAGE_WENT = "its page gave it up"
_WAITS = "{} waits for a person's approval. Do not send it again, and stay on the page."

_BY_RULE = "a harmless rule"

_log = logging.getLogger(__name__)


@dataclass(eq=False)
class _Held:
    approval: Approval
    pipe: Pipe
    request_id: str
    request: Request
    attempt: Attempt
    site: Site
    shown: list[Field]
    loaded_at: int  # its page, by the count of loads
    asked_at: Moment  # what its question takes into account
    is_work: bool  # not a beacon, nor sent while the worker was idle: the task is not whole without it
    asked: bool = False  # the store has it, or the commit is on its way
    seems_abandoned: bool = False
    since_s: float | None = None  # when it was first asked about
    over: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def frame(self) -> str:
        return self.attempt.submission.frame

    @property
    def may_be_real(self) -> bool:
        return self.approval.write.weighty or self.attempt.submission.after_input


class HeldWrites:
    def __init__(
        self,
        guard: Guard,
        open_writes: OpenWrites,
        screenshots: TakesScreenshots,
        adopt: Callable[[list[Rule]], None],
    ) -> None:
        self._adopt = adopt
        self._adopted: set[Rule] = set()  # since the lease began
        self._unsent: deque[Approval] = deque(maxlen=MAX_SHORTFALLS)  # shortfalls that may prove to be noise
        self._guard, self._holder, self._store_writer = guard, guard.holder, guard.store_writer
        self._spawn = guard.lifetime.spawn
        self._open_writes, self._screenshots = open_writes, screenshots
        self._held: dict[str, _Held] = {}  # by the approval's id
        self._sent: deque[tuple[int, str, str]] = deque(maxlen=MAX_SENT)  # the count of loads, URL and label
        self._noise: set[bytes] = set()  # the purposes of what pages have sent by themselves
        self._unanswered_in_a_row = 0
        self._asking = asyncio.Lock()  # in turn, so that each knows whether it repeats an earlier one
        self._follower: asyncio.Task[None] | None = None

    def hold(
        self, pipe: Pipe, request_id: str, seen: Paused, attempt: Attempt, loaded_at: int, *, is_work: bool
    ) -> Refusal | None:
        write, moment = replace(attempt.write, replayable=None), attempt.submission.moment
        if twin := self._twin(attempt):
            # A second click cancels the first one's navigation, so the later request takes the place.
            refuse(pipe, twin.request_id)
            self._guard.note_refusal(write, Refusal.DUPLICATE, seen.frame)
            self._guard.tell_tab(seen.frame, _WAITS.format(write.label))
            same_page = (twin.frame, twin.asked_at.loads) == (seen.frame, moment.loads)
            twin.request_id, twin.attempt = request_id, attempt
            twin.is_work, twin.seems_abandoned = twin.is_work or is_work, False
            if not same_page:
                self._ask_anew(twin, moment, "the worker sent it again from another page")
            return None
        if len(self._held) >= MAX_WAITING or self._unanswered_in_a_row >= MAX_UNANSWERED_IN_A_ROW:
            return Refusal.TOO_MANY_APPROVALS
        shown, digest = fields.show(seen.request.url, seen.headers, seen.body), self.digest_of(seen, write)
        approval = Approval(id=new_write_id(), write=write, digest=digest, incomplete=shown.incomplete)
        self._guard.tell_tab(seen.frame, _WAITS.format(write.label), is_news=True)
        self._begin(
            _Held(
                approval,
                pipe,
                request_id,
                seen.request,
                attempt,
                seen.site,
                shown.fields,
                loaded_at,
                moment,
                is_work,
            )
        )
        return None

    def digest_of(self, seen: Paused, write: Write) -> str:
        """The same for a repeat within one chat or task, tokens aside."""
        holder = self._holder
        chat, task = holder.profile.lease and holder.profile.lease.chat, holder.task
        whose = ("chat", chat.id) if chat else task and task.id
        what = ascii((holder.name, whose, write.method, write.operations)).encode()
        return holder.fleet.key.digest(what + fields.show(seen.request.url, seen.headers, seen.body).likeness)

    def note_sent(self, attempt: Attempt, *, approved: bool = False) -> None:
        """Another write is leaving. It may change what a held one buys, which its question must then say."""
        write, frame, now = attempt.write, attempt.submission.frame, attempt.submission.moment
        purpose, after_input = attempt.fingerprint.purpose, attempt.submission.after_input
        if not (after_input or attempt.submission.after_action) and len(self._noise) < MAX_SENT:
            self._noise.add(purpose)
        if not may_change_the_order(write, after_input=after_input):
            return
        for held in [held for held in self._held.values() if same_site(held.approval.write.url, write.url)]:
            then = held.asked_at
            moved_on = now.inputs > then.inputs or now.loads > then.loads or frame != held.frame
            # A script that waits cannot be told from one that acts, and a page's noise must not put off the answer.
            is_noise = purpose in self._noise or write.excuse is Excuse.RULE
            is_new = not approved and not (is_noise and write.label in self._sent_before(held))
            if now.actions > then.actions and (moved_on or is_new):
                self._ask_anew(held, now, f"the worker has since sent {write.label}")
        self._sent.append((now.loads, write.url, write.label))

    @property
    def work(self) -> list[Approval]:
        return [held.approval for held in self._held.values() if held.is_work]

    @property
    def any_is_work(self) -> bool:
        return any(held.is_work for held in self._held.values())

    async def wait(self) -> None:
        """Wait for the answers to the work that is held now."""
        for over in [held.over for held in self._held.values() if held.is_work]:
            await over.wait()

    def withdraw_all(self, why: str, *, only_work: bool = False) -> None:
        for held in [held for held in self._held.values() if held.is_work or not only_work]:
            self._withdraw(held, why)

    def page_closed(self, target: str) -> None:
        """The browser would keep a beacon, or a request with `keepalive`, even now."""
        for held in [held for held in self._held.values() if held.frame == target]:
            self._withdraw(held, "its page was closed")

    def _twin(self, attempt: Attempt) -> _Held | None:
        """Only the very request that a person is shown may leave in its name."""
        twins = (
            held for held in self._held.values() if held.attempt.fingerprint.is_identical(attempt.fingerprint)
        )
        return next(twins, None)

    def _sent_before(self, held: _Held) -> list[str]:
        site = held.approval.write.url
        return [label for loads, url, label in self._sent if loads >= held.loaded_at and same_site(site, url)]

    def _begin(self, held: _Held) -> None:
        self._held[held.approval.id] = held
        self._unanswered_in_a_row += 1
        self._spawn(self._ask(held, held.approval.id))
        self._follower = self._follower or self._spawn(self._follow())

    def _ask_anew(self, held: _Held, now: Moment, why: str) -> None:
        """Under a new id, so that no answer to the old question counts, by whatever way it comes."""
        if self._unanswered_in_a_row >= MAX_UNANSWERED_IN_A_ROW:
            self._withdraw(held, why)
            return
        old, held.approval = held.approval, replace(held.approval, id=new_write_id())
        del self._held[old.id]
        if held.asked:
            self._spawn(self._record_withdrawal(old.id, f"{why}, so it is asked anew as {held.approval.id}"))
        held.asked, held.asked_at = False, now
        self._begin(held)

    async def _ask(self, held: _Held, approval_id: str) -> None:
        fleet, within_s = self._holder.fleet, self._holder.lease.terms.approve_within_s
        try:
            if await self._adopt_rules([held]) and approval_id in self._held:
                self._act_on(replace(held.approval, status=ApprovalStatus.APPROVED, by=_BY_RULE))
                return
            image = await self._screenshots.of_frame(held.pipe, held.frame, whole=held.may_be_real)
            async with self._asking:
                repeats = held.approval.repeats
                if held.since_s is None:  # or it would be a repeat of its own earlier question
                    repeats = await asyncio.to_thread(approvals.repeat_of, fleet, held.approval.digest)
                if approval_id not in self._held:
                    return
                held.approval = replace(
                    held.approval, repeats=repeats, sent_before=listed(self._sent_before(held))
                )
                waited_s = 0.0 if held.since_s is None else uptime_s() - held.since_s
                held.since_s, held.asked = held.since_s or uptime_s(), True
                sealed = approvals.seal(fleet, approvals.Contents(held.shown, image))
                await self._store_writer.commit(approving.ask, held.approval, sealed, waited_s)
        except Exception as error:  # whatever went wrong, it must not stay held with nobody asked
            if not isinstance(error, ProfileLeaseError):
                _log.exception("an approval could not be asked for")
            self._withdraw(held, "nobody could be asked")
            return
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(held.over.wait(), within_s - waited_s)
        if approval_id in self._held:
            await self._store_writer.commit(asking.expire, approval_id)

    async def _follow(self) -> None:
        """While the store is away nothing is approved. If it stays away, the lease ends."""
        try:
            for look in itertools.count(1):
                await asyncio.sleep(LOOK_EVERY_S)
                if not self._held:
                    return
                with contextlib.suppress(StoreUnavailable):
                    # In this order, so that the rule that came with an answer holds before its write leaves.
                    known = await self._read(*self._held)
                    for held, by in await self._adopt_rules(list(self._held.values())):
                        if held.asked:
                            await self._store_writer.commit(approving.let_pass, held.approval.id, by)
                    for approval in known:
                        if approval.status is not ApprovalStatus.WAITING:
                            self._act_on(approval)
                for held in self._held.values() if look % LOOKS_PER_PROBE == 0 else ():
                    self._spawn(self._probe(held))
        finally:
            self._follower = None
            self.withdraw_all("its answer could not be read")

    async def _read(self, *ids: str) -> list[Approval]:
        return await asyncio.to_thread(queries.asked, self._holder.fleet.store, Approval, ids)

    async def _adopt_rules(self, candidates: list[_Held]) -> list[tuple[_Held, str]]:
        """Those that somebody has called harmless, and who. The lease does not ask about their like again."""
        if not (ordinary := [held for held in candidates if offers.is_ordinary(held.approval.write)]):
            return []
        stored = await asyncio.to_thread(rules.read_stored, self._holder.fleet.store, self._holder.name)
        authors, found = {each.rule: each.author for each in stored}, []
        for held in ordinary:
            excusing = offers.exactly_excusing(held.approval.write, list(authors))
            # Its record lacks the query's values, so the request itself has the last word.
            if excusing and refusals.only_reads(held.request, excusing):
                self._adopt(excusing)
                self._adopted.update(excusing)
                found.append((held, authors[excusing[0]] or _BY_RULE))
                for unsent in self._unsent:
                    if offers.exactly_excusing(unsent.write, excusing):
                        self._guard.task.shortfalls.make_up_for(unsent.digest)
        return found

    def _act_on(self, approval: Approval) -> None:
        if (held := self._held.get(approval.id)) is None:
            return
        if approval.by:
            self._unanswered_in_a_row = 0
        if approval.status is not ApprovalStatus.APPROVED:
            self._refuse(held, approval)
        elif not self._guard.gate.serves_browser:
            self._withdraw(held, "its lease ended")
        else:
            self._end(held)
            self._guard.tell_tab(held.frame, f"{approval.write.label} {approval.outcome}.", is_news=True)
            self._guard.task.shortfalls.make_up_for(approval.digest)
            attempt = held.attempt._replace(write=replace(held.attempt.write, id=approval.id))
            self.note_sent(attempt, approved=True)
            in_vain = partial(self._approved_in_vain, held, approval)
            self._open_writes.add(held.pipe, held.request_id, attempt, held.site, if_abandoned=in_vain)

    async def _probe(self, held: _Held) -> None:
        """It takes two in a row, because a second click may be just about to take its place."""
        request_id = held.request_id
        if await is_abandoned(held.pipe, request_id) and held.request_id == request_id:
            if held.seems_abandoned:
                self._withdraw(held, PAGE_WENT)
            held.seems_abandoned = True

    def _withdraw(self, held: _Held, why: str) -> None:
        if held.approval.id in self._held:
            self._refuse(held, replace(held.approval, status=ApprovalStatus.WITHDRAWN, note=why))
            if held.asked:
                self._spawn(self._record_withdrawal(held.approval.id, why))
            else:
                self._guard.counter.add(held.approval.write, Refusal.WITHDRAWN)

    async def _record_withdrawal(self, approval_id: str, why: str) -> None:
        await self._store_writer.commit(asking.withdraw, approval_id, why)
        for approval in await self._read(approval_id):
            if approval.status is ApprovalStatus.APPROVED:
                await self._store_writer.commit(approving.void, approval, why)

    def _approved_in_vain(self, held: _Held, approval: Approval) -> None:
        self._tell_worker(held, replace(approval, status=ApprovalStatus.WITHDRAWN, by=None, note=PAGE_WENT))
        self._spawn(self._store_writer.commit(approving.void, approval, PAGE_WENT))

    def _refuse(self, held: _Held, closed: Approval) -> None:
        refuse(held.pipe, held.request_id)
        self._tell_worker(held, closed)
        self._end(held)
        if held.attempt.write.replayable:
            self._spawn(self._store_writer.commit_with_others(progress.unseen_by_page, held.attempt.write))

    def _tell_worker(self, held: _Held, closed: Approval) -> None:
        write = closed.write
        self._guard.task.denials.append(
            Denial(closed.id, write.method, write.url, write.operation, closed.status, closed.by, closed.note)
        )
        message = f"{write.label} was not sent, because it {closed.outcome}."
        self._guard.warnings.tell_worker(message)
        self._guard.tell_tab(held.frame, message, is_news=True)
        # Harmless says that it may be sent again. A save may be, and its task is still not done without it.
        may_be_noise = not held.may_be_real and closed.status is not ApprovalStatus.DENIED
        if held.is_work and not (may_be_noise and offers.exactly_excusing(write, list(self._adopted))):
            self._guard.task.shortfalls.add(message, closed.digest)
            if may_be_noise:
                self._unsent.append(closed)
            if self._guard.chat:
                self._guard.chat.not_sent(write, "denied", message)

    def _end(self, held: _Held) -> None:
        del self._held[held.approval.id]
        held.over.set()
