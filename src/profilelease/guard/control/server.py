"""The guard's Unix socket: one connection for each mark, each launch through the shim, and each viewer."""

import asyncio
import contextlib
import json
import os
import socket
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from profilelease.browsers import chromium
from profilelease.guard.addresses import Addresses
from profilelease.guard.browser.process import BrowserProcess
from profilelease.guard.control.questions import Questions
from profilelease.guard.lifetime import readable, spawn
from profilelease.guard.relay.clients import Launcher, Relay
from profilelease.guard.relay.policies import ViewerPolicy
from profilelease.guard.task_state import Caller
from profilelease.host import process, sockets
from profilelease.host.files import write_atomically
from profilelease.host.peers import is_own_user, peer_pid
from profilelease.host.process import is_alive
from profilelease.protocol import wire
from profilelease.protocol.errors import BrowserUnavailable, ProfileLeaseError
from profilelease.protocol.options import TakeTab
from profilelease.protocol.wire import Message

if TYPE_CHECKING:
    from websockets.asyncio.server import Server

PORT_FILE = "DevToolsActivePort"
MAX_CONNECTIONS = 128
GREETING_S = 10
MAX_UNREAD_BYTES = 16 << 20  # by a viewer


class LaunchersPort:
    """What a launcher asks for with --remote-debugging-port. The relay answers there, never the browser.

    It listens from the start, so that a launcher with little patience waits in line for the browser.
    """

    def __init__(self, number: int, directory: Path) -> None:
        try:
            self._listener = socket.create_server(("127.0.0.1", number))
        except OSError as error:
            raise BrowserUnavailable(
                f"The launcher asked for the debugging port {number}, which cannot be opened: "
                f"{os.strerror(error.errno or 0)}. Give each launch a free port, or 0."
            ) from None
        self._file = directory / PORT_FILE if number == 0 else None  # where Chromium tells its choice
        self._server: Server | None = None

    async def serve(self, relay: Relay, addresses: Addresses, running: BrowserProcess) -> str:
        """Returns the browser's URL on this port."""
        from profilelease.guard.relay.endpoint import Endpoint  # most leases never need its library

        async def only_this_browser() -> BrowserProcess:
            return running

        number = self._listener.getsockname()[1]
        self._server = await Endpoint(relay, addresses, self._listener, only_this_browser).start()
        if self._file:
            text = f"{number}\n{addresses.cdp_path}"
            try:
                write_atomically(self._file, text.encode(), durable=False, mode=0o600)
            except OSError as error:
                raise BrowserUnavailable(
                    f"Cannot write {str(self._file)!r}: {error.strerror}. Check the profile's directory."
                ) from None
        return f"ws://127.0.0.1:{number}{addresses.cdp_path}"

    def close(self) -> None:
        """Clients that are connected stay so, until the browser has gone."""
        if self._server is None:
            self._listener.close()
            return
        self._server.server.close()
        if self._file:
            with contextlib.suppress(OSError):
                self._file.unlink()


