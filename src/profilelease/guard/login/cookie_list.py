"""The browser's list of cookies. A long one is not read again while the kernel shows that it cannot have changed.

CDP has no event for a cookie. But they all live on one thread of the network service, so none changes while that
thread uses no processor time. Reading the list makes it run too, which would hide a change at that very moment. So
a reading is *settled* only if nothing could have asked for one meanwhile: no renderer ran, no site sent a byte, and
no client gave a command.
"""

import asyncio
from typing import NamedTuple

from profilelease.core import cookies
from profilelease.guard.cdp_pipe import Pipe
from profilelease.host import process
from profilelease.host.clock import uptime_s

NETWORK_SERVICE = "network.mojom.NetworkService"

READ_TIMEOUT_S = 5.0
LONG_BYTES = 32 << 10  # about 100 cookies. A shorter list costs less to read than to settle
SETTLED_FOR_S = 20.0  # the browser may itself have deleted a cookie during the reading
TICK_S = 0.01  # by then, the kernel has counted the time of a thread that is still running
COARSE_NS = 1_000_000  # a clock that only counts ticks moves by at least this, and misses short runs

UNUSED_HOST = "cookies.profilelease.invalid"
_NO_CHANGE = {"cookies": [cookies.expired({"name": "none", "value": "", "domain": UNUSED_HOST, "path": "/"})]}


def service_cpu_ns(pid: int) -> int | None:
    """Of the thread that takes its messages and holds the cookies. Its others wake every few seconds."""
    return process.thread_cpu_ns(pid, "Chrome_ChildIOT")


class _Settled(NamedTuple):
    service: int  # its pid
    used_ns: int
    until_s: float

    def holds(self) -> bool:
        return uptime_s() < self.until_s and service_cpu_ns(self.service) == self.used_ns


class CookieList:
    """One for each browser, and for one reader at a time. `traffic` is set when a site has sent something."""

    def __init__(self, pipe: Pipe, traffic: asyncio.Event) -> None:
        self._pipe, self._traffic = pipe, traffic
        self._text = b""
        self._commands = 0  # the pipe's count, as the last reading began
        self._settled: _Settled | None = None

    @property
    def is_long(self) -> bool:
        return len(self._text) > LONG_BYTES

    async def read(self) -> bytes:
        """Unparsed."""
        self._traffic.clear()
        self._commands, self._settled = self._pipe.commands, None
        self._text = await self._pipe.call_raw("Storage.getCookies", timeout_s=READ_TIMEOUT_S)
        return self._text

    async def read_unless_settled(self) -> bytes:
        if self._settled and self._settled.holds() and not self._traffic.is_set():
            return self._text
        if self.is_long and self._is_calm():
            return await self._read_and_settle()
        return await self.read()

    async def _round_trip(self) -> None:
        """On return the network service has dealt with what it was asked before. It costs no reading."""
        await self._pipe.call("Storage.setCookies", _NO_CHANGE, timeout_s=READ_TIMEOUT_S)

    def _is_calm(self) -> bool:
        """Since the last reading began."""
        return not self._traffic.is_set() and self._pipe.commands == self._commands

    async def _read_and_settle(self) -> bytes:
        service, renderers = await self._processes()
        if service is None or (before_ns := service_cpu_ns(service)) is None:
            return await self.read()
        await self._round_trip()  # for what a renderer sent just before it was looked at
        is_exact = 0 < (service_cpu_ns(service) or 0) - before_ns < COARSE_NS
        was_calm, last = self._is_calm(), self._text
        text = await self.read()
        used_ns = service_cpu_ns(service)
        if used_ns and is_exact and was_calm and text == last:  # a changed list is saved without delay
            await asyncio.sleep(TICK_S)
            if await self._processes() == (service, renderers) and self._is_calm():
                self._settled = _Settled(service, used_ns, uptime_s() + SETTLED_FOR_S)
        return text

    async def _processes(self) -> tuple[int | None, dict[int, int | None]]:
        """The network service's pid, and the time that each renderer has used. No pid if any cannot be seen."""
        listed = (await self._pipe.call("SystemInfo.getProcessInfo", timeout_s=READ_TIMEOUT_S))["processInfo"]
        services = [each["id"] for each in listed if each["type"] == NETWORK_SERVICE]
        renderers = {each["id"]: process.cpu_ns(each["id"]) for each in listed if each["type"] == "renderer"}
        # A sandboxed browser may report the pids of a namespace of its own.
        guard = process.own_id()
        are_ours = all(process.is_descendant(pid, guard) for pid in (*services, *renderers))
        are_seen = len(services) == 1 and are_ours and None not in renderers.values()
        return services[0] if are_seen else None, renderers
