"""Forms: their fields, and what became of one. Each is answered by a redirect, so that no reload sends it again."""

import re
import secrets
import threading
import time
from collections import defaultdict
from typing import Annotated, Literal
from urllib.parse import parse_qsl, urlencode

from fastapi import Form
from msgspec import Struct, field
from starlette.datastructures import ImmutableMultiDict
from starlette.requests import HTTPConnection, Request
from starlette.responses import RedirectResponse, Response

from profilelease.protocol.names import printable
from profilelease.services.context import Fleet

MAX_RESULTS = 100  # for each access token, and for all who have none together
LIFE_S = 3600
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


class Results:
    def __init__(self) -> None:
        self._by_person: dict[str | None, dict[tuple[str, str], Result]] = defaultdict(dict)
        self._lock = threading.Lock()

    def keep(self, person: str | None, page: str, result: Result) -> str:
        key = secrets.token_urlsafe(16)
        with self._lock:
            kept = self._by_person[person]
            kept[page, key] = result
            if len(kept) > MAX_RESULTS:
                del kept[next(iter(kept))]
        return key

    def find(self, person: str | None, page: str, key: str) -> Result | None:
        """Or one that was kept while nobody was signed in."""
        with self._lock:
            result = self._by_person[person].get((page, key)) or self._by_person[None].get((page, key))
        return result if result and time.time() < result.at + LIFE_S else None

    def latest_with_data(self, person: str | None, page: str) -> Result | None:
        with self._lock:
            kept = [each for (path, _), each in self._by_person[person].items() if path == page and each.data]
        return kept[-1] if kept and time.time() < kept[-1].at + LIFE_S else None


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
    if result:
        pairs.append(("result", request.app.state.results.keep(_person(request), path, result)))
    return RedirectResponse(f"{path}?{urlencode(pairs)}".removesuffix("?"), 303)


async def refuse(request: Request, status: int, message: str) -> Response:
    """Say why, and keep what was entered."""
    path, fields, mark = request.scope["path"], await _entered(request), None
    if _person(request) is None:
        mark = request.cookies.get(mark_cookie(request.app.state.fleet), "")
    if status == 401 and path == "/logout":
        return redirect(request)
    if status == 401:
        kept = " If you sign in under the same name, what you entered is kept." if mark and fields else ""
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
