"""A screen in which a person acts: input, addresses and dialogs."""

import itertools
from typing import NamedTuple, assert_never
from urllib.parse import urlsplit

import msgspec

from profilelease.cdp.connection import Connection
from profilelease.cdp.frames import Fields
from profilelease.core.sites import same_site
from profilelease.host.clock import uptime_s
from profilelease.protocol.errors import InvalidInput
from profilelease.server.live import gestures
from profilelease.server.live.screen import BLANK, MAX_URL_CHARS, PAGES, Screen, Tab
from profilelease.server.live.viewer import Viewer

MAX_DIALOG_CHARS = 2000
MAX_DEFAULT_CHARS = 40_000

_DID_NOT_LOAD = "This page did not load"

_FOLLOW_CALLS = {
    "maxPostDataSize": 1,
    "maxTotalBufferSize": 1,
    "maxResourceBufferSize": 1,
}  # for Network.enable
PROMPT_S = 2.0  # a later call is the page's own idea, such as its next long poll
MAX_CALL_AGE_S = 30.0
MAX_CALLS = 100


class ControlledScreen(Screen):
    """It has a session on every tab from the tab's start, because a dialog is announced only once."""

    def __init__(self, cdp: Connection, viewer: Viewer) -> None:
        super().__init__(cdp, viewer)
        self._size = gestures.Resize(1280, 800)
        self._dialogs: dict[str, Fields] = {}  # by tab, the oldest first
        self._dialog_ids = itertools.count(1)
        self._navigation: tuple[int | None, str, str] = (None, "", "")  # the last one asked for: id, tab, URL
        self._calls = OpenCalls()

    @property
    def loading(self) -> list[str]:
        """The addresses of the pages and calls that are on their way. A page with an open dialog is not."""
        pages = [tab.loading for tab in self._tabs.values() if tab.loading and tab.id not in self._dialogs]
        return pages + ([] if self._dialogs else self._calls.urls)

    async def perform(self, gesture: gestures.Gesture) -> None:
        """Input is not waited for: while a dialog is open, the browser answers none."""
        if not (isinstance(gesture, gestures.Mouse) and gesture.type in ("mouseMoved", "mouseWheel")):
            self._calls.prompt()
        match gesture:
            case gestures.Mouse() | gestures.Key():
                fields = msgspec.to_builtins(gesture)
                await self._post(f"Input.dispatch{fields.pop('do').title()}Event", fields)
            case gestures.Insert(text):
                await self._post("Input.insertText", {"text": text})
            case gestures.Go(address):
                try:
                    await self._navigate(gestures.web_url(address))
                except InvalidInput as error:
                    self._tell("notice", text=str(error))
            case gestures.Step(by):
                await self._step(by)
            case gestures.Show(tab):
                self.choose(tab)
            case gestures.Answer(dialog, accept, text):
                # By its number: a late "OK" must not confirm the question that has taken its place.
                for tab in [tab for tab, each in self._dialogs.items() if each["id"] == dialog]:
                    await self._post(
                        "Page.handleJavaScriptDialog", {"accept": accept, "promptText": text}, tab
                    )
            case gestures.Resize():
                self._size = gesture
                await self._resize()
            case gestures.Close() | gestures.Seen() | gestures.Unknown():
                pass
            case _:
                assert_never(gesture)

    async def _hear(self, message: Fields) -> None:
        await super()._hear(message)
        method, params = message.get("method"), message.get("params", {})
        key = next((tab for tab, each in self._sessions.items() if each == message.get("sessionId")), "")
        if method and method.startswith("Network."):
            if key in self._tabs and self._tabs[key].loading:
                self._calls.prompt()
            self._calls.hear(key, method, params)
        elif method == "Target.attachedToTarget":
            await self._cdp.post("Network.enable", _FOLLOW_CALLS, params["sessionId"])
            # A page that arrives before the first has taken effect is never announced, so the second asks.
            for command in ("Page.enable", "Page.getFrameTree", "Runtime.runIfWaitingForDebugger"):
                await self._cdp.post(command, session=params["sessionId"])
        elif method == "Page.javascriptDialogOpening":
            await self._ask(key, params)
        elif method in ("Page.javascriptDialogClosed", "Target.targetDestroyed"):
            if self._dialogs.pop(params.get("targetId", key), None):
                self._tell_dialog()
        elif (tree := message.get("result", {}).get("frameTree")) and (tab := self._tabs.get(key)):
            _note_page(tab, tree["frame"])
            self._tell_tabs()
            await self._start_frames()
        elif method is None:
            self._note_reply(message)
        elif (tab := self._tabs.get(key)) and _note_progress(tab, method, params):
            self._tell_tabs()
            if method == "Page.frameNavigated":
                self._calls.forget(key)
            if method == "Page.frameNavigated" and key == self._shown:
                await self._start_frames()  # a tab that was between two pages may have refused to

    async def _begin(self) -> None:
        await self._call("Browser.setDownloadBehavior", {"behavior": "deny"})
        await super()._begin()
        every_tab = {"autoAttach": True, "waitForDebuggerOnStart": True, "flatten": True, "filter": PAGES}
        await self._call("Target.setAutoAttach", every_tab)

    async def _reach(self, tab: str) -> None:
        if not tab:
            await self._call("Target.createTarget", {"url": BLANK})

    async def _present(self) -> None:
        await self._post("Page.bringToFront")
        await self._post("Emulation.setFocusEmulationEnabled", {"enabled": True})
        await self._resize()
        await self._start_frames()
        if not self.ready.is_set() and (session := self._sessions.get(self._shown)):
            # The first tab's process may be starting still, and crashes if it is sent elsewhere meanwhile.
            await self._call("Runtime.evaluate", {"expression": "0"}, session)

    def _update(self, tab: Tab, url: str, *, is_new: bool) -> bool:
        """A new tab is wanted at once, as a login's popup must be. `url` may be one that it has yet to reach."""
        return is_new

    def _drop_tab(self, tab: str) -> None:
        self._calls.forget(tab)
        super()._drop_tab(tab)

    async def _ask(self, tab: str, params: Fields) -> None:
        if tab not in self._tabs:  # nobody may see it, and it could hold up a tab that is seen
            await self._post("Page.handleJavaScriptDialog", {"accept": False}, tab)
            return
        self._dialogs[tab] = {
            "id": next(self._dialog_ids),
            "tab": tab,
            "kind": params["type"],
            "site": urlsplit(params["url"]).netloc.rpartition("@")[2],
            "text": params["message"][:MAX_DIALOG_CHARS],
            "default": params.get("defaultPrompt", "")[:MAX_DEFAULT_CHARS],
        }
        self._tell_dialog()

    def _tell_dialog(self) -> None:
        self._tell("dialog", dialog=next(iter(self._dialogs.values()), None))

    async def _navigate(self, url: str) -> None:
        if tab := self._tabs.get(self._shown):
            self._navigation = (await self._post("Page.navigate", {"url": url}), tab.id, url)

    def _note_reply(self, reply: Fields) -> None:
        number, key, url = self._navigation
        if reply.get("id") != number or not (tab := self._tabs.get(key)):
            return
        result = reply.get("result", {})
        if "error" in reply:
            self._tell("notice", text=f"{url} is not an address. Check how it is written.")
        elif result.get("isDownload"):
            self._tell("notice", text=f"{url} is a download, and those do not work here.")
        elif result.get("errorText", "net::ERR_ABORTED") != "net::ERR_ABORTED":
            tab.problem = f"{_DID_NOT_LOAD} ({result['errorText']})."
            self._tell_tabs()

    async def _step(self, by: int) -> None:
        if not (session := self._sessions.get(self._shown)):
            return
        history = await self._call("Page.getNavigationHistory", session=session)
        entries = history.get("entries", [])
        if not 0 <= (index := history.get("currentIndex", -9) + by) < len(entries):
            return
        if by:
            await self._post("Page.navigateToHistoryEntry", {"entryId": entries[index]["id"]})
        else:  # Page.reload would send a form again without asking, and the form may be a payment
            await self._navigate(_anew(entries[index]["url"]))

    async def _start_frames(self) -> None:
        await self._post("Page.startScreencast", {"format": "jpeg", "quality": 80})

    async def _resize(self) -> None:
        size = {"width": self._size.width, "height": self._size.height}
        await self._post(
            "Emulation.setDeviceMetricsOverride", {**size, "deviceScaleFactor": 1, "mobile": False}
        )


