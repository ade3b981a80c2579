"""The narrowest harmless rules for the writes that were seen, and what each could hide."""

import contextlib
import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from profilelease.core.writes import operations
from profilelease.core.writes.ledger import Risk, Write
from profilelease.core.writes.operations import Content
from profilelease.core.writes.requests import MAX_URL_CHARS, Request, has_sensitive_word
from profilelease.core.writes.rules import (
    NO_OPERATION,
    Rule,
    RuleIndex,
    checked,
    hidden_payment,
    matching,
    replaces,
)
from profilelease.core.writes.secrets import MASKED_KEY
from profilelease.core.writes.wildcards import ANY_ID, KEY, UUID
from profilelease.protocol.errors import InvalidInput

_UUID = re.compile(rf"(?<![0-9A-Za-z])(?:{UUID})(?![0-9A-Za-z])")
_ID = re.compile(rf"(?<=/)((?:\d+|{KEY}|{MASKED_KEY})(?=/|$))", re.ASCII)

Shape = tuple[str, tuple[str, ...], tuple[str, ...]]  # a method, operations, and the URL around its ids
Varying = Mapping[Shape, Collection[int]]  # which of a shape's ids a rule should leave open


class Offer(Struct, frozen=True, kw_only=True):
    """A harmless rule for every profile. This shape is public."""

    pattern: str
    method: str | None
    operation: str | None
    warnings: list[str]
    command: str
    write: str  # one that it would excuse
    times: int
    outside_steps: int  # of those times: outside any sensitive step
    unprompted: int  # of those times: with no action of the worker just before
    reviews: int
    added: bool = False

    @property
    def rule(self) -> Rule:
        return Rule(Risk.HARMLESS, self.pattern, None, self.method, self.operation)


class Sighting(NamedTuple):
    write: Write
    profile: str
    times: int = 1
    review: str | None = None  # the incident that went to review with it in doubt
    wanted: bool = True  # False: it adds to the counts and warnings of an offer, but makes none


def in_sensitive_step(write: Write) -> bool:
    return bool(write.steps) or "sensitive step" in write.why  # older records have only the words


def _looks_sensitive(write: Write) -> bool:
    # The query's values were not kept, so the class that it got then counts too.
    known = write.own_risk is Risk.SENSITIVE or (
        write.risk is Risk.SENSITIVE and not in_sensitive_step(write)
    )
    return known or has_sensitive_word(_request(write))


def _is_nameless_graphql(write: Write) -> bool:
    return not (write.operations or write.websocket) and "graphql" in endpoint(write).lower()


WARNINGS: tuple[tuple[Callable[[Write], bool], str], ...] = (
    (lambda w: w.websocket, "A WebSocket cannot be read, so this covers any action sent over one to that host."),
    (lambda w: w.opaque, "Its body is neither a form nor JSON, so a real action could look the same."),
    (_is_nameless_graphql, "It names no operation, so this covers every GraphQL mutation that names none."),
    (_looks_sensitive, "It has a sensitive word."),
    (lambda w: w.form, "It is a form submission, which is usually a real action."),
    (lambda w: in_sensitive_step(w) and not w.websocket, "It was sent inside a sensitive step, and may be that "
        "step's real write."),
)  # fmt: skip


def warnings(writes: Collection[Write]) -> list[str]:
    """For a rule that covers them all."""
    found = [text for holds, text in WARNINGS if any(map(holds, writes))]
    # Pages also read and report by POST. The other methods say that something is stored or deleted.
    changes = [w for w in writes if w.method != "POST" and not w.websocket]
    if changes and not any(w.unprompted for w in changes):
        found.append(
            f"It is a {changes[0].method} that only ever followed an action, so it may be that action's effect."
        )
    return found


def harms(rule: Rule, known: Collection[Rule]) -> Iterator[str]:
    """What has to be confirmed before the rule is added."""
    if rule in known:
        return
    for other in known:
        if other.risk is Risk.SENSITIVE and replaces(rule, other):
            yield f"This would replace the rule “{as_typed(other)}”, and its writes would be harmless."
    if payment := hidden_payment(rule):
        example = " ".join(
            [payment.method, payment.url, *(f"({name})" for name in payment.content.operations)]
        )
        where = "even inside a sensitive step" if rule.narrow else "outside sensitive steps"
        yield (
            f"The rule “{as_typed(rule)}” is so wide that it would hide a payment such as {example}, {where}. "
            "After a crash that could be sent again with no review."
        )


def endpoint(write: Write) -> str:
    return write.url.partition("?")[0]


def is_ordinary(write: Write) -> bool:
    """Would a rule alone have kept it from causing a review, with nothing to say that it matters?"""
    return not in_sensitive_step(write) and (write.risk is Risk.PLAIN or write.websocket)


def _split(write: Write) -> tuple[Shape, list[str]]:
    """Its shape, and the numbers and random keys that fill it."""
    origin, path = re.findall(r"^([^/]*(?://[^/]*)?)(.*)", endpoint(write), re.DOTALL)[0]
    first, *rest = _ID.split(_UUID.sub(ANY_ID, path))
    texts, ids = [origin + first, *rest[1::2]], rest[::2]
    if (
        write.method == "POST"
        and not write.operations
        and ids
        and not (ids[-1].isdigit() or texts[-1].strip("/"))
    ):
        texts[-2:] = [texts[-2] + ids.pop() + texts[-1]]  # that key may be all that says what is called
    return (write.method, write.operations, tuple(texts)), ids


