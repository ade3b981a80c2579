"""The relay on a loopback port. It answers as Chromium's debugging port does, but to fewer callers."""

import asyncio
import json
import logging
import re
import socket
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import Any
from urllib.parse import unquote

from websockets.asyncio.server import Server, ServerConnection, serve
from websockets.exceptions import ConnectionClosed
from websockets.http11 import Request, Response
from websockets.protocol import State

from profilelease.cdp import json_pages
from profilelease.cdp.client import Client
from profilelease.cdp.frames import MAX_MESSAGE_BYTES
from profilelease.core.outsiders import GUARDS_ADDRESS
from profilelease.guard.addresses import Addresses
from profilelease.guard.browser.process import BrowserProcess
from profilelease.guard.relay.clients import Relay
from profilelease.host.peers import is_own_user
from profilelease.protocol import wire
from profilelease.protocol.errors import ProfileLeaseError

OPEN_TIMEOUT_S = 60  # the handshake waits for the browser to start

_PAGE_SOCKET = "/devtools/page/"
# A browser names its sender in requests to these hosts. To a name that a site points at loopback, it does not.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost)(:[0-9]+)?")


class Endpoint:
    def __init__(
        self,
        relay: Relay,
        addresses: Addresses,
        listener: socket.socket,
        browser: Callable[[], Awaitable[BrowserProcess]],
    ) -> None:
        self._relay, self._addresses, self._listener, self._browser = relay, addresses, listener, browser
        self._sockets = f"ws://127.0.0.1:{listener.getsockname()[1]}"

    async def start(self) -> Server:
        quiet = logging.getLogger(__name__)
        quiet.disabled = True  # it would log URLs, and they hold the secret
        return await serve(
            self._talk,
            sock=self._listener,
            process_request=self._greet,
            compression=None,
            max_size=MAX_MESSAGE_BYTES,
            max_queue=4,
            ping_interval=None,
            open_timeout=OPEN_TIMEOUT_S,
            close_timeout=1,
            server_header=None,
            logger=quiet,
        )

    def _admits(self, connection: ServerConnection, request: Request) -> bool:
        """Only a program of the lease's own user, and never on behalf of a web page."""
        headers, path = request.headers, _path(request)
        if (connection.remote_address or [None])[0] != GUARDS_ADDRESS:  # an outsider can forge any header
            return False
        # chromedriver uses Chromium's network stack, and says "none": no site asked for the request.
        if "Origin" in headers or set(headers.get_all("Sec-Fetch-Site")) - {"none"}:
            return False
        if "navigate" in headers.get_all("Sec-Fetch-Mode"):  # whoever steers that browser would read it
            return False
        if path.startswith("/devtools/browser"):
            addressed = self._addresses.admits(path.rpartition("/")[2])
        else:
            addressed = bool(_LOOPBACK.fullmatch(",".join(headers.get_all("Host"))))
        return addressed and is_own_user(connection.transport.get_extra_info("socket"))

    async def _greet(self, connection: ServerConnection, request: Request) -> Response | None:
        if not self._admits(connection, request):
            return connection.respond(
                HTTPStatus.FORBIDDEN,
                "Use the lease's own cdp_url or debugger_address, as its user, and send no Origin header.\n",
            )
        try:
            page = await self._answer(request)
        except NotFound as error:
            return connection.respond(HTTPStatus.NOT_FOUND, f"{error}\n")
        except ProfileLeaseError as error:
            return connection.respond(HTTPStatus.SERVICE_UNAVAILABLE, f"{wire.error_name(error)}: {error}\n")
        if page is None:
            return None
        response = connection.respond(HTTPStatus.OK, page if isinstance(page, str) else json.dumps(page))
        del response.headers["Content-Type"]
        response.headers["Content-Type"] = "application/json"
        return response

    async def _answer(self, request: Request) -> object:
        """A page, or None if the connection may become a WebSocket."""
        path = _path(request)
        if not path.startswith(("/devtools/browser/", _PAGE_SOCKET, "/json")):
            raise NotFound("Only CDP and the /json pages are served.")
        running = await asyncio.shield(self._browser())
        pages = JsonPages(self._relay, running, self._sockets, self._addresses.cdp_path)
        if path.startswith("/json"):
            return await pages.answer(request.method, path, request.path.partition("?")[2])
        if target := _target(request):
            await pages.find(target)
        self._relay.check_room()  # while there is still a way to say why not
        return None

    async def _talk(self, connection: ServerConnection) -> None:
        def send(message: bytes) -> None:
            # Written at once, as `broadcast` does: a slow client must not hold up the browser's pipe.
            if connection.transport.get_write_buffer_size() > MAX_MESSAGE_BYTES:
                connection.transport.abort()
            elif connection.state is State.OPEN and not connection.transport.is_closing():
                connection.protocol.send_text(message)
                connection.send_data()

        running = self._relay.browser.running
        if running is None or connection.request is None:
            return
        target = _target(connection.request)
        client = await self._relay.admit(running, send, connection.transport.close, target=target)
        try:
            while True:
                client.received(await connection.recv(decode=False))
        except ConnectionClosed:
            pass
        finally:
            client.leave()


