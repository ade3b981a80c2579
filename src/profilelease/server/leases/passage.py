"""CDP on its way between one of a worker's tools and the guard's relay, which decides what the tool may do."""

import asyncio
import contextlib
import json
from collections.abc import Callable

from starlette.websockets import WebSocket, WebSocketDisconnect
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed
from websockets.http11 import Request

from profilelease.cdp import frames
from profilelease.protocol import calls, resumption, wire
from profilelease.protocol.errors import InvalidInput
from profilelease.protocol.wire import Message
from profilelease.server.leases import answers
from profilelease.server.leases.remote_lease import RemoteLease

MAX_CDP_MESSAGE_BYTES = 100 << 20  # Playwright sends files of up to 50 MB in one message, as base64
MAX_PUNCTUATION = 4_000_000  # or its guard could take gigabytes from the other leases
_EXTENSION = "profilelease.socket"
GONE = (ConnectionClosed, WebSocketDisconnect, RuntimeError)  # the last is for a send after the close
_OWN_CALLS = [calls.CDP_PREFIX + kind.method for kind in (calls.Finish, calls.Fail, calls.GetLease)]
_MAX_OWN_CALL_BYTES = 64 << 10  # a failure's detail may be a whole stack

_resumable: dict[tuple[str, str], "Passage"] = {}  # by lease and stream; a relay admits only so many


class Socket(WebSocketsSansIOProtocol):
    """Each WebSocket of the server. One that carries CDP needs other limits than the console's, once it is admitted.

    ASGI has no word for a pong, or for a limit of one connection.
    """

    _on_data: Callable[[], None] | None = None

    @staticmethod
    def of(websocket: WebSocket) -> "Socket":
        found: Socket = websocket.scope["extensions"][_EXTENSION]["socket"]
        return found

    def carry_cdp(self, ping_every_s: float, on_data: Callable[[], None]) -> None:
        """Before it is accepted. A missing pong does not close it: its lease decides how long to wait."""
        self.conn.max_message_size = MAX_CDP_MESSAGE_BYTES
        self.ping_interval, self.ping_timeout, self._on_data = ping_every_s, None, on_data

    def handle_connect(self, event: Request) -> None:
        super().handle_connect(event)
        if hasattr(self, "scope"):  # else the handshake was refused
            self.scope["extensions"][_EXTENSION] = {"socket": self}

    def data_received(self, data: bytes) -> None:
        if self._on_data:
            self._on_data()
        super().data_received(data)


