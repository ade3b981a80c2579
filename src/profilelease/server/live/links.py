"""All that a login link opens. No access token is asked for here, so each route checks the link itself."""

import re
import secrets
from datetime import datetime
from functools import partial
from typing import Literal

from fastapi import APIRouter
from msgspec import Struct
from starlette.concurrency import run_in_threadpool
from starlette.requests import HTTPConnection, Request
from starlette.responses import RedirectResponse, Response
from starlette.websockets import WebSocket

from profilelease.core.access import LoginLink, Token
from profilelease.core.leasing import asking
from profilelease.core.records import Profile
from profilelease.protocol.errors import ProfileLeaseError
from profilelease.protocol.options import TakeTab
from profilelease.server import question_page, rendering
from profilelease.server.context import TheFleet, TheVisits
from profilelease.server.forms import Text, redirect
from profilelease.server.live import handoff, visiting
from profilelease.server.live.viewer import TheViewers
from profilelease.server.question_page import ApprovalChoice, Choice
from profilelease.server.request_checks import LINK_PREFIX, is_secure
from profilelease.services import access_tokens, questions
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


def create_for_question(
    connection: HTTPConnection, fleet: Fleet, question_id: str, maker: Token
) -> NewLoginLink:
    question = questions.find(fleet, question_id)
    asking.check_waiting(fleet.store.read(question.profile), question)
    code, expires_at = access_tokens.create_login_link(fleet, question.profile, maker, question.id)
    return NewLoginLink(
        connection.app.state.url + LINK_PREFIX + code, moment(min(expires_at, question.expires_at))
    )


def _held(connection: HTTPConnection, fleet: Fleet, code: str) -> LoginLink | None:
    return access_tokens.held_login_link(fleet, code, connection.cookies.get(COOKIE, ""))


def _over(request: Request) -> Response:
    return rendering.page(request, "link", 410, stage="over")


def _cookie_of(request: Request) -> str:
    """A browser keeps the one that it has, which a form that is on its way may be tying to the link."""
    return request.cookies.get(COOKIE) or secrets.token_urlsafe()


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
    if unused := access_tokens.unused_login_link(fleet, code):
        page = rendering.page(
            request,
            "link",
            stage="unused",
            asks=bool(unused.question),
            minutes=access_tokens.USED_LOGIN_LINK_LIFE_S // 60,
        )
        # Now, since the answer to the form is lost when its button is tapped twice.
        return _give_cookie(request, page, code, _cookie_of(request))
    if (link := _held(request, fleet, code)) is None:
        return _over(request)
    if link.question:
        question = questions.find(fleet, link.question)
        return question_page.show(
            request, fleet, question, LINK_PREFIX + code, wants_tab=True, until=link.expires_at
        )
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
    cookie = _cookie_of(request)
    is_its = access_tokens.use_login_link(fleet, code, cookie)
    return _give_cookie(request, response, code, cookie) if is_its else response


@router.post("/answer")
def answer_question(
    request: Request, fleet: TheFleet, code: str, choice: Choice, reply: Text = "", note: Text = ""
) -> Response:
    if not (
        (link := _held(request, fleet, code)) and link.question and questions.find(fleet, link.question).waits
    ):
        return redirect(request)
    return question_page.record(request, fleet, link.question, _asked_person(link), choice, reply, note)


@router.post("/approvals/{approval}")
def answer_held_write(
    request: Request, fleet: TheFleet, code: str, approval: str, choice: ApprovalChoice
) -> Response:
    """Only for what was sent from the tab while a person had it."""
    if not ((link := _held(request, fleet, code)) and link.question):
        return redirect(request)
    held = questions.held_writes(fleet, questions.find(fleet, link.question))
    if not any(view.id == approval and view.sent_by for view, _ in held):
        raise ProfileLeaseError("That no longer waits for your answer.")
    return question_page.record_approval(request, fleet, approval, _asked_person(link), choice)


def _asked_person(link: LoginLink) -> str:
    return f"a link from {link.maker}"


@router.get("/{script}.js")
def link_script(request: Request, fleet: TheFleet, code: str, script: Literal["console", "live"]) -> Response:
    return rendering.script(f"{script}.js") if _held(request, fleet, code) else _over(request)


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
    end_link = partial(access_tokens.end_login_link, fleet, code)
    if link.question:
        guest = visiting.Guest(_asked_person(link), held, end_link)
        wanted = TakeTab(link.question, guest.name, outsider=True, public_only=not visits.allow_private)
        return await viewers.serve(socket, link, partial(handoff.host, fleet, wanted, guest))
    guest = visiting.Guest(f"a login link from {link.maker}", held, end_link)
    return await viewers.serve(socket, link, partial(visiting.host, fleet, visits, link.profile, guest))
