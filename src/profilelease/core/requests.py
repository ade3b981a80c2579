"""Request rules: which requests are writes, how risky each is, and how much of a URL may be kept."""

import re
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import msgspec

from profilelease.core.errors import InvalidInput
from profilelease.core.ledger import Risk, Step
from profilelease.core.names import printable

READS = frozenset({"GET", "HEAD", "OPTIONS"})
MAX_URL_CHARS = 500

# Whole words of a URL's path or query. A miss still leaves a plain write, which is doubted too.
SENSITIVE_WORDS = (
    "billing", "buy", "charge", "charges", "checkout", "checkouts", "deactivate", "delete account", "order",
    "orders", "password", "pay", "payment", "payments", "payout", "payouts", "purchase", "refund", "refunds",
    "security", "settings", "subscribe", "subscription", "subscriptions", "transfer", "transfers", "withdraw",
    "withdrawal", "2fa", "mfa",
)  # fmt: skip


class Rule(msgspec.Struct, frozen=True):
    risk: Risk
    pattern: str
    profile: str | None = None


class Request(NamedTuple):
    """A write and its circumstances."""

    url: str
    steps: Sequence[Step] = ()
    rules: Sequence[Rule] = ()
    repeatable: bool = False
    beacon: bool = False
    body: bytes = b""


def check_pattern(pattern: str) -> str:
    if not pattern or len(pattern) > MAX_URL_CHARS or not pattern.isprintable() or " " in pattern:
        raise InvalidInput(
            f"'{printable(pattern[:80])}' is not a URL pattern. Give up to {MAX_URL_CHARS} characters with no "
            "spaces, such as shop.example/api/track*"
        )
    return pattern


def matches(pattern: str, url: str) -> bool:
    """`*` stands for anything. The scheme, the host, path parameters and the query may each be left out."""
    parts = urlsplit(url)
    glob = re.sub(r"[\[?]", r"[\g<0>]", pattern)
    starts = (f"{parts.scheme}://{parts.netloc}", parts.netloc, parts.hostname or "", "")
    ends = (parts.path, _without_parameters(parts.path), f"{parts.path}?{parts.query}")
    return any(fnmatchcase(start + end, glob) for start in starts for end in ends)


def _without_parameters(path: str) -> str:
    return re.sub(";[^/]*", "", path)


def _ruled(risk: Risk) -> Callable[[Request], bool]:
    return lambda r: any(rule.risk is risk and matches(rule.pattern, r.url) for rule in r.rules)


def in_sensitive_step(request: Request) -> bool:
    return any(step.sensitive for step in request.steps)


def is_repeatable(request: Request) -> bool:
    return request.repeatable or any(step.repeatable for step in request.steps)


def _looks_sensitive(request: Request) -> bool:
    parts = urlsplit(request.url)
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", unquote(f" {parts.path} {parts.query} ")).lower()
    return any(f" {word} " in spaced for word in SENSITIVE_WORDS)


class _GraphQL(msgspec.Struct):
    query: str


def _is_graphql_query(request: Request) -> bool:
    try:
        body = msgspec.json.decode(request.body, type=_GraphQL | list[_GraphQL])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return False
    texts = [operation.query for operation in (body if isinstance(body, list) else [body])]
    # Any mention of "mutation" counts: telling the keyword from a field's name would take a parser.
    return bool(texts) and all(
        re.match(r"\s*(\{|(query|fragment)\b[^{]*\{)", text) and not re.search(r"\bmutation\b", text)
        for text in texts
    )


class Class(NamedTuple):
    holds: Callable[[Request], bool]
    risk: Risk
    why: str


CLASSES = (
    Class(in_sensitive_step, Risk.SENSITIVE, "sent inside a sensitive step"),
    Class(_ruled(Risk.SENSITIVE), Risk.SENSITIVE, "matches a sensitive rule"),
    Class(_ruled(Risk.HARMLESS), Risk.HARMLESS, "matches a harmless rule"),
    Class(is_repeatable, Risk.HARMLESS, "sent by a repeatable step or task"),
    Class(_looks_sensitive, Risk.SENSITIVE, "has a sensitive word in its URL"),
    Class(lambda request: request.beacon, Risk.HARMLESS, "a beacon"),
    Class(_is_graphql_query, Risk.HARMLESS, "a GraphQL query"),
    Class(lambda request: True, Risk.PLAIN, "an ordinary write"),
)


def classify(request: Request) -> Class:
    return next(row for row in CLASSES if row.holds(request))


def redact(url: str) -> str:
    """A URL without its credentials, query values, path parameters or fragment."""
    scheme, _, rest = url.partition(":")
    if not rest.startswith("//"):
        return printable(url[:40] if scheme == "about" else f"{scheme[:20]}:")
    address, _, query = rest[2:].partition("#")[0].partition("?")
    host, slash, path = address.partition("/")
    keys = "&".join(pair.partition("=")[0] + "=" for pair in query.split("&") if "=" in pair.rstrip("="))
    kept = f"{scheme}://{host.rpartition('@')[2]}{slash}{_without_parameters(path)}"
    return printable((f"{kept}?{keys}" if keys else kept)[:MAX_URL_CHARS])
