"""Watching a running lease. It is the guard that allows nothing but looking: see guard/relay/policies.py."""

import asyncio
import contextlib
import json
from collections.abc import AsyncIterator, Coroutine
from functools import partial
from typing import Any

from fastapi import APIRouter
from starlette.concurrency import run_in_threadpool
from starlette.websockets import WebSocket

from profilelease.cdp.connection import MAX_READ_BYTES, Connection
from profilelease.core import hints
from profilelease.core.leasing import leases
from profilelease.core.records import Lease
from profilelease.guard.addresses import view_address
from profilelease.host.sockets import connect_locally
from profilelease.protocol import wire
from profilelease.protocol.calls import USED_TAB
from profilelease.protocol.errors import Busy, ProfileLeaseError
from profilelease.protocol.options import TakeTab
from profilelease.server import request_checks
from profilelease.server.context import Name, Reviewer, TheFleet
from profilelease.server.live import gestures
from profilelease.server.live.screen import BLANK, Screen, Tab
from profilelease.server.live.viewer import Viewer, first_of
from profilelease.services import guard_registry
from profilelease.services.context import Fleet

MAX_WATCH_S = 4 * 3600
FRAME_GAP_S = 0.25
FIRST_FRAME_S = 1.0
GUARD_TIMEOUT_S = 5
LOOK_AGAIN_S = 0.5

_FRAMES = {"format": "jpeg", "quality": 70, "maxWidth": 1600, "maxHeight": 1600}

router = APIRouter()


class WatchedScreen(Screen):
    """It follows the worker from tab to tab, until the viewer chooses one."""

    def __init__(self, cdp: Connection, viewer: Viewer) -> None:
        super().__init__(cdp, viewer)
        self._chosen = self._used = ""
        self._last_frame = b""
        self._has_frame, self._changed = asyncio.Event(), asyncio.Event()

    def duties(self) -> list[Coroutine[Any, Any, None]]:
        return [*super().duties(), self._pace(), self._follow_worker()]

    def choose(self, tab: str) -> None:
        self._chosen = "" if tab == self._used else tab
        super().choose(tab)

    async def _follow_worker(self) -> None:
        while True:
            self._used = (await self._call(USED_TAB)).get("targetId", "")
            self._tell("used", tab=self._used)
            if self._used in self._tabs.keys() - {self._wanted} and self._chosen not in self._tabs:
                self._want(self._used)
            await asyncio.sleep(LOOK_AGAIN_S)

    async def _pace(self) -> None:
        """Frames cost the worker's browser time, so it makes none while the viewer has one to draw."""
        while True:
            self._has_frame.clear()
            self._changed.clear()
            tab = self._shown
            await self._post("Page.startScreencast", _FRAMES, tab)
            await first_of(self._changed.wait(), asyncio.sleep(FIRST_FRAME_S))
            if self._has_frame.is_set():  # else it was refused, as it is between two pages
                await self._changed.wait()
            await self._post("Page.stopScreencast", tab=tab)
            await asyncio.sleep(FRAME_GAP_S)
            await self._viewer.caught_up.wait()

    async def _reach(self, tab: str) -> None:
        if tab:
            await self._call("Target.attachToTarget", {"targetId": tab, "flatten": True})

    async def _present(self) -> None:
        self._last_frame = b""
        self._changed.set()

    def _update(self, tab: Tab, url: str, *, is_new: bool) -> bool:
        moved = is_new or url != tab.url
        if moved:
            tab.url, tab.problem = url, ""
        return moved and url != BLANK and not self._used and self._chosen not in self._tabs

    def _take_frame(self, jpeg: bytes) -> None:
        self._has_frame.set()
        if jpeg != self._last_frame and not self._changed.is_set():  # one in each round
            self._last_frame = jpeg
            self._changed.set()
            super()._take_frame(jpeg)


