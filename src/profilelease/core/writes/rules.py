"""Users' rules: what one may say, which requests it covers, and where it overlaps another."""

import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from urllib.parse import quote, urlsplit

from msgspec import Struct
from msgspec.structs import replace

from profilelease.core.writes import operations
from profilelease.core.writes.ledger import Risk
from profilelease.core.writes.requests import (
    MAX_PATH_CHARS,
    MAX_URL_CHARS,
    READS,
    UNWATCHED,
    Request,
    has_sensitive_query,
    without_parameters,
)
from profilelease.core.writes.secrets import MASKED_SEGMENT, masked_path
from profilelease.core.writes.wildcards import ANY_ID, Texts, fits, longest_piece
from profilelease.protocol.errors import InvalidInput
from profilelease.protocol.names import printable

NO_OPERATION = "-"  # as a rule's operation: only the writes that have none

# Where sites commonly take payments, and the operation if that is what tells.
_PAYMENTS = (
    ("/checkout", ()), ("/checkout/pay", ()), ("/checkout.php", ()), ("/cart/checkout", ()), ("/pay", ()),
    ("/payments", ()), ("/orders", ()), ("/orders/1/pay", ()), ("/api/checkout", ()), ("/api/payments", ()),
    ("/api/orders", ()), ("/api/v1/orders", ()), ("/api/v2/orders", ()), ("/v1/payments", ()),
    ("/graphql", ("placeOrder",)), ("/api/graphql", ("placeOrder",)),
)  # fmt: skip

_WEBSOCKET = ("ws://", "wss://")
_DEFAULT_PORTS = {"http": ":80", "https": ":443", "": ":443"}


class Rule(Struct, frozen=True):
    risk: Risk
    pattern: str
    profile: str | None = None
    method: str | None = None
    operation: str | None = None

    @property
    def narrow(self) -> bool:
        return bool(self.method or self.operation)

    @property
    def for_websockets(self) -> bool:
        return self.pattern.startswith(_WEBSOCKET)


def matches(pattern: str, url: str) -> bool:
    return _Spellings(url).fit(pattern)


class _Spellings:
    """The ways to write one URL. The scheme, the host, path parameters and the query may each be left out.

    A key in the path may be spelt as it is sent or as the trail masks it, in the pattern and in the URL.
    """

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        starts = (f"{parts.scheme}://{parts.netloc}", parts.netloc, parts.hostname or "", "")
        bare = without_parameters(parts.path)
        ends = (parts.path, bare, f"{parts.path}?{parts.query}")
        masked = masked_path(bare) if len(bare) <= MAX_PATH_CHARS else ""
        self._as_sent = Texts(start + end for start in starts for end in ends)
        self._masked = Texts(start + masked for start in starts) if MASKED_SEGMENT.search(masked) else None

    @property
    def joined(self) -> str:
        return self._as_sent.joined + (self._masked.joined if self._masked else "")

    def fit(self, pattern: str) -> bool:
        return self._as_sent.any_fits(pattern) or bool(
            self._masked and self._masked.any_fits(_with_masks(pattern))
        )


@functools.lru_cache(maxsize=2048)
def _with_masks(pattern: str) -> str:
    """A segment with a wildcard stays, and the host announces no key."""
    start, path = re.findall(r"^((?:[\w*]*://)?[^/]*)(.*)", pattern, re.DOTALL)[0]
    pairs = zip(path.split("/"), masked_path(path).split("/"), strict=True)
    return str(start) + "/".join(own if "*" in own or ANY_ID in own else masked for own, masked in pairs)


class RuleIndex:
    """Leaves out, once for each request, most of the rules that `matching` would try in vain for each class."""

    def __init__(self, rules: Iterable[Rule]) -> None:
        self.rules = list(dict.fromkeys(rules))
        self._by_piece: dict[str, dict[str, list[int]]] = {}  # of the pattern, and then of the operation
        for place, rule in enumerate(self.rules):
            for piece in {longest_piece(rule.pattern), longest_piece(_with_masks(rule.pattern))}:
                of_operation = longest_piece(rule.operation or "")
                self._by_piece.setdefault(piece, {}).setdefault(of_operation, []).append(place)

    def near(self, request: Request) -> list[Rule]:
        """All that can match it, and perhaps others, in their order."""
        if request.unwatched or not self.rules:
            return self.rules
        url, content = _Spellings(request.url).joined, request.content
        names = "".join((*content.operations, *content.hints, NO_OPERATION))
        reaching = [each for piece, each in self._by_piece.items() if piece in url]
        found = [places for each in reaching for piece, places in each.items() if piece in names]
        return [self.rules[place] for place in sorted(set().union(*found))]


