"""The MCP server on stdio, and its end when the host closes stdin or sends a signal."""

import asyncio
import contextlib
import json
import os
import re
import sys
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from importlib.metadata import version
from typing import Any, cast

from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server
from mcp.shared.message import SessionMessage

from profilelease.agents import folders, results
from profilelease.agents.chat import Chat, Setup
from profilelease.host import signals

MAX_MESSAGE_BYTES = 4 << 20

# A host puts a request's id at its beginning or at its end.
_ID = rb'"id"\s*:\s*(\d{1,18}|"[\w-]{1,100}")'
_ID_FIRST, _ID_LAST = re.compile(rb"\{[^{]*?" + _ID), re.compile(_ID + rb"[^{}]*\}\s*$")


def serve(setup: Setup) -> None:
    with folders.for_chat() as folder:
        asyncio.run(_serve(Chat(setup, folder)))


def server_of(chat: Chat) -> Server[Any]:
    async def list_tools(context: object, params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=await chat.tools())

    async def call_tool(context: object, params: types.CallToolRequestParams) -> types.CallToolResult:
        return await chat.call(params.name, params.arguments or {})

    return Server(
        "profilelease",
        version=version("profilelease"),
        instructions=results.INSTRUCTIONS,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


async def _serve(chat: Chat) -> None:
    loop, server = asyncio.get_running_loop(), server_of(chat)

    async def talk() -> None:
        lines = _lines(lambda error: to_host.send(SessionMessage(error)))
        async with stdio_server(cast(Any, lines)) as (from_host, to_host):
            await server.run(from_host, to_host, server.create_initialization_options())

    await chat.start()
    talking = asyncio.create_task(talk())
    signals.when_stopped(lambda: loop.is_closed() or loop.call_soon_threadsafe(talking.cancel))
    try:
        with contextlib.suppress(asyncio.CancelledError):
            await talking
    except* BrokenPipeError:  # the host has gone
        pass
    finally:
        await chat.stop()


async def _lines(refuse: Callable[[types.JSONRPCError], Awaitable[None]]) -> AsyncIterator[str]:
    """The SDK's own reader has no bound, cannot be cancelled, and is silent about what is not JSON."""
    loop, read = asyncio.get_running_loop(), asyncio.Queue[bytes | types.JSONRPCError](1)

    def pass_on() -> None:
        with contextlib.suppress(RuntimeError), open(os.dup(sys.stdin.fileno()), "rb") as stdin:
            while True:
                line = _read(lambda: stdin.readline(MAX_MESSAGE_BYTES))
                has_room.acquire()
                loop.call_soon_threadsafe(read.put_nowait, line)
                if not line:
                    return

    has_room = threading.Semaphore()
    threading.Thread(target=pass_on, daemon=True).start()
    while line := await read.get():
        has_room.release()
        if isinstance(line, types.JSONRPCError):
            await refuse(line)
        elif line.strip():
            yield line.decode()


def _read(readline: Callable[[], bytes]) -> bytes | types.JSONRPCError:
    """The next message, or the answer to one that is unfit. Empty at the end."""
    head = tail = readline()
    if len(head) < MAX_MESSAGE_BYTES:
        try:
            json.loads(head.decode().strip() or "{}")
        except (ValueError, RecursionError):
            return _error(
                head, tail, types.PARSE_ERROR, "That is not JSON in UTF-8. Send one message on each line."
            )
        return head
    while not tail.endswith(b"\n") and (more := readline()):
        tail = tail[-200:] + more
    why = f"A message may have {MAX_MESSAGE_BYTES >> 20} MiB, so nothing was done. Send less at once."
    return _error(head, tail, types.INVALID_REQUEST, why)


def _error(head: bytes, tail: bytes, code: int, message: str) -> types.JSONRPCError:
    found = _ID_FIRST.match(head[:200]) or _ID_LAST.search(tail[-200:])
    given = found[1].decode() if found else None
    request_id = given and (int(given) if given.isdigit() else given.strip('"'))
    return types.JSONRPCError(jsonrpc="2.0", id=request_id, error=types.ErrorData(code=code, message=message))
