"""What a write asks its site to do, where one URL serves many purposes. No other value is kept."""

import functools
import json
import re
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

MAX_BODY_BYTES = 256 * 1024
MAX_FIELDS = 5000
MAX_CALLS = 1000
MAX_DEPTH = 32
MAX_OPERATIONS = 16
MAX_NAME_CHARS = 80

FIELDS = (
    "action", "action2", "_action", "act", "cmd", "command", "controller", "do", "intent", "method", "_method",
    "op", "operation", "operationName", "rest_route", "route", "rpcids", "wc-ajax",
)  # fmt: skip
FALLBACK_FIELDS = ("type", "event")  # beside one of the above, these are only its arguments
HEADERS = ("X-HTTP-Method-Override", "X-HTTP-Method", "X-Method-Override", "X-Amz-Target", "Next-Action")
BATCH_FIELDS = ("actions", "batch", "calls", "commands", "operations", "ops", "requests")

_FIELDS = frozenset(field.lower() for field in FIELDS)
_NAME = re.compile(r"[A-Za-z_/$][\w./:$-]*", re.ASCII)
_TOKEN = re.compile(r"\d{7}|(?=[A-Za-z]*\d[A-Za-z]+\d)[A-Za-z\d]{16}|(?=[a-f]*\d)[a-f\d]{16}")

Fields = list[tuple[str, Any]]  # a key may repeat, and servers disagree on which one counts

MAX_GRAPHQL_TOKENS = 20_000

_GRAPHQL_FIELDS = frozenset({"query", "variables", "operationName", "extensions", "id"})
# `{call purge}` runs a procedure in ODBC and JDBC, and also parses as a query for two fields.
_MAY_BE_QUERY = re.compile(r"\s*(\{(?!\s*(?i:call)\s+\w)|#|query\b|fragment\b)")


class Body(NamedTuple):
    data: bytes = b""
    whole: bool = True  # False: the browser left out a file or a stream


class Content(NamedTuple):
    operations: tuple[str, ...] = ()
    unnamed: bool = False  # it may hold an operation besides those
    opaque: bool = False  # the body is neither a form nor JSON
    graphql_query: bool = False
    events: tuple[str, ...] = ()  # those operations that report what has happened, and ask for nothing
    # What may be an operation too. It can make a write sensitive, and is never kept.
    hints: tuple[str, ...] = ()


class Part(NamedTuple):
    """Of a multipart body."""

    name: str
    text: str
    file: str | None  # its name, if it is one


class _Object(Fields):
    """A JSON object."""


def read(url: str, headers: Mapping[str, str], body: Body) -> Content:
    """`headers` has its names in lower case."""
    outer = [("method", headers[name.lower()]) for name in HEADERS if name.lower() in headers]
    try:
        outer = [*_parse_form(urlsplit(url).query), *outer]
        calls = _calls(headers.get("content-type", ""), body)
    except (ValueError, RecursionError):
        return Content(unnamed=True, hints=_hints(outer))
    fields = [field for call in (outer, *(calls or ())) for field in call]
    if calls and len(calls) > 1:  # what names the whole batch does not say what one of its calls does
        each = [_values(call) for call in calls]
        values = [*_values(outer), *(value for found in each for value in found)]
        hidden = bool(values) and not all(each)
    else:
        values, hidden = _values(fields), False
    names = tuple(dict.fromkeys(filter(is_name, values)))
    if len(names) > MAX_OPERATIONS:
        return Content(unnamed=True, hints=_hints(fields))
    asks = bool(calls) and all(isinstance(call, _Object) and _is_graphql_query(call) for call in calls or ())
    hidden |= not names and any(map(_is_mutation, fields))  # only its text says what it does
    hints = _hints(fields)
    return Content(
        names,
        unnamed=hidden or not all(map(is_name, values)) or any(map(_is_unread_batch, fields)),
        opaque=calls is None,
        graphql_query=asks and all(key.lower() == "operationname" for key, _ in outer if is_field(key)),
        events=tuple(name for name in names if name not in hints),
        hints=tuple(hint for hint in hints if hint not in names),
    )


def is_name(value: object) -> bool:
    """Short, and unlike a number, a token or a sentence."""
    return (
        isinstance(value, str)
        and len(value) <= MAX_NAME_CHARS
        and bool(_NAME.fullmatch(value))
        and not _TOKEN.search(value)
    )


def is_field(key: str) -> bool:
    return re.sub(r"\[\d*\]$", "", key.lower()) in _FIELDS  # `action[]` is `action` too


def _values(fields: Fields) -> list[Any]:
    given = [(key, value) for key, value in fields if value not in (None, "")]
    return [value for key, value in given if is_field(key)] or [
        value for key, value in given if key in FALLBACK_FIELDS
    ]


