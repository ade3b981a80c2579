"""Adding, removing, listing and trying users' rules. The shapes here are public, like those of `views`."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from profilelease.core import confirmations
from profilelease.core.confirmations import Confirmed
from profilelease.core.writes import classes, offers, operations
from profilelease.core.writes.ledger import Excuse, Risk, Step
from profilelease.core.writes.requests import MAX_URL_CHARS, UNWATCHED, Request
from profilelease.core.writes.rules import NO_OPERATION, Rule, checked, opposed, replaces
from profilelease.protocol.errors import InvalidInput, ProfileLeaseError
from profilelease.protocol.names import printable
from profilelease.services.context import Fleet
from profilelease.services.views import moment
from profilelease.store import rules

MAX_RULES = 1000
MAX_OVERLAPS = 5  # named in the notices about one rule

_WEBSOCKET_PORTS = {"ws": 80, "wss": 443}


class RuleView(Rule, frozen=True):
    author: str | None = None
    matched_at: datetime | None = None


class ClassView(Struct, frozen=True):
    risk: Risk | None  # None: it is no write
    why: str
    excuse: Excuse | None
    rules: list[Rule]  # those that decided


class RuleTest(Struct, frozen=True):
    write: str
    outside_steps: ClassView
    in_sensitive_step: ClassView


def rules_of(fleet: Fleet, profile: str | None) -> list[Rule]:
    """Those that hold for one profile, or else those that hold for all."""
    return [rule for rule in rules.read(fleet.store, profile) if rule.profile in (None, profile)]


def list_rules(fleet: Fleet) -> list[RuleView]:
    return [
        RuleView(**msgspec.structs.asdict(rule), author=author, matched_at=moment(at) if at else None)
        for rule, author, at in rules.read_stored(fleet.store)
    ]


def add_rule(fleet: Fleet, rule: Rule, author: str | None = None, confirmed: Confirmed = False) -> list[str]:
    return add_rules(fleet, [rule], author, confirmed)


def add_rules(fleet: Fleet, wanted: Sequence[Rule], author: str | None, confirmed: Confirmed) -> list[str]:
    """All are checked before any is added.

    Returns what their author should know: what they replaced, and what they do that their patterns do not say.
    """
    wanted = list(dict.fromkeys(map(checked, wanted)))
    known = {profile: rules.read(fleet.store, profile) for profile in {rule.profile for rule in wanted}}
    for profile in filter(None, known):
        fleet.store.read(profile)
    new = [rule for rule in wanted if rule not in known[rule.profile]]
    if any(len(known[rule.profile]) + len(new) > MAX_RULES for rule in new):
        raise InvalidInput(f"There can be {MAX_RULES} rules at most. Merge some with `*`.")
    confirmations.require(
        [text for rule in new for text in offers.harms(rule, known[rule.profile])], confirmed
    )
    for rule in new:
        was_asked = any(replaces(rule, other) for other in known[rule.profile])
        if not rules.put(fleet.store, rule, author, keeps_sensitive=not was_asked):
            raise ProfileLeaseError(
                f"Somebody has just made '{rule.pattern}' sensitive. Look at the rules again."
            )
    return [text for rule in wanted for text in _notices(rule, known[rule.profile])]


def _notices(rule: Rule, known: Sequence[Rule]) -> Iterator[str]:
    if rule in known:
        yield "That rule was there already."
    for other in known:
        if replaces(rule, other):
            yield f"This replaces the rule “{offers.as_typed(other)}”: those writes are now {rule.risk}."
    yield from overlap_notices(rule, known)
    host, _, path = rule.pattern.partition("://")[2].partition("/")
    if rule.for_websockets and path.strip("*"):
        yield f"A WebSocket's path cannot be seen, so this rule covers every WebSocket to {host}."


def overlap_notices(rule: Rule, known: Sequence[Rule]) -> list[str]:
    rivals = [other for other in opposed(rule, known) if not replaces(rule, other)]
    pairs = [
        (rule, other) if rule.risk is Risk.SENSITIVE else (other, rule) for other in rivals[:MAX_OVERLAPS]
    ]
    return [
        f"Where both match, the rule “{offers.as_typed(winner)}” wins over “{offers.as_typed(loser)}”."
        for winner, loser in pairs
    ]


def remove_rule(fleet: Fleet, rule: Rule) -> None:
    """It is not checked: an older version stored rules that would be refused today."""
    rule = replace(rule, method=rule.method and rule.method.upper())
    if rule not in rules.read(fleet.store, rule.profile):
        raise InvalidInput(
            f"There is no {rule.risk} rule '{printable(rule.pattern)}' with that profile, method and "
            "operation. Next: profilelease rules list"
        )
    rules.delete(fleet.store, rule)


def try_rules(
    fleet: Fleet, url: str, method: str | None, names: Sequence[str], profile: str | None
) -> RuleTest:
    """The class of such a write, if a script sends it after the worker has acted."""
    if profile is not None:
        fleet.store.read(profile)
    request, known = _request(url, method, names), rules_of(fleet, profile)

    def class_in(*steps: Step) -> ClassView:
        if not classes.is_write(request, known):
            return ClassView(None, f"a {request.method} is no write", None, [])
        c = classes.Circumstances(known, steps)
        found = classes.classify(request, c)
        return ClassView(found.risk, found.why, found.excuse, classes.deciding_rules(request, c, found.why))

    return RuleTest(
        offers.label(classes.describe(request, classes.Circumstances())),
        class_in(),
        class_in(Step("any", sensitive=True)),
    )


def _request(url: str, method: str | None, names: Sequence[str]) -> Request:
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        parts, port = urlsplit(""), None
    whole = parts.hostname and parts.scheme in ("http", "https", *_WEBSOCKET_PORTS)
    if not whole or len(url) > MAX_URL_CHARS or not url.isprintable():
        raise InvalidInput(
            f"Give a whole URL of up to {MAX_URL_CHARS} characters, such as https://shop.example/api/track "
            "or wss://chat.example"
        )
    if parts.scheme in _WEBSOCKET_PORTS:
        if method or names:
            raise InvalidInput("A WebSocket has no method and no operation. Leave them out.")
        return Request(
            UNWATCHED, f"{parts.hostname}:{port or _WEBSOCKET_PORTS[parts.scheme]}", websocket=True
        )
    method = (method or "POST").upper()
    if not re.fullmatch(r"[A-Z][A-Z-]{0,19}", method) or method == UNWATCHED:
        raise InvalidInput(f"'{printable(method[:40])}' is not a request's method. Give one such as POST.")
    named = [name for name in names if name != NO_OPERATION]
    for name in named:
        if not operations.is_name(name):
            raise InvalidInput(
                f"'{printable(name[:80])}' is not an operation's name. Give it as the evidence shows it."
            )
    host = parts.netloc.rpartition("@")[2].lower().removesuffix(":443" if parts.scheme == "https" else ":80")
    url = parts._replace(netloc=host, path=parts.path or "/", fragment="").geturl()  # as a browser sends it
    content = operations.read(url, {}, operations.Body())
    return Request(
        method, url, content._replace(operations=tuple(dict.fromkeys([*content.operations, *named])))
    )
