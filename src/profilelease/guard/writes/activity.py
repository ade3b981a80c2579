"""What the worker has done in its browser: when, on which page, and whether anything since its checkpoint."""

import asyncio
import contextlib
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from msgspec import Raw

from profilelease.core.sites import same_site
from profilelease.core.writes import actions, replays
from profilelease.core.writes.duplicates import Moment
from profilelease.core.writes.requests import redact
from profilelease.guard.context import Guard
from profilelease.host.clock import uptime_s

PROMPT_S = 2.0  # a write that comes later than this after any action was the page's own idea
DELAYED_SAVE_S = 3.0  # from the last key
AWAITED_S = 10.0  # a read that takes longer is most likely a long poll
PROMPTED_AWAITED_S = 30.0  # unless it goes to the page's own site, and follows an action
POLLS_WITHIN_S = 1.0
LEFT_ALONE_S = 1.0
MAX_READS = 256

_NO_PARAMS = Raw(b"{}")
_WORKERS = ("service_worker", "shared_worker")  # they belong to no tab


@dataclass
class _Page:
    url: str = ""
    loader: str = ""
    loads: int = 0  # of all tabs, when it was loaded
    touched: bool = False  # input has reached it
    input_s: float = -math.inf
    typed_s: float = -math.inf  # and nothing has been seen to save that
    submitted: bool = False  # a click or Enter has followed the typing
    touched_before: bool = False  # input had reached the tab's last page
    loaded_url: str = ""
    url_before: str = ""
    is_popup: bool = False

    def is_alone_at(self, referer: str) -> bool:
        """Is that this page's address, and not the last one's too?"""
        return referer == self.url.partition("#")[0] != self.url_before


