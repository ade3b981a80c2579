"""Reads a login from a Playwright `storage_state` file, a JSON array of cookies or a Netscape cookies.txt.

A problem is named by its place in the file and quotes no value, since any field may hold a secret.
"""

import codecs
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct, field

from profilelease.core.parsers.cookie_entries import (
    NOT_UTF8,
    SavedCookie,
    Unusable,
    as_cdp,
    origin_of,
    require,
)
from profilelease.protocol.errors import InvalidInput

MAX_FILE_BYTES = 20_000_000
MAX_ENTRIES = 50_000  # cookies, origins and what those store, together
MAX_RECORDS = 50_000  # of all IndexedDB databases
MAX_ORIGINS = 500  # the browser opens a page for each
MAX_PROBLEMS = 100

_MAX_LINES = 4 * MAX_ENTRIES  # with comments and blank ones
_HTTP_ONLY = "#HttpOnly_"
_JSON = re.compile(r'\s*+(\{|\[\s*[]{"])')  # "[" alone may start an IPv6 host
_JSON_AFTER_TEXT = re.compile(r"(?:[\r\n]|\*/)[ \t]*+" + _JSON.pattern.removeprefix(r"\s*+"))
_NETSCAPE_FIELDS = re.compile(r"[ \t](TRUE|FALSE)[ \t]++/", re.IGNORECASE)
_PART_NAME = re.compile(r"_?[a-z]+([A-Z_][a-z]*){0,4}")  # a word or a few, and so no secret
# Other fields tell the same, or it is the old browser's own bookkeeping.
_NOT_NEEDED = ("size", "id", "storeId", "sourceScheme", "sourcePort")
_NOTHING: tuple[object, ...] = (None, False, "", [], {})
# By cookie name. Their makers tie them to a device, so no setting of ours carries them over.
_BOUND_TO_A_MACHINE = {"cf_clearance": "Cloudflare", "__Secure-1PSIDTS": "Google"}
_FORMATS = (
    "Give a Playwright storage_state file, a JSON array of cookies (from Cookie-Editor, Puppeteer or Selenium) "
    "or a Netscape cookies.txt (from curl or wget), saved as UTF-8."
)

_T = TypeVar("_T")


class Stored(Struct, frozen=True):
    """An IndexedDB database, or an entry of an origin's private file system."""

    kind: Literal["database", "file"]
    place: str
    json: str  # as Playwright wrote it


class CookieImport(Struct, frozen=True):
    cookies: list[dict[str, Any]] = []  # parameters of CDP's Storage.setCookies
    places: list[str] = []  # where each cookie is in the file
    local_storage: dict[str, dict[str, str]] = {}  # by origin
    stored: dict[str, list[Stored]] = {}  # by origin
    problems: list[str] = []  # what was left out, and why

    @property
    def origins(self) -> list[str]:
        return list(self.local_storage | self.stored)

    def __repr__(self) -> str:
        return f"CookieImport({len(self.cookies)} cookies, {len(self.origins)} origins, {self.problems})"

    def __rich_repr__(self) -> list[tuple[str, Any]]:  # the inherited one lists every field
        return [("problems", self.problems)]


class _Item(Struct, frozen=True):
    name: str
    value: str


class _ObjectStore(Struct, frozen=True):
    name: str
    records: list[dict[str, Any]] = []


class _Database(Struct, frozen=True):
    name: str
    version: int
    stores: list[_ObjectStore]


class _File(Struct, frozen=True):
    path: str
    type: str


class _Origin(Struct, frozen=True):
    origin: str
    items: list[Any] = field(default=[], name="localStorage")
    databases: list[Any] = field(default=[], name="indexedDB")
    files: list[Any] = field(default=[], name="opfs")


class _State(Struct, frozen=True):
    cookies: list[Any] = []
    origins: list[Any] = []


class _Malformed(Unusable):
    """The entry is not what its format has there."""


