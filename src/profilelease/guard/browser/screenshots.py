"""When the replay's frames are taken. They go to disk at once, so that they outlive the guard."""

import asyncio
import base64
import contextlib
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from profilelease.core.leasing import leases
from profilelease.core.recovery import replay
from profilelease.core.recovery.replay import Action, Doing, Frame, Occasion, Replay
from profilelease.core.writes.ledger import Risk, Write
from profilelease.core.writes.requests import redact
from profilelease.guard.cdp_pipe import Call, CdpError, Pipe, attached
from profilelease.guard.context import Guard
from profilelease.guard.lifetime import spawn
from profilelease.host.clock import uptime_s
from profilelease.storage import replay_files
from profilelease.storage.replay_files import Scene


class Timing(NamedTuple):
    delay_s: float  # for the page to be drawn. The worker's next action ends it
    gap_s: float  # since the last frame. This bounds the cost, as each takes 30 to 50 ms of CPU


TIMINGS = {
    Occasion.WRITE: Timing(0, 0),
    Occasion.STEP: Timing(0, 0),
    Occasion.OUTCOME: Timing(0.5, 0),
    Occasion.PAGE: Timing(1, 2),
    Occasion.LATER: Timing(1, 3),
}
SAME_WRITE_S = 1.0  # writes that come so soon after another, or after their step began, share its frame
SAVE_ACTIONS_S = 0.25
WHOLE_PAGE_S = 5.0
MAX_WHOLE_PAGE_BYTES = 4 << 20
MAX_TRIES = 3
TIMEOUT_S = 1.5  # a screenshot hangs on a background tab or an open dialog


@dataclass
class _Tab:
    url: str = ""
    loader: str = ""
    failed: bool = False  # it shows the browser's error page
    capture: asyncio.Timeout | None = None  # that is under way


class _Address(msgspec.Struct):
    url: str


