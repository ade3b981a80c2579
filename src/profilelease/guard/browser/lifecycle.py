"""The lease's browser: started for the first client, watched while it runs, and closed with its evidence."""

import asyncio
import contextlib
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from profilelease.browsers import chromium
from profilelease.core.leasing import leases
from profilelease.core.recovery import incidents
from profilelease.core.states import Cause
from profilelease.core.writes.approvals import MAX_APPROVALS_IN_A_ROW
from profilelease.core.writes.polls import MAX_WRITES_IN_A_ROW
from profilelease.guard.browser.consoles import Consoles
from profilelease.guard.browser.escapes import Escapes, early_contexts_covered
from profilelease.guard.browser.identity import BrowserIdentity
from profilelease.guard.browser.process import BrowserProcess, Launch, network_service_died
from profilelease.guard.browser.screenshots import Screenshots
from profilelease.guard.cdp_pipe import Call, CdpError, Pipe
from profilelease.guard.confinement import Transfers, without_openers
from profilelease.guard.context import Guard
from profilelease.guard.lifetime import spawn
from profilelease.guard.login.cookie_saver import BrowserCookies, CookieSaver
from profilelease.guard.login.site_storage import SiteStorage
from profilelease.guard.writes.recorder import Recorder
from profilelease.host import process
from profilelease.protocol.errors import BrowserUnavailable
from profilelease.services import guard_registry

CLOSE_S = 10.0
CLOSE_TAB_AGAIN_S = 1.0
MAX_CLOSES_OF_A_TAB = 10

_TARGETS_AND_TABS = [{"type": "browser", "exclude": True}, {}]


class _Launched(NamedTuple):
    """What lasts as long as one browser's process."""

    process: BrowserProcess
    cookies: BrowserCookies
    storage: SiteStorage
    identity: BrowserIdentity
    followers: list[asyncio.Task[None]]