def parse_cookie_file(data: bytes, now: float) -> CookieImport:
    """Return all that can be used. Raises `InvalidInput` if that is nothing."""
    if len(data) > MAX_FILE_BYTES:
        raise InvalidInput(
            f"The cookie file is larger than {MAX_FILE_BYTES // 10**6} MB. Export fewer sites."
        )
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise _unreadable("it is saved as UTF-16, which is what > writes in Windows PowerShell")
    text = data.decode("utf-8-sig", "surrogateescape")  # a bad byte spoils only its own entry
    reader = _Reader(now)
    if _JSON.match(text):
        reader.read_json(_load(text))
    elif _JSON_AFTER_TEXT.search(text) and not _NETSCAPE_FIELDS.search(text):
        raise _unreadable("it has a comment or other text before its JSON, which must come first")
    else:
        reader.read_netscape(text)

    found = reader.found
    if not found.cookies and not found.origins:
        raise InvalidInput(" ".join(["The file has no usable cookie.", *found.problems[:1], _FORMATS]))
    if len(found.origins) > MAX_ORIGINS:
        raise InvalidInput(f"The file has the storage of over {MAX_ORIGINS} origins. Export fewer sites.")
    found.problems[:] = abridged(found.problems)
    return found


def bound_to_a_machine(found: CookieImport) -> list[str]:
    """A notice for the first cookie of each maker that is known to do that."""
    notices: dict[str, str] = {}
    for cookie, place in zip(found.cookies, found.places, strict=True):
        if maker := _BOUND_TO_A_MACHINE.get(cookie["name"]):
            notices.setdefault(
                maker, f"{place} is one that {maker} may bind to the machine that it came from."
            )
    return list(notices.values())


def abridged(problems: list[str]) -> list[str]:
    more = len(problems) - MAX_PROBLEMS
    return [*problems[:MAX_PROBLEMS], f"{more} more entries were left out."] if more > 0 else problems


class _Reader:
    def __init__(self, now: float) -> None:
        self.now = now
        self.found = CookieImport()
        self.entries = self.records = 0
        self.unknown: set[tuple[str, str]] = set()

    @contextmanager
    def entry(self, place: str) -> Iterator[None]:
        self.entries += 1
        if self.entries > MAX_ENTRIES:
            raise InvalidInput(f"The cookie file has more than {MAX_ENTRIES:,} entries. Export fewer sites.")
        try:
            yield
        except Unusable as cause:
            self.found.problems.append(f"{place} was left out: {cause}.")

    def keep(self, cookie: SavedCookie, place: str) -> None:
        self.found.cookies.append(as_cdp(cookie, self.now))
        self.found.places.append(place)

    def read_netscape(self, text: str) -> None:
        lines = re.split(r"\r\n?|\n", text, maxsplit=_MAX_LINES)
        if len(lines) > _MAX_LINES:
            raise InvalidInput(f"The cookie file has more than {_MAX_LINES:,} lines. Export fewer sites.")
        for number, line in enumerate(lines, start=1):
            line = line.strip(" ")
            if line.strip() and (line.startswith(_HTTP_ONLY) or not line.startswith("#")):
                with self.entry(place := f"Line {number}"):
                    self.keep(_netscape_cookie(line), place)

    def read_json(self, whole: Any) -> None:
        if isinstance(whole, list):
            for number, cookie in enumerate(whole[:MAX_ENTRIES], start=1):
                try:
                    _convert(cookie, SavedCookie)
                except _Malformed as cause:
                    raise _unreadable(f"entry {number} of its array is no cookie, as {cause}") from None
                except Unusable:
                    pass  # it can be read, and is reported below
            whole = {"cookies": whole}
        try:
            state = _convert(whole, _State)
        except Unusable:
            raise _unreadable('its "cookies" or "origins" is not a list') from None
        self.note_unknown(whole, _State, "of the file")
        for number, cookie in enumerate(state.cookies, start=1):
            with self.entry(place := f"Cookie {number}"):
                self.keep(_convert(cookie, SavedCookie), place)
                self.note_unknown(cookie, SavedCookie, "of its cookies")
        for number, origin in enumerate(state.origins, start=1):
            with self.entry(f"Origin {number}"):
                self.read_origin(_convert(origin, _Origin))
                self.note_unknown(origin, _Origin, f"of {origin_of(origin['origin'])}")

    def note_unknown(self, raw: dict[str, Any], kind: type[Struct], where: str) -> None:
        for name in sorted(raw.keys() - {*kind.__struct_encode_fields__, *_NOT_NEEDED}):
            part = f'The part "{name}"' if _PART_NAME.fullmatch(name) else "An unknown part"
            if raw[name] not in _NOTHING and (part, where) not in self.unknown:
                self.unknown.add((part, where))
                self.found.problems.append(f"{part} {where} was left out: it cannot be imported.")

    def read_origin(self, saved: _Origin) -> None:
        origin = origin_of(saved.origin)
        for number, raw in enumerate(saved.items, start=1):
            with self.entry(f"Item {number} of the localStorage of {origin}"):
                item = _convert(raw, _Item)
                require(not NOT_UTF8.search(item.name + item.value), "it is not UTF-8 text")
                self.found.local_storage.setdefault(origin, {})[item.name] = item.value
        for number, raw in enumerate(saved.databases, start=1):
            with self.entry(place := f"Database {number} of the IndexedDB of {origin}"):
                records = self.records + sum(len(store.records) for store in _convert(raw, _Database).stores)
                require(records <= MAX_RECORDS, f"with it, the file has more than {MAX_RECORDS:,} records")
                self.store(origin, Stored("database", place, _as_json(raw)))
                self.records = records
        for number, raw in enumerate(saved.files, start=1):
            with self.entry(place := f"Entry {number} of the private files of {origin}"):
                require(_convert(raw, _File).type in ("file", "directory"), "it is no file or directory")
                self.store(origin, Stored("file", place, _as_json(raw)))

    def store(self, origin: str, stored: Stored) -> None:
        self.found.stored.setdefault(origin, []).append(stored)


