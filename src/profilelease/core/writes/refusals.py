"""When the guard refuses a write. A refused write was never sent, so it is no doubt."""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from profilelease.core import site_limits
from profilelease.core.site_limits import Limit, Need
from profilelease.core.writes import typed
from profilelease.core.writes.classes import Circumstances, classify
from profilelease.core.writes.ledger import Excuse, Risk, Write
from profilelease.core.writes.outcomes import if_noise
from profilelease.core.writes.replays import may_be_kept
from profilelease.core.writes.requests import Request
from profilelease.core.writes.rules import Rule, matching


class Refusal(StrEnum):
    DUPLICATE = "duplicate"
    RESUBMISSION = "resubmission"
    REPLAY = "replay"
    DISPLACED = "displaced"
    SENT_BY_PERSON = "sent_by_person"
    LIKE_A_PERSONS = "like_a_persons"
    IN_DOUBT = "in_doubt"
    LEAVING = "leaving"
    READ_ONLY = "read_only"
    UNRESOLVED = "unresolved"
    NO_TASK = "no_task"
    CANNOT_ASK = "cannot_ask"
    TOO_MANY_APPROVALS = "too_many_approvals"
    WITHDRAWN = "withdrawn"
    OVERLOAD = "overload"
    UNREADABLE = "unreadable"
    SITES = "sites"
    LOAD_FROM = "load_from"


REPEATS = (Refusal.DUPLICATE, Refusal.RESUBMISSION, Refusal.REPLAY, Refusal.SENT_BY_PERSON)
OFF_LIST = {Need.ACT: Refusal.SITES, Need.LOAD: Refusal.LOAD_FROM}


class Consequence(NamedTuple):
    why: str
    fails_task: bool  # otherwise the worker is only warned


REFUSALS = {
    Refusal.DUPLICATE: Consequence("the same write may have taken effect already", False),
    Refusal.RESUBMISSION: Consequence("a reload or the history would submit a sensitive form again", False),
    Refusal.REPLAY: Consequence("the site sent an earlier write again by itself", False),
    Refusal.DISPLACED: Consequence(
        "an earlier write that the site had kept may have left in its place", True
    ),
    Refusal.SENT_BY_PERSON: Consequence("a person who had the tab has sent the same", False),
    Refusal.LIKE_A_PERSONS: Consequence(
        "a person who had the tab has sent one like it, which may not have done this work", True
    ),
    Refusal.IN_DOUBT: Consequence("it could repeat a write that is in doubt", False),
    Refusal.LEAVING: Consequence("it needs approval, and its page was being closed", False),
    Refusal.READ_ONLY: Consequence("the lease is read-only", False),
    Refusal.UNRESOLVED: Consequence("the task has not resolved its doubt yet", False),
    Refusal.NO_TASK: Consequence("the lease has no task", False),
    Refusal.CANNOT_ASK: Consequence(
        "it needs approval, and unwatched traffic cannot be shown to anyone", True
    ),
    Refusal.TOO_MANY_APPROVALS: Consequence("too many writes have asked for approval", True),
    Refusal.WITHDRAWN: Consequence("it was withdrawn before anyone could be asked to approve it", False),
    Refusal.OVERLOAD: Consequence("too many writes are waiting", True),
    Refusal.UNREADABLE: Consequence("the guard failed to read it", True),
    Refusal.SITES: Consequence("the lease may not act on that host", False),  # but see `is_work`
    Refusal.LOAD_FROM: Consequence("the lease may not reach that host", False),
}


def only_reads(request: Request, rules: Sequence[Rule]) -> bool:
    """Is it excused for what it is, and not merely for when it was sent?"""
    excuse = classify(request._replace(beacon=False), Circumstances(rules)).excuse
    return excuse in (Excuse.RULE, Excuse.TELEMETRY, Excuse.GRAPHQL_QUERY)


def may_repeat(request: Request, write: Write, rules: Sequence[Rule], in_doubt: Sequence[Write]) -> bool:
    """Could it be the effect that the task has come to look for?"""
    risk = classify(request, Circumstances(rules)).risk
    named_harmless = matching(Risk.HARMLESS, [rule for rule in rules if rule.narrow], request)
    if risk is Risk.SENSITIVE or (request.form and not named_harmless):
        return True
    # The step was doubted for these too, but a page that is refused them may seem to show no effect.
    if request.content.graphql_query or (request.websocket and risk is Risk.HARMLESS):
        return False
    return _may_be_the_effect(write, in_doubt)


def may_blind(write: Write, refusal: Refusal, in_doubt: Sequence[Write]) -> bool:
    """Could a page that was refused this write wrongly show no effect? Not if the write would be that effect."""
    if refusal is Refusal.SITES and (write.is_tag or write.excuse is Excuse.TELEMETRY):
        return False  # the task's pages never have those
    return not (write.weighty and (refusal is Refusal.REPLAY or _may_be_the_effect(write, in_doubt)))


def _may_be_the_effect(write: Write, in_doubt: Sequence[Write]) -> bool:
    """Not if it is like a tag, or like what the step sent only to look for its effect."""
    return any(_same_purpose(write, old) for old in in_doubt if not (old.looking or old.is_tag))


def repeats_a_doubt(write: Write, digest: str, in_doubt: Sequence[Write]) -> bool:
    """For a lease that is no task's, on a profile in review. A form is somebody's own doing, such as a login."""
    return not write.form and any(
        (old.replayable and old.replayable.digest == digest and may_be_kept(old))
        or (old.weighty and write.weighty and _may_be_the_effect(write, [old]))
        for old in in_doubt
    )


def _same_purpose(one: Write, other: Write) -> bool:
    if not typed.may_be_alike(one.url.partition("?")[0], other.url.partition("?")[0]):
        return False
    shared = set(one.operations) & set(other.operations)
    return bool(shared) or one.operations == other.operations or one.unnamed or other.unnamed


def is_work(write: Write, *, after_input: bool, from_tab: bool) -> bool:
    """Does the task fall short if its lists refuse this write? A tag's frame may submit a form as it loads."""
    if not write.own or (write.unprompted and not (write.weighty and write.steps)):
        return False
    return after_input or from_tab or bool(write.steps) or not write.third_party


def message(write: Write, refusal: Refusal, limits: Sequence[Limit] = ()) -> str:
    cure = if_noise(write) if refusal in (Refusal.REPLAY, Refusal.DISPLACED) else ""
    if refusal in OFF_LIST.values() and write.host:
        cure = site_limits.cure(limits, write.host, Need.ACT if refusal is Refusal.SITES else Need.LOAD)
    return f"{write.label} was refused, because {REFUSALS[refusal].why}.{cure}"
