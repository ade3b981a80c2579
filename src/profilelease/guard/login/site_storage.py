"""Following what pages store: sessionStorage is copied and put back, and localStorage is flushed at marks.

For a roaming profile, the changes to localStorage and IndexedDB are copied too.
"""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any

from profilelease.guard.cdp_pipe import CdpError, Pipe, decode
from profilelease.guard.lifetime import spawn
from profilelease.guard.login import scratch_page
from profilelease.guard.login.scratch_page import ScratchPage
from profilelease.guard.login.storage_copies import MAX_LOCAL_BYTES, SessionStorage, StorageChanges, Tab
from profilelease.host.clock import uptime_s

CATCH_UP_S = 0.25  # a page with an open dialog or a slow navigation never answers
FLUSHES_ITSELF_S = 1.5

_FOLLOWED = (b'{"method":"DOMStorage.', b'{"method":"Target.', b'{"method":"Page.frame')
_LOCAL = b'"isLocalStorage":true'


class SiteStorage:
    """One for each browser. It is a client of the pipe, with a session on each tab."""

    def __init__(
        self,
        pipe: Pipe,
        scratch: ScratchPage,
        session_storage: SessionStorage,
        changes: StorageChanges | None,
    ) -> None:
        self.root = b""
        self.session_storage = session_storage
        self._pipe, self._scratch, self._changes = pipe, scratch, changes
        self._to_put_back = self.session_storage.scripts()  # by origin, until a tab has been there
        self._tabs: dict[str, dict[str, asyncio.Task[Any]]] = {}  # session -> origin -> adding its script
        self._main_frames: dict[str, str] = {}  # by session
        self._context: str | None = None  # the profile's own, as against a private one
        self._may_use_local_storage = False

    async def start(self) -> None:
        """On return, no page can run a script unseen."""
        await self._pipe.admit(self)
        attach = {"autoAttach": True, "waitForDebuggerOnStart": True, "flatten": True}
        await self._pipe.call("Target.setAutoAttach", attach, session=self.root.decode())
        await asyncio.gather(*(adding for tab in self._tabs.values() for adding in tab.values()))

    def target_seen(self, info: dict[str, Any]) -> None:
        # What a frame in another process stores is not reported to its tab.
        self._may_use_local_storage |= info["type"] == "iframe"

    async def flush(self, is_halted: Callable[[str], bool]) -> None:
        """On return, localStorage is on disk and the copies are up to date."""
        if self._changes or not self._may_use_local_storage:
            await self._catch_up(is_halted)
        if self._may_use_local_storage:
            try:
                await self._scratch.flush_local_storage()
            except CdpError:
                await asyncio.sleep(FLUSHES_ITSELF_S)
        if self._changes:
            self._changes.local.publish()
            self._changes.indexed_db.marked = True

    async def _catch_up(self, is_halted: Callable[[str], bool]) -> None:
        """A write to localStorage is reported only after a trip to the storage service. So make that trip too."""
        for session in list(self._tabs)[:1]:
            with contextlib.suppress(CdpError):
                await self._pipe.call(
                    "Storage.clearDataForOrigin",
                    scratch_page.CLEAR,
                    session=session,
                    timeout_s=FLUSHES_ITSELF_S,
                )
        running = (tab for tab in self._tabs if not is_halted(self._main_frames[tab]))
        calls = (self._pipe.call("DOMStorage.enable", session=tab, timeout_s=CATCH_UP_S) for tab in running)
        await asyncio.gather(*calls, return_exceptions=True)

    def send(self, message: bytes) -> None:
        if message.startswith(_FOLLOWED):
            self._scratch.deliver(message, self.root, self._received)

    def _received(self, message: bytes) -> None:
        if _LOCAL in message:  # no page's text can match, since its quotes are escaped
            self._may_use_local_storage = True
            if self._changes is None:
                return
            if len(message) > 2 * MAX_LOCAL_BYTES:  # it has the old value too
                self._changes.local.whole = False
                return
        event = decode(message)
        method, params = event["method"], event["params"]
        if method == "Target.attachedToTarget":
            self._attached(params["sessionId"], params["targetInfo"])
        elif method == "Target.detachedFromTarget":
            self._tabs.pop(params["sessionId"], None)
            self._main_frames.pop(params["sessionId"], None)
            self.session_storage.close_tab(params["sessionId"])
        elif (tab := self.session_storage.tabs.get(event.get("sessionId", ""))) is None:
            return
        elif method.startswith("DOMStorage."):
            self._changed(tab, params)
        elif method == "Page.frameNavigated" and "parentId" not in params["frame"]:
            tab.arrive(params["frame"]["securityOrigin"])
            self._visited(tab.origin)
        elif params.get("frameId") == self._main_frames[event["sessionId"]]:
            if method == "Page.frameRequestedNavigation":
                if params["disposition"] == "currentTab" and params["url"].startswith("http"):
                    tab.leave(uptime_s())
            elif method == "Page.frameStoppedLoading":
                tab.leaving = False

    def _attached(self, session: str, info: dict[str, Any]) -> None:
        if info["type"] == "page":
            self._context = self._context or info["browserContextId"]
        if info["type"] != "page" or info["browserContextId"] != self._context:
            spawn(self._let_go(session))
            return
        self._pipe.notify("DOMStorage.enable", session=session)
        self._pipe.notify("Page.enable", session=session)
        self._main_frames[session], self.session_storage.tabs[session] = info["targetId"], Tab()
        add = "Page.addScriptToEvaluateOnNewDocument"
        self._tabs[session] = {
            origin: spawn(self._pipe.call(add, {"source": script, "worldName": "storage"}, session=session))
            for origin, script in self._to_put_back.items()
        }
        spawn(self._pipe.let_run(session))  # a task, to follow those

    async def _let_go(self, session: str) -> None:
        try:
            await self._pipe.let_run(session)
        finally:
            self._pipe.notify("Target.detachFromTarget", {"sessionId": session}, session=self.root.decode())

    def _visited(self, origin: str) -> None:
        async def remove(session: str, adding: asyncio.Task[Any]) -> None:
            self._pipe.notify("Page.removeScriptToEvaluateOnNewDocument", await adding, session=session)

        if self._changes:
            self._changes.indexed_db.watch(origin)
        if self._to_put_back.pop(origin, None):
            for session, scripts in self._tabs.items():
                spawn(remove(session, scripts.pop(origin)))

    def _changed(self, tab: Tab, params: dict[str, Any]) -> None:
        origin = params["storageId"]["securityOrigin"]
        if (
            not origin.startswith("http")
            or params["storageId"].get("storageKey", f"{origin}/") != f"{origin}/"
        ):
            return  # a frame's storage under another site is not the origin's own
        if self._changes and params["storageId"]["isLocalStorage"]:
            self._changes.local.change(origin, params.get("key"), params.get("newValue"))
        elif "newValue" in params:
            if not self.session_storage.has(origin, params["key"]):
                tab.added(origin, params["key"], uptime_s())
            self.session_storage.set(origin, params["key"], params["newValue"])
        elif "key" in params:
            self.session_storage.remove(origin, params["key"])
        else:
            self.session_storage.clear(origin)
