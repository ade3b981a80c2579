"""All that a login link opens. No access token is asked for here, so each route checks the link itself."""

from datetime import datetime
from functools import partial

from fastapi import APIRouter
from msgspec import Struct
from starlette.concurrency import run_in_threadpool
from starlette.requests import HTTPConnection, Request
from starlette.responses import RedirectResponse, Response
from starlette.websockets import WebSocket

from profilelease.core.access import LoginLink, Token
from profilelease.core.records import LoginStatus
from profilelease.protocol.errors import ProfileLeaseError
from profilelease.server import rendering
from profilelease.server.context import TheFleet, TheVisits
from profilelease.server.live import visiting
from profilelease.server.request_checks import LINK_PREFIX, is_secure
from profilelease.services import access_tokens
from profilelease.services.context import Fleet
from profilelease.services.views import moment

COOKIE = "profilelease-link"

router = APIRouter(prefix=LINK_PREFIX + "{code}", include_in_schema=False)


class NewLoginLink(Struct, frozen=True):
    url: str
    expires_at: datetime


def create(connection: HTTPConnection, fleet: Fleet, name: str, maker: Token) -> NewLoginLink:
    code, expires_at = access_tokens.create_login_link(fleet, name, maker)
    return NewLoginLink(connection.app.state.url + LINK_PREFIX + code, moment(expires_at))


def _held(connection: HTTPConnection, fleet: Fleet, code: str) -> LoginLink | None:
    return access_tokens.held_login_link(fleet, code, connection.cookies.get(COOKIE, ""))


def _over(request: Request) -> Response:
    return rendering.page(request, "link", 410, stage="over")


@router.get("")
def link_page(request: Request, fleet: TheFleet, code: str) -> Response:
    """It changes nothing, and names nothing until it is used: chat services fetch a link to show a preview."""
    if access_tokens.is_unused_login_link(fleet, code):
        return rendering.page(
            request, "link", stage="unused", minutes=access_tokens.USED_LOGIN_LINK_LIFE_S // 60
        )
    if (link := _held(request, fleet, code)) is None:
        return _over(request)
    options = fleet.store.read(link.profile).profile.options
    return rendering.page(
        request,
        "link",
        stage="used",
        account=options.account or link.profile,
        address=options.check_url or "",
        link=LINK_PREFIX + code,
    )


@router.post("")
def use_link(request: Request, fleet: TheFleet, code: str) -> Response:
    response = RedirectResponse(LINK_PREFIX + code, 303)
    if cookie := access_tokens.use_login_link(fleet, code):
        response.set_cookie(
            COOKIE,
            cookie,
            access_tokens.USED_LOGIN_LINK_LIFE_S,
            path=LINK_PREFIX + code,
            secure=is_secure(request),
            httponly=True,
            samesite="lax",
        )
    return response


@router.get("/live.js")
def link_script(request: Request, fleet: TheFleet, code: str) -> Response:
    return rendering.script("live.js") if _held(request, fleet, code) else _over(request)


@router.websocket("/live")
async def link_browser(viewer: WebSocket, fleet: TheFleet, visits: TheVisits, code: str) -> None:
    held = partial(_held, viewer, fleet, code)
    try:
        link = await run_in_threadpool(held)
    except ProfileLeaseError:
        link = None
    if link is None:
        return await viewer.close()
    guest = visiting.Guest(f"a login link from {link.maker}", held, outsider=True)
    if await visiting.serve(viewer, fleet, visits, link.profile, guest) == LoginStatus.OK:
        await run_in_threadpool(access_tokens.end_login_link, fleet, code)
    return None
