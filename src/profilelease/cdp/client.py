"""The one CDP client: it numbers calls, and matches their replies. Whoever has the transport hands it those."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable
from typing import Any

from profilelease.cdp import frames
from profilelease.protocol.errors import BrowserUnavailable

CALL_TIMEOUT_S = 30.0


class CdpError(BrowserUnavailable):
    """The browser refused a call, did not answer it in time, or is gone."""


class Refused(CdpError):
    """The browser answered with an error."""


class Client:
    """Without a session, a call goes to the browser itself."""

    def __init__(self, send: Callable[[bytes], Awaitable[None]]) -> None:
        self._send = send
        self._numbers = itertools.count(1)
        self._waiting: dict[int, asyncio.Future[bytes]] = {}

    async def call(
        self,
        method: str,
        params: object = None,
        *,
        session: str | None = None,
        timeout_s: float = CALL_TIMEOUT_S,
    ) -> Any:
        """Returns the result."""
        reply = frames.decode(await self.reply_to(method, params, session, timeout_s))
        raise_if_refused(method, reply.get("error"))
        return reply.get("result", {})

    async def reply_to(
        self, method: str, params: object, session: str | None, timeout_s: float | None
    ) -> bytes:
        """The whole reply, unparsed."""
        number = next(self._numbers)
        reply: asyncio.Future[bytes] = asyncio.get_running_loop().create_future()
        self._waiting[number] = reply
        try:
            # Not wait_for: in Python 3.11 it loses a cancellation that comes with the reply.
            async with asyncio.timeout(timeout_s):
                await self._send(self._encode(number, method, params, session))
                return await reply
        except TimeoutError:
            raise CdpError(f"The browser did not answer {method} in {timeout_s:g} s.") from None
        finally:
            del self._waiting[number]

    async def post(self, method: str, params: object = None, session: str | None = None) -> int:
        """With no wait for the reply. Returns the number that it will have."""
        await self._send(self._encode(number := next(self._numbers), method, params, session))
        return number

    def take(self, message: bytes) -> bool:
        """Returns whether it was the reply that a call waits for."""
        reply = frames.REPLY.match(message)
        waiting = self._waiting.get(int(reply[1])) if reply else None
        if waiting is None or waiting.done():
            return False
        waiting.set_result(message)
        return True

    def lose(self) -> None:
        """No more replies will come."""
        for waiting in self._waiting.values():
            if not waiting.done():
                waiting.set_exception(CdpError("The browser has gone."))

    def _encode(self, number: int, method: str, params: object, session: str | None) -> bytes:
        return frames.call(number, method, params, session)


def raise_if_refused(method: str, error: frames.Fields | None) -> None:
    if error:
        raise Refused(f"The browser refused {method}: {error.get('message')}")
