"""Gives the rules in `core/` what they need to know of the lease: a write's class, and whether it is a replay."""

import contextlib
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from profilelease.core.site_limits import Need
from profilelease.core.writes import approvals, classes, fields, handoffs, refusals, replays
from profilelease.core.writes.classes import Circumstances
from profilelease.core.writes.duplicates import Attempt, Fingerprint
from profilelease.core.writes.ledger import Excuse, Likeness, Replayable, Write
from profilelease.core.writes.refusals import Refusal
from profilelease.core.writes.replays import Prompt
from profilelease.core.writes.requests import READS, Request
from profilelease.core.writes.rules import Rule, RuleIndex
from profilelease.guard.context import Guard
from profilelease.guard.writes.activity import Activity
from profilelease.guard.writes.paused_request import Paused
from profilelease.services.holder import Holder

MAX_NOTED = 1000


class Classifier:
    def __init__(self, guard: Guard, rules: Sequence[Rule], activity: Activity) -> None:
        self.link_rules = [rule for rule in rules if rule.method in READS]
        self._guard, self._holder, self._rules, self._activity = (
            guard,
            guard.holder,
            RuleIndex(rules),
            activity,
        )
        self._approve = guard.holder.lease.terms.approve
        self._leaving = False
        self._unsaved: set[str] = (
            set()
        )  # tabs, as the leaving began: a page may write after the next has come

    def adopt(self, rules: Sequence[Rule]) -> None:
        self._rules = RuleIndex([*self._rules.rules, *rules])

    @contextlib.contextmanager
    def pages_leaving(self) -> Iterator[None]:
        """What pages send meanwhile is recorded. It needs no answer, and nobody is asked about it."""
        self._leaving, self._unsaved = True, self._activity.with_unsaved_typing
        try:
            yield
        finally:
            self._leaving = False

    def describe(self, request: Request, seen: Paused | None = None) -> Write:
        """Unwatched traffic is not `seen`."""
        circumstances = self._circumstances(request, seen)
        write = classes.describe(request, circumstances)
        self._guard.counter.matched(classes.deciding_rules(request, circumstances, write.why))
        return replace(
            write,
            url=self._guard.typed.hidden_in(write.url) if seen else write.url,
            unprompted=self._activity.unprompted,
            leaving=self._leaving,
            on_load=bool(
                write.is_tag and seen and not write.excuse and not self._activity.after_input_in(seen.frame)
            ),
            looking=self._guard.task.looking and bool(write.steps),
            by=self._guard.task.person if seen or request.websocket else None,
        )

    def describe_unexcused(self, seen: Paused) -> Write:
        write = classes.describe(*approvals.unexcused(seen.request, self._circumstances(seen.request, seen)))
        url = self._guard.typed.hidden_in(write.url)
        return replace(write, url=url, unprompted=self._activity.unprompted, by=self._guard.task.person)

    def as_persons(self, attempt: Attempt, seen: Paused) -> Attempt:
        """With what is to be remembered of it, if a person sends it."""
        if attempt.write.by and handoffs.is_work(attempt):
            return attempt._replace(likeness=self._likeness(seen))
        return attempt

    def repeats_a_person(self, attempt: Attempt, seen: Paused) -> Refusal | None:
        sent = self._holder.task.ledger.by_person if self._holder.task else ()
        if (
            sent
            and not attempt.write.by
            and handoffs.may_repeat(attempt, seen.request, self._circumstances(seen.request, seen))
        ):
            return handoffs.refusal(attempt, self._likeness(seen), sent)
        return None

    def _likeness(self, seen: Paused) -> Likeness:
        shown = fields.show(seen.request.url, seen.headers, seen.body)
        return handoffs.likeness_of(seen.request, shown, self._holder.fleet.key.digest)

    def only_reads(self, request: Request) -> bool:
        return not classes.is_write(request, self.link_rules) or refusals.only_reads(
            request, self._rules.near(request)
        )

    def needs_approval(self, request: Request) -> bool:
        return bool(self._approve) and approvals.is_needed(
            self._approve, request, self._circumstances(request, None)
        )

    def refusal(self, request: Request, write: Write) -> Refusal | None:
        holder = self._holder
        if holder.lease.terms.read_only and not self.only_reads(request):
            return Refusal.READ_ONLY
        if holder.profile.between_tasks and not self.only_reads(request):
            return Refusal.NO_TASK
        if holder.doubt and refusals.may_repeat(
            request, write, self._rules.rules, holder.doubt.evidence.writes
        ):
            return Refusal.UNRESOLVED
        if self._guard.limits.any and self._guard.limits.refuses(write.host, Need.ACT):
            return Refusal.SITES
        if self._leaving and self._approve and not self.only_reads(request):
            return Refusal.LEAVING
        if request.unwatched and self.needs_approval(request):
            return Refusal.CANNOT_ASK
        return None

    def note_refused(self, write: Write, refusal: Refusal) -> None:
        doubt, task = self._holder.doubt, self._guard.task
        if doubt and refusals.may_blind(write, refusal, doubt.evidence.writes):
            task.blinded_by = task.blinded_by or write

    def _circumstances(self, request: Request, seen: Paused | None) -> Circumstances:
        task, activity, rules = self._holder.task, self._activity, self._rules.near(request)
        may_be_extension = seen.from_extension if seen else activity.has_extensions
        circumstances = Circumstances(
            rules,
            self._guard.task.repeatable_steps.in_force(task.ledger.running if task else ()),
            repeatable=self._holder.lease.terms.repeatable,
            idle=activity.idle and not may_be_extension and bool(self._guard.chat or (task and task.named)),
        )
        if self._guard.task.person:  # the worker has vouched only for what it sends itself
            steps = [step for step in circumstances.steps if not step.repeatable]
            circumstances = Circumstances(rules, steps)
        if seen is None:
            return circumstances
        origin, referer = seen.sender
        elsewhere = activity.is_third_party(seen.request.url, seen.frame, origin)
        return circumstances._replace(
            third_party=elsewhere and "authorization" not in seen.headers,
            leaving=self._leaving and (elsewhere or self._unsaved.isdisjoint(activity.tab_of(seen.frame))),
            touched=seen.request.beacon and activity.is_touched(seen.frame, referer),
        )