def varying(writes: Iterable[Write]) -> Varying:
    """The ids that were seen with several values, or in a write that came by itself. Any other may name the very
    thing that the worker acted on."""
    first: dict[Shape, list[str]] = {}
    places: dict[Shape, set[int]] = defaultdict(set)
    for write in writes:
        shape, ids = _split(write)
        pairs = enumerate(zip(ids, first.setdefault(shape, ids), strict=True))
        places[shape].update(place for place, (now, then) in pairs if write.unprompted or now != then)
    return places


def _pattern(write: Write, open_ids: Varying) -> str:
    shape, ids = _split(write)
    filled = [ANY_ID if place in open_ids.get(shape, ()) else each for place, each in enumerate(ids)]
    return "".join(text + each for text, each in zip(shape[2], [*filled, ""], strict=True))


def narrowest(write: Write, open_ids: Varying | None = None) -> list[Rule]:
    """The rules that together cover it, and little else. Empty if no rule can."""
    if write.websocket:
        host, _, port = write.url.rpartition(":")
        address = f"[{host}]:{port}" if ":" in host else write.url
        rules = [Rule(Risk.HARMLESS, f"{'ws' if port == '80' else 'wss'}://{address}")]
    elif re.fullmatch(r"https?://[^/]+/.*", endpoint(write)) and not _hides_operation(write):
        pattern = _pattern(write, open_ids or varying([write]))
        names = write.operations or (NO_OPERATION,)
        rules = [Rule(Risk.HARMLESS, pattern, None, write.method, name) for name in names]
    else:
        return []
    # A page must not choose a wildcard, and a URL that was cut short is another URL.
    exact = (
        "*" not in endpoint(write) and ANY_ID not in endpoint(write) and len(endpoint(write)) < MAX_URL_CHARS
    )
    with contextlib.suppress(InvalidInput):
        return [checked(rule) for rule in rules] if exact else []
    return []


def _hides_operation(write: Write) -> bool:
    """Older records name no operation, even where their query has the field for one."""
    keys = re.findall(r"([^&=]+)=", write.url.partition("?")[2])
    return write.unnamed or (not write.operations and any(map(operations.is_field, keys)))


def near(write: Write, index: RuleIndex, profile: str) -> list[Rule]:
    """Those of the profile's rules that may match it."""
    return [rule for rule in index.near(_request(write)) if rule.profile in (None, profile)]


def beaten_by(write: Write, known: Sequence[Rule]) -> list[Rule]:
    """The sensitive rules that match it, against which no harmless one counts."""
    return matching(Risk.SENSITIVE, known, _request(write))


def exactly_excusing(write: Write, known: Sequence[Rule]) -> list[Rule]:
    """Those like `narrowest`'s that excuse an ordinary write. Only they may let one go that is held already."""
    exact = [
        rule for rule in known if rule.method and rule.operation and "*" not in rule.pattern + rule.operation
    ]
    may_pass = is_ordinary(write) and not beaten_by(write, known)
    return matching(Risk.HARMLESS, exact, _request(write)) if may_pass else []


def missing(write: Write, known: Sequence[Rule], open_ids: Varying) -> list[Rule] | None:
    """The rules that it still needs to be excused. None if no rule would do that."""
    rules = narrowest(write, open_ids)
    if not rules or beaten_by(write, known):
        return None
    if in_sensitive_step(write):
        if write.websocket:
            return None
        known = [rule for rule in known if rule.narrow]
    parts = [replace(write, operations=(name,)) for name in write.operations] or [write]
    return [
        rule
        for rule, part in zip(rules, parts, strict=True)
        if not matching(Risk.HARMLESS, known, _request(part))
    ]


def offers(sightings: Iterable[Sighting], known: Sequence[Rule]) -> list[Offer]:
    """One for each rule that is missing. Those behind the most reviews come first, then the commonest."""
    sorts: dict[tuple[str, Write], list[Sighting]] = defaultdict(list)
    for each in sightings:
        sorts[each.profile, replace(each.write, id="", at=0)].append(each)
    covered: dict[Rule, list[Sighting]] = defaultdict(list)
    wanted: set[Rule] = set()
    open_ids, index = varying(write for _, write in sorts), RuleIndex(known)
    for (profile, write), alike in sorts.items():
        for rule in narrowest(write, open_ids):
            covered[rule] += alike
        if any(each.wanted for each in alike):
            wanted.update(missing(write, near(write, index, profile), open_ids) or ())
    found = (_offer(rule, seen) for rule, seen in covered.items() if rule in wanted)
    # What was only ever seen inside a sensitive step is most likely its real write, so it comes last.
    return sorted(found, key=lambda o: (not o.outside_steps, -o.reviews, -o.unprompted, -o.times, o.command))


def _offer(rule: Rule, seen: Sequence[Sighting]) -> Offer:
    sorts = {replace(each.write, id="", at=0) for each in seen}
    return Offer(
        pattern=rule.pattern,
        method=rule.method,
        operation=rule.operation,
        warnings=warnings(sorts),
        command=f"profilelease rules add {as_typed(rule)}",
        write=label(seen[0].write),
        times=sum(each.times for each in seen),
        outside_steps=sum(each.times for each in seen if not in_sensitive_step(each.write)),
        unprompted=sum(each.times for each in seen if each.write.unprompted),
        reviews=len({each.review for each in seen if each.review}),
    )


def label(write: Write) -> str:
    return f"WebSocket to {write.url}" if write.websocket else write.label


def as_typed(rule: Rule) -> str:
    """A rule as `rules add` and `rules remove` take it, safe to paste."""
    flags = {"--method": rule.method, "--operation": rule.operation, "--profile": rule.profile}
    given = [word for flag, value in flags.items() if value for word in (flag, value)]
    return shlex.join([rule.risk, rule.pattern, *given])


def _request(write: Write) -> Request:
    content = Content(write.operations, write.unnamed, write.opaque)
    return Request(write.method, write.url, content, write.form, websocket=write.websocket)