def _note_progress(tab: Tab, method: str, params: Fields) -> bool:
    """Keep `url` that of the page which is there, until the next has arrived. Returns whether this was news."""
    frame = params.get("frame", {})
    if (params.get("frameId") or frame.get("id")) != tab.id:
        return False
    match method:
        case "Page.frameStartedNavigating" if "ameDocument" not in params["navigationType"]:
            tab.loading = params["url"][:MAX_URL_CHARS]
            tab.problem = tab.problem and f"{_DID_NOT_LOAD}."
        case "Page.frameStartedLoading":
            tab.loading = tab.loading or tab.url
        case "Page.frameStoppedLoading":
            tab.loading = ""
        case "Page.navigatedWithinDocument":
            tab.url = params["url"][:MAX_URL_CHARS]
        case "Page.frameNavigated":
            _note_page(tab, frame)
            tab.loading = tab.loading and tab.url
        case _:
            return False
    return True


def _note_page(tab: Tab, frame: Fields) -> None:
    failed = frame.get("unreachableUrl")
    url = failed or frame["url"] + frame.get("urlFragment", "")
    tab.url = url[:MAX_URL_CHARS].removeprefix(":") or BLANK  # a popup's first page is at ":"
    tab.problem = (tab.problem or f"{_DID_NOT_LOAD}.") if failed else ""