def matching(risk: Risk, rules: Sequence[Rule], request: Request) -> list[Rule]:
    """The rules that make the request so. One sensitive operation is enough; all must be harmless."""
    near = _reaching([rule for rule in rules if rule.risk is risk], request)
    if (broad := [rule for rule in near if rule.operation is None]) or not near:
        return broad
    content = request.content
    names = content.operations or (() if content.unnamed else (NO_OPERATION,))
    if risk is Risk.HARMLESS and names == (NO_OPERATION,) and has_sensitive_query(request):
        near = [rule for rule in near if "?" in rule.pattern]  # a field that we do not know may name it
    if risk is Risk.SENSITIVE:
        names += content.hints
    each = [[rule for rule in near if _names(rule, name)] for name in names]
    if risk is Risk.HARMLESS and (content.unnamed or not all(each)):
        return []
    return list(dict.fromkeys(rule for found in each for rule in found))


def _reaching(rules: list[Rule], request: Request) -> list[Rule]:
    if request.unwatched:
        of_sockets = [rule for rule in rules if request.websocket and rule.for_websockets]
        return [rule for rule in of_sockets if _fits_host(rule.pattern, request.url)]
    if not rules:
        return []
    url, methods = (
        _Spellings(request.url),
        (request.method,) if request.method in READS else (request.method, None),
    )
    return [
        rule
        for rule in rules
        if (rule.method or None) in methods and url.fit(rule.pattern) and not rule.for_websockets
    ]


def _names(rule: Rule, name: str) -> bool:
    wanted = rule.operation or ""
    return wanted == name if NO_OPERATION in (wanted, name) else fits(wanted, name)


def _fits_host(pattern: str, address: str) -> bool:
    """The gate sees neither the scheme nor the path of a WebSocket."""
    wanted = re.sub(r"[\[\]]", "", pattern.partition("://")[2].partition("/")[0].lower())
    return fits(wanted, address) or fits(wanted, address.rpartition(":")[0])


def checked(rule: Rule) -> Rule:
    """The rule as it is stored. One that could never match is refused, with the form that would."""
    rule = replace(rule, method=rule.method and rule.method.upper())
    if not 0 < len(rule.pattern) <= MAX_URL_CHARS or not rule.pattern.isprintable() or " " in rule.pattern:
        raise InvalidInput(
            f"'{printable(rule.pattern[:80])}' is not a URL pattern. Give up to {MAX_URL_CHARS} characters "
            "with no spaces, such as shop.example/api/track*"
        )
    for fault in (*_faults_of_scope(rule), *_faults_of_pattern(rule)):
        raise InvalidInput(f"That rule could never match. {fault}")
    return rule


def _faults_of_scope(rule: Rule) -> Iterator[str]:
    method, operation = rule.method, rule.operation
    if rule.for_websockets and rule.narrow:
        yield "The messages of a WebSocket cannot be read. Leave out the method and the operation."
    if method is not None and (not re.fullmatch(r"[A-Z][A-Z-]{0,19}", method) or method == UNWATCHED):
        yield f"'{printable(method[:40])}' is not a request's method. Give one such as POST, PUT or DELETE."
    if method in READS and (rule.risk, method) != (Risk.SENSITIVE, "GET"):
        yield f"A {method} is no write, so it is never doubted. Only a sensitive rule with GET makes one of it."
    if operation not in (None, NO_OPERATION) and not operations.is_name(re.sub(r"\*|{id}", "a", operation)):
        yield (
            f"'{printable(operation[:80])}' is not an operation's name. Give the field's value alone, as the "
            f"evidence shows it in brackets, or '{NO_OPERATION}' for the writes that have none."
        )


