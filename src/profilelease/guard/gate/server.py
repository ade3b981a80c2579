"""The gate: a SOCKS5 server that lets bytes go to a site only while the lease is certain to be ours."""

import asyncio
import contextlib
import enum
import functools
import socket
from collections.abc import Awaitable, Callable, Iterator

from profilelease.core.parsers.proxy import MachineProxies, Proxy
from profilelease.core.terms import Terms
from profilelease.guard.gate import socks, upstream
from profilelease.guard.gate.framing import BrowserSocket, Outgoing, begins_tls
from profilelease.guard.gate.raw_socket import RawSocket
from profilelease.guard.gate.resends import Site, Transit, WritesInFlight
from profilelease.guard.gate.tunnel import DOWN_CHUNK_BYTES, UP_CHUNK_BYTES, Tunnel
from profilelease.guard.gate.upstream import Failures, Forwarding
from profilelease.host.peers import is_own_user
from profilelease.protocol.errors import BrowserUnavailable

MAX_CONNECTIONS = 400  # two descriptors each, under the usual limit of 1024
MAX_RECORDED_SITES = 4096
HANDSHAKE_TIMEOUT_S = 10
_HANDSHAKE_CHUNK_BYTES = 512
_ACCEPT_RETRY_S = 0.1


class _Dropped(Exception):
    """The gate will not carry this connection any further."""


class _Port(enum.Enum):
    WATCHED = enum.auto()  # the browser's requests, which the recorder sees
    WEBSOCKETS = enum.auto()  # the browser's WebSockets
    OTHERS = enum.auto()  # `proxy_url`


class _Connection:
    def __init__(self, sock: socket.socket, port: _Port) -> None:
        self.client = BrowserSocket(sock) if port is _Port.WATCHED else RawSocket(sock)
        self.unwatched: Site | None = None  # set once its bytes must be reported before they go
        self.site: RawSocket | None = None
        self.to: Site | None = None
        self.port = port
        self.from_browser = port is not _Port.OTHERS
        self.closed = False

    def close(self, *, reset: bool) -> None:
        self.closed = True
        if self.site:
            self.site.close(reset=reset)
        self.client.close(reset=reset)


