"""The page's end of a live browser's WebSocket. See static/live.js."""

import asyncio
import contextlib
import json
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Hashable
from typing import Annotated, Any, Literal

import msgspec
from fastapi import Depends
from starlette.concurrency import run_in_threadpool
from starlette.requests import HTTPConnection
from starlette.types import Message
from starlette.websockets import WebSocket, WebSocketDisconnect
from websockets.frames import CloseCode

from profilelease.protocol.errors import StoreUnavailable
from profilelease.server.live import gestures

AWAY_S = 180  # a phone drops its connection while its owner fetches a code in another app
BEAT_S = 2  # the page marks its picture as dead when it misses three
CHECK_TOKEN_EVERY_S = 2
FIRST_WORD_S = 5
LAST_WORD_S = 5
MAX_FRAMES_UNSEEN = 2
MAX_GESTURES_WAITING = 256

_GONE = (WebSocketDisconnect, RuntimeError)  # Starlette raises the second for a send after the close
_SAID_ONCE = ("notice", "clicked")  # all other news is said again to a page that comes back
_MOVED = {"is": "ended", "text": "You opened this browser in another page."}
_TOO_LATE = {"is": "ended", "text": "The browser was closed while the connection was lost."}


class Viewer:
    """Only the latest news of each kind waits, so a slow page skips frames and holds nobody up.

    It outlasts a connection that breaks for `away_s`, and another can take that one's place.
    """

    def __init__(self, away_s: float = 0) -> None:
        self.leaving = asyncio.Event()  # it has gone, or asked to close; `Close` is then its last gesture
        self.hurried = asyncio.Event()  # it has asked twice
        self.is_done = False  # it has asked, and not merely gone
        self.stayed_away = False
        self.caught_up = asyncio.Event()  # it has drawn every frame
        self.caught_up.set()
        self.last_word: dict[str, object] = {"is": "failed", "text": "The console failed. See its log."}
        self._away_s = away_s
        self._gestures: asyncio.Queue[gestures.Gesture] = asyncio.Queue(MAX_GESTURES_WAITING)
        self._told: dict[str, dict[str, Any]] = {}
        self._news: dict[str, dict[str, Any]] = {}  # what of that has not left yet
        self._troubles: dict[str, str] = {}
        self._latest_frame: bytes | None = None
        self._frame: bytes | None = None
        self._unseen = 0
        self._has_news, self._over, self._displaced = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._one_socket = asyncio.Lock()
        self._patience: asyncio.TimerHandle | None = None

    @contextlib.asynccontextmanager
    async def connected(self, socket: WebSocket, heard: Message | None = None) -> AsyncIterator[None]:
        """The page gets the last word when the block ends. `socket` has been accepted."""
        carrying = asyncio.create_task(self.carry(socket, heard))
        try:
            async with running(self._beat()):
                yield
        finally:
            self.leave()
            self.show(None)
            self._over.set()
            await carrying

    async def carry(self, socket: WebSocket, heard: Message | None = None) -> None:
        """In place of any earlier socket, until it breaks or all is over. `heard` is what it has said already."""
        self._displaced.set()
        self._displaced = displaced = asyncio.Event()
        async with self._one_socket:
            if self._patience:
                self._patience.cancel()
            self._news, self._unseen = dict(self._told), 0
            self.show(self._latest_frame)
            async with running(self._deliver(socket)):
                await first_of(self._hear(socket, heard), displaced.wait(), self._over.wait())
        await _say_last(socket, _MOVED if displaced.is_set() else self.last_word)

    async def next_gesture(self) -> gestures.Gesture:
        if self.leaving.is_set() and self._gestures.empty():
            return gestures.Close()
        return await self._gestures.get()

    def leave(self) -> None:
        self.leaving.set()
        if self._gestures.empty():
            self._gestures.put_nowait(gestures.Close())

    def tell(self, kind: str, **fields: Any) -> None:
        for news in (self._news,) if kind in _SAID_ONCE else (self._news, self._told):
            news.pop(kind, None)  # so that it follows what was told before it
            news[kind] = fields
        self._has_news.set()

    def show(self, frame: bytes | None) -> None:
        """None withdraws one that has not left yet."""
        self._frame = self._latest_frame = frame
        self._pace()

    def trouble(self, source: Literal["browser", "store"], text: str) -> None:
        """Why the picture cannot be trusted just now. An empty text takes that back."""
        self._troubles[source] = text

    async def admitted(self, is_admitted: Callable[[], object], limit_s: float) -> bool:
        """Returns when the viewer's right has ended: False if it was taken away, True after `limit_s`."""
        deadline_s = time.monotonic() + limit_s
        while time.monotonic() < deadline_s:
            await asyncio.sleep(CHECK_TOKEN_EVERY_S)
            try:
                if not await run_in_threadpool(is_admitted):
                    return False
                self.trouble("store", "")
            except StoreUnavailable:  # an outage soon ends the lease anyway
                self.trouble("store", "The store does not answer. The lease ends unless it is back soon.")
        return True

    async def _hear(self, socket: WebSocket, heard: Message | None) -> None:
        message = heard or await socket.receive()
        while message["type"] == "websocket.receive":
            try:
                await self._take(gestures.decode(message.get("text") or ""))
            except msgspec.DecodeError:
                await self._take(gestures.Unknown())
            message = await socket.receive()
        if message["code"] == CloseCode.NORMAL_CLOSURE:
            self.leave()
        else:
            self._patience = asyncio.get_running_loop().call_later(self._away_s, self._give_up)

    async def _take(self, gesture: gestures.Gesture) -> None:
        if isinstance(gesture, gestures.Seen):
            self._unseen = max(self._unseen - 1, 0)
            self._pace()
        elif self.leaving.is_set():
            if isinstance(gesture, gestures.Close):
                self.hurried.set()
        elif isinstance(gesture, gestures.Close):
            self.is_done = True
            self.leave()
        else:
            await self._gestures.put(gesture)

    def _give_up(self) -> None:
        self.stayed_away = not self.leaving.is_set()
        self.leave()

    def _pace(self) -> None:
        self._has_news.set()
        (self.caught_up.clear if self._frame or self._unseen else self.caught_up.set)()

    async def _deliver(self, socket: WebSocket) -> None:
        with contextlib.suppress(*_GONE):
            while await self._has_news.wait():
                self._has_news.clear()
                while self._news:
                    kind = next(iter(self._news))
                    await socket.send_text(json.dumps({"is": kind, **self._news.pop(kind)}))
                if self._frame and self._unseen < MAX_FRAMES_UNSEEN:
                    frame, self._frame = self._frame, None
                    self._unseen += 1
                    await socket.send_bytes(frame)

    async def _beat(self) -> None:
        """A page is told nothing of a WebSocket's own pings, so a lost network would look like a still picture."""
        while True:
            self.tell("beat", trouble=next(filter(None, self._troubles.values()), ""))
            await asyncio.sleep(BEAT_S)


