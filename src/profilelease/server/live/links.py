"""All that a login link opens. No access token is asked for here, so each route checks the link itself."""

import re
import secrets
from datetime import datetime
from functools import partial

from fastapi import APIRouter
from msgspec import Struct
from starlette.concurrency import run_in_threadpool
from starlette.requests import HTTPConnection, Request
from starlette.responses import RedirectResponse, Response
from starlette.websockets import WebSocket

from profilelease.core.access import LoginLink, Token
from profilelease.core.records import Profile
from profilelease.protocol.errors import ProfileLeaseError
from profilelease.server import rendering
from profilelease.server.context import TheFleet, TheVisits
from profilelease.server.live import visiting
from profilelease.server.live.viewer import TheViewers
from profilelease.server.request_checks import LINK_PREFIX, is_secure
from profilelease.services import access_tokens
from profilelease.services.context import Fleet
from profilelease.services.views import moment
from profilelease.store import queries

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


def _give_cookie(request: Request, response: Response, code: str, cookie: str) -> Response:
    life_s = access_tokens.UNUSED_LOGIN_LINK_LIFE_S + access_tokens.USED_LOGIN_LINK_LIFE_S
    response.set_cookie(
        COOKIE,
        cookie,
        life_s,
        path=LINK_PREFIX + code,
        secure=is_secure(request),
        httponly=True,
        samesite="lax",
    )
    return response


def _start_of(fleet: Fleet, profile: Profile) -> str:
    """Empty if nothing tells which site the profile is for."""
    options = profile.options
    login_page = re.match(r"(https?://)?([\w.-]+(:\d+)?/[^*]*)", options.login_url or "")
    return (
        options.check_url
        or rendering.site_of(queries.last_site_reached(fleet.store, profile.name))
        or (f"{login_page[1] or 'https://'}{login_page[2]}" if login_page else "")
    )


@router.get("")
def link_page(request: Request, fleet: TheFleet, code: str) -> Response:
    """It changes nothing, and names nothing until it is used: chat services fetch a link to show a preview."""
    if access_tokens.is_unused_login_link(fleet, code):
        page = rendering.page(
            request, "link", stage="unused", minutes=access_tokens.USED_LOGIN_LINK_LIFE_S // 60
        )
        # Now, since the answer to the form is lost when its button is tapped twice.
        return _give_cookie(request, page, code, secrets.token_urlsafe())
    if (link := _held(request, fleet, code)) is None:
        return _over(request)
    now = fleet.store.read(link.profile)
    return rendering.page(
        request,
        "link",
        stage="used",
        account=now.profile.options.account or link.profile,
        address=_start_of(fleet, now.profile),
        link=LINK_PREFIX + code,
        ends_in_s=link.expires_at - now.now,
    )


@router.post("")
def use_link(request: Request, fleet: TheFleet, code: str) -> Response:
    response = RedirectResponse(LINK_PREFIX + code, 303)
    cookie = request.cookies.get(COOKIE) or secrets.token_urlsafe()
    is_its = access_tokens.use_login_link(fleet, code, cookie)
    return _give_cookie(request, response, code, cookie) if is_its else response


@router.get("/live.js")
def link_script(request: Request, fleet: TheFleet, code: str) -> Response:
    return rendering.script("live.js") if _held(request, fleet, code) else _over(request)


@router.websocket("/live")
async def link_browser(
    socket: WebSocket, fleet: TheFleet, visits: TheVisits, viewers: TheViewers, code: str
) -> None:
    held = partial(_held, socket, fleet, code)
    try:
        link = await run_in_threadpool(held)
    except ProfileLeaseError:
        link = None
    if link is None:
        return await socket.close()
    guest = visiting.Guest(
        f"a login link from {link.maker}", held, partial(access_tokens.end_login_link, fleet, code)
    )
    return await viewers.serve(socket, link, partial(visiting.host, fleet, visits, link.profile, guest))
