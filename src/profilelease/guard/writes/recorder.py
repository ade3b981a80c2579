"""The recorder: it judges each request that the browser pauses, by the marks that the worker has set."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from profilelease.core.leasing import progress
from profilelease.core.records import StoredCheckpoint
from profilelease.core.site_limits import Need
from profilelease.core.writes import chats, classes, duplicates, ledger, refusals
from profilelease.core.writes.duplicates import Attempt, Moment, Submission
from profilelease.core.writes.ledger import Excuse, Risk, Step, Write
from profilelease.core.writes.refusals import Refusal
from profilelease.core.writes.replays import could_be_kept
from profilelease.core.writes.requests import READS, redact
from profilelease.core.writes.rules import Rule
from profilelease.guard.cdp_pipe import CdpError, Pipe
from profilelease.guard.context import Guard
from profilelease.guard.task_state import Caller
from profilelease.guard.writes.activity import Activity, OpenReads
from profilelease.guard.writes.classifier import Classifier, ReplayWatch
from profilelease.guard.writes.held_writes import HeldWrites
from profilelease.guard.writes.off_list import OffList
from profilelease.guard.writes.open_writes import OpenWrites, TakesScreenshots
from profilelease.guard.writes.paused_request import (
    Paused,
    announced_write,
    is_answer,
    is_being_used,
    navigation_type,
    read_answer,
    read_paused,
    refuse,
    refuse_for_good,
    refuse_with_error_page,
    release,
)
from profilelease.guard.writes.unwatched import FirstRequest, Unwatched
from profilelease.protocol.errors import Busy, NeedsReview, ProfileLeaseError

LATE_WRITE_S = 0.5  # a sensitive step that has sent nothing waits this long for its write

_log = logging.getLogger(__name__)
_KINDS_THAT_WRITE = ("Document", "XHR", "Fetch", "Ping", "Other")


class Recorder:
    """One for the whole lease, across its browsers."""

    def __init__(self, guard: Guard, rules: Sequence[Rule], screenshots: TakesScreenshots) -> None:
        self._guard, self._holder, self._store_writer = guard, guard.holder, guard.store_writer
        self._approve = guard.holder.lease.terms.approve
        self._acted = asyncio.Event()  # has the latest sensitive step sent anything?
        self._turn = asyncio.Lock()  # while it is held, new writes wait to be judged
        self._first_request = first_request = FirstRequest(guard)
        self.activity = activity = Activity(guard)
        self.classifier = Classifier(guard, rules, activity)
        self.unwatched = Unwatched(guard, self.classifier, activity, first_request, self._turn, self._acted)
        self.off_list = OffList(guard, activity)
        self.replays = ReplayWatch(guard.holder, activity)
        self.open_reads, self.open_writes = OpenReads(activity), OpenWrites(guard, activity, screenshots)
        self.held_writes = HeldWrites(guard, self.open_writes, screenshots, self.classifier.adopt)

    @property
    def patterns(self) -> list[dict[str, str]]:
        """What `Fetch` must pause. An image can follow a link too."""
        sees_all = self.classifier.link_rules or self._guard.limits.on_loads
        return [{}] if sees_all else [{"resourceType": kind} for kind in _KINDS_THAT_WRITE]

    def paused(self, pipe: Pipe, event: dict[str, Any]) -> None:
        with self._refusing_on_error(pipe, event["requestId"], event["request"]["url"]):
            self._paused(pipe, event)

    @contextlib.contextmanager
    def _refusing_on_error(self, pipe: Pipe, request_id: str, url: str) -> Iterator[None]:
        try:
            yield
        except Exception:  # a page's odd request must cost that request, and not the browser's pipe
            _log.exception("a paused request could not be judged")
            unread = Write(method="*", url=redact(url), risk=Risk.PLAIN, why="")
            self._guard.note_refusal(unread, Refusal.UNREADABLE)
            refuse(pipe, request_id)

    def _paused(self, pipe: Pipe, event: dict[str, Any]) -> None:
        request_id, url = event["requestId"], event["request"]["url"]
        link_rules = self.classifier.link_rules
        # The lease has been cut short. A service worker that saw this fail would keep it, and no record may tell.
        cut_short = not self._guard.gate.serves_browser
        stays_paused = cut_short and self.activity.is_workers_click(event.get("frameId", ""))
        if is_answer(event):
            if not stays_paused:
                release(pipe, request_id)
            self.open_reads.answered(request_id)
            return self.open_writes.close(request_id, read_answer(event))
        if stays_paused:
            return None
        if not url.startswith("http"):
            return release(pipe, request_id)
        seen = read_paused(event) if link_rules or event["request"]["method"] not in READS else None
        if seen and classes.is_write(seen.request, link_rules):
            return self._judge_in_turn(pipe, request_id, seen)
        if self._guard.limits.any and self._keep_within_limits(pipe, request_id, event):
            return None
        if event["request"]["method"] == "OPTIONS" and self._follow_preflight(pipe, request_id, event):
            return None
        if self.open_writes.follow_redirect(pipe, request_id, event.get("redirectedRequestId", ""), url):
            return None
        if is_followed := self._holder.lease.policy.by_person and event["resourceType"] in ("XHR", "Fetch"):
            self.open_reads.add(request_id, url, event.get("frameId", ""))
        return self._first_request.let_go(pipe, request_id, url, see_answer=is_followed)

    def _keep_within_limits(self, pipe: Pipe, request_id: str, event: dict[str, Any]) -> bool:
        """For a read. True if it is refused."""
        sent, frame = event["request"], event.get("frameId", "")
        announced = announced_write(event) if sent["method"] == "OPTIONS" else None
        if announced and self._guard.limits.refuses(announced.site[0], Need.ACT):
            self._judge(pipe, request_id, announced)  # as the write that it asks leave for
            return True
        opens_page = event["resourceType"] == "Document" and self.activity.is_page(frame)
        if is_refused := bool((self.off_list.page if opens_page else self.off_list.load)(sent["url"], frame)):
            refuse(pipe, request_id)
            if opens_page:
                self.off_list.close_if_blank_popup(pipe, frame)
        return is_refused

    def refuse_waiting(self, why: str = "its step or task ended first") -> None:
        """They have had no turn or no approval, and the work that sent them is about to be called finished."""
        self.held_writes.withdraw_all(why)
        self.open_writes.refuse_queued()

    def browser_gone(self) -> None:
        self.refuse_waiting("its browser was closed")
        self.open_writes.browser_gone()
        self.activity.browser_gone()

    @property
    def moment(self) -> Moment:
        return self.activity.moment

    async def checkpoint(self, checkpoint: StoredCheckpoint, asked_at: Moment) -> None:
        """What the browser sends meanwhile waits, and is judged anew: it may turn out to need no record."""
        if waiting := self.open_writes.waiting:
            raise Busy(
                f"{waiting} writes still wait for their turn. Wait for the page, then set the checkpoint."
            )
        self.held_writes.withdraw_all("a checkpoint came first", only_work=True)
        if missing := self._guard.task.why_unfinished():  # a task that resumed from here would never send it
            raise ProfileLeaseError(f"The checkpoint '{checkpoint.name}' is not set. {missing}")
        self._guard.forget_unwatched()
        async with self._turn:
            self.open_writes.word_given(await self._store_writer.commit(progress.checkpoint, checkpoint))
            self._guard.task.checkpoint_at = asked_at  # what the worker has done since comes after it

    @contextlib.asynccontextmanager
    async def between_tasks(self) -> AsyncIterator[None]:
        """What the browser sends meanwhile waits, and is judged when it is known whose it is."""
        async with self._turn:
            await asyncio.sleep(0)  # a write that was just judged takes its place before the task's end
            self.refuse_waiting()
            await self._guard.counter.flush()
            self._guard.forget_unwatched()
            yield

    @property
    def may_end_well(self) -> bool:
        task = self._holder.task
        falls_short = task and (self._guard.task.why_unfinished() or not ledger.is_whole(task.ledger))
        return not (self._holder.doubt or falls_short)

    async def begin_step(self, step: Step, caller: Caller) -> None:
        if step.sensitive:
            self._acted.clear()
            self._guard.task.looking = False
        await self._store_writer.commit(progress.begin_step, step)
        self._guard.task.begin_step(step.name)
        if step.sensitive:
            self._guard.forget_unwatched()  # what was excused before the step may not be inside it
        if step.repeatable:
            self._guard.task.repeatable_steps.begin(step.name, caller)

    async def end_step(
        self, name: str, ok: bool, first: Awaitable[None], *, confirmed: bool | None = None
    ) -> None:
        """`first` must be done before the end is recorded. `confirmed` says what a look at the site has shown."""
        task = self._holder.task
        sensitive = bool(task and Step(name, sensitive=True) in task.ledger.running)
        try:
            await first
            if sensitive:
                self.refuse_waiting()
            else:
                self.held_writes.withdraw_all("its step ended first", only_work=True)
            missing = self._guard.task.end_step(name, sensitive=sensitive, confirmed=confirmed)
            if confirmed:
                self.open_writes.confirm(name, self.moment)
            self.open_writes.word_given(
                await self._store_writer.commit(progress.end_step, name, ok and not missing, bool(confirmed))
            )
        finally:  # the worker has left the step, whether or not that could be recorded
            self._guard.task.repeatable_steps.end(name)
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
        # Input in a window is no CDP call, so only its pages can say whether a person has just clicked.
        holder, in_window = self._holder, self.activity.in_window
        ask_pages = in_window and not seen.request.form and bool(holder.in_doubt or holder.profile.replayable)

        async def later() -> None:
            with self._refusing_on_error(pipe, request_id, seen.request.url):
                by_hand = ask_pages and await is_being_used(pipe, self.activity.tab_of(seen.frame))
                async with self._turn:
                    if not (earlier and await self._refuse_resubmission(pipe, request_id, seen, earlier)):
                        self._judge(pipe, request_id, seen, by_hand=by_hand)

        if earlier or ask_pages or self._turn.locked():
            self._guard.lifetime.spawn(later())
        else:
            self._judge(pipe, request_id, seen)

    async def _refuse_resubmission(
        self, pipe: Pipe, request_id: str, seen: Paused, earlier: Submission
    ) -> bool:
        """It goes by the class that the form had when it was sent, whatever would excuse it now."""
        refusal, navigation = Refusal.RESUBMISSION, None
        try:
            navigation = await navigation_type(pipe, seen.frame)
            if not duplicates.is_resubmission(earlier, self._submission(seen), navigation):
                return False
        except CdpError:
            refusal = Refusal.UNREADABLE
        write = self.classifier.describe_unexcused(seen)
        self._guard.task.note_unsent(write, self._guard.note_refusal(write, refusal, seen.frame))
        (refuse_with_error_page if navigation == duplicates.HISTORY_NAVIGATION else refuse)(pipe, request_id)
        return True

    def _judge(self, pipe: Pipe, request_id: str, seen: Paused, *, by_hand: bool = False) -> None:
        """All before any wait, so that it goes by the steps that were running when the browser sent it."""
        # Pages write as they close. It never leaves, so it is no evidence.
        if not self._guard.gate.serves_browser:
            return refuse(pipe, request_id)
        write = self.classifier.describe(seen.request, seen)
        refusal = self.classifier.refusal(seen.request, write)
        needs_approval = self.classifier.needs_approval(seen.request)
        only_counted = bool(write.excuse) and not (needs_approval or self._is_followed(write))
        if only_counted and not (refusal or self.replays.may_match(write)):  # spares it the digests below
            return self._excuse(pipe, request_id, seen, write)

        attempt = self._attempt(seen, self.classifier.describe_unexcused(seen) if needs_approval else write)
        prompt = self.replays.prompt(attempt, by_hand=by_hand)
        refusal = (
            self.replays.refusal(attempt, prompt)
            or refusal
            or self.open_writes.refusal(attempt)
            or self.classifier.repeats_a_person(attempt, seen)
        )
        attempt = self.classifier.as_persons(self.replays.marked(attempt, prompt), seen)
        if self._guard.chat and attempt.write.risk is Risk.SENSITIVE:
            attempt = attempt._replace(digest=self.held_writes.digest_of(seen, attempt.write))
            if chats.may_repeat(attempt) and (earlier := self._guard.chat.earlier(attempt.digest)):
                needs_approval = True
                # Its first has met an error, and a person can look whether that took effect.
                if refusal is Refusal.DUPLICATE and all(each.outcome for each in earlier):
                    refusal = None
        if refusal:
            return self._refuse(pipe, request_id, seen, attempt.write, refusal)
        if needs_approval:
            return self._hold(pipe, request_id, seen, attempt, write.excuse)
        if only_counted:
            return self._excuse(pipe, request_id, seen, write)

        if write.excuse:
            self._guard.counter.add(write)
        self._note_acted(attempt)
        if self._approve or self._guard.chat:
            self.held_writes.note_sent(attempt)
        return self.open_writes.add(pipe, request_id, attempt, seen.site)

    def _hold(
        self, pipe: Pipe, request_id: str, seen: Paused, attempt: Attempt, excuse: Excuse | None
    ) -> None:
        """`excuse` is the one that it would have had without approval."""
        loaded_at, is_work = self.activity.loaded_at(seen.frame), excuse not in (Excuse.BEACON, Excuse.IDLE)
        if refusal := self.held_writes.hold(pipe, request_id, seen, attempt, loaded_at, is_work=is_work):
            self._refuse(pipe, request_id, seen, attempt.write, refusal)
        else:
            self._note_acted(attempt)

    def _follow_preflight(self, pipe: Pipe, request_id: str, event: dict[str, Any]) -> bool:
        if not (self._holder.task and self._first_request.recorded and (seen := announced_write(event))):
            return False
        write = self.classifier.describe(seen.request, seen)
        attempt = Attempt(write, seen.fingerprint(), self._submission(seen), preflight=True)
        prompt = self.replays.prompt(attempt)
        if (
            not (write.own or could_be_kept(write, prompt))
            or (write.unprompted and not write.weighty)
            or self.classifier.refusal(seen.request, write)
        ):
            return False
        if self.replays.announces_replay(attempt, prompt):
            return False  # it is no work of this task's, and will be refused
        self.open_writes.add(pipe, request_id, self.replays.marked(attempt, prompt), seen.site)
        return True

    def _note_acted(self, attempt: Attempt) -> None:
        write = attempt.write
        if write.own:
            self.activity.wrote(attempt.submission.frame, weighty=write.weighty)
        if write.risk is Risk.SENSITIVE and not write.is_tag:
            self._acted.set()
        self._first_request.note(write.url)

    def _is_followed(self, excused: Write) -> bool:
        """That it may be sent again does not say that the task is done without it."""
        if excused.leaving:
            return (
                excused.excuse in (Excuse.RULE, Excuse.REPEATABLE, Excuse.LEAVING) and not excused.third_party
            )
        return self._first_request.recorded and excused.own and (excused.weighty or not excused.unprompted)

    def _attempt(self, seen: Paused, write: Write) -> Attempt:
        fingerprint = seen.fingerprint()
        if first := self.open_writes.sent_on(seen.redirected, seen.request.url):
            # It is the same piece of work at another address, whose words may say nothing.
            fingerprint = fingerprint._replace(purpose=first.fingerprint.purpose)
            if bool(first.write.excuse) == bool(write.excuse):
                write = replace(first.write, id="", url=write.url)
            write = replace(write, replayable=first.write.replayable)  # an outbox keeps the first address
        submission = self._submission(seen)
        if write.weighty and submission.after_input:  # a page may take its time from the click to the order
            write = replace(write, unprompted=False)
        return Attempt(write, fingerprint, submission, sent_on=bool(first))

    def _submission(self, seen: Paused) -> Submission:
        activity, frame = self.activity, seen.frame
        # A page that saves what was typed as it is left does so after the next has begun to load.
        saves_input = seen.request.beacon and activity.is_touched(frame, seen.sender[1])
        after_input = saves_input or activity.after_input_in(frame)
        return Submission(frame, self.moment, seen.sender, after_input, activity.after_action)

    def _excuse(self, pipe: Pipe, request_id: str, seen: Paused, write: Write) -> None:
        self._guard.counter.add(write)
        is_watched, polls = self._approve or self._guard.chat, self.open_writes.polls
        if is_watched or polls.knows_any:
            polls.left_unfollowed(attempt := Attempt(write, seen.fingerprint(), self._submission(seen)))
            if is_watched:
                self.held_writes.note_sent(attempt)
        self._first_request.let_go(pipe, request_id, seen.request.url)

    def _refuse(self, pipe: Pipe, request_id: str, seen: Paused, write: Write, refusal: Refusal) -> None:
        counted = replace(write, replayable=None)
        is_work = refusal is Refusal.SITES and refusals.is_work(
            write,
            after_input=self.activity.after_input_in(seen.frame),
            from_tab=self.activity.is_tab(seen.frame),
        )
        self._guard.note_refusal(counted, refusal, seen.frame, is_work=is_work)
        self.classifier.note_refused(counted, refusal)
        if refusal is Refusal.REPLAY:
            self._guard.task.note_unsent(write, refusals.message(write, refusal))
        if refusal is Refusal.REPLAY and (
            self.activity.is_worker(seen.frame) or not self.activity.after_action
        ):
            refuse_for_good(pipe, request_id, seen.sender[0])
        elif write.replayable and write.risk is Risk.SENSITIVE:
            self._guard.lifetime.spawn(self._refuse_and_remember(pipe, request_id, write))
        else:
            refuse(pipe, request_id)
        if refusal is Refusal.SITES and write.form:
            self.off_list.close_if_blank_popup(pipe, seen.frame)

    async def _refuse_and_remember(self, pipe: Pipe, request_id: str, write: Write) -> None:
        """In the store first, as its page puts it in an outbox as soon as it fails."""
        try:
            await self._store_writer.commit_with_others(progress.unseen_by_page, write)
        finally:
            refuse(pipe, request_id)
