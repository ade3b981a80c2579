"""Which profiles `check` takes up and when, a few at a time. What has been checked is known from the store alone."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress

from profilelease.core.change import Situation
from profilelease.core.logins.login_status import is_check_due, is_repair_due
from profilelease.core.records import Profile
from profilelease.host import signals
from profilelease.host.clock import uptime_s
from profilelease.logins.keeper import LoginKeeper, Obstructed, Result, Turns
from profilelease.protocol.errors import StoreUnavailable, UnknownProfile
from profilelease.store import console_queries, queries
from profilelease.store.store import Store

ROUNDS_PER_PERIOD = 10  # how often a profile is read in one period, at most
SPREAD = 0.8  # of the period; the rest is for catching up
MAX_SPACING_S = 10.0  # a few profiles need no hour between them
LOGOUTS_EVERY_S = 1.0
LOGOUTS_AT_ONCE = 100
_START = (0.0, "")

MAX_AT_ONCE = 4
TICK_S = 0.1
RETRY_S = 30.0  # after a site, a proxy or the store was in trouble


class Selection:
    """The named profiles and those with the tag. With neither, all. A disabled one has to be named."""

    def __init__(self, store: Store, names: Sequence[str], tag: str | None) -> None:
        self.store, self._names, self._tag = store, dict.fromkeys(names), tag
        for name in names:
            store.read(name)
        if tag and not queries.tag_exists(store, tag):
            raise UnknownProfile(f"No profile has the tag '{tag}'. Tag one: profilelease set NAME --tag TAG")

    def __contains__(self, profile: Profile) -> bool:
        reached = self._tag in profile.options.tags if self._tag else not self._names
        has_work = profile.enabled and (profile.options.has_check or profile.login.logged_out)
        return profile.name in self._names or (reached and has_work)

    def __iter__(self) -> Iterator[Situation]:
        for name in self._names:
            with suppress(UnknownProfile):  # it has been removed since
                yield self.store.read(name)
        if self._tag or not self._names:
            others = queries.all_profiles(self.store, tag=self._tag)
            yield from (s for s in others if s.profile in self and s.profile.name not in self._names)


class Schedule:
    """Holds one page of profiles, and one of those that are logged out."""

    def __init__(self, selection: Selection, every_s: float, *, repairs: bool) -> None:
        self._selection, self._every_s, self._repairs = selection, every_s, repairs
        self._round: Iterator[Situation] = iter(())
        self._count = sum(s.profile.options.has_check for s in selection)
        self._logouts: list[Situation] = []
        self._last_logout = _START
        self._next_check_s = self._next_round_s = self._next_logouts_s = 0.0

    def is_due(self, s: Situation) -> bool:
        return (is_check_due(s, self._every_s) and s.profile in self._selection) or self._is_repair_due(s)

    def _is_repair_due(self, s: Situation) -> bool:
        due = self._repairs and is_repair_due(s) and s.profile in self._selection
        return due and not Turns(self._selection.store, s.profile).ahead_of(s.profile)

    def next(self) -> str | None:
        """A profile that is due now. Repairs come first, and are not spread out."""
        s = (self._next_repair() if self._repairs else None) or self._next_check()
        return s.profile.name if s else None

    def _next_repair(self) -> Situation | None:
        if not self._logouts and uptime_s() >= self._next_logouts_s:
            self._next_logouts_s = uptime_s() + LOGOUTS_EVERY_S
            page = console_queries.logouts(
                self._selection.store, after=self._last_logout, limit=LOGOUTS_AT_ONCE
            )
            self._last_logout = _START
            if len(page) == LOGOUTS_AT_ONCE:
                since, last = page[-1]
                self._last_logout = (since, last.profile.name)
            self._logouts = [s for _, s in page[::-1] if self._is_repair_due(s)]
        return self._logouts.pop() if self._logouts else None

    def _next_check(self) -> Situation | None:
        if uptime_s() < self._next_check_s:
            return None
        if s := next(self._round, None):
            spacing_s = SPREAD * self._every_s / max(self._count, 1)
            self._next_check_s = uptime_s() + min(spacing_s, MAX_SPACING_S)
        elif uptime_s() >= self._next_round_s:
            self._next_round_s = uptime_s() + self._every_s / ROUNDS_PER_PERIOD
            self._round = self._due_checks()
        return s

    def _due_checks(self) -> Iterator[Situation]:
        count = 0
        for s in self._selection:
            count += s.profile.options.has_check
            self._count = max(self._count, count)
            if is_check_due(s, self._every_s):
                yield s
        self._count = count


class Loop:
    """Leaving its `with` block ends the work that is under way, and reports it."""

    def __init__(self, keeper: LoginKeeper, report: Callable[[Result], None]) -> None:
        self._keeper, self._report = keeper, report
        self._threads = ThreadPoolExecutor(MAX_AT_ONCE)
        self._running: dict[Future[Result | None], str] = {}
        self._left_alone: dict[str, float] = {}  # until when

    def __enter__(self) -> "Loop":
        return self

    def __exit__(self, *exception: object) -> None:
        signals.disregard_requests_to_end()
        self._keeper.stop()
        self._threads.shutdown()
        self._collect()

    def once(self, selection: Selection) -> None:
        for s in selection:
            self._wait_for_room()
            self._running[self._threads.submit(self._keeper.now, s.profile)] = s.profile.name
        while self._running:
            self._collect()

    def forever(self, schedule: Schedule, tell: Callable[[str], None]) -> None:
        while True:
            self._wait_for_room()
            try:
                name = schedule.next()
            except StoreUnavailable as error:
                tell(str(error))
                time.sleep(RETRY_S)
                continue
            if name is None:
                time.sleep(TICK_S)
            elif name not in self._running.values() and not self._is_left_alone(name):
                self._running[self._threads.submit(self._keeper.if_due, name, schedule.is_due)] = name

    def _wait_for_room(self) -> None:
        self._collect(None if len(self._running) >= MAX_AT_ONCE else 0)

    def _collect(self, timeout_s: float | None = None) -> None:
        for future in wait(self._running, timeout_s, FIRST_COMPLETED).done:
            name, result = self._running.pop(future), future.result()
            if result:
                self._report(result)
                if isinstance(result, Obstructed):
                    self._forget_expired()
                    self._left_alone[name] = uptime_s() + RETRY_S

    def _is_left_alone(self, name: str) -> bool:
        return uptime_s() < self._left_alone.get(name, 0.0)

    def _forget_expired(self) -> None:
        self._left_alone = {name: at for name, at in self._left_alone.items() if self._is_left_alone(name)}