def _as_json(raw: object) -> str:
    try:
        return json.dumps(raw, allow_nan=False)
    except (ValueError, RecursionError):
        raise Unusable("it is nested too deeply, or has a number that JSON lacks") from None


def _load(text: str) -> Any:
    try:
        # Not msgspec's decoder: it refuses a whole file for half a surrogate pair, which pages do store.
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise _unreadable(f"its JSON is broken at line {error.lineno}, column {error.colno}") from None
    except (ValueError, RecursionError):
        raise _unreadable("its JSON is nested too deeply or has too long a number") from None


def _unreadable(cause: str) -> InvalidInput:
    return InvalidInput(f"The cookie file cannot be read: {cause}. Nothing was imported. {_FORMATS}")


def _convert(raw: object, kind: type[_T]) -> _T:
    try:
        return msgspec.convert(raw, kind, strict=False)
    except msgspec.ValidationError as error:  # names fields and types, never values
        raise _Malformed(f"it is malformed ({error})") from None
    except UnicodeError:
        raise Unusable("it is not UTF-8 text") from None


def _netscape_cookie(line: str) -> SavedCookie:
    body = line.removeprefix(_HTTP_ONLY)
    # Copying from a terminal or a page turns tabs into spaces.
    fields = [part.strip(" ") for part in body.split("\t")] if "\t" in body else body.split(maxsplit=6)
    require(len(fields) >= 6 and not any(fields[7:]), "it does not have seven fields separated by tabs")
    domain, subdomains, path, secure, expires, name, value = [*fields, ""][
        :7
    ]  # an empty value may be cut off
    require({subdomains.upper(), secure.upper()} <= {"TRUE", "FALSE"}, "fields 2 and 4 must be TRUE or FALSE")
    require(re.fullmatch(r"(-?[0-9]+(\.[0-9]+)?)?", expires), "its expiry is not a number of seconds")
    return SavedCookie(
        name=name,
        value=value,
        domain=("." if subdomains.upper() == "TRUE" else "") + domain.removeprefix("."),
        path=path,
        expires=float(expires or 0) or None,
        http_only=body != line,
        secure=secure.upper() == "TRUE",
    )