def _anew(url: str) -> str:
    """The same page. With a fragment, going there would only scroll, so the query gains or loses an empty end."""
    page, mark, fragment = url.partition("#")
    if not mark:
        return url
    if page.endswith(("?", "&")):
        return f"{page[:-1]}#{fragment}"
    return f"{page}{'&' if '?' in page else '?'}#{fragment}"


class _Call(NamedTuple):
    tab: str
    url: str
    began_s: float


class OpenCalls:
    """The calls to their own site that the pages wait for. An answer may bring the login's next cookie."""

    def __init__(self) -> None:
        self._calls: dict[str, _Call] = {}  # the oldest first
        self._prompted_s = 0.0

    @property
    def urls(self) -> list[str]:
        return [call.url for call in self._calls.values() if uptime_s() - call.began_s < MAX_CALL_AGE_S]

    def prompt(self) -> None:
        """The person has acted, or a page is loading."""
        self._prompted_s = uptime_s()

    def hear(self, tab: str, method: str, params: Fields) -> None:
        if method in ("Network.responseReceived", "Network.loadingFailed"):
            self._calls.pop(params["requestId"], None)
        elif method == "Network.requestWillBeSent" and params.get("type") in ("XHR", "Fetch"):
            url = params["request"]["url"]
            if uptime_s() - self._prompted_s < PROMPT_S and same_site(url, params["documentURL"]):
                self._calls[params["requestId"]] = _Call(tab, url, uptime_s())
            if len(self._calls) > MAX_CALLS:
                del self._calls[next(iter(self._calls))]

    def forget(self, tab: str) -> None:
        """Its page has gone, and the browser reports no end of what that had asked for."""
        self._calls = {key: call for key, call in self._calls.items() if call.tab != tab}
