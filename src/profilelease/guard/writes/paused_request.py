"""A request that the browser has paused, read from its `Fetch.requestPaused` event, and its fates."""

import base64
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from profilelease.core.writes import operations
from profilelease.core.writes.duplicates import Fingerprint, fingerprint_of
from profilelease.core.writes.operations import Body
from profilelease.core.writes.requests import READS, Request
from profilelease.guard.cdp_pipe import CdpError, Pipe


class Paused(NamedTuple):
    request: Request
    headers: dict[str, str]  # by their names in lower case
    body: Body
    frame: str = ""  # a tab's main frame has the id of its target

    @property
    def from_extension(self) -> bool:
        return self.headers.get("origin", "").startswith("chrome-extension:")

    @property
    def site(self) -> tuple[str, int]:
        parts = urlsplit(self.request.url)
        return parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)

    def fingerprint(self) -> Fingerprint | None:
        return fingerprint_of(self.request, self.headers, self.body)


def is_answer(event: dict[str, Any]) -> bool:
    """A recorded write is paused a second time, when it is answered or has failed."""
    return "responseStatusCode" in event or "responseErrorReason" in event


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
    return Paused(request, headers, body, event.get("frameId", ""))


def release(pipe: Pipe, request_id: str, *, see_answer: bool = False) -> None:
    more = {"interceptResponse": True} if see_answer else {}
    pipe.notify("Fetch.continueRequest", {"requestId": request_id, **more})


async def release_if_wanted(pipe: Pipe, request_id: str) -> bool:
    """False if its page had given it up, so that it was never sent."""
    return await _is_known(
        pipe, "Fetch.continueRequest", {"requestId": request_id, "interceptResponse": True}
    )


async def is_abandoned(pipe: Pipe, request_id: str) -> bool:
    """For one that must stay paused. It has no answer to get, but the browser's error tells the two apart."""
    return not await _is_known(pipe, "Fetch.getResponseBody", {"requestId": request_id})


async def _is_known(pipe: Pipe, method: str, params: dict[str, Any]) -> bool:
    try:
        await pipe.call(method, params)
    except CdpError as error:
        return "Invalid InterceptionId" not in str(error)
    return True


def refuse(pipe: Pipe, request_id: str) -> None:
    # After any other reason the browser shows an error page, and reloading that submits the form again.
    pipe.notify("Fetch.failRequest", {"requestId": request_id, "errorReason": "Aborted"})


def refuse_with_error_page(pipe: Pipe, request_id: str) -> None:
    """For a step through the history. If its tab stayed where it is, Back could never get past this entry."""
    pipe.notify("Fetch.failRequest", {"requestId": request_id, "errorReason": "BlockedByClient"})
