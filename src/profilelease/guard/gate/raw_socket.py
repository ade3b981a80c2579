"""A non-blocking socket that buffers nothing.

An asyncio transport keeps what the peer has not taken and sends it later, unasked. The gate must
decide about every byte at the moment it leaves the process, so it works on bare sockets.
"""

import asyncio
import contextlib
import os
import socket
import struct
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from profilelease.host import sockets

if TYPE_CHECKING:
    import ssl

# Returns once bytes may go, and is not suspended again between its last check and its return.
Clearance = Callable[[], Awaitable[None]]

_MAX_UNSENT_BYTES = 16 * 1024


async def unchecked() -> None:
    """The clearance for bytes that go to no site."""


class RawSocket:
    """One task may read while another writes."""

    def __init__(self, sock: socket.socket) -> None:
        sock.setblocking(False)
        self.round_trip_s = 0.0  # to the site, once it is reached
        self._sock = sock
        self._loop = asyncio.get_running_loop()
        self._not_ready: tuple[type[OSError], ...] = (BlockingIOError,)
        with contextlib.suppress(OSError):  # macOS refuses options once the peer has reset
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    async def connect(self, address: Any) -> None:
        # The kernel goes on sending for a frozen or killed process: leave it little, and none after a kill.
        self._reset_on_close(True)
        sockets.limit_unsent(self._sock, _MAX_UNSENT_BYTES)
        self._sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        began_s = self._loop.time()
        with contextlib.suppress(BlockingIOError):
            self._sock.connect(address)
        await self._writable()
        self.round_trip_s = self._loop.time() - began_s
        if code := self._sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            raise OSError(code, os.strerror(code))

    async def start_tls(self, context: "ssl.SSLContext", host: str) -> None:
        import ssl

        self._sock = tls = context.wrap_socket(
            self._sock, server_hostname=host, do_handshake_on_connect=False
        )
        self._not_ready = (ssl.SSLWantReadError, ssl.SSLWantWriteError)
        while True:
            try:
                return tls.do_handshake()
            except ssl.SSLWantReadError:
                await self.readable()
            except ssl.SSLWantWriteError:
                await self._writable()

    def read_some(self, buffer: memoryview) -> memoryview | None:
        """The part of `buffer` that was filled: empty at the end of the stream, None if nothing has come."""
        try:
            return buffer[: self._sock.recv_into(buffer)]
        except self._not_ready:
            return None

    def has_news(self) -> bool:
        """Have bytes, an ending or a reset come? Unlike a peek, this leaves a reset for the reader to see."""
        return (fd := self._sock.fileno()) >= 0 and sockets.is_ready(fd, read=True)

    async def read_into(self, buffer: memoryview) -> memoryview:
        while (data := self.read_some(buffer)) is None:
            await self.readable()
        return data

    async def read(self, max_bytes: int) -> bytes:
        while True:
            try:
                return self._sock.recv(max_bytes)
            except self._not_ready:
                await self.readable()

    async def read_exactly(self, size_bytes: int) -> bytes:
        data = b""
        while len(data) < size_bytes:
            if not (more := await self.read(size_bytes - len(data))):
                raise EOFError("it closed the connection")
            data += more
        return data

    def write_some(self, data: bytes | memoryview) -> int:
        try:
            return self._sock.send(data)
        except self._not_ready:
            return 0

    async def write(self, data: bytes, clearance: Clearance = unchecked) -> None:
        rest = memoryview(data)
        while rest:
            await clearance()
            if sent := self.write_some(rest):
                rest = rest[sent:]
            else:
                await self._writable()

    def write_eof(self) -> None:
        with contextlib.suppress(OSError):  # the reader learns of a broken connection by itself
            socket.socket.shutdown(self._sock, socket.SHUT_WR)  # SSLSocket's own would stop decrypting

    def hang_up(self) -> None:
        """End both directions, so that a waiting reader finds the end of the stream."""
        with contextlib.suppress(OSError):
            socket.socket.shutdown(self._sock, socket.SHUT_RDWR)

    def close(self, *, reset: bool) -> None:
        """With `reset`, unsent bytes are discarded. A task that waits on this socket must be cancelled too."""
        if (fd := self._sock.fileno()) >= 0:
            self._loop.remove_reader(fd)
            self._loop.remove_writer(fd)
            self._reset_on_close(reset)
            self._sock.close()

    def _reset_on_close(self, reset: bool) -> None:
        with contextlib.suppress(OSError):
            self._sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", reset, 0))

    async def readable(self) -> None:
        await self._ready(self._loop.add_reader, self._loop.remove_reader)

    async def _writable(self) -> None:
        await self._ready(self._loop.add_writer, self._loop.remove_writer)

    async def _ready(self, watch: Callable[..., object], unwatch: Callable[[int], object]) -> None:
        ready = asyncio.Event()
        watch(self._sock.fileno(), ready.set)
        try:
            await ready.wait()
        finally:
            if (fd := self._sock.fileno()) >= 0:  # once closed, its number may be another socket's
                unwatch(fd)
