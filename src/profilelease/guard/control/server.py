"""The guard's Unix socket: one connection for each mark, each launch through the shim, and each viewer."""

import asyncio
import contextlib
import json
import os
import socket
from collections.abc import Awaitable, Callable
from functools import partial

from profilelease.core import messages
from profilelease.core.errors import Busy, ProfileLeaseError
from profilelease.core.messages import Message
from profilelease.guard.addresses import Addresses
from profilelease.guard.control.shim_server import ShimServer
from profilelease.guard.relay.clients import Relay
from profilelease.guard.relay.policies import ViewerPolicy
from profilelease.guard.task_state import Caller
from profilelease.guard.tasks import readable, spawn
from profilelease.host import process, sockets
from profilelease.host.peers import is_own_user, peer_pid
from profilelease.host.process import is_alive

MAX_CONNECTIONS = 128
GREETING_S = 10
MAX_UNREAD_BYTES = 16 << 20  # by a viewer


class ControlServer:
    def __init__(
        self,
        addresses: Addresses,
        shim: ShimServer,
        relay: Relay,
        answer: Callable[[str, Message, Caller], Awaitable[Message]],
    ) -> None:
        self._addresses, self._shim, self._relay, self._answer = addresses, shim, relay, answer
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
                    sock=connection, limit=messages.MAX_LINE_BYTES
                )
                line = kind + await reader.readline()
            if kind == b"S":
                writer.write(await self._shim.serve(bytes.fromhex(line[1:].decode()), fds, reader, writer))
                if fds:  # a launcher that sees its pipes close kills the shim, which has yet to say why
                    writer.write_eof()
                    await asyncio.wait_for(reader.read(1), GREETING_S)
            elif self._addresses.admits((request := json.loads(line))["secret"]):
                writer.write(messages.encode(await self._reply(request, partial(is_alive, peer))))
            elif self._addresses.admits_viewer(request["secret"]) and request["method"] == "view":
                with contextlib.suppress(ProfileLeaseError):  # its browser has gone
                    await self._serve_viewer(reader, writer)
        except (OSError, ValueError, KeyError, TypeError, RecursionError):
            pass  # not one of our clients, or one that has gone
        finally:
            self._open -= 1
            self._listen()
            (writer or connection).close()
            for fd in fds:
                os.close(fd)

    async def _serve_viewer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """After one line that says whether there is a browser, CDP passes a message to a line. It starts none."""

        def send(message: bytes) -> None:
            # At once: a viewer that does not read is dropped, and never holds up the browser's pipe.
            if writer.transport.get_write_buffer_size() > MAX_UNREAD_BYTES:
                writer.transport.abort()
            elif not writer.is_closing():
                writer.write(message + b"\n")

        try:
            self._relay.check_room(ViewerPolicy)
        except Busy as full:
            writer.write(messages.encode(messages.failure(full)))
            return
        running = self._relay.browser.running
        writer.write(messages.encode({"browser": running is not None}))
        if running:
            client = await self._relay.admit(running, send, writer.transport.abort, kind=ViewerPolicy)
            try:
                async for line in reader:
                    client.received(line)
            finally:
                client.leave()

    async def _reply(self, request: Message, caller: Caller) -> Message:
        try:
            return await self._answer(request["method"], request["params"], caller)
        except ProfileLeaseError as error:
            return messages.failure(error)
