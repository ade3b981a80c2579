"""A screen in which a person acts: input, addresses and dialogs."""

import asyncio
import contextlib
import itertools
from collections.abc import Coroutine
from typing import Any, assert_never
from urllib.parse import urlsplit

import msgspec

from profilelease.cdp.connection import LAUNCH_TIMEOUT_S, Connection
from profilelease.cdp.frames import Fields
from profilelease.protocol.errors import InvalidInput
from profilelease.server.live import gestures
from profilelease.server.live.pickers import Field, Pickers
from profilelease.server.live.screen import BLANK, MAX_URL_CHARS, PAGES, STALL_S, Screen, Tab
from profilelease.server.live.viewer import AWAY_S, Viewer, first_of

CLICK_S = 2  # how long keys wait for the click before them
IDLE_S = 15 * 60
LEAVE_S = 20  # for a page that hangs
MAX_DIALOG_CHARS = 2000
MAX_DEFAULT_CHARS = 40_000

_DID_NOT_LOAD = "This page did not load"


class ControlledScreen(Screen):
    """It has a session on every tab from the tab's start, because a dialog is announced only once."""

    def __init__(self, cdp: Connection, viewer: Viewer) -> None:
        super().__init__(cdp, viewer)
        self._size = gestures.Resize(1280, 800)
        self._dialogs: dict[str, Fields] = {}  # by tab, the oldest first
        self._dialog_ids = itertools.count(1)
        self._navigation: tuple[int | None, str, str] = (None, "", "")  # the last one asked for: id, tab, URL
        self._went_blank = asyncio.Event()
        self._click: tuple[int | None, int] = (None, 0)  # the last one: its call's id, and the page's number
        self._click_landed, self._click_to_inspect = asyncio.Event(), asyncio.Event()
        self._click_landed.set()
        self._pickers = Pickers(cdp)
        self._picking: tuple[Field, Fields] | None = None  # and its dialog

    def duties(self) -> list[Coroutine[Any, Any, None]]:
        return [*super().duties(), self._inspect_clicks()]

    @property
    def loading(self) -> list[str]:
        """The addresses of the pages that are on their way. One with an open dialog is not."""
        return [
            tab.loading
            for tab in self._tabs.values()
            if tab.loading and not (tab.hung or tab.id in self._dialogs)
        ]

    async def take_gestures(self) -> str:
        """Until the person is done or has left. If it ends for another reason, that is returned."""
        try:
            async with asyncio.timeout(LAUNCH_TIMEOUT_S):
                await first_of(self.ready.wait(), self._viewer.leaving.wait())
            while self.ready.is_set():
                async with asyncio.timeout(IDLE_S):
                    gesture = await self._viewer.next_gesture()
                if isinstance(gesture, gestures.Unknown):
                    return "The page sent something that the console does not know. Reload it."
                if isinstance(gesture, gestures.Close):
                    break
                await self.perform(gesture)
        except TimeoutError:
            idle = f"The browser was closed after {IDLE_S // 60} minutes without use."
            return idle if self.ready.is_set() else "The browser showed no page. Try again."
        away = f"The browser was closed after {AWAY_S // 60} minutes without a connection."
        return away if self._viewer.stayed_away else ""

    async def perform(self, gesture: gestures.Gesture) -> None:
        """Input is not waited for: while a dialog is open, the browser answers none."""
        if isinstance(gesture, gestures.Key | gestures.Insert | gestures.Type):
            await _within(CLICK_S, self._click_landed)  # a key takes a shorter way, and could overtake it
            self._click_landed.set()
        match gesture:
            case gestures.Mouse() | gestures.Key():
                await self._dispatch(gesture)
            case gestures.Type():
                for key in gesture.as_keys():
                    await self._dispatch(key)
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
                if (picking := self._picking) and picking[1]["id"] == dialog:
                    self._forget_picker()
                    await self._pickers.answer(picking[0], text if accept else None)
            case gestures.Resize():
                self._size = gesture
                await self._resize()
            case gestures.Close() | gestures.Seen() | gestures.Unknown():
                pass
            case _:
                assert_never(gesture)

    async def _dispatch(self, gesture: gestures.Mouse | gestures.Key) -> None:
        fields = msgspec.to_builtins(gesture)
        number = fields.pop("number", 0)
        call = await self._post(f"Input.dispatch{fields.pop('do').title()}Event", fields)
        if call and number:
            self._click = (call, number)
            self._click_landed.clear()

    async def _inspect_clicks(self) -> None:
        while await self._click_to_inspect.wait():
            self._click_to_inspect.clear()
            click, tab = self._click, self._shown
            field = await self._pickers.focused(tab, self._sessions.get(tab, ""))
            if field and (click, tab) == (self._click, self._shown):
                self._tell("clicked", number=click[1], takesText=field.takes_text)
                if field.picker:
                    self._picking = (field, {"id": next(self._dialog_ids), "tab": tab, **field.picker})
                    self._tell_dialog()

    def _forget_picker(self) -> None:
        if self._picking:
            self._picking = None
            self._tell_dialog()

    async def _hear(self, message: Fields) -> None:
        await super()._hear(message)
        method, params = message.get("method"), message.get("params", {})
        key = next((tab for tab, each in self._sessions.items() if each == message.get("sessionId")), "")
        if method == "Target.attachedToTarget" and params["targetInfo"]["type"] == "page":
            # A page that arrives before the first has taken effect is never announced, so the second asks.
            for command in ("Page.enable", "Page.getFrameTree", "Runtime.runIfWaitingForDebugger"):
                await self._cdp.post(command, session=params["sessionId"])
        elif method == "Fetch.requestPaused":  # only while a page that hangs is left
            refusal = {"requestId": params["requestId"], "errorReason": "Aborted"}
            await self._post("Fetch.failRequest", refusal, key)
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
            if method == "Page.frameNavigated" and key == self._shown:
                if tab.url == BLANK:
                    self._went_blank.set()
                self._forget_picker()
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
        self._forget_picker()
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

    def _could_answer(self, tab: Tab) -> bool:
        """A dialog holds up every tab that shares its process."""
        return super()._could_answer(tab) and not self._dialogs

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
        picker = self._picking[1] if self._picking else None
        self._tell("dialog", dialog=next(iter(self._dialogs.values()), picker))

    async def _navigate(self, url: str) -> None:
        if tab := self._tabs.get(self._shown):
            await self._leave_if_hung(tab)
            self._navigation = (await self._post("Page.navigate", {"url": url}), tab.id, url)

    async def _leave_if_hung(self, tab: Tab) -> None:
        """The next page may need the process that this one's script has. The tab stays, with its sessionStorage."""
        if tab.problem or self._dialogs:
            return
        if tab.between_pages:
            await self._post("Page.stopLoading")
        if not tab.hung and await self._answers(tab, STALL_S):
            return
        self._went_blank.clear()
        # A click whose handler is ended goes on to send its form, which the person takes for unsent.
        await self._post("Fetch.enable", {"patterns": [{"resourceType": "Document"}]}, tab.id)
        # By way of a blank page, so that none of this page's timers runs again, and all of the next one's scripts do.
        await self._post("Emulation.setScriptExecutionDisabled", {"value": True}, tab.id)
        await self._post("Runtime.terminateExecution", tab=tab.id)
        await self._answers(tab, STALL_S)
        await self._post("Runtime.evaluate", {"expression": f"location.replace('{BLANK}')"}, tab.id)
        await _within(LEAVE_S, self._went_blank)
        await self._post("Fetch.disable", tab=tab.id)
        await self._post("Emulation.setScriptExecutionDisabled", {"value": False}, tab.id)
        await self._answers(tab, STALL_S)

    def _note_reply(self, reply: Fields) -> None:
        if reply.get("id") == self._click[0]:
            self._click_landed.set()
            self._click_to_inspect.set()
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
        if not ((tab := self._tabs.get(self._shown)) and (session := self._sessions.get(tab.id))):
            return
        history = await self._call("Page.getNavigationHistory", session=session)
        entries = history.get("entries", [])
        if not 0 <= (index := history.get("currentIndex", -9) + by) < len(entries):
            return
        if by:
            await self._leave_if_hung(tab)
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


async def _within(limit_s: float, event: asyncio.Event) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(limit_s):
            await event.wait()


def _note_progress(tab: Tab, method: str, params: Fields) -> bool:
    """Keep `url` that of the page which is there, until the next has arrived. Returns whether this was news."""
    frame = params.get("frame", {})
    if (params.get("frameId") or frame.get("id")) != tab.id:
        return False
    match method:
        case "Page.frameStartedNavigating" if "ameDocument" not in params["navigationType"]:
            tab.loading, tab.between_pages = params["url"][:MAX_URL_CHARS], True
            tab.problem = tab.problem and f"{_DID_NOT_LOAD}."
        case "Page.frameStartedLoading":
            tab.loading = tab.loading or tab.url
        case "Page.frameStoppedLoading":
            tab.loading, tab.between_pages = "", False
        case "Page.navigatedWithinDocument":
            tab.url = params["url"][:MAX_URL_CHARS]
        case "Page.frameNavigated":
            _note_page(tab, frame)
            tab.loading, tab.between_pages, tab.hung = tab.loading and tab.url, False, False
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
