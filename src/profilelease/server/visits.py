"""The leases of this server's live browsers."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from msgspec import Struct
from starlette.concurrency import run_in_threadpool

from profilelease.client.local import Hold
from profilelease.core import hints
from profilelease.core.confirmations import Confirmed
from profilelease.core.kinds import MAX_CHECK_S, LeaseKind
from profilelease.core.records import Ruling
from profilelease.core.writes.offers import Offer
from profilelease.protocol.calls import CheckLogin, Finding, UnansweredWrites
from profilelease.protocol.errors import Busy, InvalidInput, LeaseLost
from profilelease.services import console_views, history
from profilelease.services.context import Fleet
from profilelease.services.recovery import review
from profilelease.services.rules import learning, offers

MAX_VISITS = 8
ANSWER_WAIT_S = 30  # how long a browser that is closing waits for the site
END_WAIT_S = 90


class Learned(Struct, frozen=True):
    offers: list[Offer]
    notices: list[str]  # about pages that did not load as they were asked to


class Visit:
    def __init__(self, person: str) -> None:
        self.person = person
        self.cdp_url = ""
        self.token = 0
        self.held: Hold | None = None
        self.why_over = ""
        self.unanswered: list[str] = []  # the person's writes, at the last look
        self.reads: list[str] = []  # what their pages' scripts waited for
        self.loading: list[str] = []  # those, and the pages that were on their way
        self.makes_way = False  # for something that its person waits for
        self.checks_login = False  # before the lease is given back
        self.login: Finding | None = None  # what that found
        self.over = asyncio.Event()
        self.released = asyncio.Event()

    def stop(self, why: str) -> None:
        self.why_over = self.why_over or why
        self.over.set()

    async def look_for_unanswered(self) -> bool:
        """Returns whether to look again. If the guard has gone, the last look stands."""
        assert self.held
        found = await asyncio.to_thread(self.held.ask, UnansweredWrites(), ANSWER_WAIT_S)
        if found:
            self.unanswered, self.reads = list(found.writes), list(found.reads)
        return bool(found and not found.settled)


class Visits:
    """A guard reads its settings from the environment, as the server's own fleet did."""

    def __init__(self, allow_private: bool) -> None:
        self.allow_private = allow_private
        self._open: dict[str, Visit] = {}
        # Threads of their own, so that a lease is given back however busy the routes are.
        self._threads = ThreadPoolExecutor(MAX_VISITS, "visit")
        self._watchers = ThreadPoolExecutor(MAX_VISITS, "learn")

    def is_open(self, name: str) -> bool:
        return name in self._open

    @contextlib.asynccontextmanager
    async def begin(
        self, name: str, person: str, *, kind: LeaseKind = LeaseKind.LIVE_BROWSER, outsider: bool = False
    ) -> AsyncIterator[Visit]:
        """An `outsider` is trusted with the account, and not with the server's network."""
        await self._make_way(name, person, "You opened this profile in another page.")
        if other := self._open.get(name):
            raise Busy(f"{other.person} has '{name}' open in the console. Wait until they close it.")
        if len(self._open) >= MAX_VISITS:
            raise Busy(f"This server has {MAX_VISITS} live browsers open. Try again once one has closed.")
        visit = self._open[name] = Visit(person)
        in_thread = asyncio.get_running_loop().run_in_executor
        try:
            public_only = outsider and not self.allow_private
            held = Hold(kind, name, f"{person} in the console", public_only=public_only, outsider=outsider)
            block = contextlib.ExitStack()  # entering and leaving take long, so each needs a thread
            lease = (await in_thread(self._threads, block.enter_context, held)).lease
            visit.cdp_url, visit.token, visit.held = lease.cdp_url, lease.token, held
            try:
                yield visit
                if visit.checks_login:  # under this lease, so that its limits hold and nothing comes between
                    visit.over.set()
                    visit.login = await in_thread(self._threads, held.ask, CheckLogin(), MAX_CHECK_S)
            finally:
                visit.over.set()
                await in_thread(self._threads, block.close)
            held.check_ending()
        finally:
            del self._open[name]
            visit.released.set()

    async def _make_way(self, name: str, person: str, why: str) -> None:
        """End this person's own visit, and wait for one that is ending. Someone else's is left alone."""
        visit = self._open.get(name)
        if visit and (visit.person == person or visit.over.is_set()):
            visit.makes_way = True
            visit.stop(why)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(END_WAIT_S):
                    await visit.released.wait()

    async def give_verdict(self, fleet: Fleet, incident_id: str, ruling: Ruling, confirmed: Confirmed) -> str:
        """No verdict frees a profile that a browser holds, so the reviewer's own closes first. Returns its name."""
        incident = await run_in_threadpool(
            console_views.awaiting_verdict, fleet, incident_id, ruling.verdict, confirmed
        )
        await self._make_way(incident.profile, ruling.by, "The browser was closed for your verdict.")
        await run_in_threadpool(review.resolve, fleet, incident.profile, ruling, incident.id, confirmed)
        return incident.profile

    async def restore(self, fleet: Fleet, name: str, snapshot_id: str, person: str) -> history.Restoration:
        await self._make_way(name, person, "The browser was closed for the restore.")
        return await run_in_threadpool(history.restore, fleet, name, snapshot_id, by=person)

    async def check(self, fleet: Fleet, name: str, person: str) -> Finding:
        if not (await run_in_threadpool(fleet.store.read, name)).profile.options.has_check:
            advice = hints.command("set", name, "--check-url URL --logged-in CSS")
            raise InvalidInput(f"Profile '{name}' has no check. Next: {advice}")
        await self._make_way(name, person, "The browser was closed for the check.")
        async with self.begin(name, person, kind=LeaseKind.CHECK) as visit:
            visit.checks_login = True
        if visit.login is None:
            raise LeaseLost(f"The check of '{name}' was cut short. Try again.")
        return visit.login

    async def learn(
        self, fleet: Fleet, name: str, urls: Sequence[str], seconds: float, person: str
    ) -> Learned:
        learning.check(urls, seconds)
        async with self.begin(name, person, kind=LeaseKind.LEARN) as visit:
            notices = await asyncio.get_running_loop().run_in_executor(
                self._watchers, learning.watch_pages, visit.cdp_url, urls, seconds, visit.over.is_set
            )
        found = await run_in_threadpool(offers.of_lease, fleet, name, visit.token)
        return Learned(found, [*notices, *filter(None, [visit.why_over])])