class Gate:
    def __init__(
        self,
        proxy: Proxy | MachineProxies | None,
        *,
        permitted: Callable[[], bool],
        admits: Callable[[str, int, bool, bool], bool],
        on_unwatched: Callable[[str, int, bool], Awaitable[None]],
        on_traffic: Callable[[], None],
        has_escaped: Callable[[str, Outgoing], bool],
        failures: Callable[[], Failures],
        terms: Terms,
    ) -> None:
        """`on_unwatched` gets the host, the port, and whether it is one of the browser's WebSockets.

        `admits` gets the same, and whether the recorder sees its requests. It is asked before any look-up.
        `has_escaped` says whether a request of the browser's, to that host, has got past the recorder.
        """
        self.watching = False  # the browser's two ports pass nothing until this is set and wake() is called
        self.used = False
        self._proxy = proxy
        self.terms = terms  # a hand-off may confine it further
        self._permitted, self._admits = permitted, admits
        self._on_unwatched = on_unwatched
        self._on_traffic = on_traffic
        self._has_escaped = has_escaped
        self._failures = failures
        self._shut = False
        self._woken = asyncio.Event()
        self._listeners: dict[socket.socket, _Port] = {}
        self._connections: dict[asyncio.Task[None], _Connection] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._recorded: dict[tuple[Site, _Port], asyncio.Task[None]] = {}
        self._writes = WritesInFlight()
        self._buffer = memoryview(bytearray(DOWN_CHUNK_BYTES))

    async def start(
        self, watched: socket.socket, unwatched: socket.socket, websockets: socket.socket
    ) -> None:
        """Serve on three listening loopback sockets, which are the gate's from now on."""
        self._listeners = {watched: _Port.WATCHED, unwatched: _Port.OTHERS, websockets: _Port.WEBSOCKETS}
        for listener in self._listeners:
            listener.setblocking(False)
            self._listen(listener)

    @property
    def serves_browser(self) -> bool:
        """False while nothing that the browser asks for could ever go out."""
        return self.watching and not self._shut

    def wake(self) -> None:
        """Look again at `permitted()` and `watching`."""
        self._woken.set()
        self._woken.clear()

    def drop_watched(self) -> None:
        """The browser has closed. Nothing that it left behind may go out under the next one."""
        self.watching = False
        self._writes = WritesInFlight()
        self._abort(lambda connection: connection.from_browser)

    def drop_unadmitted(self) -> None:
        """What `admits` says has changed."""
        self._abort(lambda connection: not self._is_admitted(connection))

    def forget_unwatched(self) -> None:
        """Report each site again before its next unwatched bytes, on open tunnels too."""
        self._recorded.clear()

    def open_write(
        self, write_id: str, host: str, port: int, *, protect: bool, method: str | None = None
    ) -> None:
        """A write is about to go. With `protect`, it is not resent even if it may have crossed an ending.

        Its `method` lets the gate leave other requests alone on plain HTTP.
        """
        self._writes.add(write_id, host, port, protect=protect, method=method)

    def close_write(self, write_id: str) -> Transit:
        """The browser is done with that write. Answered or failed, it will not send it again.

        Of a write that the browser may still be holding, ignore the result: its site could come back.
        """
        return self._writes.remove(write_id)

    def shut(self) -> None:
        """Final. From now on nothing goes to any site, not even what the kernel still holds."""
        # The ports stay bound until close(), or another program could take one and carry the traffic.
        self._shut = True
        self._abort(lambda connection: True)

    async def close(self) -> None:
        self.shut()
        while self._listeners:
            listener, _ = self._listeners.popitem()
            asyncio.get_running_loop().remove_reader(listener.fileno())
            listener.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _is_admitted(self, connection: _Connection) -> bool:
        to, port = connection.to, connection.port
        return to is None or self._admits(*to, port is _Port.WEBSOCKETS, port is _Port.WATCHED)

    def _abort(self, chosen: Callable[[_Connection], bool]) -> None:
        for task, connection in self._connections.items():
            if chosen(connection) and not connection.closed:
                connection.close(reset=True)
                task.cancel()

    def _own(self, task: asyncio.Task[None]) -> asyncio.Task[None]:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def _listen(self, listener: socket.socket) -> None:
        if listener in self._listeners:
            asyncio.get_running_loop().add_reader(listener.fileno(), self._accept, listener)

    def _accept(self, listener: socket.socket) -> None:
        try:
            sock, _ = listener.accept()
        except (BlockingIOError, ConnectionError):
            return
        except OSError:  # out of descriptors: pause rather than spin
            loop = asyncio.get_running_loop()
            loop.remove_reader(listener.fileno())
            loop.call_later(_ACCEPT_RETRY_S, self._listen, listener)
            return
        if self._shut or len(self._connections) >= MAX_CONNECTIONS or not is_own_user(sock):
            RawSocket(sock).close(reset=True)
            return
        connection = _Connection(sock, self._listeners[listener])
        task = self._own(asyncio.create_task(self._serve(connection)))
        self._connections[task] = connection
        task.add_done_callback(self._connections.pop)

    async def _serve(self, connection: _Connection) -> None:
        try:
            try:
                await self._carry(connection)
            except socks.SocksError as error:
                connection.client.write_some(error.answer)
            connection.close(reset=False)
        except (OSError, EOFError, _Dropped):
            pass
        finally:
            connection.close(reset=True)

    async def _carry(self, connection: _Connection) -> None:
        async with asyncio.timeout(HANDSHAKE_TIMEOUT_S):
            site, early = await _read_request(connection.client)
        self.used = True
        connection.to, watched = site, connection.port is _Port.WATCHED
        if not self._is_admitted(connection):
            raise socks.SocksError("not on the lease's lists", socks.reply(socks.Reply.NOT_ALLOWED))
        with self._writes.connection(site) if watched else contextlib.nullcontext() as carrier:
            connection.site, forwarding, early = await self._connect(connection, site, early)
            self._failures().reached(site)
            if carrier:
                carrier.reached, carrier.round_trip_s = True, connection.site.round_trip_s
            if not forwarding:
                await connection.client.write(socks.reply(socks.Reply.SUCCEEDED))
            if isinstance(connection.client, BrowserSocket):
                connection.client.on_request = functools.partial(self._check, connection, site)
                connection.client.inspect(early)
            else:
                connection.unwatched = site
            tunnel = Tunnel(
                connection.client,
                connection.site,
                buffer=self._buffer,
                clearance=functools.partial(self._clear, connection),
                on_traffic=self._on_traffic,
                carrier=carrier,
                forwarding=forwarding,
            )
            await tunnel.run(early)

    def _check(self, connection: _Connection, site: Site, request: Outgoing) -> None:
        if self._has_escaped(site[0], request):
            connection.unwatched = site

    async def _connect(
        self, connection: _Connection, site: Site, early: bytes
    ) -> tuple[RawSocket, Forwarding | None, bytes]:
        """With a `Forwarding`, the client has had its reply, and has sent its first bytes."""
        clearance = functools.partial(self._clear, connection)
        await clearance()  # a name look-up is traffic too
        with self._noting_failure(site, replies=True):
            try:
                return await upstream.connect(self._proxy, *site, clearance, self.terms), None, early
            except upstream.NoTunnel as error:
                if connection.port is _Port.WEBSOCKETS:
                    raise
                refusal = error
        # Only the client's first bytes show whether it speaks plain HTTP, which needs no tunnel.
        await connection.client.write(socks.reply(socks.Reply.SUCCEEDED))
        if not (early := early or await connection.client.read(UP_CHUNK_BYTES)):
            raise EOFError
        await clearance()
        with self._noting_failure(site, replies=False):
            if begins_tls(early):
                raise refusal
            sock = await upstream.connect_to_proxy(refusal.proxy, clearance, pinned=refusal.pinned)
        return sock, Forwarding(refusal.proxy, *site), early

    @contextlib.contextmanager
    def _noting_failure(self, site: Site, *, replies: bool) -> Iterator[None]:
        try:
            yield
        except BrowserUnavailable as error:
            self._failures().note(site, str(error), is_proxys=True)
            code = socks.Reply.FAILED
        except OSError as error:
            self._failures().note(site, upstream.explain(*site, error))
            code = socks.Reply.HOST_UNREACHABLE
        else:
            return
        raise socks.SocksError("no way to the site", socks.reply(code)) if replies else _Dropped

    async def _clear(self, connection: _Connection) -> None:
        """Return when this connection may send. After any wait, every condition is checked again."""
        while not connection.closed:
            if not self._permitted() or (connection.from_browser and not self.watching):
                await self._woken.wait()  # until a renewal, or the end of the lease
            elif (site := connection.unwatched) and not (
                record := self._record(site, connection.port)
            ).done():
                await asyncio.wait([record])
                if _failed(record):
                    break
            elif not connection.closed:  # permitted() may itself have shut the gate
                return
        raise _Dropped

    def _record(self, site: Site, port: _Port) -> asyncio.Task[None]:
        """The report of unwatched traffic to a site, which all its tunnels on one port share."""
        record = self._recorded.get((site, port))
        if record is None or (record.done() and _failed(record)):
            if len(self._recorded) >= MAX_RECORDED_SITES:
                self.forget_unwatched()
            record = self._recorded[site, port] = self._own(asyncio.create_task(self._report(site, port)))
            record.add_done_callback(_failed)  # its tunnels may all be gone, and asyncio logs an unread error
        return record

    async def _report(self, site: Site, port: _Port) -> None:
        await self._on_unwatched(*site, port is _Port.WEBSOCKETS)


def _failed(task: asyncio.Task[None]) -> bool:
    return task.cancelled() or task.exception() is not None


async def _read_request(client: RawSocket) -> tuple[Site, bytes]:
    """The site that the client asks for, and any bytes that it sent on without waiting."""

    async def more() -> bytes:
        if data := await client.read(_HANDSHAKE_CHUNK_BYTES):
            return data
        raise EOFError

    data = b""
    while (size := socks.parse_greeting(data)) is None:
        data += await more()
    await client.write(bytes([socks.VERSION, socks.NO_PASSWORD]))
    data = data[size:]
    while (request := socks.parse_request(data)) is None:
        data += await more()
    host, port, size = request
    return (host, port), data[size:]
