"""Forms: their fields, and what became of one. Each is answered by a redirect, so that no reload sends it again."""

import asyncio
import contextlib
import re
import secrets
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from typing import Annotated, Any, Literal
from urllib.parse import parse_qsl, urlencode

from fastapi import Form
from msgspec import Struct, convert, field, json
from msgspec.structs import asdict
from starlette.datastructures import ImmutableMultiDict
from starlette.requests import HTTPConnection, Request
from starlette.responses import RedirectResponse, Response
from starlette.types import Receive, Scope, Send

from profilelease.host.clock import uptime_s
from profilelease.protocol.errors import ProfileLeaseError
from profilelease.protocol.names import printable
from profilelease.services.context import Fleet
from profilelease.store import form_results

MAX_RESULTS = 100  # for each access token, and for all who have none together
LIFE_S = 3600
STORE_WAIT_S = 5.0
STRANGERS_EVERY_S = 0.25
MARK_LIFE_S = 30 * 86400

# A form is sent to its page's path, or to one below it. This says how many segments that page's path has.
_PAGE_DEPTH = {
    "approvals": 2,
    "incidents": 2,
    "login-link": 2,
    "profiles": 2,
    "questions": 2,
    "rules": 1,
    "tasks": 2,
    "verdicts": 1,
}


Tone = Literal["good", "warn", "bad"]

ROWS = 50
FEW = 8  # in a list that shares its page with others

Text = Annotated[str, Form()]
Flag = Annotated[bool, Form()]
Ticked = Annotated[list[str] | None, Form()]

Fields = ImmutableMultiDict[str, str]


def typed(text: str) -> str:
    """What was meant by text that was typed or pasted, as from a spreadsheet."""
    return printable(re.sub(r"[\t\r\n]+", " ", text).strip())


class Result(Struct, frozen=True):
    text: str
    tone: Tone = "good"
    data: object = None  # for the page to show
    form: str = ""  # the path of a form that is to be filled in again
    fields: Fields = field(default_factory=Fields)  # as they were entered there
    asks: bool = False  # the text is a warning, and the form can be sent again with `confirmed`
    mark: str | None = None  # of the person who sent the form, if their sign-in had ended
    at: float = field(default_factory=time.time)


class _Stored(Struct):
    person: str | None
    page: str
    result: dict[str, Any]
    shape: str  # the name of its data's class


class Results:
    """They are in the store, since the next request may reach another server, and here, since the store may be down."""

    def __init__(self, fleet: Fleet, shapes: Iterable[type[Struct]]) -> None:
        """A result's `data` has one of those `shapes`, or is plain JSON."""
        self._fleet, self._shapes = fleet, {shape.__name__: shape for shape in shapes}
        self._by_person: dict[str | None, dict[tuple[str, str], Result]] = defaultdict(dict)
        self._lock = threading.Lock()
        self._stranger_due_s = 0.0

    def keep(self, person: str | None, page: str, key: str, result: Result) -> None:
        with self._lock:
            kept = self._by_person[person]
            kept[page, key] = result
            if len(kept) > MAX_RESULTS:
                del kept[next(iter(kept))]

    def share(self, person: str | None, page: str, key: str, result: Result) -> None:
        if person is None:  # anyone can send such forms, and must not keep the store busy
            if uptime_s() < self._stranger_due_s:
                return
            self._stranger_due_s = uptime_s() + STRANGERS_EVERY_S
        told = asdict(result) | {"fields": result.fields.multi_items()}
        sealed = self._fleet.key.seal(json.encode(_Stored(person, page, told, type(result.data).__name__)))
        names = self._digest(key), self._digest(person), self._digest(page) if result.data else ""
        form_results.put(self._fleet.store, *names, sealed, life_s=LIFE_S, most=MAX_RESULTS)

    def fetch(self, key: str) -> None:
        """Before `find`, which does not wait for the store."""
        if sealed := form_results.get(self._fleet.store, self._digest(key)):
            stored, result = self._opened(sealed)
            self.keep(stored.person, stored.page, key, result)

    def find(self, person: str | None, page: str, key: str) -> Result | None:
        """Or one that was kept while nobody was signed in."""
        with self._lock:
            result = self._by_person[person].get((page, key)) or self._by_person[None].get((page, key))
        return result if result and time.time() < result.at + LIFE_S else None

    def latest_with_data(self, person: str | None, page: str) -> Result | None:
        sealed = form_results.latest_with_data(self._fleet.store, self._digest(person), self._digest(page))
        result = self._opened(sealed)[1] if sealed else None
        return result if result and time.time() < result.at + LIFE_S else None

    def _opened(self, sealed: bytes) -> tuple[_Stored, Result]:
        stored = json.decode(self._fleet.key.open(sealed), type=_Stored)
        told = stored.result
        data = convert(told["data"], self._shapes.get(stored.shape, Any))
        told |= {"data": data, "fields": Fields(list(map(tuple, told["fields"])))}
        return stored, Result(**told)

    def _digest(self, text: str | None) -> str:
        return self._fleet.key.digest(b"form " + json.encode(text))