@router.websocket("/profiles/{name}/watch")
async def watch_lease(socket: WebSocket, _: Reviewer, name: Name, fleet: TheFleet) -> None:
    viewer = Viewer()

    async def while_admitted() -> str:
        stayed = await viewer.admitted(partial(request_checks.identify, fleet, socket), MAX_WATCH_S)
        return f"Watching stops after {MAX_WATCH_S // 3600} hours." if stayed else "You are signed out."

    await socket.accept()
    async with viewer.connected(socket):
        try:
            why = await first_of(_Watch(fleet, name, viewer).run(), while_admitted())
            viewer.last_word = {"is": "ended", "text": why}
        except ProfileLeaseError as error:
            viewer.last_word = {"is": "failed", "text": hints.for_console(str(error))}


class _Watch:
    """Of one lease, whose worker may start and close any number of browsers."""

    def __init__(self, fleet: Fleet, name: str, viewer: Viewer) -> None:
        self._fleet, self._name, self._viewer = fleet, name, viewer
        self._screen: WatchedScreen | None = None

    async def run(self) -> str:
        """Returns why it is over."""
        why: str = await first_of(self._follow_lease(), self._take_gestures())
        return why

    async def _follow_lease(self) -> str:
        s = await run_in_threadpool(self._fleet.store.read, self._name)
        if (first := s.profile.lease) is None:
            return f"No lease is running on '{self._name}'."
        if why := leases.why_not_watched(s, self._fleet.host):
            raise Busy(why)
        lease: Lease | None = first
        while lease and lease.id == first.id:
            self._viewer.tell("waiting", text=await self._show(lease))
            await asyncio.sleep(LOOK_AGAIN_S)
            lease = await self._lease()
        return "The lease has ended."

    async def _take_gestures(self) -> str:
        while not isinstance(gesture := await self._viewer.next_gesture(), gestures.Close):
            if not isinstance(gesture, gestures.Show):
                self._viewer.tell("notice", text="You are only watching. Nothing was sent to the browser.")
            elif self._screen:
                self._screen.choose(gesture.tab)
        return "You have stopped watching."

    async def _lease(self) -> Lease | None:
        return (await run_in_threadpool(self._fleet.store.read, self._name)).profile.lease

    async def _show(self, lease: Lease) -> str:
        """For as long as it has a browser. Returns why there is nothing to see."""
        try:
            async with reach_guard(self._fleet, lease) as cdp:
                if cdp is None:
                    return (
                        "The worker has no browser open just now, or has launched one itself, which cannot be watched."
                        if lease.browser
                        else "The worker has not started its browser yet."
                    )
                self._screen = WatchedScreen(cdp, self._viewer)
                await first_of(*self._screen.duties())
                return "The worker's browser has closed."
        except OSError:
            return "The lease's guard does not answer. The lease may be starting or ending."
        finally:
            self._screen = None
            self._viewer.show(None)


@contextlib.asynccontextmanager
async def reach_guard(
    fleet: Fleet, lease: Lease, wanted: TakeTab | None = None
) -> AsyncIterator[Connection | None]:
    """To watch, or for a `wanted` tab. None while the guard runs no browser. Raises OSError if it is out of reach."""
    asked = {"method": "take", "params": wire.dump(wanted)} if wanted else {"method": "view"}
    address, secret = view_address(guard_registry.folder(fleet.home, lease.id))
    connection = await run_in_threadpool(connect_locally, address, GUARD_TIMEOUT_S)
    reader, writer = await asyncio.open_unix_connection(sock=connection, limit=MAX_READ_BYTES)

    async def send(message: bytes) -> None:
        if writer.is_closing():  # uvloop would raise a RuntimeError
            raise ConnectionResetError
        writer.write(message + b"\n")
        await writer.drain()

    with contextlib.closing(writer):
        async with asyncio.timeout(GUARD_TIMEOUT_S):
            await send(json.dumps({"secret": secret, **asked}).encode())
            if not (greeting := await reader.readline()):
                raise ConnectionResetError
        yield Connection(reader, send) if wire.raise_if_failed(json.loads(greeting))["browser"] else None
