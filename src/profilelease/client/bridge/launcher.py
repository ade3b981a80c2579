"""A launcher's connection to the bridge, through the shim. It is used as a tool's WebSocket is."""

import asyncio

from websockets.exceptions import ConnectionClosed


class Launcher:
    """Each message ends in a NUL, as on a browser's pipes."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    async def recv(self, *, decode: bool = False) -> bytes:
        try:
            return (await self._reader.readuntil(b"\0"))[:-1]
        except (OSError, EOFError, asyncio.LimitOverrunError) as error:
            raise ConnectionClosed(None, None) from error

    async def send(self, message: bytes | str, *, text: bool = True) -> None:
        try:
            self._writer.write((message.encode() if isinstance(message, str) else message) + b"\0")
            await self._writer.drain()
        except OSError as error:
            raise ConnectionClosed(None, None) from error

    async def close(self, code: int, reason: str) -> None:
        self._writer.close()  # a pipe carries no reason