def _faults_of_pattern(rule: Rule) -> Iterator[str]:
    pattern = rule.pattern
    scheme, rest = pattern.split("://", 1) if re.match(r"[\w*]*://", pattern) else ("", pattern)
    start, host = f"{scheme}://" if scheme else "", re.split(r"[/?]", rest)[0]
    path = rest[len(host) :]
    if scheme.lower() not in ("", "http", "https", "ws", "wss") and "*" not in scheme:
        yield f"Browsers send no writes over {start}. Start it with https://, wss:// or the host."
    if "#" in pattern:
        yield f"A URL's fragment is not sent. Write: {pattern.partition('#')[0]}"
    for key, value in re.findall(r"([\w-]+)=([^&*]*)", pattern.partition("?")[0]):
        if operations.is_field(key):
            yield (
                f"A pattern sees the URL alone, and `{key}` is usually in the body. Give the URL as the "
                f"pattern, with --operation {value or 'NAME'}"
            )
    if scheme and not host:
        yield f"It has no host. Write: {start}HOST{path or '/*'}"
    # With a star and no scheme or slash, as in *track*, the start need not be a host at all.
    if "*" not in host or scheme or (host.startswith("*.") and path):
        sent = host.rpartition("@")[2].lower().removesuffix(_DEFAULT_PORTS.get(scheme.lower(), ""))
        if (start + host) != (start.lower() + sent):
            yield f"Browsers spell that host another way. Write: {start.lower()}{sent}{path}"
        if not host.isascii():
            yield "Browsers send that host in its xn-- form. Copy it from `profilelease log NAME`."
    if "*" not in host and not path.startswith("/") and not rule.for_websockets:
        yield f"It has no path. Write: {start}{host}/*"
    if not path.isascii():
        yield f"Browsers escape such characters. Write: {start}{host}{quote(path, safe='/*?=&%{}:;,+@')}"


def replaces(rule: Rule, other: Rule) -> bool:
    """Only one class is kept for a pattern with its profile, method and operation."""
    return other.risk is not rule.risk and replace(other, risk=rule.risk) == rule


def hidden_payment(rule: Rule) -> Request | None:
    """A payment that a harmless rule would cover without naming it, on the site that it names or on any."""
    if rule.risk is not Risk.HARMLESS or rule.for_websockets:
        return None
    has_star = "*" in rule.pattern + (rule.operation or "")
    host, slash, _ = rule.pattern.split("://", 1)[-1].partition("/")
    is_host = slash or "." in host  # the start of *track* is none
    own = (_filled(host, star) for star in ("", "shop", "1") if is_host)
    sites = ["shop.example", *filter(re.compile(r"\w[\w.-]*(:\d+)?").fullmatch, own)]
    payments = (
        Request(rule.method or "POST", f"{scheme}://{site}{path}", operations.Content(names))
        for site, scheme, (path, names) in product(sites, ("https", "http"), _PAYMENTS)
        if has_star or (names and not rule.operation)
    )
    return next((each for each in payments if matching(Risk.HARMLESS, [rule], each)), None)


def opposed(rule: Rule, known: Iterable[Rule]) -> list[Rule]:
    """The rules of the other class that match some of the same writes. There the sensitive one wins.

    Each is shown by a URL that both match. One is missed where only a mix of two wildcards would show it.
    """
    return [other for other in known if other.risk is not rule.risk and _overlap(rule, other)]


def _overlap(a: Rule, b: Rule) -> bool:
    if a.for_websockets != b.for_websockets or not (
        _agree(a.profile, b.profile) and _agree(a.method, b.method)
    ):
        return False
    if "GET" in (a.method, b.method) or not _operations_agree(a.operation, b.operation):
        return False
    one, other = (f"*://{r.pattern.split('/')[2]}/*" if r.for_websockets else r.pattern for r in (a, b))
    return any(matches(one, url) and matches(other, url) for url in (*_urls(one, other), *_urls(other, one)))


def _agree(a: str | None, b: str | None) -> bool:
    return a is None or b is None or a == b


def _operations_agree(a: str | None, b: str | None) -> bool:
    if a is None or b is None or NO_OPERATION in (a, b):
        return _agree(a, b)
    return matches(f"/{a}", f"https://x/{_filled(b)}") or matches(f"/{b}", f"https://x/{_filled(a)}")


def _filled(pattern: str, star: str = "") -> str:
    return pattern.replace(ANY_ID, "1").replace("*", star)


def _urls(pattern: str, other: str) -> Iterator[str]:
    """URLs that `pattern` may match, also with the query that `other` asks for."""
    starts = [""] if "://" in pattern else ["https://", "https://x", "https://x/"]
    queries = {"", "".join(other.partition("?")[1:])}
    for start, star, query in product(starts, ("", "x"), queries):
        url = _filled(start + pattern + query, star)
        if "[" not in url and url.isascii():  # urlsplit refuses some such hosts
            yield url
