"""The last URL and a recent screenshot, kept on disk so that they outlive the guard."""

import asyncio
import base64
import contextlib
import time
from typing import Any

from msgspec.structs import replace

from profilelease.core.leasing import leases
from profilelease.core.writes.requests import redact
from profilelease.guard.cdp_pipe import CdpError, Pipe, attached
from profilelease.guard.context import Guard
from profilelease.host.clock import uptime_s
from profilelease.protocol.errors import StoreUnavailable
from profilelease.storage.jar import LastSeen, SealedFiles

AFTER_CHANGE_S = 1.0
EVERY_S = 3.0
MAX_TRIES = 3
TIMEOUT_S = 1.5  # a screenshot hangs on a background tab or an open dialog


class Screenshots:
    def __init__(self, guard: Guard, sealed_files: SealedFiles) -> None:
        self._guard, self._holder, self._sealed_files = guard, guard.holder, sealed_files
        self._last_seen = LastSeen(guard.holder.token)
        self._pages: dict[str, str] = {}  # target -> URL, the latest to move last
        self._changed = asyncio.Event()
        self._turn = asyncio.Lock()
        self._due_s = 0.0
        self._failures_in_a_row = 0

    def target_changed(self, info: dict[str, Any]) -> None:
        target, url = info["targetId"], info["url"]
        if (
            info["type"] != "page"
            or not url
            or url.startswith(("about:", "chrome"))
            or self._pages.get(target) == url
        ):
            return
        self._pages.pop(target, None)
        self._pages[target] = url
        self._holder.last_url = redact(url)
        self._keep(url=self._holder.last_url)
        self.page_may_have_changed()

    def target_gone(self, target: str) -> None:
        self._pages.pop(target, None)

    def browser_gone(self) -> None:
        self._pages.clear()

    def page_may_have_changed(self) -> None:
        """Something may have changed on the screen."""
        self._changed.set()

    def discard(self) -> None:
        """As in a lease of its own: a finished task's screenshot is no evidence, and a short task needs none."""
        self._due_s = uptime_s() + AFTER_CHANGE_S
        if self._last_seen.screenshot:
            self._keep(screenshot=None, screenshot_at=0.0)
        self.page_may_have_changed()

    async def follow(self, pipe: Pipe) -> None:
        while True:
            await self._changed.wait()
            self._due_s = max(self._due_s, uptime_s() + AFTER_CHANGE_S)
            while (left_s := self._due_s - uptime_s()) > 0:
                await asyncio.sleep(min(left_s, AFTER_CHANGE_S))  # a new task may bring it forward
            await self.take(pipe)

    async def take(self, pipe: Pipe) -> None:
        """Best effort: a missing screenshot never stops a task or a recovery."""
        async with self._turn:
            if not self._changed.is_set():
                return
            self._changed.clear()
            if self._pages:
                try:
                    await self._take(pipe)
                    self._failures_in_a_row = 0
                except CdpError:  # a navigation came between, or the machine was busy
                    self._failures_in_a_row += 1
                    if self._failures_in_a_row < MAX_TRIES:
                        self._changed.set()

    async def _take(self, pipe: Pipe) -> None:
        at, task = time.time(), self._guard.task
        image, is_error_page = await _capture(pipe, next(reversed(self._pages)))
        if task is self._guard.task:
            self._due_s = uptime_s() + EVERY_S
            # Shutting the gate breaks a navigation, and the page before it says more.
            if not (is_error_page and self._last_seen.screenshot):
                self._keep(screenshot=image, screenshot_at=at)

    async def of_frame(self, pipe: Pipe, frame: str) -> bytes | None:
        """The page that has this main frame, or else the latest to move. It is not kept."""
        target = frame if frame in self._pages else next(reversed(self._pages), None)
        with contextlib.suppress(CdpError):
            if target:
                async with attached(pipe, target, TIMEOUT_S) as session:
                    return await _image(pipe, session)
        return None

    async def share(self) -> None:
        """Put the screenshot where another host would find it, should this one be lost."""
        if self._holder.fleet.shared and self._last_seen.screenshot:
            sealed = self._holder.fleet.key.seal(self._last_seen.screenshot)
            age_s = time.time() - self._last_seen.screenshot_at
            await self._guard.store_writer.commit(leases.save_screenshot, self._holder.token, sealed, age_s)

    def _keep(self, **fields: Any) -> None:
        self._last_seen = replace(self._last_seen, **fields)
        with contextlib.suppress(StoreUnavailable):
            self._sealed_files.save_last_seen(self._last_seen)


async def _capture(pipe: Pipe, target: str) -> tuple[bytes, bool]:
    async with attached(pipe, target, TIMEOUT_S) as session:
        image = await _image(pipe, session)
        with contextlib.suppress(CdpError):  # it hangs while a navigation is held
            tree = await pipe.call("Page.getFrameTree", session=session, timeout_s=TIMEOUT_S)
            return image, "unreachableUrl" in tree["frameTree"]["frame"]
    return image, False


async def _image(pipe: Pipe, session: str) -> bytes:
    options = {"format": "jpeg", "quality": 70, "optimizeForSpeed": True}
    shot = await pipe.call("Page.captureScreenshot", options, session=session, timeout_s=TIMEOUT_S)
    return base64.b64decode(shot["data"])