class ReplayWatch:
    def __init__(self, holder: Holder, activity: Activity) -> None:
        self._holder, self._activity = holder, activity
        self._sent_on_load: dict[str, None] = {}  # digests of what pages send by themselves, the latest last
        self._replayed: set[str] = set()  # of those that an outbox has been seen to hold
        # By purpose: how many inputs there had been when the last such write left, and its digest.
        self._left: dict[bytes, tuple[int, str]] = {}
        self._delayed_for: tuple[int, object] = (0, None)  # the load, and what was known of outboxes
        self._replays = 0

    def prompt(self, attempt: Attempt, *, by_hand: bool = False) -> Prompt:
        activity, task = self._activity, self._holder.task
        return Prompt(
            task=task.id if task else None,
            in_step=bool(attempt.write.steps),
            after_input=attempt.submission.after_input or by_hand,
            after_action=attempt.submission.after_action,
            from_worker=activity.is_worker(attempt.submission.frame),
        )

    def may_match(self, excused: Write) -> bool:
        """A replay is one whether or not it comes in a repeatable step, or while the worker is idle."""
        return excused.excuse in (Excuse.IDLE, Excuse.REPEATABLE) and bool(self._holder.profile.replayable)

    def refusal(self, attempt: Attempt, prompt: Prompt) -> Refusal | None:
        holder, write = self._holder, attempt.write
        if attempt.sent_on or write.excuse in (Excuse.RULE, Excuse.TELEMETRY):
            return None
        kept = self._find(attempt)
        if kept and replays.is_replay(kept, prompt):
            self._replayed.add(self._digest(attempt.fingerprint))
            self._replays += 1
            return Refusal.REPLAY
        if self._replayed and self._is_second_of_a_click(attempt):
            return Refusal.REPLAY if kept else Refusal.DISPLACED
        in_review = holder.profile.lease and holder.profile.lease.review
        if not in_review or holder.task or (holder.lease.policy.sends_in_doubt and prompt.after_input):
            return None
        repeats = refusals.repeats_a_doubt(write, self._digest(attempt.fingerprint), holder.in_doubt)
        return Refusal.IN_DOUBT if repeats else None

    def announces_replay(self, preflight: Attempt, prompt: Prompt) -> bool:
        kept = self._find(preflight)
        return bool(kept and replays.is_replay(kept, prompt))

    def marked(self, attempt: Attempt, prompt: Prompt) -> Attempt:
        """With what is to be remembered of it, should its page not see it succeed."""
        write = attempt.write
        if attempt.sent_on or not (self._holder.task and attempt.fingerprint.comparable):
            return attempt
        any_body = self._digest(attempt.fingerprint, any_body=True)
        digest = any_body if attempt.preflight else self._digest(attempt.fingerprint)
        if digest in self._sent_on_load or not replays.could_be_kept(write, prompt):
            if write.own and not (prompt.after_input or prompt.in_step):
                self._note_sent_on_load(digest, any_body)
            return attempt
        kept = Replayable(
            digest=digest,
            task=prompt.task,
            weighty=write.weighty,
            in_step=prompt.in_step,
            after_input=prompt.after_input,
            from_worker=prompt.from_worker,
            beside_worker=self._activity.has_service_worker,
        )
        return attempt._replace(write=replace(write, replayable=kept))

    def input_delay_s(self) -> float:
        """A worker can click before a service worker empties its outbox, and the replay would pass for its order.

        So the first input after a load waits, until one load has shown that nothing more is replayed.
        """
        kept = [each.digest for each in self._kept() if each.beside_worker]
        loads, known = self._activity.moment.loads, (kept, self._replays)
        if not kept or loads == self._delayed_for[0] or known == self._delayed_for[1]:
            return 0.0
        self._delayed_for = (loads, known)
        return replays.LOAD_S

    def _note_sent_on_load(self, *digests: str) -> None:
        for digest in digests:
            self._sent_on_load.pop(digest, None)
            self._sent_on_load[digest] = None
        while len(self._sent_on_load) > MAX_NOTED:
            del self._sent_on_load[next(iter(self._sent_on_load))]

    def _kept(self) -> list[Replayable]:
        return [
            each for each in self._holder.profile.replayable if each.until > self._holder.lease.granted_at
        ]

    def _find(self, attempt: Attempt) -> Replayable | None:
        if attempt.write.form or not attempt.fingerprint.comparable or not (kept := self._kept()):
            return None
        digests = (self._digest(attempt.fingerprint), self._digest(attempt.fingerprint, any_body=True))
        return next((each for each in kept if each.digest in digests), None)

    def _is_second_of_a_click(self, attempt: Attempt) -> bool:
        """An outbox that still holds an old order may send it with the new one. One click gets one of them."""
        purpose, inputs = attempt.fingerprint.purpose, attempt.submission.moment.inputs
        digest, (inputs_then, first) = self._digest(attempt.fingerprint), self._left.get(purpose, (None, ""))
        if inputs == inputs_then and not self._replayed.isdisjoint((first, digest)):
            return True
        if len(self._left) >= MAX_NOTED:
            self._left.clear()
        self._left[purpose] = (inputs, digest)
        return False

    def _digest(self, fingerprint: Fingerprint, *, any_body: bool = False) -> str:
        """Of a write whose preflight has failed, the body was never seen."""
        return self._holder.fleet.key.digest(fingerprint.address + (b"" if any_body else fingerprint.body))[
            :32
        ]
