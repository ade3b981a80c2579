"""The page's end of a live browser's WebSocket. See static/live.js."""

import asyncio
import contextlib
import json
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any, Literal

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.websockets import WebSocket, WebSocketDisconnect

from profilelease.protocol.errors import StoreUnavailable
from profilelease.server.live import gestures

BEAT_S = 2  # the page marks its picture as dead when it misses three
CHECK_TOKEN_EVERY_S = 2
FIRST_WORD_S = 5
LAST_WORD_S = 5
MAX_FRAMES_UNSEEN = 2
MAX_GESTURES_WAITING = 256

_GONE = (WebSocketDisconnect, RuntimeError)  # Starlette raises the second for a send after the close


class Viewer:
    """Only the latest news of each kind waits, so a slow page skips frames and holds nobody up."""

    def __init__(self, socket: WebSocket) -> None:
        self.gestures: asyncio.Queue[gestures.Gesture] = asyncio.Queue(MAX_GESTURES_WAITING)
        self.leaving = asyncio.Event()  # it has gone, or asked to close; `Close` is then its last gesture
        self.hurried = asyncio.Event()  # it has asked twice
        self.caught_up = asyncio.Event()  # it has drawn every frame
        self.caught_up.set()
        self.last_word: dict[str, object] = {"is": "failed", "text": "The console failed. See its log."}
        self._socket = socket
        self._news: dict[str, dict[str, Any]] = {}
        self._troubles: dict[str, str] = {}
        self._frame: bytes | None = None
        self._unseen = 0
        self._has_news = asyncio.Event()
        self._has_spoken = asyncio.Event()

    @contextlib.asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        await self._socket.accept()
        async with running(self._hear(), self._deliver(), self._beat()):
            yield
        with contextlib.suppress(TimeoutError, *_GONE):
            async with asyncio.timeout(LAST_WORD_S):
                await self._socket.send_json(self.last_word)
                await self._socket.close()

    async def is_there(self) -> bool:
        """A page speaks as soon as it is connected. One that gave up meanwhile only leaves."""
        await first_of(self._has_spoken.wait(), asyncio.sleep(FIRST_WORD_S))
        return not self.leaving.is_set()

    def tell(self, kind: str, **fields: Any) -> None:
        self._news.pop(kind, None)  # so that it follows what was told before it
        self._news[kind] = fields
        self._has_news.set()

    def show(self, frame: bytes | None) -> None:
        """None withdraws one that has not left yet."""
        self._frame = frame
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

    async def _hear(self) -> None:
        while (message := await self._socket.receive())["type"] == "websocket.receive":
            try:
                gesture = gestures.decode(message.get("text") or "")
            except msgspec.DecodeError:
                await self._take(gestures.Unknown())
                continue
            if isinstance(gesture, gestures.Seen):
                self._unseen = max(self._unseen - 1, 0)
                self._pace()
            elif isinstance(gesture, gestures.Close) and self.leaving.is_set():
                self.hurried.set()
            else:
                await self._take(gesture)
        await self._take(gestures.Close())

    async def _take(self, gesture: gestures.Gesture) -> None:
        if not self.leaving.is_set():
            if isinstance(gesture, gestures.Close):
                self.leaving.set()
            self._has_spoken.set()
            await self.gestures.put(gesture)

    def _pace(self) -> None:
        self._has_news.set()
        (self.caught_up.clear if self._frame or self._unseen else self.caught_up.set)()

    async def _deliver(self) -> None:
        with contextlib.suppress(*_GONE):
            while await self._has_news.wait():
                self._has_news.clear()
                while self._news:
                    kind = next(iter(self._news))
                    await self._socket.send_text(json.dumps({"is": kind, **self._news.pop(kind)}))
                if self._frame and self._unseen < MAX_FRAMES_UNSEEN:
                    frame, self._frame = self._frame, None
                    self._unseen += 1
                    await self._socket.send_bytes(frame)

    async def _beat(self) -> None:
        """A page is told nothing of a WebSocket's own pings, so a lost network would look like a still picture."""
        while True:
            self.tell("beat", trouble=next(filter(None, self._troubles.values()), ""))
            await asyncio.sleep(BEAT_S)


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
