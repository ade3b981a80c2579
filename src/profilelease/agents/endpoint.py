"""One CDP address for the browser tools, in front of leases that come and go."""

import asyncio
import contextlib
import hmac
import os
from urllib.parse import urlsplit

from profilelease.host import machine
from profilelease.host.peers import is_own_user

GREETING_S = 10.0
_CHUNK_BYTES = 1 << 18
_REFUSAL = (
    b"HTTP/1.1 403 Forbidden\r\nConnection: close\r\n\r\nUse PROFILELEASE_CDP_URL, and only during a call.\n"
)


class Endpoint:
    """It changes a request's path, and passes all other bytes on unread. The lease's own checks still apply."""

    def __init__(self) -> None:
        self.was_used = False
        self._cdp_url: str | None = None
        self._request_line = b""
        self._clients: set[asyncio.StreamWriter] = set()

    async def start(self) -> None:
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0, limit=_CHUNK_BYTES)

    def new_url(self) -> str:
        """Whoever has the last one is cut off for good."""
        self.cut_off()
        path = f"/devtools/browser/{os.urandom(20).hex()}"
        self._request_line = _request_line(path)
        return f"ws://127.0.0.1:{self._server.sockets[0].getsockname()[1]}{path}"

    def lead_to(self, cdp_url: str | None) -> None:
        self._cdp_url = cdp_url
        self._disconnect()

    def cut_off(self) -> None:
        self._request_line = b""
        self._disconnect()

    def _disconnect(self) -> None:
        for client in self._clients:
            client.transport.abort()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._clients.add(writer)
        # Cancelled when the loop ends, which the stream's server would log as a failure.
        with contextlib.closing(writer), contextlib.suppress(OSError, ValueError, asyncio.CancelledError):
            line = await asyncio.wait_for(reader.readline(), GREETING_S)
            if self._cdp_url and self._admits(line, writer):
                self.was_used = True
                await _join(reader, writer, self._cdp_url)
            else:
                writer.write(_REFUSAL)
        self._clients.discard(writer)

    def _admits(self, line: bytes, client: asyncio.StreamWriter) -> bool:
        """The guard sees us as its peer, and the secret may be in a command line that other users can read."""
        has_secret = bool(self._request_line) and hmac.compare_digest(line, self._request_line)
        return has_secret and (machine.is_windows() or is_own_user(client.get_extra_info("socket")))


def _request_line(path: str) -> bytes:
    return f"GET {path} HTTP/1.1\r\n".encode()


async def _join(from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter, cdp_url: str) -> None:
    url = urlsplit(cdp_url)
    from_lease, to_lease = await asyncio.open_connection(url.hostname, url.port, limit=_CHUNK_BYTES)
    to_lease.write(_request_line(url.path))
    await asyncio.gather(_copy(from_client, to_lease), _copy(from_lease, to_client))


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.closing(writer), contextlib.suppress(OSError):
        while chunk := await reader.read(_CHUNK_BYTES):
            writer.write(chunk)
            await writer.drain()
