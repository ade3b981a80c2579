"""Keeping pages, loads and connections within the lease's lists of hosts. The classifier does so for writes."""

import contextlib

from profilelease.browsers import builds
from profilelease.core.site_limits import Need, page_host
from profilelease.core.writes.ledger import Risk, Write
from profilelease.core.writes.refusals import OFF_LIST, Refusal
from profilelease.core.writes.requests import UNWATCHED, redact
from profilelease.guard.cdp_pipe import Call, CdpError, Pipe, attached, decode
from profilelease.guard.context import Guard
from profilelease.guard.lifetime import spawn
from profilelease.guard.writes.activity import Activity

TIMEOUT_S = 5.0


class OffList:
    """`page`, `load` and `command` return why it is refused, or nothing."""

    def __init__(self, guard: Guard, activity: Activity) -> None:
        self._guard, self._limits, self._activity = guard, guard.limits, activity
        self._leaving: set[str] = set()  # tabs

    def page(self, url: str, tab: str) -> str:
        if not self._is_refused(page_host(url), Need.ACT):
            return ""
        # An order that leads on to its payment's page is not complete without it. A popup may be an advert.
        task = self._guard.holder.task
        is_work = tab in self._activity.web_tabs and bool(
            task and any(s.sensitive for s in task.ledger.running)
        )
        url = self._guard.for_trail(url.removeprefix("view-source:"))
        page = Write(method="GET", url=url, risk=Risk.HARMLESS, why="a page")
        return self._guard.note_refusal(page, Refusal.SITES, tab, is_work=is_work)

    def load(self, url: str, frame: str) -> str:
        if not self._is_refused(page_host(url), Need.LOAD):
            return ""
        origin = "/".join(redact(url).split("/")[:3])  # so that a page's hundred images are one refusal
        load = Write(method="GET", url=origin, risk=Risk.HARMLESS, why="a load")
        return self._guard.note_refusal(load, Refusal.LOAD_FROM, frame)

    def command(self, call: Call, target: str) -> str:
        """So that its client gets the reason as its error, and no service worker can answer in the site's place."""
        if not (self._limits.any and call.method in ("Page.navigate", "Target.createTarget")):
            return ""
        match decode(bytes(call.params)):
            # The browser may spell another URL differently, and is asked again when it has.
            case {"url": str(url), **rest} if url.isascii() and "%" not in (page_host(url) or ""):
                is_for_a_page = self._activity.is_page(str(rest.get("frameId") or target))
                return self.page(url, target) if is_for_a_page or call.method != "Page.navigate" else ""
        return ""

    def admits(self, host: str, port: int, websocket: bool, watched: bool) -> bool:
        """For the gate. What cannot be read may be a write."""
        need = Need.LOAD if watched else Need.ACT
        if not self._limits.refuses(host, need, in_browser=watched or websocket):
            return True
        url, why = f"{host}:{port}", "a connection"
        write = Write(method=UNWATCHED, url=url, websocket=websocket, risk=Risk.UNWATCHED, why=why)
        if not watched:
            self._guard.note_refusal(write, OFF_LIST[need])
        elif not builds.is_vendors_host(host):
            # No request asked for it, or the recorder would have refused that.
            self._guard.counter.add(write, OFF_LIST[need])
        return False

    def leave_if_refused(self, pipe: Pipe, tab: str) -> None:
        """A page can open with no request to refuse: from a service worker, the history or a client's own answer."""
        may_be_off_list = self._limits.any and self._activity.is_page(tab) and tab not in self._leaving
        if may_be_off_list and self.page(self._activity.url_of(tab), ""):
            self._leaving.add(tab)
            spawn(self._leave(pipe, tab))

    def close_if_blank_popup(self, pipe: Pipe, frame: str) -> None:
        """Its first page was refused, for which tools would wait without end."""
        if self._activity.is_blank_popup(frame):
            pipe.notify("Target.closeTarget", {"targetId": frame})

    def hold_again(self, pipe: Pipe | None) -> None:
        """After a person has had the tab, whom the lists did not bind."""
        self._guard.gate.drop_unadmitted()
        for tab in self._activity.web_tabs:
            if pipe:
                self.leave_if_refused(pipe, tab)

    def _is_refused(self, host: str | None, need: Need) -> bool:
        if host:
            self._limits.note(host, need)
        return bool(host and self._limits.refuses(host, need))

    async def _leave(self, pipe: Pipe, tab: str) -> None:
        """Closing it is the last resort, since a browser's last tab takes its session cookies with it."""
        with contextlib.suppress(CdpError):
            async with attached(pipe, tab, TIMEOUT_S) as session:
                blank = {"url": "about:blank"}
                reply = await pipe.call("Page.navigate", blank, session=session, timeout_s=TIMEOUT_S)
                if "errorText" not in reply:
                    self._leaving.discard(tab)
        if tab in self._leaving:
            self._leaving.discard(tab)
            pipe.notify("Target.closeTarget", {"targetId": tab})
