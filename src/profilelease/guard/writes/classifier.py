"""Gives the rules in `core/` what they need to know of the lease: a write's class, and whether it may leave."""

import contextlib
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from profilelease.core.writes import approvals, classes, refusals
from profilelease.core.writes.classes import Circumstances
from profilelease.core.writes.ledger import Write
from profilelease.core.writes.refusals import Refusal
from profilelease.core.writes.requests import READS, Request
from profilelease.core.writes.rules import Rule
from profilelease.guard.context import Guard
from profilelease.guard.writes.activity import Activity
from profilelease.guard.writes.paused_request import Paused


class Classifier:
    def __init__(self, guard: Guard, rules: Sequence[Rule], activity: Activity) -> None:
        self.link_rules = [rule for rule in rules if rule.method in READS]
        self._guard, self._holder, self._rules, self._activity = guard, guard.holder, rules, activity
        self._approve = guard.holder.lease.terms.approve
        self._leaving = False

    @contextlib.contextmanager
    def pages_leaving(self) -> Iterator[None]:
        """What pages send meanwhile is recorded. It needs no answer, and nobody is asked about it."""
        self._leaving = True
        try:
            yield
        finally:
            self._leaving = False

    def describe(self, request: Request, seen: Paused | None = None) -> Write:
        """Unwatched traffic is not `seen`."""
        circumstances = self._circumstances(seen)
        write = classes.describe(request, circumstances)
        self._guard.counter.matched(classes.deciding_rules(request, circumstances, write.why))
        return replace(
            write,
            unprompted=self._activity.unprompted,
            leaving=self._leaving,
            on_load=bool(
                write.is_tag and seen and not write.excuse and not self._activity.after_input_in(seen.frame)
            ),
            looking=self._guard.task.looking and bool(write.steps),
        )

    def describe_unexcused(self, seen: Paused) -> Write:
        write = classes.describe(*approvals.unexcused(seen.request, self._circumstances(seen)))
        return replace(write, unprompted=self._activity.unprompted)

    def only_reads(self, request: Request) -> bool:
        return not classes.is_write(request, self.link_rules) or refusals.only_reads(request, self._rules)

    def needs_approval(self, request: Request) -> bool:
        return bool(self._approve) and approvals.is_needed(self._approve, request, self._circumstances(None))

    def refusal(self, request: Request, write: Write) -> Refusal | None:
        holder = self._holder
        if holder.lease.terms.read_only and not self.only_reads(request):
            return Refusal.READ_ONLY
        if holder.profile.between_tasks and not self.only_reads(request):
            return Refusal.NO_TASK
        if holder.doubt and refusals.may_repeat(request, write, self._rules, holder.doubt.evidence.writes):
            return Refusal.UNRESOLVED
        if self._leaving and self._approve and not self.only_reads(request):
            return Refusal.LEAVING
        if request.unwatched and self.needs_approval(request):
            return Refusal.CANNOT_ASK
        return None

    def note_refused(self, write: Write, refusal: Refusal) -> None:
        doubt, task = self._holder.doubt, self._guard.task
        if doubt and refusals.may_blind(write, refusal, doubt.evidence.writes):
            task.blinded_by = task.blinded_by or write

    def _circumstances(self, seen: Paused | None) -> Circumstances:
        task, activity = self._holder.task, self._activity
        may_be_extension = seen.from_extension if seen else activity.has_extensions
        circumstances = Circumstances(
            self._rules,
            self._guard.task.repeatable_steps.in_force(task.ledger.running if task else ()),
            repeatable=self._holder.lease.terms.repeatable,
            idle=activity.idle and not may_be_extension and bool(task and task.named),
        )
        if seen is None:
            return circumstances
        origin, referer = seen.sender
        elsewhere = activity.is_third_party(seen.request.url, seen.frame, origin)
        return circumstances._replace(
            third_party=elsewhere and "authorization" not in seen.headers,
            leaving=self._leaving and (elsewhere or not activity.has_unsaved_typing(seen.frame)),
            touched=seen.request.beacon and activity.is_touched(seen.frame, referer),
        )