class Screenshots:
    """All but `take` and `of_frame` return at once, so the worker never waits for a frame."""

    def __init__(self, guard: Guard) -> None:
        self._guard, self._holder, self._files = guard, guard.holder, guard.holder.replay_files
        # A lease without a task may be a login, so it keeps no more than its latest frame.
        self._keeps_replay = guard.holder.lease.policy.has_task
        self._scene = Scene(guard.holder.token)
        self._tabs: dict[str, _Tab] = {}  # by target, the latest in use last
        self._is_closing = False  # the browser, which then announces each of its tabs once more
        self._wanted: dict[Occasion, float] = {}  # from which uptime on
        self.is_resizing = False  # a page, in which a click could miss meanwhile
        self._sooner = asyncio.Event()
        self._turn = asyncio.Lock()
        self._taken_s = self._write_shown_until_s = -math.inf
        self._write_at = 0.0
        self._outcome_may_be_next_page = False
        self._failures_in_a_row = 0
        self._saving: asyncio.TimerHandle | None = None

    # What the browser tells

    def target_changed(self, info: dict[str, Any]) -> None:
        target, url = info["targetId"], info["url"]
        if self._is_closing or info["type"] != "page" or not url or url.startswith(("about:", "chrome")):
            return
        tab = self._tabs.setdefault(target, _Tab())
        if tab.url != url:
            tab.url = url
            self._holder.last_url = self._guard.for_trail(url)
            self._note(Doing.ARRIVE, self._holder.last_url)
            self._save(url=self._holder.last_url)
            self._new_page(target)

    def navigated(self, frame: dict[str, Any]) -> None:
        """Each client that listens is told of the same load."""
        tab = self._tabs.get(frame["id"])
        if tab and tab.loader != frame["loaderId"]:
            tab.loader, tab.failed = frame["loaderId"], "unreachableUrl" in frame
            if tab.capture and not tab.capture.expired():  # it would hang, or show either page
                tab.capture.reschedule(0)
            self._new_page(frame["id"])

    def target_gone(self, target: str) -> None:
        self._tabs.pop(target, None)

    def browser_starts(self) -> None:
        self._is_closing = False

    def browser_gone(self) -> None:
        self._is_closing = True
        self._tabs.clear()
        if self._saving:
            self._save()

    # What the worker and its pages do

    def command(self, call: Call, target: str) -> None:
        self._want(Occasion.LATER)
        if self._guard.task.person or not (doing := replay.doing_of(call.method, bytes(call.params))):
            return
        self._use(target)
        self._note(doing, _address_in(call) if doing is Doing.OPEN else None)
        self._outcome_may_be_next_page = False
        if doing is not Doing.CLICK:
            self._write_shown_until_s = -math.inf
        # The page is ready, and may be about to go. A task that is over in a second needs no frame.
        for occasion in (Occasion.OUTCOME, Occasion.PAGE):
            if occasion in self._wanted and (self._scene.frames or occasion is Occasion.OUTCOME):
                self._wanted[occasion] = uptime_s()
                self._sooner.set()

    def sensitive_step_begins(self) -> None:
        self._write_shown_until_s = uptime_s() + SAME_WRITE_S
        self._want(Occasion.STEP)

    def write_leaves(self, write: Write, frame: str) -> None:
        if not _is_shown(write):
            return
        if self._saving:  # the click that sent it is on disk before the site has it
            self._save()
        if uptime_s() >= self._write_shown_until_s:
            self._write_shown_until_s = uptime_s() + SAME_WRITE_S
            self._write_at = self._holder.store_time()  # before its record, where the replay looks for it
            self._use(frame)
            self._want(Occasion.WRITE)

    def write_ended(self, write: Write) -> None:
        if not _is_shown(write):
            return
        self._outcome_may_be_next_page = True
        if not write.form:
            self._wanted.pop(Occasion.WRITE, None)  # it would show the outcome already
        self._want(Occasion.LATER if write.form else Occasion.OUTCOME)

    def discard(self) -> None:
        """As in a lease of its own: a finished task's frames are no evidence, and a short task needs none."""
        self._taken_s, self._outcome_may_be_next_page = uptime_s(), False
        self._wanted.clear()
        self._want(Occasion.PAGE)
        if self._scene.frames or self._scene.actions:
            self._save(frames=(), actions=())

    # Taking them. All is best effort: a missing frame never stops a task or a recovery.

    async def follow(self, pipe: Pipe) -> None:
        while True:
            self._sooner.clear()
            due_s = min(map(self._due_s, self._wanted), default=None)
            if due_s is None or due_s > uptime_s():
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(due_s and due_s - uptime_s()):
                        await self._sooner.wait()
                continue
            async with self._turn:
                due = (each for each in Occasion if each in self._wanted and self._due_s(each) <= uptime_s())
                if occasion := next(due, None):
                    await self._take(pipe, occasion)

    async def take(self, pipe: Pipe) -> None:
        """The last frame, unless nothing has happened since the one before."""
        async with self._turn:
            for _ in range(2):  # a new page may come between
                if self._wanted:
                    await self._take(pipe, Occasion.LAST)

    async def of_frame(self, pipe: Pipe, frame: str, *, whole: bool) -> bytes | None:
        """The page that has this main frame, or else the latest in use. It is not kept."""
        target = frame if frame in self._tabs else next(reversed(self._tabs), None)
        if target is None:
            return None
        with contextlib.suppress(CdpError):
            # A page that is too long for a JPEG comes back empty.
            if whole and 0 < len(image := await self._whole_page(pipe, target)) <= MAX_WHOLE_PAGE_BYTES:
                return image
        with contextlib.suppress(CdpError):
            async with attached(pipe, target, TIMEOUT_S) as session:
                return await _image(pipe, session)
        return None

    async def _whole_page(self, pipe: Pipe, target: str) -> bytes:
        async with self._turn:
            self.is_resizing = True
            try:
                return await _capture(pipe, target, self._tabs.get(target) or _Tab(), whole=True)
            finally:
                self.is_resizing = False

    async def _take(self, pipe: Pipe, occasion: Occasion) -> None:
        if self._guard.task.person:  # it would show what they type, so one frame follows when they have left
            self._wanted, self._taken_s = {Occasion.LATER: uptime_s()}, uptime_s()
            return
        if occasion is Occasion.LATER and Occasion.PAGE in self._wanted:
            occasion = Occasion.PAGE
        to_come = self._wanted.get(Occasion.OUTCOME, 0) if occasion is not Occasion.LAST else 0
        self._wanted = {Occasion.OUTCOME: to_come} if to_come > uptime_s() else {}
        target, tab = next(reversed(self._tabs.items()), ("", None))
        # Shutting the gate breaks a navigation, and the page before it says more.
        if tab is None or (tab.failed and self._scene.frames):
            return
        at = self._write_at if occasion is Occasion.WRITE else self._holder.store_time()
        url, task, self._taken_s = self._guard.for_trail(tab.url), self._guard.task, uptime_s()
        try:
            image = await _capture(pipe, target, tab)
        except CdpError:  # a navigation came between, or the machine was busy
            self._write_shown_until_s = -math.inf
            self._failures_in_a_row += 1
            if self._failures_in_a_row < MAX_TRIES:
                self._want(Occasion.LATER)
            return
        self._failures_in_a_row = 0
        if task is self._guard.task and len(image) <= replay.MAX_BYTES:
            self._keep(at, occasion, url, image)

    def _keep(self, at: float, occasion: Occasion, url: str, image: bytes) -> None:
        if not (name := self._files.add_image(image)):
            return
        frame, scene = Frame(at, occasion, url, name, len(image)), self._scene
        self._save(frames=replay.with_frame(scene.frames if self._keeps_replay else (), frame, scene.actions))
        holder = self._holder
        if (
            occasion in (Occasion.STEP, Occasion.WRITE)
            and holder.fleet.shared
            and self._guard.lifetime.is_working
        ):
            # For another host, should this one be lost. Only this frame, as the next write's commit comes after it.
            sealed = replay_files.seal(holder.fleet.key, Replay((frame,), scene.actions, {name: image}))
            spawn(self._guard.store_writer.commit(leases.save_screenshot, holder.token, sealed, at))

    def _new_page(self, target: str) -> None:
        self._use(target)
        self._write_shown_until_s = -math.inf
        for occasion in self._wanted.keys() - {Occasion.LATER}:  # those were about the last page
            del self._wanted[occasion]
        self._want(Occasion.OUTCOME if self._outcome_may_be_next_page else Occasion.PAGE)
        self._want(Occasion.LATER)

    def _use(self, target: str) -> None:
        if target in self._tabs:
            self._tabs[target] = self._tabs.pop(target)

    def _want(self, occasion: Occasion) -> None:
        if occasion not in self._wanted and (
            self._keeps_replay or occasion in (Occasion.STEP, Occasion.LATER)
        ):
            self._wanted[occasion] = uptime_s() + TIMINGS[occasion].delay_s
            self._sooner.set()

    def _due_s(self, occasion: Occasion) -> float:
        return max(self._wanted[occasion], self._taken_s + TIMINGS[occasion].gap_s)

    def _note(self, doing: Doing, url: str | None) -> None:
        if self._keeps_replay:
            actions = replay.with_action(self._scene.actions, Action(self._holder.store_time(), doing, url))
            if actions is not self._scene.actions:
                self._scene = replace(self._scene, actions=actions)
                self._saving = self._saving or asyncio.get_running_loop().call_later(
                    SAVE_ACTIONS_S, self._save
                )

    def _save(self, **fields: Any) -> None:
        if self._saving:
            self._saving.cancel()
        self._scene, self._saving = replace(self._scene, **fields), None
        self._files.save(self._scene, tidy="frames" in fields)


