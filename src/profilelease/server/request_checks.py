"""What every request passes before any route sees it: host, origin, token and size."""

import asyncio
import contextlib
import re
from collections.abc import AsyncIterator, Sequence
from urllib.parse import urlsplit

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from profilelease.core.access import Role, Token
from profilelease.protocol.errors import StoreUnavailable
from profilelease.server import forms, rendering
from profilelease.services import access_tokens
from profilelease.services.context import Fleet

MAX_BODY_BYTES = 64 * 1024
BODY_TIMEOUT_S = 15
OPEN_PATHS = ("/healthz", "/readyz", "/login")  # the last takes its token from the form or the link
LINK_PREFIX = "/login-link/"  # the routes under it go by the link, and ignore any token
CONNECT_PATH = "/connect"
_FOR_WORKERS = re.compile(r"/connect(/.*)?|/api/v\d+/leases(/.*)?")
# A lease's id is a secret. The routes under it go by that, and bound their bodies once they have checked it.
_UNDER_A_LEASE = re.compile(r"/api/v1/leases/(?!(done|failed)$).+")
HEADERS = {
    "Content-Security-Policy": (
        f"default-src 'none'; style-src '{rendering.STYLE_HASH}'; script-src 'self'; img-src 'self' data:; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # with none at all, a form's Origin would be "null"
    "X-Content-Type-Options": "nosniff",
}


def cookie_name(fleet: Fleet) -> str:
    """Browsers share cookies between the ports of a host, and two consoles must not sign each other out."""
    return f"profilelease-{fleet.store_id}"


def is_secure(connection: HTTPConnection) -> bool:
    """Did it come by HTTPS, as far as can be told from behind a proxy?"""
    origin: str = connection.headers.get("origin") or connection.app.state.url
    return origin.startswith("https:")


def identify(fleet: Fleet, connection: HTTPConnection) -> Token | None:
    scheme, _, secret = connection.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return access_tokens.by_secret(fleet, secret.strip())
    if connection.scope["path"].startswith(CONNECT_PATH):  # many tools can send no header
        return access_tokens.by_secret(fleet, connection.query_params.get("token", "").strip())
    cookie = connection.cookies.get(cookie_name(fleet))
    return access_tokens.by_cookie(fleet, cookie) if cookie else None


def credentials(fleet: Fleet, connection: HTTPConnection) -> str:
    """A digest of all that `identify` goes by for a person."""
    given = connection.headers.get("authorization", ""), connection.cookies.get(cookie_name(fleet), "")
    return access_tokens.digest_of("\n".join(given))


class RequestChecks:
    def __init__(self, app: ASGIApp, fleet: Fleet, urls: Sequence[str]) -> None:
        """`urls` are the origins under which people reach the console, besides its own address."""
        self._app, self._fleet, self._urls = app, fleet, urls
        self._names = {"localhost", "127.0.0.1", "::1", *(urlsplit(url).hostname for url in urls)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Routes see the path as it was sent, so that a name may hold an encoded slash.
        scope["path"] = scope["raw_path"].decode("ascii")
        scope["app"] = self._app
        connection = HTTPConnection(scope)
        connection.state.token = None

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        try:
            self._check_host(connection)
            self._check_origin(connection)
            if rendering.is_form(connection):  # what was entered is kept even if the sign-in has ended
                connection = Request(scope, receive := await with_bounded_body(receive))
            if not _UNDER_A_LEASE.fullmatch(scope["path"]):
                await self._check_token(connection)
                _check_workers_stay_apart(connection)
                if scope["type"] == "http":
                    receive = await with_bounded_body(receive)
                    await forms.fetch_result(connection)
        except HTTPException as refusal:
            if refusal.status_code == 401:  # the sign-in page says what became of a form
                await forms.fetch_result(connection)
            if scope["type"] == "http" or _FOR_WORKERS.fullmatch(scope["path"]):
                response = await rendering.refusal(connection, refusal)
                await response(scope, receive, send_with_headers)
            else:
                await send({"type": "websocket.close"})
        else:
            await self._app(scope, receive, send_with_headers)

    def _check_host(self, connection: HTTPConnection) -> None:
        """A stranger's name that resolves to this machine would make the stranger's pages our own origin."""
        with contextlib.suppress(ValueError):
            name = urlsplit(f"//{connection.headers.get('host', '')}").hostname
            if name and (name in self._names or name == connection.scope["server"][0]):
                return
        raise HTTPException(400, "The console is not served under that host name. Name it in `serve --url`.")

    def _check_origin(self, connection: HTTPConnection) -> None:
        headers = connection.headers
        origin, host = headers.get("origin"), headers["host"]
        acts = connection.scope.get("method") not in ("GET", "HEAD")
        # Another site may link to a page, and no more. Browsers send cookies unasked, but never a bearer token.
        from_elsewhere = headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
        if (
            origin not in (None, f"http://{host}", f"https://{host}", *self._urls)
            or (from_elsewhere and (acts or headers.get("sec-fetch-mode") != "navigate"))
            or (
                acts
                and origin is None
                and cookie_name(self._fleet) in connection.cookies
                and not _bears(connection)
            )
        ):
            raise HTTPException(403, "That request did not come from the console's own pages.")

    async def _check_token(self, connection: HTTPConnection) -> None:
        if connection.scope["path"] in OPEN_PATHS or connection.scope["path"].startswith(LINK_PREFIX):
            return
        try:
            connection.state.token = await run_in_threadpool(identify, self._fleet, connection)
        except StoreUnavailable:  # its own message describes the database, and this may be anyone
            raise HTTPException(503, "The store cannot be reached. Try again shortly.") from None
        if connection.state.token is None:
            raise HTTPException(
                401, "Send `Authorization: Bearer TOKEN`. Make one with `profilelease token create`."
            )


def _check_workers_stay_apart(connection: HTTPConnection) -> None:
    """Here, so that no route has to remember it: most are open to every other role."""
    token: Token | None = connection.state.token
    if token and token.may(Role.WORKER) and not _FOR_WORKERS.fullmatch(connection.scope["path"]):
        raise HTTPException(
            403, f"'{token.name}' is a worker's token, which can only lease. See /api/v1/leases."
        )


def _bears(connection: HTTPConnection) -> bool:
    return connection.headers.get("authorization", "").lower().startswith("bearer ")


async def body_in_pieces(receive: Receive, max_bytes: int, piece_bytes: int) -> AsyncIterator[bytearray]:
    """At least one, whatever the headers claim. Only the last is smaller than `piece_bytes`."""
    piece, left_bytes, more = bytearray(), max_bytes, True
    while more:
        try:
            async with asyncio.timeout(BODY_TIMEOUT_S):
                while more and len(piece) < piece_bytes:
                    message = await receive()
                    if message["type"] == "http.disconnect":
                        raise TimeoutError  # half a form must not count as a whole one
                    piece += (data := message.get("body", b""))
                    more = message.get("more_body", False)
                    if (left_bytes := left_bytes - len(data)) < 0:
                        raise HTTPException(413, f"A request may carry {max_bytes // 1024} KiB. Send less.")
        except TimeoutError:
            raise HTTPException(408, "The request did not arrive whole. Send it again.") from None
        yield piece
        piece = bytearray()


async def with_bounded_body(receive: Receive, max_bytes: int = MAX_BODY_BYTES) -> Receive:
    """Read the body now, whatever its headers claim, and return a `receive` that gives it again."""
    body = b"".join([piece async for piece in body_in_pieces(receive, max_bytes, max_bytes + 1)])
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def again() -> Message:
        return unread.pop() if unread else await receive()

    return again
