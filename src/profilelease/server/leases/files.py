"""The route on which the bridge carries files as plain bytes.

The guard names each file and keeps its bounds. The server reads and writes it, so that the gate is not held up.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import APIRouter, Query
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Message as AsgiMessage
from starlette.types import Send

from profilelease.client import threads
from profilelease.host import transfer_files
from profilelease.protocol import calls, transfers, wire
from profilelease.protocol.errors import ProfileLeaseError, StoreUnavailable
from profilelease.protocol.wire import Message
from profilelease.server.leases import answers
from profilelease.server.leases.requests import NamedLease, TheLease
from profilelease.server.request_checks import body_in_pieces

Offset = Annotated[int, Query(ge=0)]

MAX_STALL_S = 60  # of a reader, which then has to ask for the rest
_BLOCK_BYTES = transfers.CHUNK_BYTES // 2  # one is on its way while the next waits

router = APIRouter(prefix="/api/v1/leases", include_in_schema=False)


class _Download(StreamingResponse):
    async def stream_response(self, send: Send) -> None:
        async def send_in_time(message: AsgiMessage) -> None:
            async with asyncio.timeout(MAX_STALL_S):
                await send(message)

        with contextlib.suppress(TimeoutError):
            await super().stream_response(send_in_time)


@router.put("/{lease}/file")
async def add_to_upload(request: Request, lease: TheLease, name: str, offset: Offset) -> Response:
    """What the file has already is skipped, so this may be sent again. The answer has the file's `size`."""

    async def add() -> Message:
        at, size_bytes = offset, 0
        pieces = body_in_pieces(request.receive, transfers.MAX_PART_BYTES, transfers.CHUNK_BYTES)
        try:
            async for piece in pieces:
                size_bytes = await _add(lease, calls.MakeRoom(name, at, len(piece)), piece)
                at += len(piece)
        except ProfileLeaseError:
            async for _ in pieces:  # a sender that is cut off would not learn why
                pass
            raise
        return {"size": size_bytes}

    return answers.response(await answers.settled(add()))


@router.get("/{lease}/file")
async def read_download(lease: TheLease, name: str, offset: Offset) -> Response:
    """All from `offset` on. It ends early if the file or the lease does, which its size in a header shows."""

    async def find() -> Message:
        return (await _ask(lease, calls.FindDownload(name, offset)))._asdict()

    async def pieces(path: str, size_bytes: int) -> AsyncIterator[bytes]:
        with contextlib.suppress(StoreUnavailable):
            for at in range(offset, size_bytes, _BLOCK_BYTES):
                if not lease.live or lease.live.ending:
                    return
                lease.live.connections.hear()
                yield await run_in_threadpool(transfer_files.read, path, at, _BLOCK_BYTES)

    if "error" in (found := await answers.settled(find())):
        return answers.response(found)
    headers = {transfers.SIZE_HEADER: str(found["size_bytes"]), "X-Accel-Buffering": "no"}
    return _Download(pieces(**found), headers=headers, media_type=transfers.MEDIA_TYPE)


async def _add(lease: NamedLease, call: calls.MakeRoom, piece: bytearray) -> int:
    """In turn, since a request that its sender has given up may still be writing."""
    if not lease.live:
        raise await lease.lost()
    async with lease.live.uploading:
        place = await _ask(lease, call)
        try:
            await threads.call(
                lambda: transfer_files.append(place.path, memoryview(piece)[place.size_bytes - call.offset :])
            )
        except StoreUnavailable:
            await lease.live.ask_in_turn(calls.RemoveFile(call.file))
            raise
    return max(place.size_bytes, call.offset + len(piece))


async def _ask(lease: NamedLease, call: calls.Call[calls.Place]) -> calls.Place:
    if lease.live and not (reply := await lease.live.ask_in_turn(call)).get("over"):
        lease.live.connections.hear()
        return call.load_reply(wire.raise_if_failed(reply))
    raise await lease.lost()