def _is_shown(write: Write) -> bool:
    return write.risk is Risk.SENSITIVE and not write.is_tag


def _address_in(call: Call) -> str | None:
    try:
        return redact(msgspec.json.decode(call.params, type=_Address).url)
    except (msgspec.DecodeError, ValueError):  # the browser says what is wrong with it
        return None


async def _capture(pipe: Pipe, target: str, tab: _Tab, *, whole: bool = False) -> bytes:
    loader = tab.loader
    async with attached(pipe, target, TIMEOUT_S) as session:
        try:
            if tab.loader == loader:
                async with asyncio.timeout(None) as tab.capture:
                    if not whole:
                        return await _image(pipe, session)
                    # Chromium resizes the page for it, and then gives it the viewport of the session that asked.
                    asking = pipe.emulating(target) or session
                    return await _image(pipe, asking, WHOLE_PAGE_S, captureBeyondViewport=True)
        except TimeoutError:
            pass
        finally:
            tab.capture = None
    raise CdpError("The tab went on to another page.")


async def _image(pipe: Pipe, session: str, timeout_s: float = TIMEOUT_S, **more: bool) -> bytes:
    options = {"format": "jpeg", "quality": 70, "optimizeForSpeed": True, **more}
    shot = await pipe.call("Page.captureScreenshot", options, session=session, timeout_s=timeout_s)
    return base64.b64decode(shot["data"])