class Browser:
    def __init__(
        self,
        guard: Guard,
        launch: Launch,
        recorder: Recorder,
        cookies: CookieSaver,
        screenshots: Screenshots,
        escapes: Escapes,
    ) -> None:
        self._guard, self._launch, self._cookies, self._escapes = guard, launch, cookies, escapes
        self.build, self.recorder, self.screenshots = launch.build, recorder, screenshots
        folder = guard_registry.folder(guard.holder.fleet.home, guard.holder.lease.id)
        self.transfers = Transfers(folder, guard.warnings.tell_worker)
        self.used = False
        self._consoles = Consoles(recorder.activity)
        self._turn = asyncio.Lock()
        self._current: _Launched | None = None  # set once it is ready for clients
        self._last_screenshot: asyncio.Task[None] | None = None

    @property
    def running(self) -> BrowserProcess | None:
        return self._current.process if self._current else None

    @property
    def is_open(self) -> bool:
        """Does it run, and is not being closed?"""
        return bool(self.running and not (self.running.exited.done() or self.running.cut_off.is_set()))

    @property
    def cookie_failure(self) -> str | None:
        """Set while the jar on disk is behind the browser."""
        return self._cookies.failure

    @property
    def session_storage_scripts(self) -> list[str]:
        """They give a new tab what the others have now."""
        return list(self._current.cookies.session_storage.scripts().values()) if self._current else []

    async def start(
        self, arguments: list[str] | None = None, environment: Mapping[str, str] = os.environ
    ) -> BrowserProcess:
        """The running browser, or a new one. A launcher, which has `arguments`, always needs a new one."""
        async with self._turn:
            if not self._guard.lifetime.is_working:
                raise incidents.lease_lost(self._guard.holder.name, None, None)
            if self.running and arguments is not None:
                raise BrowserUnavailable("This lease's browser is already running. Close it, or use cdp_url.")
            self._current = self._current or await self._start(arguments, environment)
            return self._current.process

    async def save_cookies(self) -> None:
        async with self._turn:  # a browser that is closing saves them itself
            if self._current:
                await self._current.cookies.save()
        await self._cookies.shared()

    async def save_login(self) -> None:
        """The cookies, and what the pages have stored."""
        async with self._turn:
            if self._current:
                await self._current.storage.flush(self._current.process.pages.is_halted)
        await self.save_cookies()

    async def wait_for_writes(self) -> None:
        """Wait briefly until what the worker has set in motion is sent and answered."""
        if self.running and self.running.cut_off.is_set():
            return
        async with self._turn:
            await self._wait_for_writes()

    async def catch_up(self) -> None:
        """Return when the pages that were used have sent what they had queued, without waiting for answers."""
        async with self._turn:
            if self.is_open and self._current:
                await self._catch_up(self._current, self.recorder.activity.take_used())

    async def finish_task(self, *, last: bool) -> None:
        """Let the pages send what they still have. After the lease's `last` task they are left, too."""
        if self.running and self.running.cut_off.is_set():
            return
        async with self._turn:
            with self.recorder.open_writes.last_chance() if last else contextlib.nullcontext():
                await self._let_pages_finish()
            if last and self._current:
                await self._leave_pages(self._current, "its step or task ended first", screenshot=False)

    async def wait_for_approvals(self) -> None:
        """Wait until a person has answered for what the worker has set in motion, and the site has too."""
        if not self._guard.holder.lease.terms.approve:
            return
        held = self.recorder.held_writes
        if not held.any_is_work:  # a page whose navigation is held cannot catch up
            await self.wait_for_writes()
        for _ in range(MAX_APPROVALS_IN_A_ROW):
            if not held.any_is_work:
                return
            await held.wait()
            await self.wait_for_writes()

    async def wait_for_work(self) -> None:
        """Wait until all that input has set in motion is approved, sent and answered."""
        await self.wait_for_approvals()
        await self.wait_for_writes()
        # A delayed save that came after its step would be an ordinary write, which a page may repeat.
        if await self.recorder.activity.wait_for_delayed_saves():
            await self.wait_for_approvals()
            await self.wait_for_writes()

    def tell_tab(self, frame: str, text: str, *, is_news: bool) -> None:
        if self.running:
            self._consoles.tell(self.running.pipe, frame, text, is_news=is_news)

    def note_command(self, call: Call, target: str) -> None:
        """A client is about to send it to the browser."""
        self.recorder.activity.command(call.method, target, call.params)
        if call.method == "Fetch.enable" and self.running:
            self._escapes.client_routes(self.running.pipe)
        self.screenshots.command(call, target)

    async def save_cookies_of(self, running: BrowserProcess) -> None:
        """Without waiting for a turn or an upload, and only if that browser still runs."""
        if self._current and self._current.process is running:
            await self._current.cookies.save()

    async def leave_tab(self, running: BrowserProcess, tab: str) -> None:
        """Before a client closes it. What a page stores for its session as its tab closes is reported to nobody."""
        if tab in self.recorder.activity.web_tabs and await running.pages.that_listen([tab]):
            await running.pages.leave(tab)

    async def see_tab_close(self, running: BrowserProcess, tab: str) -> None:
        """Chromium forgets to close a tab that is just going on to another page, as one that was left may be."""
        for _ in range(MAX_CLOSES_OF_A_TAB):
            await asyncio.sleep(CLOSE_TAB_AGAIN_S)
            if not self.recorder.activity.is_tab(tab):
                return
            running.pipe.notify("Target.closeTarget", {"targetId": tab})

    async def close(self, only: BrowserProcess | None = None, *, screenshot: bool = True) -> None:
        """Cookies first, then a screenshot, then the gentlest end that works."""
        if not screenshot and self._last_screenshot:
            self._last_screenshot.cancel()  # its launcher closed it before the end was known to be clean
        async with self._turn:
            if (launched := self._current) is None or only not in (None, launched.process):
                return
            running = launched.process
            if self._guard.lifetime.is_working:
                with self.recorder.open_writes.last_chance():
                    await self._let_pages_finish()
                await self._leave_pages(launched, "its browser was closed", screenshot=screenshot)
            self._guard.gate.drop_watched()  # so that no cookie arrives after the last look
            await launched.cookies.try_to_save()
            running.cut_off.set()
            if screenshot:
                self._last_screenshot = spawn(self.screenshots.take(running.pipe))
                await asyncio.wait([self._last_screenshot])
            if not running.exited.done():
                self._forget()
                await running.end(CLOSE_S)

    async def _wait_for_writes(self) -> None:
        open_writes, used, rounds = self.recorder.open_writes, self.recorder.activity.take_used(), 0
        # An answer may cause the next write: a card's token, then its charge. Each may have a preflight.
        for _ in range(2 * MAX_WRITES_IN_A_ROW):
            answers = open_writes.answers
            if self._current:
                await self._catch_up(self._current, used)
            rounds += not open_writes.only_preflights
            came_meanwhile = open_writes.answers != answers and not open_writes.awaits_any
            if not (came_meanwhile or await open_writes.wait()) or rounds == MAX_WRITES_IN_A_ROW:
                return
            if self._current:  # the answer may still be on its way to its page, and our call can overtake it
                await self._catch_up(self._current, used)

    async def _catch_up(self, launched: _Launched, used: set[str]) -> None:
        pages, cookies = launched.process.pages, launched.cookies
        await asyncio.gather(pages.catch_up(used), cookies.save_early())
        if used and self.recorder.activity.has_service_worker:
            await pages.catch_up_service_workers()
        # A request is shown to the recorder after the same trip to the cookie store.
        await cookies.try_to_save()

    async def _let_pages_finish(self) -> None:
        await self._wait_for_writes()
        if (
            self._guard.holder.task
            and self._guard.gate.serves_browser
            and await self.recorder.activity.wait_for_delayed_saves()
        ):
            await self._wait_for_writes()

    async def _leave_pages(self, launched: _Launched, why: str, *, screenshot: bool) -> None:
        """So that they store and send what they keep until then. After a failure they stay, as evidence."""
        recorder, running = self.recorder, launched.process
        recorder.refuse_waiting(why)
        if not (self._guard.gate.serves_browser and recorder.may_end_well):
            return
        if not (tabs := await running.pages.that_listen(recorder.activity.web_tabs)):
            return
        if screenshot:  # the worker may yet turn out to have failed
            await self.screenshots.take(running.pipe)
        self.screenshots.browser_gone()
        with recorder.classifier.pages_leaving():
            await asyncio.gather(*map(running.pages.leave, tabs))
            for _ in range(MAX_WRITES_IN_A_ROW):  # a redirect may send one on
                await launched.cookies.try_to_save()  # the same trip as their requests make
                if not await recorder.open_writes.wait():
                    break

    async def _start(self, arguments: list[str] | None, environment: Mapping[str, str]) -> _Launched:
        holder, gate = self._guard.holder, self._guard.gate
        settings = holder.fleet.settings
        build, command = self._launch.prepare(arguments, environment, sandbox=settings.wants_sandbox)
        self.recorder.activity.has_window = not chromium.is_headless(build, command)
        identity = BrowserIdentity(holder.profile, build, command, self._guard.store_writer)
        command = identity.command
        if outsider := holder.lease.terms.outsider:
            environment = without_openers(
                environment, guard_registry.folder(holder.fleet.home, holder.lease.id)
            )
        # Without its pipe, a browser sends all that is paused.
        pipe = Pipe(
            lambda method, params: self._event(launched, method, params),
            on_close=gate.drop_watched,
            on_fault=self._guard.lifetime.fail,
        )
        cookies = self._cookies.for_browser(pipe, build, command)
        running = BrowserProcess(
            pipe, command, environment, holder.lock.fd, settings.home, self.transfers if outsider else None
        )
        self.used = True
        self.screenshots.browser_starts()
        running.exited.add_done_callback(lambda _: self._launch.finish())
        storage = SiteStorage(pipe, running.scratch, cookies.session_storage, cookies.changes)
        launched: _Launched = _Launched(running, cookies, storage, identity, [])
        await running.connect()
        try:
            await self._guard.store_writer.commit(leases.record_browser, running.id, build.brand)
            # Only now, since a recoverer takes the traces of an unrecorded browser for those of the worker's own.
            self._launch.record_version(build)
            running.begin()
            pipe.notify("Target.setDiscoverTargets", {"discover": True, "filter": _TARGETS_AND_TABS})
            # Side by side, since a browser that is starting is slow to answer each call.
            preparing = [spawn(cookies.put_back()), spawn(identity.start(pipe)), spawn(storage.start())]
            async with early_contexts_covered(pipe):
                if running.confinement:
                    await running.confinement.start()
                await asyncio.gather(*preparing)
                await cookies.put_back_local_storage(running.scratch)
                self._launch.check_started(command, running.id.pid)
                gate.drop_watched()  # what waits there was asked for before the recorder could see it
                gate.watching = True
        except BaseException as error:
            gate.drop_watched()
            await running.end(CLOSE_S)
            if isinstance(error, CdpError):
                why = f"The browser did not start. {running.explain(error)}"
                failure = BrowserUnavailable(why)
                # Most clients show only the status of a refused connection.
                self._guard.warnings.tell_worker(str(failure.for_token) if outsider else why)
                raise failure from None
            raise
        duties = (
            cookies.follow(),
            self.screenshots.follow(pipe),
            self._watch_network_service(running),
            self._escapes.pause_less_once_reached(pipe, self.recorder.patterns),
        )
        launched.followers.extend(map(self._guard.lifetime.start_duty, duties))
        running.exited.add_done_callback(lambda _: self._exited(running))
        return launched

    async def _watch_network_service(self, running: BrowserProcess) -> None:
        if await network_service_died(running):
            # Killed, not closed: neither the jar nor the directory may take what it now has for newer.
            process.kill(running.id)
            running.pipe.close()
            self._guard.lifetime.cut_short(Cause.BROWSER_CRASHED, "its network service died")

    def _event(self, launched: _Launched, method: str, params: dict[str, Any]) -> None:
        running, storage, identity = launched.process, launched.storage, launched.identity
        if running.scratch.takes(method, params):
            return
        if running.confinement and running.confinement.takes(method, params):
            return
        if method == "Fetch.requestPaused":
            self._escapes.paused(params)
            if not identity.takes(params):
                self.recorder.paused(running.pipe, params)
        elif method in ("Target.targetCreated", "Target.targetInfoChanged"):
            storage.target_seen(params["targetInfo"])
            self.recorder.activity.target_seen(params["targetInfo"])
            self.recorder.off_list.leave_if_refused(running.pipe, params["targetInfo"]["targetId"])
            identity.target_seen(params["targetInfo"])
            self.screenshots.target_changed(params["targetInfo"])
            self.recorder.activity.has_extensions |= chromium.is_users_extension(params["targetInfo"]["url"])
        elif method == "Page.frameNavigated":
            self.recorder.activity.navigated(params["frame"])
            self.screenshots.navigated(params["frame"])
        elif method == "Target.targetCrashed":
            running.pages.halted(params["targetId"], after_s=0)
        elif method == "Page.javascriptDialogOpening":
            running.pages.halted(params["targetId"])
        elif method == "Page.javascriptDialogClosed":
            running.pages.runs_again(params["targetId"])
        elif method == "Target.detachedFromTarget":
            running.pages.detached(params["sessionId"])
        elif method == "Target.targetDestroyed":
            identity.target_gone(params["targetId"])
            self.screenshots.target_gone(params["targetId"])
            self.recorder.activity.target_gone(params["targetId"])
            self.recorder.held_writes.page_closed(params["targetId"])

    def _exited(self, running: BrowserProcess) -> None:
        if self.running is running:  # not by our wish; but closing the last window is an orderly end too
            if code := running.exited.result():
                self._guard.lifetime.cut_short(
                    Cause.BROWSER_CRASHED, f"killed by signal {-code}" if code < 0 else f"exit code {code}"
                )
            self._forget()

    def _forget(self) -> None:
        gone, self._current = self._current, None
        self._guard.gate.drop_watched()
        for follower in gone.followers if gone else ():
            follower.cancel()
        self.recorder.browser_gone()
        self.screenshots.browser_gone()