class ShimServer:
    """The guard's side of the shim: it runs the browser for as long as a launcher wants it."""

    def __init__(self, addresses: Addresses, relay: Relay, directory: Path) -> None:
        self._addresses, self._relay, self._directory = addresses, relay, directory

    async def serve(
        self, body: bytes, fds: list[int], reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> bytes:
        """Returns the shim's last words and exit code."""
        secret, count, *rest = map(os.fsdecode, body.split(b"\0"))
        if not self._addresses.admits(secret):
            return b""
        arguments, variables = rest[: int(count)], rest[int(count) :]
        if "--version" in arguments and (build := self._relay.browser.build):
            return f"{build.brand} {build.version}\n\x000".encode()
        environment = dict(variable.split("=", 1) for variable in variables)
        try:
            running = await self._run(arguments, environment, fds, reader, writer)
        except ProfileLeaseError as error:
            # Most launchers throw the browser's stderr away, and would leave their user to guess.
            with contextlib.suppress(ProfileLeaseError):
                await self._relay.warnings.give("launch_failed", str(error))
            return f"{wire.error_name(error)}: {error}\n\x001".encode()
        return b"\0%d" % (
            running.exited.result() != 0 if running.exited.done() else not running.cut_off.is_set()
        )

    async def _run(
        self,
        arguments: list[str],
        environment: dict[str, str],
        fds: list[int],
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
    ) -> BrowserProcess:
        launcher, browser, running = Launcher(), self._relay.browser, None
        port = self._open_port(arguments, piped=(piped := bool(fds)))
        try:
            running = await browser.start(arguments, environment)
            url = await port.serve(self._relay, self._addresses, running) if port else self._addresses.cdp_url
            if fds:
                await launcher.connect(self._relay, running, *fds)
            if not fds or chromium.asks_for_port(arguments):  # Playwright waits for this line even on a pipe
                _write(writer, f"\nDevTools listening on {url}\n".encode())
            while fds:
                os.close(fds.pop())
            waits: list[asyncio.Future[Any]] = [spawn(launcher.gone.wait()), spawn(reader.read(1))]
            if piped:
                waits.append(spawn(running.cut_off.wait()))
            await asyncio.wait([running.exited, *waits], return_when=asyncio.FIRST_COMPLETED)
            for wait in waits:
                wait.cancel()
            if piped and running.cut_off.is_set():  # its worker need not wait for the screenshot and the exit
                launcher.hang_up()
        finally:
            if port:
                port.close()
            if running and not (piped and running.cut_off.is_set()):
                await browser.close(running)
        return running

    def _open_port(self, arguments: list[str], *, piped: bool) -> LaunchersPort | None:
        try:
            number = chromium.debugging_port(arguments)
            return None if number is None else LaunchersPort(number, self._directory)
        except BrowserUnavailable as error:
            if not piped:  # it would drive whatever else answers there
                raise
            spawn(self._relay.warnings.give("port_not_opened", str(error)))
            return None


class ControlServer:
    def __init__(
        self,
        addresses: Addresses,
        shim: ShimServer,
        relay: Relay,
        questions: Questions,
        answer: Callable[[str, Message, Caller], Awaitable[Message]],
    ) -> None:
        self._addresses, self._shim, self._relay, self._answer = addresses, shim, relay, answer
        self._questions = questions
        self._loop = asyncio.get_running_loop()
        self._open = 0
        addresses.control.setblocking(False)
        self._listen()

    def _listen(self) -> None:
        if (fd := self._addresses.control.fileno()) >= 0:
            self._loop.add_reader(fd, self._accept)

    def close(self) -> None:
        self._loop.remove_reader(self._addresses.control.fileno())
        self._addresses.control.close()

    def _accept(self) -> None:
        if self._open >= MAX_CONNECTIONS:  # the rest wait in the kernel's queue
            self._loop.remove_reader(self._addresses.control.fileno())
            return
        with contextlib.suppress(OSError):
            connection, _ = self._addresses.control.accept()
            if is_own_user(connection):
                self._open += 1
                spawn(self._serve(connection))
            else:
                connection.close()

    async def _serve(self, connection: socket.socket) -> None:
        fds: list[int] = []
        writer = None
        try:
            async with asyncio.timeout(GREETING_S):
                peer = process.identify(peer_pid(connection))
                await readable(connection.fileno())
                kind, fds = sockets.receive_with_fds(connection, 1, 2)
                reader, writer = await asyncio.open_unix_connection(
                    sock=connection, limit=wire.MAX_LINE_BYTES
                )
                line = kind + await reader.readline()
            if kind == b"S":
                _write(writer, await self._shim.serve(bytes.fromhex(line[1:].decode()), fds, reader, writer))
                # A launcher that sees its pipes close kills the shim, which has yet to say why.
                if fds and not writer.is_closing():
                    writer.write_eof()
                    await asyncio.wait_for(reader.read(1), GREETING_S)
            elif self._addresses.admits((request := json.loads(line))["secret"]):
                _write(writer, wire.encode(await self._reply(request, partial(is_alive, peer))))
            elif self._addresses.admits_viewer(request["secret"]) and request["method"] in ("view", "take"):
                await self._serve_viewer(request, reader, writer)
        except (OSError, ValueError, KeyError, TypeError, RecursionError):
            pass  # not one of our clients, or one that has gone
        finally:
            self._open -= 1
            self._listen()
            (writer or connection).close()
            for fd in fds:
                os.close(fd)

    async def _serve_viewer(
        self, request: Message, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        """Someone who watches, or who takes the tab that a question offers.

        After one line that says whether there is a browser, CDP passes a message to a line. It starts none.
        """

        def send(message: bytes) -> None:
            # At once: a viewer that does not read is dropped, and never holds up the browser's pipe.
            if writer.transport.get_write_buffer_size() > MAX_UNREAD_BYTES:
                writer.transport.abort()
            else:
                _write(writer, message + b"\n")

        browser, client = self._relay.browser, None
        try:
            if request["method"] == "take":
                wanted = wire.load(TakeTab, request["params"])
                client = await self._questions.admit(wanted, send, writer.transport.abort)
            elif browser.running:
                client = await self._relay.admit(
                    browser.running, send, writer.transport.abort, kind=ViewerPolicy
                )
        except ProfileLeaseError as error:
            gone = isinstance(error, BrowserUnavailable)
            _write(writer, wire.encode({"browser": False} if gone else wire.failure(error)))
            return
        _write(writer, wire.encode({"browser": bool(client)}))
        if client:
            try:
                async for line in reader:
                    client.received(line)
            finally:
                client.leave()

    async def _reply(self, request: Message, caller: Caller) -> Message:
        try:
            return await self._answer(request["method"], request["params"], caller)
        except ProfileLeaseError as error:
            return wire.failure(error)


def _write(writer: asyncio.StreamWriter, data: bytes) -> None:
    if not writer.is_closing():  # once the other side has reset the connection, uvloop would raise
        writer.write(data)
