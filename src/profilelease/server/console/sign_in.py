"""Signing in and out."""

import re
from functools import partial
from urllib.parse import urlencode

from fastapi import APIRouter
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from profilelease.core.access import Role
from profilelease.server import forms
from profilelease.server.context import TheFleet
from profilelease.server.forms import Text
from profilelease.server.rendering import page
from profilelease.server.request_checks import cookie_name, is_secure
from profilelease.services import access_tokens
from profilelease.services.context import Fleet

_REFUSALS = {
    "link": "That link has been used, or is too old. Sign in with a token.",
    "unknown": "That token is not known. It may have been revoked.",
    "worker": "That is a worker's token, which can only lease. Sign in with a viewer's, a reviewer's or an admin's.",
}

router = APIRouter(include_in_schema=False)


@router.get("/login")
def sign_in_page(
    request: Request, fleet: TheFleet, code: str = "", wanted: str = "/", refused: str = ""
) -> Response:
    if cookie := access_tokens.cookie_for_link(fleet, code):
        return _signed_in(request, fleet, cookie, "/")
    return page(request, "login", 401, wanted=wanted, problem=_REFUSALS.get("link" if code else refused))


@router.post("/login")
def sign_in(request: Request, fleet: TheFleet, token: Text = "", wanted: Text = "/") -> Response:
    if not re.fullmatch(r"/(?![/\\])[!-~]*", wanted):  # a path here, and never another site
        wanted = "/"
    if cookie := access_tokens.cookie_for_secret(fleet, token.strip()):
        return _signed_in(request, fleet, cookie, wanted)
    known = access_tokens.by_secret(fleet, token.strip())
    refused = "worker" if known and known.may(Role.WORKER) else "unknown"
    return RedirectResponse(f"/login?{urlencode({'refused': refused, 'wanted': wanted})}", 303)


def _signed_in(request: Request, fleet: Fleet, cookie: str, wanted: str) -> Response:
    response = RedirectResponse(wanted, 303)
    # Lax, so that an alert's link opens signed in. The request checks refuse whatever else another site sends.
    keep = partial(response.set_cookie, secure=is_secure(request), httponly=True, samesite="lax")
    keep(cookie_name(fleet), cookie, access_tokens.COOKIE_LIFE_S)
    if person := access_tokens.by_cookie(fleet, cookie):
        keep(forms.mark_cookie(fleet), forms.mark_of(fleet, person.name), forms.MARK_LIFE_S)
    return response


@router.post("/logout")
def sign_out(request: Request, fleet: TheFleet) -> Response:
    access_tokens.sign_out(fleet, request.cookies.get(cookie_name(fleet), ""))
    response = RedirectResponse("/", 303)
    response.delete_cookie(cookie_name(fleet))
    return response
