"""The two URLs that a CDP client can connect to."""

import asyncio
import contextlib
from collections.abc import Coroutine
from functools import partial
from typing import Any, TypeVar

from fastapi import APIRouter
from starlette.responses import Response
from starlette.websockets import WebSocket, WebSocketDisconnect

from profilelease.cdp.connection import open_socket
from profilelease.cdp.frames import MAX_MESSAGE_BYTES
from profilelease.core.states import Cause
from profilelease.protocol import calls, wire
from profilelease.protocol.errors import BrowserUnavailable, InvalidInput
from profilelease.protocol.wire import Message
from profilelease.server.context import TheFleet
from profilelease.server.leases import answers, requests
from profilelease.server.leases.passage import GONE, Passage
from profilelease.server.leases.requests import (
    NamedLease,
    TheLease,
    TheLeases,
    Worker,
    named_lease,
    origin_of,
)
from profilelease.server.leases.routes import mark_of
from profilelease.server.request_checks import CONNECT_PATH

T = TypeVar("T")

router = APIRouter(include_in_schema=False)


@router.websocket(CONNECT_PATH)
async def connect_and_lease(tool: WebSocket, me: Worker, fleet: TheFleet, leases: TheLeases) -> None:
    async def serve() -> Message:
        query = requests.from_query(tool.scope["query_string"].decode(errors="replace"))
        query.pop("token", None)
        key = query.pop("key", None) or tool.headers.get("idempotency-key")
        asked = requests.checked(query)
        lease = await _unless_hung_up(tool, leases.begin(me, asked, key))
        lease.began_by_connection = True
        try:
            return await _serve(tool, named_lease(fleet, leases, lease.id))
        except BrowserUnavailable:
            if lease.connections.left_s is not None:  # nobody else is using it, and nobody could end it
                lease.end(Cause.TASK_FAILED, "BrowserUnavailable")
            raise

    await _refuse_on_failure(tool, serve())


@router.websocket("/api/v1/leases/{lease}/cdp")
async def connect_to_lease(
    tool: WebSocket, lease: TheLease, stream: str = "", received: int | None = None
) -> None:
    """The bridge names its `stream`, and after a break says how many of its messages it has `received`."""

    async def serve() -> Message:
        asked = tool.query_params.keys() & requests.FIELDS
        requests.check_nothing(asked, "a lease's cdp_url", "Give them in the request for the lease.")
        return await _serve(tool, lease, stream, received)

    await _refuse_on_failure(tool, serve())


@router.get(CONNECT_PATH + "{_rest:path}")
async def not_a_websocket() -> Response:
    raise InvalidInput(
        "This is a CDP WebSocket. Begin its URL with wss://, or with ws:// where there is no TLS."
    )


async def _refuse_on_failure(tool: WebSocket, work: answers.Work) -> None:
    """In the handshake's answer, which is what tools show. Puppeteer shows only its status, so that tells the kind."""
    with contextlib.suppress(OSError, *GONE):
        if "error" in (reply := await answers.settled(work)):
            await tool.send_denial_response(
                answers.response({"status": wire.code_of(reply["error"])} | reply)
            )


async def _unless_hung_up(tool: WebSocket, work: Coroutine[Any, Any, T]) -> T:
    working, hung_up = asyncio.create_task(work), asyncio.create_task(answers.until_hung_up(tool.receive))
    try:
        await asyncio.wait([working, hung_up], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise WebSocketDisconnect
        return working.result()
    finally:
        working.cancel()
        hung_up.cancel()


async def _serve(
    tool: WebSocket, named: NamedLease, stream: str = "", received: int | None = None
) -> Message:
    lease = named.live
    if lease is None or lease.ending:
        raise await named.lost()
    lease.connections.connect()
    try:
        if received is None:
            with lease.connections.awaiting_us():
                opening = open_socket(lease.local.cdp_url, max_size=MAX_MESSAGE_BYTES, max_queue=1)
                relay = await _unless_hung_up(tool, opening)
            passage = Passage(relay, lease, stream, partial(_answer_own_call, named, origin_of(tool)))
        else:
            passage = Passage.resumed(lease, stream)
        await passage.serve(tool, received or 0)
    finally:
        lease.connections.disconnect()
    return {}


async def _answer_own_call(named: NamedLease, origin: str, call: Message) -> Message:
    method, params = call["method"].removeprefix(calls.CDP_PREFIX), call.get("params") or {}
    own = calls.load(method, params, calls.By.WORKER | calls.By.CONNECTION)
    if isinstance(own, calls.Finish):
        return await named.done()
    if isinstance(own, calls.Fail):
        return await named.fail(Cause.TASK_FAILED, own.detail)
    # With its `url` and `cdp_url`, which this tool has had no other way to learn.
    now = await mark_of(named, method, params)
    assert named.live
    return now if "error" in now else now | named.live.grant(origin, now)