class Activity:
    def __init__(self, guard: Guard) -> None:
        self.moment = Moment()
        self.has_window = False
        self.has_extensions = False
        self.has_service_worker = False
        self.used_tab = ""  # the one that the worker works in
        self._used_tab_s = -math.inf
        self._guard = guard
        self._at_load = Moment()
        self._acted_s, self._input_s = uptime_s(), -math.inf
        self._tabs: dict[str, _Page] = {}  # by target
        self._workers: dict[str, str] = {}  # their URLs, by target
        self._hidden: dict[str, str] = {}  # likewise, of the pages that have no tab
        self._used: set[str] = set()
        self._typing_followed = asyncio.Event()

    @property
    def idle(self) -> bool:
        since = self._guard.task.checkpoint_at
        return since is not None and self.moment.actions == since.actions and not self.has_window

    @property
    def unprompted(self) -> bool:
        return uptime_s() - self._acted_s > PROMPT_S and not self._save_due_s()

    @property
    def after_input(self) -> bool:
        """Lately, and since the last load of a page."""
        return self.moment.inputs > self._at_load.inputs and uptime_s() - self._input_s < replays.INPUT_S

    @property
    def input_may_act_s(self) -> float:
        """For how much longer a page's timer could send a write that the last input has prompted."""
        return max(self._input_s + PROMPT_S - uptime_s(), 0.0) if self.after_input else 0.0

    def after_input_in(self, frame: str) -> bool:
        """A load in another tab, such as a look at the orders, says nothing of what this one sends."""
        page = self._tabs.get(frame)
        return self.after_input or bool(page and uptime_s() - page.input_s < replays.INPUT_S)

    @property
    def after_action(self) -> bool:
        return self.moment.actions > self._at_load.actions and not self.unprompted

    @property
    def in_window(self) -> bool:
        """Is a person at it? Their input is no CDP call."""
        return self.has_window and self._guard.holder.lease.policy.by_person

    @property
    def untouched(self) -> bool:
        """Since the last load of a page."""
        return self.moment.actions == self._at_load.actions and not self.in_window

    @property
    def web_tabs(self) -> list[str]:
        return [tab for tab, page in self._tabs.items() if page.url.startswith("http")]

    @property
    def urls(self) -> list[str]:
        return [self._tabs[tab].url for tab in self.web_tabs]

    def command(self, method: str, target: str = "", params: Raw = _NO_PARAMS) -> None:
        """Call this before the command is passed to the browser. `target` is that of its session."""
        if not actions.is_action(method):
            return
        # A model may answer "Really pay?" long after its click.
        chat = self._guard.chat
        is_input = actions.is_input(method) or (bool(chat) and method == actions.ANSWERS_DIALOG)
        # An agent's tools also run scripts to take a snapshot, and between calls to set up each new frame.
        if not chat or chat.is_acting or is_input or method in actions.NAVIGATIONS:
            self.act(is_input=is_input)
        if target:
            self._used.add(target)
            self._note_use(method, target)
        if method in actions.NAVIGATIONS:  # for a client that does not ask to hear of loads
            self._count_load()
            for page in self._pages_of(target):
                page.input_s = -math.inf
        elif actions.is_input(method):
            for page in self._pages_of(target):
                page.touched, page.input_s = True, uptime_s()
                page.submitted = not actions.is_typing(method, bytes(params))
                page.typed_s = page.typed_s if page.submitted else uptime_s()

    def act(self, *, is_input: bool = False) -> None:
        was_idle = self.idle
        self.moment = Moment(self.moment.actions + 1, self.moment.inputs + is_input, self.moment.loads)
        self._acted_s = uptime_s()
        self._input_s = self._acted_s if is_input else self._input_s
        if was_idle:
            self._guard.forget_unwatched()

    def target_seen(self, info: dict[str, Any]) -> None:
        if info["type"] == "page":
            self._tabs.setdefault(info["targetId"], _Page(is_popup="openerId" in info)).url = info["url"]
        elif info["type"] == "other":
            self._hidden[info["targetId"]] = info["url"]
        elif info["type"] in _WORKERS and info["url"].startswith("http"):
            self._workers[info["targetId"]] = info["url"]
            self.has_service_worker |= info["type"] == "service_worker"

    def target_gone(self, target: str) -> None:
        self._tabs.pop(target, None)
        self._workers.pop(target, None)
        self._hidden.pop(target, None)
        self._used.discard(target)
        if target == self.used_tab:
            self.used_tab, self._used_tab_s = "", -math.inf
        self._typing_followed.set()

    def browser_gone(self) -> None:
        for target in (*self._tabs, *self._workers, *self._hidden, *self._used):
            self.target_gone(target)

    def navigated(self, frame: dict[str, Any]) -> None:
        """Each client that listens is told of the same load."""
        old = self._tabs.get(frame["id"])
        if old and old.loader != frame["loaderId"]:
            self._count_load()
            self._tabs[frame["id"]] = _Page(
                frame["url"],
                frame["loaderId"],
                self.moment.loads,
                touched_before=old.touched,
                loaded_url=frame["url"],
                url_before=old.loaded_url,
            )
            self._typing_followed.set()

    def is_third_party(self, url: str, frame: str, origin: str) -> bool:
        """An inner frame does not say which tab it is in, so for one of those every tab counts."""
        if frame in self._workers:
            sites = [self._workers[frame]]
        else:  # a tab may have gone on to another site by now, but then `origin` is still its page's
            sites = [page.url for page in self._pages_of(frame)] + [origin] * (frame in self._tabs)
        sites = [each for each in sites if each.startswith("http")]
        return bool(sites) and not any(same_site(url, each) for each in sites)

    def is_touched(self, frame: str, referer: str) -> bool:
        """Has input reached the page that sent this? A page that is left may write after the next has come."""
        return any(
            page.touched or (page.touched_before and not page.is_alone_at(referer))
            for page in self._pages_of(frame)
        )

    def is_tab(self, frame: str) -> bool:
        return frame in self._tabs

    def is_page(self, frame: str) -> bool:
        """In a tab or hidden, as opposed to a frame inside one."""
        return frame in self._tabs or frame in self._hidden

    def is_blank_popup(self, tab: str) -> bool:
        page = self._tabs.get(tab)
        return bool(page and page.is_popup and not page.url.startswith("http"))

    def url_of(self, page: str) -> str:
        return self._tabs[page].url if page in self._tabs else self._hidden[page]

    def is_worker(self, frame: str) -> bool:
        return frame in self._workers

    def is_workers_click(self, frame: str) -> bool:
        """Is it a service worker that passes on what input has caused?"""
        return self.is_worker(frame) and self.after_input

    def tab_of(self, frame: str) -> list[str]:
        """The tabs that it may belong to."""
        return [frame] if frame in self._tabs else list(self._tabs)

    def loaded_at(self, frame: str) -> int:
        return min((page.loads for page in self._pages_of(frame)), default=0)

    def take_used(self) -> set[str]:
        """The targets that the worker has acted on since this was last asked."""
        used, self._used = self._used, set()
        return used

    @property
    def with_unsaved_typing(self) -> set[str]:
        return {tab for tab, page in self._tabs.items() if page.typed_s > -math.inf}

    def wrote(self, frame: str, *, weighty: bool) -> None:
        """A write that follows mere typing may only say that someone is typing, with the save still to come."""
        for page in self._pages_of(frame):
            if weighty or page.submitted:
                page.typed_s = -math.inf
        self._typing_followed.set()

    async def wait_for_delayed_saves(self) -> bool:
        """After typing that nothing has been seen to save. False if there was none."""
        due_s = self._save_due_s()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(due_s):
                while self._save_due_s():
                    self._typing_followed.clear()
                    await self._typing_followed.wait()
        return bool(due_s)

    def _note_use(self, method: str, target: str) -> None:
        """Some tools read the title of every tab after each action, so a script says less than input does."""
        may_read = target == self.used_tab or uptime_s() - self._used_tab_s > LEFT_ALONE_S
        if target in self._tabs and (
            actions.turns_to_tab(method) or (may_read and method in actions.SCRIPTS)
        ):
            self.used_tab, self._used_tab_s = target, uptime_s()

    def _count_load(self) -> None:
        self._at_load = self.moment = self.moment._replace(loads=self.moment.loads + 1)

    def _save_due_s(self) -> float:
        typed_s = max((page.typed_s for page in self._tabs.values()), default=-math.inf)
        return max(typed_s + DELAYED_SAVE_S - uptime_s(), 0.0)

    def _pages_of(self, frame: str) -> list[_Page]:
        return [self._tabs[tab] for tab in self.tab_of(frame)]


