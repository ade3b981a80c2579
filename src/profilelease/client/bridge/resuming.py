"""The bridge's connection to the server. It outlasts a break, which no tool's own connection does."""

import asyncio
import contextlib
import os
from collections.abc import Mapping
from typing import Any, Self, cast

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
from websockets.protocol import State

from profilelease.client.http import CONNECT_S, RETRY_S, may_pass, proxy_for, tls
from profilelease.protocol import resumption


class _Socket(ClientConnection):
    heard = False  # any byte counts, as one message can take long to arrive

    def data_received(self, data: bytes) -> None:
        self.heard = True
        super().data_received(data)


class ResumingConnection:
    def __init__(self, url: str, patience_s: float, options: Mapping[str, Any]) -> None:
        self._url, self._patience_s = f"{url}?stream={os.urandom(16).hex()}", patience_s
        proxy = proxy_for(url)  # the way that the lease's marks take
        secure = tls() if url.startswith("wss:") else None
        self._options = {**options, "proxy": proxy and proxy.geturl(), "ssl": secure}
        self._sent, self._received = resumption.Sent(), 0
        self._turn = asyncio.Lock()  # so that nothing new overtakes what is sent again

    async def __aenter__(self) -> Self:
        self._socket = await self._connect(self._url, None)  # its answer may wait for the browser to start
        self._watching = asyncio.create_task(self._break_when_silent())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._watching.cancel()
        await self._socket.close()

    @property
    def close_reason(self) -> str | None:
        return self._socket.close_reason

    async def send(self, message: bytes) -> None:
        async with self._turn:
            self._sent.add(message)
            with contextlib.suppress(ConnectionClosed):  # `recv` meets the same
                await self._socket.send(message, text=True)

    async def recv(self) -> bytes:
        while True:
            try:
                message = await self._socket.recv(decode=False)
            except ConnectionClosed:
                if self._socket.close_code not in resumption.BREAKS or not await self._resume():
                    raise
            else:
                self._received += 1
                return message

    async def _resume(self) -> bool:
        async with self._turn:
            try:
                socket = await self._connect(f"{self._url}&received={self._received}", CONNECT_S)
            except (OSError, WebSocketException):
                return False
            self._socket = socket
            assert socket.response
            missing = self._sent.after(int(socket.response.headers.get(resumption.RECEIVED_HEADER, "-1")))
            with contextlib.suppress(ConnectionClosed):
                for message in missing or ():
                    await socket.send(message, text=True)
            return missing is not None

    async def _connect(self, url: str, try_s: float | None) -> _Socket:
        """Again and again, until the server itself answers or the lease cannot have lasted."""
        loop = asyncio.get_running_loop()
        deadline_s = loop.time() + self._patience_s
        while True:
            try:
                async with asyncio.timeout(try_s):
                    return cast(_Socket, await connect(url, create_connection=_Socket, **self._options))
            except (OSError, WebSocketException) as error:
                if _is_refusal(error) or loop.time() >= deadline_s:
                    raise
            await asyncio.sleep(RETRY_S)

    async def _break_when_silent(self) -> None:
        """When a laptop changes its network, nothing says that its connections are lost. The server's pings stop."""
        quiet_s, limit_s = 0, resumption.silence_s(self._patience_s)
        while True:
            await asyncio.sleep(1)  # counted, so that the time that this process was frozen is not
            socket = self._socket
            if socket.heard or socket.state is not State.OPEN or not socket.transport.is_reading():
                socket.heard, quiet_s = False, 0  # a slow tool makes us stop reading
            elif (quiet_s := quiet_s + 1) >= limit_s:
                socket.transport.abort()


def _is_refusal(error: Exception) -> bool:
    """The server names an error. A proxy that cannot reach the server does not."""
    return isinstance(error, InvalidStatus) and (
        not may_pass(error.response.status_code) or b"BrowserUnavailable" in error.response.body
    )
