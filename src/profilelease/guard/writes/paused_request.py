"""A request that the browser has paused: its `Fetch.requestPaused` event, its fates, and its tab."""

import asyncio
import base64
import contextlib
from typing import Any, NamedTuple
from urllib.parse import urljoin, urlsplit

from profilelease.core.writes import operations
from profilelease.core.writes.duplicates import Fingerprint, fingerprint_of
from profilelease.core.writes.operations import Body
from profilelease.core.writes.requests import READS, Request
from profilelease.guard.cdp_pipe import CdpError, Pipe, Refused, attached

MAX_TABS = 16
TIMEOUT_S = 10.0
ASK_S = 2.0  # a page whose navigation is held answers nothing


class Paused(NamedTuple):
    request: Request
    headers: dict[str, str]  # by their names in lower case
    body: Body
    frame: str = ""  # a tab's main frame has the id of its target
    redirected: str = ""  # the id of the request that was sent on as this one

    @property
    def from_extension(self) -> bool:
        return self.headers.get("origin", "").startswith("chrome-extension:")

    @property
    def site(self) -> tuple[str, int]:
        parts = urlsplit(self.request.url)
        return parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)

    @property
    def sender(self) -> tuple[str, str]:
        return self.headers.get("origin", ""), self.headers.get("referer", "")

    def fingerprint(self) -> Fingerprint:
        return fingerprint_of(self.request, self.headers, self.body)


class Answer(NamedTuple):
    """With neither a status nor `failed`, the browser has said nothing about the request."""

    status: int | None = None
    failed: bool = False
    redirect: str | None = None  # the URL that it sends the browser on to
    allows_origin: bool = False  # of a preflight


def is_answer(event: dict[str, Any]) -> bool:
    """A recorded write is paused a second time, when it is answered or has failed."""
    return "responseStatusCode" in event or "responseErrorReason" in event


def read_answer(event: dict[str, Any]) -> Answer:
    if (status := event.get("responseStatusCode")) is None:
        return Answer(failed=True)
    redirect = None
    if 300 <= status < 400 and (location := _header(event, "location")):
        with contextlib.suppress(ValueError):
            redirect = urljoin(str(event["request"]["url"]), location)
    allowed = 200 <= status < 300 and bool(_header(event, "access-control-allow-origin"))
    return Answer(status, redirect=redirect, allows_origin=allowed)


def read_paused(event: dict[str, Any]) -> Paused:
    sent, kind = event["request"], event["resourceType"]
    method, url = sent["method"], sent["url"]
    headers = {name.lower(): value for name, value in sent["headers"].items()}
    entries = sent.get("postDataEntries", ())
    body = Body(
        b"".join(base64.b64decode(entry.get("bytes", "")) for entry in entries),
        whole=all("bytes" in entry for entry in entries) and bool(entries or not sent.get("hasPostData")),
    )
    content = operations.read(url, headers, body)
    form = kind == "Document" and method not in READS
    request = Request(method, url, content, form=form, beacon=kind == "Ping")
    return Paused(request, headers, body, event.get("frameId", ""), event.get("redirectedRequestId", ""))


def announced_write(event: dict[str, Any]) -> Paused | None:
    """What a CORS preflight asks leave for. If it fails, the browser never shows that write."""
    headers = {name.lower(): value for name, value in event["request"]["headers"].items()}
    if (method := headers.get("access-control-request-method", "GET")) in READS:
        return None
    names = headers.get("access-control-request-headers", "").lower().replace(",", " ").split()
    request = event["request"] | {"method": method, "headers": dict.fromkeys(names, "") | headers}
    return read_paused(event | {"request": request})


def _header(answer: dict[str, Any], name: str) -> str | None:
    return next(
        (each["value"] for each in answer.get("responseHeaders", ()) if each["name"].lower() == name), None
    )


def release(pipe: Pipe, request_id: str, *, see_answer: bool = False) -> None:
    more = {"interceptResponse": True} if see_answer else {}
    pipe.notify("Fetch.continueRequest", {"requestId": request_id, **more})


async def release_if_wanted(pipe: Pipe, request_id: str) -> bool:
    """False if its page had given it up, so that it was never sent."""
    return await is_known(pipe, "Fetch.continueRequest", {"requestId": request_id, "interceptResponse": True})


async def is_abandoned(pipe: Pipe, request_id: str) -> bool:
    """For one that must stay paused. It has no answer to get, but the browser's error tells the two apart."""
    return not await is_known(pipe, "Fetch.getResponseBody", {"requestId": request_id})


async def is_known(pipe: Pipe, method: str, params: dict[str, Any]) -> bool:
    try:
        await pipe.call(method, params)
    except CdpError as error:
        return "Invalid InterceptionId" not in str(error)
    return True


def refuse(pipe: Pipe, request_id: str) -> None:
    # After any other reason the browser shows an error page, and reloading that submits the form again.
    pipe.notify("Fetch.failRequest", {"requestId": request_id, "errorReason": "Aborted"})


def refuse_for_good(pipe: Pipe, request_id: str, origin: str) -> None:
    """For a replay. An outbox keeps a request that fails, and gives up one that is answered."""
    readable = (
        {"Access-Control-Allow-Origin": origin, "Access-Control-Allow-Credentials": "true"} if origin else {}
    )
    headers = [{"name": name, "value": value} for name, value in readable.items()]
    pipe.notify(
        "Fetch.fulfillRequest",
        {"requestId": request_id, "responseCode": 409, "responseHeaders": headers, "body": ""},
    )


def refuse_with_error_page(pipe: Pipe, request_id: str) -> None:
    """For a step through the history. If its tab stayed where it is, Back could never get past this entry."""
    pipe.notify("Fetch.failRequest", {"requestId": request_id, "errorReason": "BlockedByClient"})


async def navigation_type(pipe: Pipe, frame: str) -> str | None:
    """Of the navigation that is under way. None if `frame` is not a tab's main frame."""
    with contextlib.suppress(Refused):
        async with attached(pipe, frame, TIMEOUT_S) as session:
            with pipe.events_of(session) as events:
                # The browser reports the navigation at once, but only the page, which waits, would reply.
                pipe.notify("Page.enable", session=session)
                await pipe.call("Target.getTargetInfo", session=session, timeout_s=TIMEOUT_S)
            for event in events:
                if event["method"] == "Page.frameStartedNavigating" and event["params"]["frameId"] == frame:
                    return str(event["params"]["navigationType"])
    return None


async def is_being_used(pipe: Pipe, tabs: list[str]) -> bool:
    """Has a person clicked or typed in one of these in the last few seconds? A window's input is no CDP call."""

    async def ask(tab: str) -> bool:
        with contextlib.suppress(CdpError):
            async with attached(pipe, tab, TIMEOUT_S) as session:
                call = {"expression": "navigator.userActivation.isActive"}
                reply = await pipe.call("Runtime.evaluate", call, session=session, timeout_s=ASK_S)
                return reply["result"].get("value") is True
        return False

    return any(await asyncio.gather(*map(ask, tabs[-MAX_TABS:])))
