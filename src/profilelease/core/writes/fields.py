"""A held request's fields, as a person may see them: secrets masked, and everything bounded."""

import contextlib
import json
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

from msgspec import Struct

from profilelease.core.writes import operations, secrets
from profilelease.core.writes.operations import Body
from profilelease.core.writes.requests import MAX_URL_CHARS, without_parameters
from profilelease.protocol.names import printable

MAX_FIELDS = 200
MAX_NAME_CHARS = 200
MAX_VALUE_CHARS = 2000

_FILE = "(a file: "
_TOO_DEEP = "(nested too deeply to show)"


class Field(Struct, frozen=True):
    name: str  # with "?" before it if it is in the URL's query
    value: str
    masked: bool = False


class Shown(NamedTuple):
    fields: list[Field]
    incomplete: bool
    likeness: bytes  # all but the secrets, since a page's tokens change each time that it is loaded


class _Object(list[tuple[str, Any]]):
    """A JSON object. A key may repeat, and the person must see each."""


def show(url: str, headers: Mapping[str, str], body: Body) -> Shown:
    """`headers` has its names in lower case."""
    address, _, query = url.partition("#")[0].partition("?")
    in_url = [(f"?{name}", value) for name, value in parse_qsl(query, keep_blank_values=True)]
    path = without_parameters(urlsplit(address).path)
    if (told := secrets.masked_path(path, only_certain=True)) != secrets.masked_path(path):
        in_url.insert(0, ("(path)", told))  # what the trail masks may be the account that is paid
    in_body = _body(headers.get("content-type", ""), body.data)
    leaves = (leaf for name, value in (*in_url, *(in_body or ())) for leaf in _leaves(name, value))
    found = list(_masked(islice(leaves, MAX_FIELDS + 1)))
    has_file = any(value.startswith(_FILE) for _, value in in_body or ())
    unread = body.data if in_body is None or len(found) > MAX_FIELDS else b""
    too_long = any(len(f.name) > MAX_NAME_CHARS or len(f.value) > MAX_VALUE_CHARS for f in found)
    too_deep = any(f.value == _TOO_DEEP for f in found)
    url_is_cut = ";" in urlsplit(address).path or len(address) > MAX_URL_CHARS  # as `redact` shows it
    return Shown(
        [
            Field(_cut(f.name, MAX_NAME_CHARS), _cut(f.value, MAX_VALUE_CHARS), f.masked)
            for f in found[:MAX_FIELDS]
        ],
        incomplete=any(
            (not body.whole, unread, len(found) > MAX_FIELDS, too_long, too_deep, has_file, url_is_cut)
        ),
        likeness=ascii((address, found)).encode() + unread,
    )


def _body(content_type: str, data: bytes) -> list[tuple[str, str]] | None:
    """None if it is too large, or is no text."""
    kind = content_type.partition(";")[0].strip().lower()
    if len(data) > operations.MAX_BODY_BYTES:
        return None
    try:
        if kind == "multipart/form-data":
            parts = operations.parts(content_type, data)
            return [(p.name, p.text if p.file is None else _file(p.file)) for p in parts]
        text = data.decode()
    except ValueError:
        return None
    if kind == "application/x-www-form-urlencoded" and not text.lstrip().startswith(("{", "[")):
        return parse_qsl(text, keep_blank_values=True)
    return [("", text)] if text else []


def _file(name: str) -> str:
    return f"{_FILE}{name})" if name else ""


def _leaves(name: str, value: Any, depth: int = 0) -> Iterator[tuple[str, str]]:
    """Forms and JSON carry JSON in their strings, and its keys may name secrets too."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with contextlib.suppress(ValueError, RecursionError):
            value = json.loads(value, object_pairs_hook=_Object, parse_float=str, parse_int=str)
    if isinstance(value, list) and value and depth < operations.MAX_DEPTH:
        name = name[: MAX_NAME_CHARS + 1]  # or each member would carry a copy of a huge one
        if isinstance(value, _Object):
            members = ((f"{name}.{key}" if name else key, member) for key, member in value)
        else:
            members = ((f"{name}[{index}]", member) for index, member in enumerate(value))
        for path, member in members:
            yield from _leaves(path, member, depth + 1)
    elif isinstance(value, list) and value:
        yield name, _TOO_DEEP
    else:
        yield name or "(body)", value if isinstance(value, str) else json.dumps(value)


def _masked(leaves: Iterable[tuple[str, str]]) -> Iterator[Field]:
    """A form that is sent as a list of objects has each `value` after its `name`."""
    names: dict[str, str] = {}
    for name, value in leaves:
        owner, _, key = name.rpartition(".")
        if key in ("name", "key"):
            names[f"{owner}.value"] = value
        shown = secrets.masked(names.get(name, name)[-MAX_NAME_CHARS:], value)
        yield Field(name, shown, shown != value)


def _cut(text: str, limit: int) -> str:
    return printable(text[:limit]) + "…" * (len(text) > limit)
