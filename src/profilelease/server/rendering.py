"""Pages, JSON and errors as responses. Templates escape everything; nothing is ever marked safe but our own CSS."""

import base64
import contextlib
import hashlib
import re
from datetime import datetime
from functools import partial
from http import HTTPStatus
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import jinja2
import msgspec
from fastapi.exceptions import RequestValidationError
from markupsafe import Markup
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection, Request
from starlette.responses import HTMLResponse, Response

from profilelease.core import hints
from profilelease.core.confirmations import NeedsConfirmation
from profilelease.core.recovery import replay_timeline, timeline
from profilelease.core.states import VERDICTS
from profilelease.protocol import errors
from profilelease.protocol.names import printable
from profilelease.server import forms, paging
from profilelease.services.approvals import UnknownApproval
from profilelease.services.console_views import UnknownIncident
from profilelease.services.questions import UnknownQuestion
from profilelease.services.recovery.review import UnknownTask
from profilelease.services.views import (
    EventView,
    in_utc,
    is_awaited,
    moment,
    profile_path,
    repeat_warning,
    task_path,
)
from profilelease.store.console_queries import MAX_COUNTED

FOLDER = Path(__file__).parent

# Inside each page, because the sign-in page needs it and no file is served without a token.
_STYLE = "".join(
    (FOLDER / "static" / name).read_text("utf-8") for name in ("console.css", "live.css", "replay.css")
)
STYLE_HASH = "sha256-" + base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()

_FOR_PROGRAMS = ("/api/", "/connect", "/metrics", "/healthz", "/openapi.json")
_REFUSED_FOR_GOOD = (403, 405, 408, 413)  # no form of ours meets these, and sending it again does nothing
_STATUSES: dict[type[Exception], int] = {
    UnknownApproval: 404,
    UnknownQuestion: 404,
    UnknownTask: 404,
    errors.InvalidInput: 400,
    errors.UnknownProfile: 404,
    UnknownIncident: 404,
    errors.StoreUnavailable: 503,
}


class Problem(msgspec.Struct, frozen=True):
    """`error` names the kind, as the Python exception does. `message` says what to do."""

    error: str
    message: str


def site_of(url: str | None) -> str:
    """Where a look at the account can start. Not the page itself: loading that again might repeat an action."""
    try:
        parts = urlsplit(url or "")
    except ValueError:
        return ""
    return f"{parts.scheme}://{parts.netloc}/" if parts.scheme in ("http", "https") else ""


def _gist(view: EventView) -> str:
    return timeline.gist(view.kind, view.detail)


def _as_datetime(at: datetime | float) -> datetime:
    return at if isinstance(at, datetime) else moment(at)


def _message(text: str) -> Markup:
    """Our own sentences, with the console's words for a command, and with times that console.js makes local."""
    when = vars(_templates.get_template("parts.html").module)["when"]
    pieces = re.split(r"(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d) UTC", hints.for_console(text))
    for place in range(1, len(pieces), 2):
        with contextlib.suppress(ValueError):  # a quoted note may only look like a time
            pieces[place] = when(datetime.fromisoformat(f"{pieces[place]}Z"), "stamp")
    return Markup().join(pieces)


_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(FOLDER / "templates"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals.update(
    style=Markup(_STYLE),
    VERDICTS=VERDICTS,
    OCCASIONS=replay_timeline.OCCASIONS,
    LOGIN_WORDS=timeline.LOGIN_WORDS,
)
_templates.filters.update(
    profile_path=profile_path,
    task_path=task_path,
    site=site_of,
    awaited=is_awaited,
    gist=_gist,
    after_frame=replay_timeline.after_frame,
    moment=_as_datetime,
    in_utc=in_utc,
    message=_message,
    repeat_warning=repeat_warning,
    words=lambda value: str(value).replace("_", " ").capitalize(),
    sentence=lambda text: text[:1].upper() + text[1:].removesuffix(".") + ".",
    number="{:,}".format,
    counted=lambda count: f"over {MAX_COUNTED:,}" if count > MAX_COUNTED else f"{count:,}",
    query=lambda fields: urlencode({name: value for name, value in fields.items() if value}, doseq=True),
)


def page(connection: HTTPConnection, template: str, status: int = 200, **values: object) -> Response:
    result = forms.named_by(connection)

    def entered(form: str) -> forms.Fields:
        return result.fields if result and result.form == form else forms.Fields()

    html = _templates.get_template(f"{template}.html").render(
        values,
        me=connection.state.token,
        result=result,
        entered=entered,
        here="?" + urlencode([pair for pair in connection.query_params.multi_items() if pair[0] != "result"]),
        page_links=partial(paging.links, connection.query_params),
    )
    return HTMLResponse(html, status)


def script(name: str) -> Response:
    return Response((FOLDER / "static" / name).read_bytes(), media_type="text/javascript")


def as_json(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, media_type="application/json")


def status_of(error: Exception) -> int:
    return next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 409)


def _describe(error: Exception) -> tuple[int, Problem]:
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        error = errors.InvalidInput(f"'{first['loc'][-1]}' was refused. {first['msg']}.")
    if isinstance(error, HTTPException):
        name = HTTPStatus(error.status_code).name.title().replace("_", "")
        return error.status_code, Problem(name, error.detail)
    return status_of(error), Problem(type(error).__name__, printable(str(error)))


def is_form(connection: HTTPConnection) -> bool:
    """Was it sent from a page of the console? Browsers name the origin of every POST."""
    return (
        connection.scope.get("method") == "POST"
        and not connection.scope["path"].startswith(_FOR_PROGRAMS)
        and "origin" in connection.headers
        and connection.headers.get("content-type", "").startswith("application/x-www-form-urlencoded")
    )


async def refusal(connection: HTTPConnection, error: Exception) -> Response:
    """A redirect for a form whose body can be read, and otherwise the same as `failure`."""
    status, problem = _describe(error)
    if isinstance(connection, Request) and is_form(connection) and status not in _REFUSED_FOR_GOOD:
        if isinstance(error, NeedsConfirmation):
            return await forms.ask(connection, str(error))
        return await forms.refuse(connection, status, problem.message)
    return failure(connection, error)


def failure(connection: HTTPConnection, error: Exception) -> Response:
    """JSON for a program, and a page for a person."""
    status, problem = _describe(error)
    headers = dict(error.headers or {}) if isinstance(error, HTTPException) else {}
    path, query = connection.scope["path"], connection.scope["query_string"].decode("latin-1")
    if path.startswith(_FOR_PROGRAMS):
        response = as_json(problem, status)
    elif status == 401:
        wanted = f"{path}?{query}".removesuffix("?") if connection.scope["method"] == "GET" else "/"
        response = page(connection, "login", status, wanted=wanted, problem=None)
    else:
        response = page(connection, "error", status, code=HTTPStatus(status), message=problem.message)
    response.headers.update(headers | ({"WWW-Authenticate": "Bearer"} if status == 401 else {}))
    return response