class _Read(NamedTuple):
    url: str
    frame: str
    loaded_at: int  # of its page
    awaited_until_s: float


class OpenReads:
    """The reads of a person's pages that await their answers. One may bring the login's next cookie."""

    def __init__(self, activity: Activity) -> None:
        self._activity = activity
        self._open: dict[str, _Read] = {}  # by request
        self._answered: tuple[str, float] = ("", 0.0)  # the latest

    @property
    def awaited(self) -> list[str]:
        """Their addresses. No event tells of one that its page gave up, or that went with its page."""
        return [
            redact(read.url)
            for read in self._open.values()
            if uptime_s() < read.awaited_until_s and read.loaded_at == self._activity.loaded_at(read.frame)
        ]

    def add(self, request_id: str, url: str, frame: str) -> None:
        path, now_s, activity = url.partition("?")[0], uptime_s(), self._activity
        if path == self._answered[0] and now_s < self._answered[1] + POLLS_WITHIN_S:
            awaited_s = 0.0
        elif activity.unprompted or activity.is_third_party(url, frame, ""):
            awaited_s = AWAITED_S
        else:
            awaited_s = PROMPTED_AWAITED_S
        self._open[request_id] = _Read(path, frame, activity.loaded_at(frame), now_s + awaited_s)
        if len(self._open) > MAX_READS:
            del self._open[next(iter(self._open))]

    def answered(self, request_id: str) -> None:
        if read := self._open.pop(request_id, None):
            self._answered = (read.url, uptime_s())