class NotFound(Exception):
    """There is no such page or target."""


class JsonPages:
    """Those by which clients find, open and close tabs."""

    def __init__(self, relay: Relay, running: BrowserProcess, sockets: str, cdp_path: str) -> None:
        self._relay, self._running, self._sockets, self._cdp_path = relay, running, sockets, cdp_path

    async def answer(self, method: str, path: str, query: str) -> object:
        match path.split("/")[1:]:
            case ["json"] | ["json", "list"]:
                return [each for each in await self._targets() if each["type"] != "tab" or "for_tab" in query]
            case ["json", "version"]:
                return await self._version()
            case ["json", "new"] if method == "PUT":
                made = await self._as_client("Target.createTarget", url=unquote(query) or "about:blank")
                return await self.find(made["targetId"])
            case ["json", "activate", target]:
                await self.find(target)
                await self._as_client("Target.activateTarget", targetId=target)
                return "Target activated"
            case ["json", "close", target]:
                await self.find(target)
                await self._as_client("Target.closeTarget", targetId=target)
                return "Target is closing"
        raise NotFound("The pages are /json/version, /list, /activate/ID and /close/ID, and PUT /json/new.")

    async def find(self, target: str) -> dict[str, str]:
        for each in await self._targets():
            if each["id"] == target:
                return each
        raise NotFound("No such target id.")

    async def _version(self) -> dict[str, str]:
        version = await self._running.pipe.call("Browser.getVersion")
        return json_pages.version(version, self._sockets + self._cdp_path)

    async def _targets(self) -> list[dict[str, str]]:
        return [
            json_pages.target(info)
            | {"webSocketDebuggerUrl": self._sockets + _PAGE_SOCKET + info["targetId"]}
            for info in (await self._running.pipe.call("Target.getTargets"))["targetInfos"]
            if info["targetId"] not in self._running.scratch.targets
        ]

    async def _as_client(self, method: str, **params: str) -> Any:
        """What acts on the browser goes the way of any client's command, so that the guard knows of it."""

        async def send(message: bytes) -> None:
            relayed.received(message)

        def hear(message: bytes) -> None:
            client.take(message)

        client = Client(send)
        relayed = await self._relay.admit(self._running, hear, client.lose)
        try:
            return await client.call(method, params)
        finally:
            relayed.leave()


def _path(request: Request) -> str:
    return request.path.partition("?")[0].rstrip("/")


def _target(request: Request) -> str | None:
    """The page whose own WebSocket is asked for."""
    path = _path(request)
    return path.removeprefix(_PAGE_SOCKET) if path.startswith(_PAGE_SOCKET) else None
