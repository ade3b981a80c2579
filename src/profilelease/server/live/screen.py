"""A leased browser's tabs, and the picture of one. Nothing here acts on a page."""

import asyncio
import base64
from collections.abc import Coroutine
from dataclasses import asdict, dataclass
from typing import Any

from profilelease.cdp.client import CALL_TIMEOUT_S, CdpError, Refused
from profilelease.cdp.connection import Connection
from profilelease.cdp.frames import Fields
from profilelease.server.live.viewer import BEAT_S, Viewer

BLANK = "about:blank"
MAX_TABS_SHOWN = 20
MAX_URL_CHARS = 8192
STALL_S = 5
PAGES = [{"type": "page"}]


@dataclass
class Tab:
    id: str
    url: str
    title: str = ""
    loading: str = ""  # the address that it is on its way to
    between_pages: bool = False  # that has not come yet, and until then the tab answers nothing
    hung: bool = False
    problem: str = ""  # why it does not show the page at `url`


class Screen:
    """Run its `duties` side by side. The first of them ends when the browser has gone."""

    def __init__(self, cdp: Connection, viewer: Viewer) -> None:
        self._cdp, self._viewer = cdp, viewer
        self._tabs: dict[str, Tab] = {}
        self._sessions: dict[str, str] = {}  # by tab
        self._wanted = self._shown = ""
        self._tabs_moved = asyncio.Event()
        self._dark = False
        self.ready = asyncio.Event()

    def duties(self) -> list[Coroutine[Any, Any, None]]:
        return [self._listen(), self._follow(), self._notice_stalls(), self._notice_hangs()]

    def go_dark(self) -> None:
        """The viewer learns nothing more."""
        self._dark = True
        self._viewer.show(None)

    def choose(self, tab: str) -> None:
        self._want(tab)

    async def _listen(self) -> None:
        async for message in self._cdp.messages():
            await self._hear(message)

    async def _hear(self, message: Fields) -> None:
        params = message.get("params", {})
        match message.get("method"):
            case "Page.screencastFrame":
                session = message["sessionId"]
                await self._cdp.post("Page.screencastFrameAck", {"sessionId": params["sessionId"]}, session)
                if session == self._sessions.get(self._wanted) and not self._dark:
                    self._take_frame(base64.b64decode(params["data"]))
            case "Target.targetCreated" | "Target.targetInfoChanged":
                self._note_tab(params["targetInfo"])
            case "Target.targetDestroyed":
                self._sessions.pop(params["targetId"], None)
                self._drop_tab(params["targetId"])
            case "Target.targetCrashed" if tab := self._tabs.get(params["targetId"]):
                tab.loading, tab.problem = "", "This page has crashed."
                self._tell_tabs()
            case "Target.attachedToTarget" if params["targetInfo"]["type"] == "page":
                self._sessions[params["targetInfo"]["targetId"]] = params["sessionId"]
                self._tabs_moved.set()

    async def _follow(self) -> None:
        await self._begin()
        while True:
            self._tabs_moved.clear()
            if self._wanted not in self._sessions:
                await self._reach(self._wanted)
            elif self._shown != self._wanted:
                previous, self._shown = self._shown, self._wanted
                await self._post("Page.stopScreencast", tab=previous)
                await self._present()
                self.ready.set()
            await self._tabs_moved.wait()

    async def _notice_stalls(self) -> None:
        try:
            while True:
                answer = await self._call("Browser.getVersion", timeout_s=STALL_S)
                self._viewer.trouble("browser", "" if answer else "The browser does not answer.")
                await asyncio.sleep(BEAT_S)
        finally:
            self._viewer.trouble("browser", "")

    async def _notice_hangs(self) -> None:
        while True:
            tab = self._tabs.get(self._shown)
            answered = not tab or await self._answers(tab, STALL_S)
            if tab and tab.hung != (hung := not answered and self._could_answer(tab)):
                tab.hung = hung
                self._tell_tabs()
            await asyncio.sleep(BEAT_S if answered else 0)

    async def _answers(self, tab: Tab, timeout_s: float) -> bool:
        """It asks what the guard counts as no action, and what a page cannot answer while it runs a script."""
        try:
            await self._cdp.call(
                "Page.getLayoutMetrics", session=self._sessions.get(tab.id), timeout_s=timeout_s
            )
        except CdpError as error:
            return isinstance(error, Refused)
        return True

    def _could_answer(self, tab: Tab) -> bool:
        return not (tab.between_pages or tab.problem)

    async def _begin(self) -> None:
        await self._call("Target.setDiscoverTargets", {"discover": True, "filter": PAGES})

    async def _reach(self, tab: str) -> None:
        """Bring about a session on the tab. It is empty while the browser has none."""
        raise NotImplementedError

    async def _present(self) -> None:
        """Another tab is the shown one."""
        raise NotImplementedError

    def _update(self, tab: Tab, url: str, *, is_new: bool) -> bool:
        """The browser says that the tab is at `url`. Returns whether to turn to it."""
        raise NotImplementedError

    def _take_frame(self, jpeg: bytes) -> None:
        self._viewer.show(jpeg)

    def _note_tab(self, info: Fields) -> None:
        key, url = info["targetId"], info["url"][:MAX_URL_CHARS] or BLANK
        if info["type"] == "page" and not info.get("subtype"):  # a prerendered page is no tab yet
            is_new = key not in self._tabs
            tab = self._tabs.setdefault(key, Tab(key, url))
            tab.title = info["title"][:100]
            self._want(key if self._update(tab, url, is_new=is_new) else self._wanted)

    def _drop_tab(self, tab: str) -> None:
        self._tabs.pop(tab, None)
        self._want(self._wanted)

    def _want(self, tab: str) -> None:
        tab = tab if tab in self._tabs else next(reversed(self._tabs), "")
        if tab != self._wanted:
            self._viewer.show(None)
            self._wanted = tab
        self._tabs_moved.set()
        self._tell_tabs()

    def _tell_tabs(self) -> None:
        latest = list(self._tabs)[-MAX_TABS_SHOWN:]
        tabs = [asdict(tab) for key, tab in self._tabs.items() if key == self._wanted or key in latest]
        self._tell("tabs", tabs=tabs, shown=self._wanted)

    def _tell(self, kind: str, **fields: Any) -> None:
        if not self._dark:
            self._viewer.tell(kind, **fields)

    async def _call(
        self, method: str, params: Fields | None = None, session: str = "", timeout_s: float = CALL_TIMEOUT_S
    ) -> Any:
        """The result is empty if the call failed."""
        try:
            return await self._cdp.call(method, params, session=session, timeout_s=timeout_s)
        except CdpError:
            return {}

    async def _post(self, method: str, params: Fields | None = None, tab: str | None = None) -> int | None:
        """To a tab, by default the shown one, unless it has closed."""
        session = self._sessions.get(self._shown if tab is None else tab)
        return await self._cdp.post(method, params, session) if session else None