class Passage:
    """One with a `stream` outlasts its tool's connection for the lease's `grace`, so that it can be resumed."""

    def __init__(
        self,
        relay: ClientConnection,
        lease: RemoteLease,
        stream: str,
        answer: Callable[[Message], answers.Work],
    ) -> None:
        self._relay, self._lease, self._answer_own_call = relay, lease, answer
        self._key = (lease.id, stream) if stream else None
        self._sent, self._received = resumption.Sent(), 0
        self._tool: WebSocket | None = None
        self._serving = asyncio.Lock()
        self._answering = asyncio.Lock()  # `finish` closes the browser, and its reply must still arrive
        self._closing: asyncio.Task[None] | None = None
        if self._key:
            _resumable[self._key] = self

    @staticmethod
    def resumed(lease: RemoteLease, stream: str) -> "Passage":
        if passage := _resumable.get((lease.id, stream)):
            return passage
        raise InvalidInput("That connection has ended. Make a new one.")

    async def serve(self, tool: WebSocket, received: int) -> None:
        """Until this connection ends. The tool has `received` that many messages on earlier ones."""
        if self._tool:  # it broke, and only the other end has noticed
            Socket.of(self._tool).transport.abort()
        async with self._serving:
            if self._closing:
                self._closing.cancel()
            self._tool, broke = tool, True
            try:
                if (missing := self._sent.after(received)) is None:
                    broke = False
                    raise InvalidInput("Too much was lost with that connection. Make a new one.")
                await self._accept(tool)
                broke = await self._pass(tool, missing)
            finally:
                self._tool = None
                self._closing = asyncio.create_task(self._close(keep=bool(broke and self._key)))

    async def _accept(self, tool: WebSocket) -> None:
        Socket.of(tool).carry_cdp(self._lease.sign_every_s, self._lease.connections.hear)
        await tool.accept(headers=[(resumption.RECEIVED_HEADER.encode(), str(self._received).encode())])

    async def _pass(self, tool: WebSocket, missing: list[bytes]) -> bool:
        """Returns whether the network broke the connection."""
        to_browser, to_tool = map(asyncio.create_task, (self._to_browser(tool), self._to_tool(tool, missing)))
        try:
            await asyncio.wait([to_browser, to_tool, self._lease.result], return_when=asyncio.FIRST_COMPLETED)
            if any(each.done() and each.result() for each in (to_browser, to_tool)):
                return True
            async with self._answering, asyncio.timeout(1):
                await tool.close(reason="The browser has closed, or its lease is over.")
        except TimeoutError:
            Socket.of(tool).transport.abort()  # a polite close would wait for it to read
        except GONE:
            pass
        finally:
            to_browser.cancel()
            to_tool.cancel()
        return False

    async def _close(self, *, keep: bool) -> None:
        if keep:
            await asyncio.wait([self._lease.result], timeout=self._lease.terms.grace_s)
        if self._key and _resumable.get(self._key) is self:
            del _resumable[self._key]
        await self._relay.close()

    async def _to_browser(self, tool: WebSocket) -> bool:
        with contextlib.suppress(TimeoutError, *GONE):
            while (message := await tool.receive())["type"] == "websocket.receive":
                data = message.get("bytes") or (message.get("text") or "").encode()
                self._received += 1
                if call := self._own_call(data):
                    await self._answer(tool, call)
                elif len(data) > MAX_PUNCTUATION and wire.punctuation(data) > MAX_PUNCTUATION:
                    why = (
                        f"it has over {MAX_PUNCTUATION:,} brackets, commas and colons. Send the data in parts"
                    )
                    await self._send(tool, frames.refusal_unread(data, why))
                else:
                    await self._relay.send(data, text=True)
            return message["code"] in resumption.BREAKS
        return False

    async def _to_tool(self, tool: WebSocket, missing: list[bytes]) -> bool:
        try:
            for message in missing:
                await self._deliver(tool, message)
            while True:
                await self._send(tool, await self._relay.recv(decode=False))
        except (ConnectionClosed, TimeoutError):
            return False
        except GONE:
            return True

    async def _send(self, tool: WebSocket, message: bytes) -> None:
        if self._key:
            self._sent.add(message)
        await self._deliver(tool, message)

    async def _deliver(self, tool: WebSocket, message: bytes) -> None:
        """One that stops reading gets as long as a frozen one. What is meant for it waits in its own guard."""
        async with asyncio.timeout(self._lease.terms.ttl_s + self._lease.terms.grace_s):
            await tool.send_text(message.decode(errors="replace"))

    def _own_call(self, data: bytes) -> Message | None:
        """A lease from `/connect` has no other owner than its tool. Any other is ended by whoever acquired it."""
        if self._lease.began_by_connection and len(data) < _MAX_OWN_CALL_BYTES and b"ProfileLease." in data:
            with contextlib.suppress(ValueError, RecursionError):
                call = json.loads(data)
                if isinstance(call, dict) and call.get("method") in _OWN_CALLS:
                    return call
        return None

    async def _answer(self, tool: WebSocket, call: Message) -> None:
        async with self._answering:
            reply = await answers.settled(self._answer_own_call(call))
            address = call.get("id"), call.get("sessionId")
            if "error" in reply:
                why = f"{reply['error']}: {reply['message']}"
                await self._send(tool, frames.refusal(*address, why, wire.code_of(reply["error"])))
            else:
                await self._send(tool, frames.reply(*address, reply))
