"""The reasons that excuse a write, and the table that classes each one as it is about to leave."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from profilelease.core.writes import telemetry
from profilelease.core.writes.ledger import Excuse, Risk, Step, Write
from profilelease.core.writes.requests import READS, Request, has_sensitive_word, redact
from profilelease.core.writes.rules import Rule, matching
from profilelease.protocol.names import clip


class Reason(NamedTuple):
    name: str
    safe_because: str
    never_excuses: tuple[str, ...]


REASONS = {
    Excuse.RULE: Reason(
        "a harmless rule",
        "You have said that it may be sent again. In a sensitive step, the rule must name a method or an operation.",
        ("what a sensitive rule matches",),
    ),
    Excuse.REPEATABLE: Reason(
        "repeatable",
        "The task or step has said that all it sends may be sent again.",
        ("what a sensitive rule matches, or a sensitive step sends",),
    ),
    Excuse.BEACON: Reason(
        "a beacon",
        "A page cannot read a beacon's answer, so it uses one mostly to report.",
        (
            "one to its tab's own site once input has reached its page, since a click can save that way",
            "one with a sensitive word or rule, or inside a sensitive step",
        ),
    ),
    Excuse.GRAPHQL_QUERY: Reason(
        "a GraphQL query",
        "It parses as a query, and a query only reads.",
        ("one with a sensitive rule or a sensitive word in its URL, or inside a sensitive step",),
    ),
    Excuse.TELEMETRY: Reason(
        "known telemetry",
        "It goes to a third party's analytics or error reporting, and does not act on the account.",
        ("the site's own host, a vendor of payment, chat or sign-in, or what a sensitive rule matches",),
    ),
    Excuse.IDLE: Reason(
        "nothing done since the checkpoint",
        "The worker has sent no input, script, navigation or unknown command since, so resuming repeats "
        "nothing. This covers the browser's WebSockets too.",
        (
            "a weighty write, or the traffic of other programs and extensions",
            "anything in a browser with a window, which can be clicked from outside, or in a task without an id, "
            "unless it is an agent's chat",
        ),
    ),
    Excuse.WORKERS_WORD: Reason(
        "the worker's word",
        "Finished work does not run again, so its writes need no review, unless one may be a purchase that the site "
        "never answered. A checkpoint or a clean end covers all before it, and a finished sensitive step all it sent.",
        (
            "an ordinary step's writes, until a checkpoint",
            "a finished step of a task without an id",
            "a weighty write of unknown outcome, or one cut to stop a resend, unless its step is confirmed",
            "an unconfirmed sensitive step's own write that has no answer and nothing to vouch for it",
        ),
    ),
    Excuse.NEVER_SENT: Reason(
        "never sent",
        "The guard refused it, or the gate can show that no byte of it left.",
        ("a failure that is known only from Chromium's error code",),
    ),
    Excuse.LEAVING: Reason(
        "sent as its page was left",
        "The worker had ended its task or closed its browser, and what a page sends then is nearly always a report.",
        ("a weighty write, or one from a page that was typed into, which may be its save",),
    ),
    Excuse.MADE_UP_FOR: Reason(
        "made up for",
        "The site has accepted a later write with the same `Idempotency-Key`, so it acted once.",
        ("a write with another key, or with none",),
    ),
}


class Circumstances(NamedTuple):
    rules: Sequence[Rule] = ()
    steps: Sequence[Step] = ()
    repeatable: bool = False
    idle: bool = False  # nobody can have caused it since the checkpoint
    third_party: bool = False  # it goes to another site than its tab's, without `Authorization`
    touched: bool = False  # input has reached its page
    leaving: bool = False  # its page is being left, and nothing typed into it is waiting to be saved


class Class(NamedTuple):
    holds: Callable[[Request, Circumstances], object]
    risk: Risk
    why: str
    excuse: Excuse | None = None


def _sensitive_rules(request: Request, c: Circumstances) -> list[Rule]:
    return matching(Risk.SENSITIVE, c.rules, request)


def _harmless_rules(request: Request, c: Circumstances) -> list[Rule]:
    return matching(Risk.HARMLESS, c.rules, request)


def _narrow_rules(request: Request, c: Circumstances) -> list[Rule]:
    return matching(Risk.HARMLESS, [rule for rule in c.rules if rule.narrow], request)


def _is_telemetry(request: Request, c: Circumstances) -> bool:
    return not request.unwatched and telemetry.vendor_of(request.url) is not None


def _sensitive_steps(request: Request, c: Circumstances) -> tuple[str, ...]:
    return tuple(step.name for step in c.steps if step.sensitive)


def _is_repeatable(request: Request, c: Circumstances) -> bool:
    return c.repeatable or any(step.repeatable for step in c.steps)


def _is_report(request: Request, c: Circumstances) -> bool:
    return request.beacon and (c.third_party or not c.touched)


def _is_last_report(request: Request, c: Circumstances) -> bool:
    return c.leaving and not (request.form or request.unwatched)


def _is_idle(request: Request, c: Circumstances) -> bool:
    return c.idle and not request.form and (request.websocket or not request.unwatched)


_SENSITIVE, _HARMLESS = Risk.SENSITIVE, Risk.HARMLESS
CLASSES = (
    Class(_sensitive_rules, _SENSITIVE, "matches a sensitive rule"),
    Class(_narrow_rules, _HARMLESS, "matches a harmless rule that names a method or an operation", Excuse.RULE),
    Class(_is_telemetry, _HARMLESS, "known telemetry", Excuse.TELEMETRY),
    Class(_sensitive_steps, _SENSITIVE, "sent inside a sensitive step"),
    Class(_harmless_rules, _HARMLESS, "matches a harmless rule", Excuse.RULE),
    Class(_is_repeatable, _HARMLESS, "sent by a repeatable step or task", Excuse.REPEATABLE),
    Class(lambda r, c: has_sensitive_word(r), _SENSITIVE, "has a sensitive word in its URL or operation"),
    Class(_is_report, _HARMLESS, "a beacon", Excuse.BEACON),
    Class(lambda r, c: r.content.graphql_query, _HARMLESS, "a GraphQL query", Excuse.GRAPHQL_QUERY),
    Class(_is_idle, _HARMLESS, "sent with nothing done since the checkpoint", Excuse.IDLE),
    Class(_is_last_report, _HARMLESS, "sent as its page was left", Excuse.LEAVING),
    Class(lambda r, c: r.unwatched, Risk.UNWATCHED, "not visible to us"),
    Class(lambda r, c: True, Risk.PLAIN, "an ordinary write"),
)  # fmt: skip


def is_write(request: Request, rules: Sequence[Rule]) -> bool:
    return request.method not in READS or bool(matching(Risk.SENSITIVE, rules, request))


def classify(request: Request, c: Circumstances) -> Class:
    return next(row for row in CLASSES if row.holds(request, c))


def deciding_rules(request: Request, c: Circumstances, why: str) -> list[Rule]:
    """The user's rules that gave the request its class, if any did. `why` is that of the class."""
    row = next(row for row in CLASSES if row.why == why)
    finders = (_sensitive_rules, _narrow_rules, _harmless_rules)
    return next((find(request, c) for find in finders if find is row.holds), [])


def _risk_outside_steps(request: Request, c: Circumstances) -> Risk:
    """No broad rule makes a sensitive word safe to leave unanswered."""
    alone = Circumstances(c.rules, third_party=c.third_party, touched=c.touched)
    return Risk.SENSITIVE if has_sensitive_word(request) else classify(request, alone).risk


def describe(request: Request, c: Circumstances, write_id: str = "") -> Write:
    """All that may be kept of a write, with its class."""
    _, risk, why, excuse = classify(request, c)
    steps = () if excuse else _sensitive_steps(request, c)
    repeated = excuse is Excuse.REPEATABLE and not c.idle
    return Write(
        id=write_id,
        method=clip(request.method[:20]),
        url=clip(request.url) if request.unwatched else redact(request.url),
        operations=request.content.operations,
        unnamed=request.content.unnamed,
        opaque=request.content.opaque,
        form=request.form,
        websocket=request.websocket,
        third_party=c.third_party,
        risk=Risk.UNWATCHED if request.unwatched and not excuse else risk,
        why=why,
        excuse=excuse,
        steps=steps,
        own_risk=_risk_outside_steps(request, c) if steps or repeated else None,
    )
