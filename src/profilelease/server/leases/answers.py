"""A reply or an error, as a remote worker gets it."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from http import HTTPStatus
from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from profilelease.protocol import wire
from profilelease.protocol.errors import Busy, ProfileLeaseError
from profilelease.protocol.wire import Message
from profilelease.server.rendering import as_json

PULSE_S = 1.0

_STATUSES = {
    "InvalidInput": 400,
    "UnknownProfile": 404,
    "LeaseLost": 410,
    "StoreUnavailable": 503,
    "BrowserUnavailable": 503,
}

STOPPING_HEADER = "ProfileLease-Stopping"

Work = Coroutine[Any, Any, Message]


class Stopping(Busy):
    """A worker sees `Busy`. Its client and a balancer see that another server may do."""

    def __init__(self, server: str) -> None:
        super().__init__("The server is stopping. Try again shortly.")
        self.server = server or "unnamed"


def for_worker(reply: Message) -> Message:
    """Without what is for the server's operator alone, which goes to its log."""
    shown = {name: value for name, value in reply.items() if name != "for_token"}
    if reply.get("for_token") not in (None, reply.get("message")):
        logging.getLogger("profilelease").warning("A remote worker was not told this. %s", reply["message"])
        shown["message"] = reply["for_token"]
    if reply.get("refusal"):
        shown["refusal"] = for_worker(reply["refusal"])
    return shown


async def settled(work: Work) -> Message:
    try:
        return for_worker(await work)
    except Stopping as error:
        return for_worker(wire.failure(error)) | {"status": 503, "stopping": error.server}
    except ProfileLeaseError as error:
        return for_worker(wire.failure(error))
    except HTTPException as refusal:
        name = HTTPStatus(refusal.status_code).name.title().replace("_", "")
        return {"error": name, "message": refusal.detail, "status": refusal.status_code}


def response(reply: Message) -> Response:
    status = reply.get("status", _STATUSES.get(reply["error"], 409)) if "error" in reply else 200
    answer = as_json(reply, status)
    if "stopping" in reply:
        answer.headers.update({"Retry-After": "1", STOPPING_HEADER: reply["stopping"]})
    return answer


async def until_hung_up(receive: Receive) -> None:
    while not (await receive())["type"].endswith(".disconnect"):
        pass


class Answer(Response):
    """The outcome of work that may take long. It is cancelled if the caller hangs up.

    A caller that accepts `wire.WITH_PULSES` gets a blank line each second meanwhile, as from a guard, so that
    it can tell a wait from a dead server. The status is then 200, and only the body shows a failure.
    """

    def __init__(self, work: Callable[[], Work]) -> None:
        super().__init__()
        self._work = work

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        wants_pulses = (b"accept", wire.WITH_PULSES.encode()) in scope["headers"]
        working = asyncio.create_task(settled(self._work()))
        hung_up = asyncio.create_task(until_hung_up(receive))
        pulsed = False
        try:
            while not (
                await asyncio.wait([working, hung_up], timeout=PULSE_S, return_when=asyncio.FIRST_COMPLETED)
            )[0]:
                if wants_pulses:
                    await _pulse(send, first=not pulsed)
                    pulsed = True
            if working.done() and pulsed:
                await send({"type": "http.response.body", "body": wire.encode(working.result())})
            elif working.done():
                await response(working.result())(scope, receive, send)
        finally:
            working.cancel()
            hung_up.cancel()


async def _pulse(send: Send, *, first: bool) -> None:
    if first:
        headers = [(b"content-type", wire.WITH_PULSES.encode()), (b"x-accel-buffering", b"no")]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": wire.STILL_WORKING, "more_body": True})