def _hints(fields: Fields) -> tuple[str, ...]:
    texts = (value for key, value in fields if isinstance(value, str) and (key == "type" or is_field(key)))
    return tuple(dict.fromkeys(text[: 2 * MAX_NAME_CHARS] for text in texts))


def _is_mutation(field: tuple[str, Any]) -> bool:
    key, value = field
    return key == "query" and isinstance(value, str) and value.lstrip().startswith("mutation")


def _is_unread_batch(field: tuple[str, Any]) -> bool:
    """Calls that are packed in a form's keys, in a string or in an object."""
    key, value = field
    name, bracket, _ = key.lower().partition("[")
    packed = isinstance(value, _Object) or (isinstance(value, str) and value.lstrip().startswith(("[", "{")))
    return name in BATCH_FIELDS and (packed or bool(bracket))


def _calls(content_type: str, body: Body) -> list[Fields] | None:
    """The fields of each call in the body, or None if it is opaque. Raises ValueError if it is unreadable."""
    kind = content_type.partition(";")[0].strip().lower()
    if len(body.data) > MAX_BODY_BYTES:
        raise ValueError("huge")
    if kind == "multipart/form-data":  # the files that may be missing name no operation
        return [[(part.name, part.text) for part in parts(content_type, body.data) if part.file is None]]
    if not body.whole:
        raise ValueError("partly seen")
    if not body.data:
        return []
    # Scripts send JSON under any type, and plain text is the default.
    if body.data.lstrip().startswith((b"{", b"[")) or kind.endswith("json"):
        try:
            document = json.loads(body.data, object_pairs_hook=_Object)
        except ValueError:
            if kind.endswith(("/json", "+json", "urlencoded")):
                raise
            return None
        _check_depth(document, MAX_DEPTH)
        if len(calls := list(islice(_json_calls(document), MAX_CALLS + 1))) > MAX_CALLS:
            raise ValueError("huge")
        return calls
    if kind == "application/x-www-form-urlencoded":
        return [_parse_form(body.data.decode(errors="replace"))]
    return None


def _parse_form(text: str) -> Fields:
    return list(parse_qsl(text, max_num_fields=MAX_FIELDS))


def parts(content_type: str, data: bytes) -> list[Part]:
    """Not the standard library's parser of mail, which takes seconds over some headers and fails on others."""
    boundary = boundary_of(content_type)
    *pieces, end = (b"\r\n" + data).split(b"\r\n--" + boundary)
    if not (boundary and end.startswith(b"--")) or len(pieces) > MAX_FIELDS:
        raise ValueError("malformed")
    found = []
    for head, _, value in (piece.decode(errors="replace").partition("\r\n\r\n") for piece in pieces[1:]):
        if not (name := re.search(r'(?i); *name="?([^";\r]*)', head)):
            raise ValueError("malformed")
        file = re.search(r'(?i); *filename="?([^"\r]*)', head)
        found.append(Part(name[1], value, file[1] if file else None))
    return found


def boundary_of(content_type: str) -> bytes:
    found = re.search(r'boundary="?([^";]+)', content_type)
    return found[1].encode(errors="replace") if found else b""


def _check_depth(value: object, levels: int) -> None:
    if isinstance(value, list):
        if not levels:
            raise ValueError("deeply nested")
        for each in (member for _, member in value) if isinstance(value, _Object) else value:
            _check_depth(each, levels - 1)


def _json_calls(value: object) -> Iterator[Fields]:
    if isinstance(value, _Object):
        batches = [each for key, each in value if key.lower() in BATCH_FIELDS and type(each) is list]
        if _values(value) or not batches:
            yield value
        for batch in batches:
            yield from _json_calls(batch)
    elif isinstance(value, list):
        for each in value:
            yield from _json_calls(each)
    else:
        yield []


def _is_graphql_query(fields: list[tuple[str, Any]]) -> bool:
    """Is this JSON object a GraphQL request, and nothing else, whose every operation is a query?"""
    texts = [value for key, value in fields if key == "query"]
    return (
        bool(texts)
        and all(key in _GRAPHQL_FIELDS for key, _ in fields)
        and all(isinstance(text, str) and _MAY_BE_QUERY.match(text) and _only_reads(text) for text in texts)
    )


@functools.lru_cache(maxsize=16)  # a page polls with the same few
def _only_reads(text: str) -> bool:
    # Loaded only for the sites that speak GraphQL.
    from graphql import FragmentDefinitionNode, GraphQLSyntaxError, OperationType, parse

    try:
        definitions = parse(text, no_location=True, max_tokens=MAX_GRAPHQL_TOKENS).definitions
    except (GraphQLSyntaxError, RecursionError):
        return False
    operations = [each for each in definitions if not isinstance(each, FragmentDefinitionNode)]
    return {getattr(each, "operation", None) for each in operations} == {OperationType.QUERY}
