"""A request as the rules see it: how much of its URL may be kept, and the words that make it sensitive."""

import functools
import re
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from profilelease.core.writes import operations
from profilelease.core.writes.operations import Content
from profilelease.core.writes.secrets import masked_path
from profilelease.protocol.names import printable

READS = frozenset({"GET", "HEAD", "OPTIONS"})
UNWATCHED = "CONNECT"  # the method of traffic that cannot be read; its URL is `host:port`
MAX_URL_CHARS = 500
MAX_PATH_CHARS = 8192  # masking makes a path shorter, so more is read than is kept

SENSITIVE_WORDS = (
    "billing", "buy", "charge", "charges", "checkout", "checkouts", "deactivate", "delete account", "order",
    "orders", "password", "pay", "payment", "payments", "payout", "payouts", "purchase", "refund", "refunds",
    "security", "settings", "subscribe", "subscription", "subscriptions", "transfer", "transfers", "withdraw",
    "withdrawal", "2fa", "mfa",
)  # fmt: skip
READ_VERBS = ("count", "fetch", "filter", "find", "get", "list", "lookup", "preview", "query", "search")
SORT_WORDS = ("columns", "fields", "filter", "filters", "group", "ordering", "orderby", "sort")

_SECOND_VERB = frozenset({"and", "or", "then"})  # as in getOrCreateOrder
_URL = re.compile(r"https?(:|%(25)?3a)(/|%(25)?2f){2}", re.IGNORECASE)  # encoded up to twice
_SPACED_WORDS = tuple(f" {word} " for word in SENSITIVE_WORDS)


class Request(NamedTuple):
    method: str
    url: str
    content: Content = Content()
    form: bool = False  # a form submission: its answer is a page
    beacon: bool = False
    websocket: bool = False  # unwatched, and the browser's own

    @property
    def unwatched(self) -> bool:
        return self.method == UNWATCHED


def without_parameters(path: str) -> str:
    return re.sub(";[^/]*", "", path)


def redact(url: str) -> str:
    """A URL without its credentials, query values, path parameters or fragment, and with its path's keys masked."""
    scheme, _, rest = url.partition(":")
    if not rest.startswith("//"):
        return printable(url[:40] if scheme == "about" else f"{scheme[:20]}:")
    address, _, query = rest[2:].partition("#")[0].partition("?")
    host, slash, path = address.partition("/")
    keys = "&".join(pair.partition("=")[0] + "=" for pair in query.split("&") if "=" in pair.rstrip("="))
    path = masked_path(without_parameters(path)[:MAX_PATH_CHARS])
    kept = f"{scheme}://{host.rpartition('@')[2]}{slash}{path}"
    return printable((f"{kept}?{keys}" if keys else kept)[:MAX_URL_CHARS])


@functools.lru_cache(maxsize=1)  # several questions about one write turn on it
def has_sensitive_word(request: Request) -> bool:
    if request.unwatched:
        return False
    parts, content = urlsplit(request.url), request.content
    named = () if content.graphql_query else content.operations  # a query's name says what it reads
    asked = [name for name in (*named, *content.hints) if name not in content.events]
    if any(_is_sensitive(name) and not _reads(name) for name in asked):
        return True
    if not (_is_sensitive(parts.path) or has_sensitive_query(request)):
        return False
    purposes = named or (without_parameters(parts.path),)
    return request.method != "POST" or content.unnamed or not all(map(_reads, purposes))


def has_sensitive_query(request: Request) -> bool:
    if not (query := urlsplit(request.url).query):
        return False
    pairs = (pair.partition("=") for pair in query.split("&"))
    telling = (
        key if _URL.match(value) else f"{key} {value}"  # a tag reports its page so, and a form its next one
        for key, _, value in pairs
        if not _is_neutral(key, unquote(value), request)
    )
    return _is_sensitive(" ".join(telling))


def _words(text: str) -> list[str]:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", unquote(text)).lower().split()


def _is_sensitive(text: str) -> bool:
    spaced = f" {' '.join(_words(text))} "
    return any(word in spaced for word in _SPACED_WORDS)


def _reads(name: str) -> bool:
    """Does its last part begin with a read verb, as in /orders/search, orders.list and GetOrders?"""
    last = re.split(r"[/.:]", re.sub(r"(\.(php|json|aspx?|do)|/)$", "", name))[-1]
    words = _words(last)
    return bool(words) and words[0] in READ_VERBS and not _SECOND_VERB.intersection(words)


def _is_neutral(key: str, value: str, request: Request) -> bool:
    """A pair of the query that sorts or filters, or that has been judged as an operation."""
    words = _words(key)
    if words[:1] == ["order"] and words[1:2] in ([], ["by"], ["dir"], ["direction"]):
        return not re.search(r"\d", value)  # ?order=1042 names an order
    judged = operations.is_field(key) and value in request.content.operations
    return judged or any(word in SORT_WORDS for word in words)
