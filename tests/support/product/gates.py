"""A real gate on a loop in a thread, for tests that drive it with blocking sockets or a browser."""

import asyncio
import contextlib
import socket
import threading

import socks as pysocks
import uvloop

from profilelease.core.parsers.proxy import machine_proxies, parse_proxy
from profilelease.core.terms import Terms
from profilelease.guard.gate.server import Gate
from profilelease.guard.gate.upstream import Failures

TIMEOUT_S = 30


class RunningGate:
    def __init__(self, proxy_url=None, *, watching=True, on_unwatched=None, environment=(), **terms):
        self.permitted = True
        self.refusals = 0  # how often the gate asked and was told no
        self.reports = []
        self.traffic = threading.Event()
        self.errors = []
        self.failures = Failures(lambda site, why: None)
        self.has_escaped = lambda host, request: False
        self.gate = Gate(
            parse_proxy(proxy_url) if proxy_url else machine_proxies(dict(environment)),
            permitted=self._ask,
            admits=lambda *to: True,
            on_unwatched=on_unwatched or self._report,
            on_traffic=self.traffic.set,
            has_escaped=lambda host, request: self.has_escaped(host, request),
            failures=lambda: self.failures,
            terms=Terms(**terms),
        )
        self.gate.watching = watching

    def __enter__(self):
        self.loop = uvloop.new_event_loop()
        self.loop.set_exception_handler(lambda _, context: self.errors.append(context))
        self._thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self._thread.start()
        listeners = [socket.create_server(("127.0.0.1", 0), backlog=512) for _ in range(3)]
        self.watched, self.unwatched, self.websockets = (each.getsockname()[1] for each in listeners)
        self._run(self.gate.start(*listeners))
        return self

    def __exit__(self, *_):
        self._run(self.gate.close())
        left = self.call(lambda: asyncio.all_tasks() - {asyncio.current_task()})
        self.loop.call_soon_threadsafe(self.loop.stop)
        self._thread.join()
        self.loop.close()
        assert not left
        assert not self.errors

    def call(self, function, *args, **options):
        async def on_loop():
            return function(*args, **options)

        return self._run(on_loop())

    def permit(self, permitted):
        self.call(setattr, self, "permitted", permitted)
        self.call(self.gate.wake)

    def connect(self, host, port, *, via="watched"):
        """A tunnel, made by an independent SOCKS client."""
        sock = pysocks.socksocket()
        sock.set_proxy(pysocks.SOCKS5, "127.0.0.1", getattr(self, via), rdns=True)
        sock.settimeout(TIMEOUT_S)
        sock.connect((host, port))
        return sock

    def turn(self):
        """Let the loop do whatever it can do now, so that a test may assert that it did nothing."""
        for _ in range(20):
            self._run(asyncio.sleep(0))

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result(TIMEOUT_S)

    def _ask(self):
        self.refusals += not self.permitted
        return self.permitted

    async def _report(self, host, port, websocket):
        self.reports.append((host, port, websocket))


@contextlib.contextmanager
def tunnel_to(site, running, *, via="watched", host=None):
    address, port = site.getsockname()[:2]
    with running.connect(host or address, port, via=via) as client, site.accept()[0] as served:
        served.settimeout(TIMEOUT_S)
        yield client, served


def read_all(sock):
    data = bytearray()
    with contextlib.suppress(ConnectionResetError):
        while chunk := sock.recv(1 << 20):
            data += chunk
    return bytes(data)