class Viewers:
    """Those who act in a browser of this server's, so that each finds it again after a break."""

    def __init__(self) -> None:
        self._viewers: dict[Hashable, Viewer] = {}

    async def serve(
        self, socket: WebSocket, key: Hashable, work: Callable[[Viewer], Awaitable[None]]
    ) -> None:
        """Whoever comes with the `key` of some work that goes on takes it over, so the key must prove who that is."""
        await socket.accept()
        heard, resumes = None, "resume" in socket.query_params
        if key in self._viewers:
            # A page speaks as soon as it is connected. One that gave up meanwhile must not displace the next.
            heard = await first_of(socket.receive(), asyncio.sleep(FIRST_WORD_S))
            if heard and heard["type"] != "websocket.receive":
                return
        viewer = self._viewers.get(key)
        if viewer and (resumes or not viewer.leaving.is_set()):
            await viewer.carry(socket, heard)
        elif resumes:
            await _say_last(socket, _TOO_LATE)
        else:
            viewer = self._viewers[key] = Viewer(AWAY_S)
            try:
                async with viewer.connected(socket, heard):
                    await work(viewer)
            finally:  # its last word waits for a page that is away
                asyncio.get_running_loop().call_later(AWAY_S, self._forget, key, viewer)

    def stop(self) -> None:
        """The server is ending, so nobody can come back."""
        for viewer in self._viewers.values():
            viewer.leave()

    def _forget(self, key: Hashable, viewer: Viewer) -> None:
        if self._viewers.get(key) is viewer:
            del self._viewers[key]


async def _viewers(connection: HTTPConnection) -> Viewers:
    viewers: Viewers = connection.app.state.viewers
    return viewers


TheViewers = Annotated[Viewers, Depends(_viewers)]


async def _say_last(socket: WebSocket, word: object) -> None:
    with contextlib.suppress(TimeoutError, *_GONE):
        async with asyncio.timeout(LAST_WORD_S):
            await socket.send_json(word)
            await socket.close()


@contextlib.asynccontextmanager
async def running(*duties: Coroutine[Any, Any, Any]) -> AsyncIterator[list[asyncio.Task[Any]]]:
    """Side by side with the block, and no longer. Then the first one's error is raised, if any failed."""
    tasks = [asyncio.create_task(duty) for duty in duties]
    try:
        yield tasks
    finally:
        for task in tasks:
            task.cancel()
        results = await asyncio.gather(*tasks, return_exceptions=True)
    for result in results:
        if isinstance(result, Exception):
            raise result


async def first_of(*duties: Coroutine[Any, Any, Any]) -> Any:
    """The result of the one that ends first."""
    async with running(*duties) as tasks:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    return min(done, key=tasks.index).result()
