"""Reaching a lease's browser from outside its guard."""

import contextlib
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidHandshake, InvalidStatus

from profilelease.cdp import frames
from profilelease.cdp.client import Client
from profilelease.protocol.errors import BrowserUnavailable

LAUNCH_TIMEOUT_S = 70  # the handshake waits for the browser to start
MAX_READ_BYTES = 32 << 20  # of a message that is parsed, and not just passed on

_CLOSED = (ConnectionClosed, OSError)


async def open_socket(
    cdp_url: str, *, max_size: int = MAX_READ_BYTES, max_queue: int = 16
) -> ClientConnection:
    try:
        return await connect(
            cdp_url,
            proxy=None,
            compression=None,
            ping_interval=None,
            open_timeout=LAUNCH_TIMEOUT_S,
            close_timeout=1,
            max_size=max_size,
            max_queue=max_queue,
        )
    except InvalidStatus as error:
        raise BrowserUnavailable(error.response.body.decode(errors="replace").strip()) from None
    except (OSError, InvalidHandshake):
        raise BrowserUnavailable("The browser's guard did not answer. Try again.") from None


class Connection(Client):
    """A client on a stream of messages. Calls are answered only while `messages` is read."""

    def __init__(
        self, received: AsyncIterable[str | bytes], send: Callable[[bytes], Awaitable[None]]
    ) -> None:
        async def send_unless_closed(message: bytes) -> None:
            with contextlib.suppress(*_CLOSED):  # `messages` ends then
                await send(message)

        super().__init__(send_unless_closed)
        self._received = received

    async def messages(self) -> AsyncIterator[frames.Fields]:
        """All that no call waits for, until the connection ends."""
        with contextlib.suppress(*_CLOSED):
            async for raw in self._received:
                try:
                    message = frames.decode(raw := raw.encode() if isinstance(raw, str) else raw)
                except ValueError:
                    break  # it was cut short by the connection's end
                if not self.take(raw):
                    yield message
        self.lose()
