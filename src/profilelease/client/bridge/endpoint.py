"""What the bridge serves: CDP, which it passes to the server, and the two pages that chromedriver asks for."""

import asyncio
import contextlib
import hmac
import json
import logging
import socket
from functools import partial
from http import HTTPStatus
from typing import Any

from websockets.asyncio.server import ServerConnection, serve
from websockets.exceptions import WebSocketException
from websockets.http11 import Request, Response

from profilelease.cdp import json_pages
from profilelease.cdp.client import CdpError, Client
from profilelease.client.bridge.carrier import Carrier
from profilelease.client.bridge.connection import BridgedConnection, Launcher
from profilelease.client.bridge.files import Files, MarkCall
from profilelease.client.bridge.resuming import ResumingConnection

OPEN_TIMEOUT_S = 90  # the server's answer waits for the browser to start
_GREETING_S = 10

_quiet = logging.getLogger(__name__)
_quiet.disabled = True  # the library would log URLs, and they hold secrets
_OPTIONS: dict[str, Any] = {
    "compression": None,
    "max_size": 256 << 20,
    "max_queue": 4,
    "ping_interval": None,  # the lease's own heartbeat decides when the server is lost
    "open_timeout": OPEN_TIMEOUT_S,
    "close_timeout": 1,
    "logger": _quiet,
}


class Endpoint:
    def __init__(self, lease_url: str, patience_s: float, cdp_url: str, secret: str, mark: MarkCall) -> None:
        remote_cdp_url = f"ws{lease_url.removeprefix('http')}/cdp"
        self._connect = partial(ResumingConnection, remote_cdp_url, patience_s, _OPTIONS)
        self._cdp_url, self._secret = cdp_url, secret
        self._files = Files(mark, Carrier(lease_url, patience_s))
        self._connections: list[BridgedConnection] = []

    def serve(self, listener: socket.socket, for_shim: socket.socket, *, until: socket.socket) -> None:
        """Returns when `until` has been shut by its peer."""

        async def run() -> None:
            until.setblocking(False)
            shims = await asyncio.start_server(self._admit_shim, sock=for_shim, limit=_OPTIONS["max_size"])
            async with serve(self._talk, sock=listener, process_request=self._greet, **_OPTIONS):
                await asyncio.get_running_loop().sock_recv(until, 1)
                shims.close()

        asyncio.run(run())

    async def _admit_shim(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """It begins with the secret."""
        # Cancelled when the bridge closes, which the stream's server would log as a failure.
        with contextlib.closing(writer), contextlib.suppress(OSError, EOFError, asyncio.CancelledError):
            offered = await asyncio.wait_for(reader.readexactly(len(self._secret)), _GREETING_S)
            if self._is_secret(offered.decode("latin-1")):
                await self._talk(Launcher(reader, writer))

    async def _greet(self, tool: ServerConnection, request: Request) -> Response | None:
        path = request.path.partition("?")[0].rstrip("/")
        offered = (path.rpartition("/")[2], "".join(request.headers.get_all("Host")).partition(".")[0])
        if "Origin" in request.headers or not any(map(self._is_secret, offered)):
            return tool.respond(HTTPStatus.FORBIDDEN, "Use the lease's own cdp_url or debugger_address.\n")
        if path.startswith("/devtools/browser"):
            return None
        try:
            if path == "/json/version":
                page: object = json_pages.version(await self._call("Browser.getVersion"), self._cdp_url)
            elif path in ("/json", "/json/list"):
                page = list(map(json_pages.target, (await self._call("Target.getTargets"))["targetInfos"]))
            else:
                return tool.respond(HTTPStatus.NOT_FOUND, "Only the browser's own endpoint is served.\n")
        except (OSError, WebSocketException, CdpError) as error:
            return tool.respond(HTTPStatus.SERVICE_UNAVAILABLE, f"{_explain(error)}\n")
        response = tool.respond(HTTPStatus.OK, json.dumps(page))
        del response.headers["Content-Type"]
        response.headers["Content-Type"] = "application/json"
        return response

    def _is_secret(self, offered: str) -> bool:
        return hmac.compare_digest(offered.encode(errors="replace"), self._secret.encode())

    async def _call(self, method: str) -> Any:
        async def exchange(call: bytes) -> None:
            async with self._connect() as server:
                await server.send(call)
                client.take(await server.recv())  # a new connection has no events

        client = Client(exchange)
        return await client.call(method, timeout_s=OPEN_TIMEOUT_S)

    async def _talk(self, tool: ServerConnection | Launcher) -> None:
        try:
            async with self._connect() as server:
                await BridgedConnection(tool, server, self._files, self._connections).run()
                if server.close_reason:
                    await tool.close(1011, server.close_reason)
        except (OSError, WebSocketException) as error:
            logging.getLogger("profilelease").warning("%s", _explain(error))
            await tool.close(1011, "The server did not let the bridge reach the browser.")


def _explain(error: Exception) -> str:
    """The server's own words, if it answered."""
    body = getattr(getattr(error, "response", None), "body", None)
    said = body[:500].decode(errors="replace").strip() if body else type(error).__name__
    return f"The lease's browser could not be reached on the server: {said}"