async def _if_store_answers(work: Callable[[], None]) -> None:
    """The page matters more, and may be about to say that the store is down."""
    with contextlib.suppress(TimeoutError, ProfileLeaseError):
        await asyncio.wait_for(asyncio.to_thread(work), STORE_WAIT_S)


class _Redirect(RedirectResponse):
    def __init__(self, url: str, share: Callable[[], None]) -> None:
        super().__init__(url, 303)
        self._share = share

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await _if_store_answers(self._share)
        await super().__call__(scope, receive, send)


async def fetch_result(connection: HTTPConnection) -> None:
    """The one that this page's address names, if another server has made it."""
    results: Results = connection.app.state.results
    key = connection.query_params.get("result")
    if key and not results.find(_person(connection), connection.scope["path"], key):
        await _if_store_answers(partial(results.fetch, key))


def mark_cookie(fleet: Fleet) -> str:
    """It outlives a sign-in, grants nothing, and only tells whose form arrives after that has ended."""
    return f"profilelease-{fleet.store_id}-person"


def mark_of(fleet: Fleet, person: str) -> str:
    return fleet.key.digest(b"person " + person.encode())


def _person(connection: HTTPConnection) -> str | None:
    return connection.state.token.name if connection.state.token else None


def named_by(connection: HTTPConnection) -> Result | None:
    """The result that this page's address names."""
    if not (key := connection.query_params.get("result")):
        return None
    results: Results = connection.app.state.results
    person = _person(connection)
    result = results.find(person, connection.scope["path"], key)
    if person is None:  # whoever sits at the sign-in page may be somebody else
        return result and Result(result.text, result.tone, at=result.at)
    if result is None:
        return Result(
            "What became of that is no longer known here. This page shows how things stand now.", "warn"
        )
    return result if result.mark in (None, mark_of(connection.app.state.fleet, person)) else None


def latest_with_data(connection: HTTPConnection) -> Result | None:
    """This person's, on this page. It is for what took long to get, and is to outlast their next form."""
    results: Results = connection.app.state.results
    return results.latest_with_data(_person(connection), connection.scope["path"])


def redirect(request: Request, result: Result | None = None, query: str | None = None) -> Response:
    """Back to the form's page, with `query` or else the form's own."""
    segments = request.scope["path"].split("/")
    path = "/".join(segments[: 1 + _PAGE_DEPTH.get(segments[1], 0)]) or "/"
    pairs = parse_qsl(request.scope["query_string"].decode("latin-1") if query is None else query)
    pairs = [(name, value) for name, value in pairs if name != "result"]
    if result is None:
        return RedirectResponse(f"{path}?{urlencode(pairs)}".removesuffix("?"), 303)
    results: Results = request.app.state.results
    person, key = _person(request), secrets.token_urlsafe(16)
    results.keep(person, path, key, result)
    url = f"{path}?{urlencode([*pairs, ('result', key)])}"
    return _Redirect(url, partial(results.share, person, path, key, result))


async def refuse(request: Request, status: int, message: str) -> Response:
    """Say why, and keep what was entered."""
    path, fields, mark = request.scope["path"], await _entered(request), None
    if _person(request) is None:
        mark = request.cookies.get(mark_cookie(request.app.state.fleet), "")
    if status == 401 and path == "/logout":
        return redirect(request)
    if status == 401:
        is_whole = mark and fields and not (await request.form()).get("reply")  # which is a secret
        kept = " If you sign in under the same name, what you entered is kept." if is_whole else ""
        text = f"Nothing was recorded, because your sign-in had ended.{kept}"
    elif status == 503:
        text = f"That may not have been recorded. {message}"  # the reply to a commit can be lost
    else:
        text = f"Nothing was recorded. {message}"
    return redirect(request, Result(text, "bad", form=path, fields=fields, mark=mark))


async def ask(request: Request, warning: str) -> Response:
    fields = await _entered(request)
    return redirect(request, Result(warning, "bad", form=request.scope["path"], fields=fields, asks=True))


async def _entered(request: Request) -> Fields:
    pairs = (await request.form()).multi_items()
    return Fields(
        [(name, str(value)) for name, value in pairs if name not in ("token", "confirmed", "reply")]
    )
