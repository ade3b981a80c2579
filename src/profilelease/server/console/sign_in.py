"""Signing in and out."""

import re
from urllib.parse import urlencode

from fastapi import APIRouter
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from profilelease.server.context import TheFleet
from profilelease.server.forms import Text
from profilelease.server.rendering import page
from profilelease.server.request_checks import cookie_name, is_secure
from profilelease.services import access_tokens
from profilelease.services.context import Fleet

router = APIRouter(include_in_schema=False)


@router.get("/login")
def sign_in_page(
    request: Request, fleet: TheFleet, code: str = "", wanted: str = "/", unknown: bool = False
) -> Response:
    if cookie := access_tokens.cookie_for_link(fleet, code):
        return _signed_in(request, fleet, cookie, "/")
    problem = None
    if code:
        problem = "That link has been used, or is too old. Sign in with a token."
    elif unknown:
        problem = "That token is not known. It may have been revoked."
    return page(request, "login", 401, wanted=wanted, problem=problem)


@router.post("/login")
def sign_in(request: Request, fleet: TheFleet, token: Text = "", wanted: Text = "/") -> Response:
    if not re.fullmatch(r"/(?![/\\])[!-~]*", wanted):  # a path here, and never another site
        wanted = "/"
    if cookie := access_tokens.cookie_for_secret(fleet, token.strip()):
        return _signed_in(request, fleet, cookie, wanted)
    return RedirectResponse(f"/login?{urlencode({'unknown': 'true', 'wanted': wanted})}", 303)


def _signed_in(request: Request, fleet: Fleet, cookie: str, wanted: str) -> Response:
    response = RedirectResponse(wanted, 303)
    # Lax, so that an alert's link opens signed in. The request checks refuse whatever else another site sends.
    response.set_cookie(
        cookie_name(fleet),
        cookie,
        access_tokens.COOKIE_LIFE_S,
        secure=is_secure(request),
        httponly=True,
        samesite="lax",
    )
    return response


@router.post("/logout")
def sign_out(request: Request, fleet: TheFleet) -> Response:
    access_tokens.sign_out(fleet, request.cookies.get(cookie_name(fleet), ""))
    response = RedirectResponse("/", 303)
    response.delete_cookie(cookie_name(fleet))
    return response
