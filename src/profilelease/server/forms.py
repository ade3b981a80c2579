"""Forms: their fields, and what became of one. Each is answered by a redirect, so that no reload sends it again."""

import secrets
import threading
import time
from collections import defaultdict
from collections.abc import Mapping
from typing import Annotated, Literal
from urllib.parse import parse_qsl, urlencode

from fastapi import Form
from msgspec import Struct, field
from starlette.requests import HTTPConnection, Request
from starlette.responses import RedirectResponse, Response

MAX_RESULTS = 100  # for each access token, and for all who have none together
LIFE_S = 3600

# A form is sent to its page's path, or to one below it. This says how many segments that page's path has.
_PAGE_DEPTH = {
    "approvals": 2,
    "incidents": 2,
    "login-link": 2,
    "profiles": 2,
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


class Result(Struct, frozen=True):
    text: str
    tone: Tone = "good"
    data: object = None  # for the page to show
    form: str = ""  # the path of a form that is to be filled in again
    fields: Mapping[str, str] = {}  # as they were entered there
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
        """One from before the person signed in is theirs too, since only they were given its key."""
        with self._lock:
            result = self._by_person[person].get((page, key)) or self._by_person[None].get((page, key))
        return result if result and time.time() < result.at + LIFE_S else None


def _person(connection: HTTPConnection) -> str | None:
    return connection.state.token.name if connection.state.token else None


def named_by(connection: HTTPConnection) -> Result | None:
    """The result that this page's address names."""
    if not (key := connection.query_params.get("result")):
        return None
    results: Results = connection.app.state.results
    forgotten = Result(
        "What became of that is no longer known here. This page shows how things stand now.", "warn"
    )
    return results.find(_person(connection), connection.scope["path"], key) or (
        forgotten if _person(connection) else None
    )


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
    if status == 401:
        text = "Nothing was recorded, because your sign-in had ended. What you entered is kept for you to send again."
    elif status == 503:
        text = f"That may not have been recorded. {message}"  # the reply to a commit can be lost
    else:
        text = f"Nothing was recorded. {message}"
    fields = {name: str(value) for name, value in (await request.form()).items() if name != "token"}
    return redirect(request, Result(text, "bad", form=request.scope["path"], fields=fields))
