"""The working phase: it wires the guard's parts together, and notices the first sign that the lease is over."""

import asyncio
import contextlib
import json
import os
from collections.abc import Callable, Sequence
from functools import partial

from profilelease.browsers import native_locks
from profilelease.browsers.builds import Build
from profilelease.core import leases, messages
from profilelease.core.errors import LeaseLost, StoreUnavailable
from profilelease.core.incidents import Ending
from profilelease.core.messages import Message
from profilelease.core.names import clip
from profilelease.core.parsers.machine_proxies import machine_proxies
from profilelease.core.parsers.proxy import without_proxies
from profilelease.core.processes import ProcessId
from profilelease.core.states import Cause
from profilelease.core.writes.rules import Rule
from profilelease.fleet import guard_registry
from profilelease.fleet.copies import local_copies
from profilelease.fleet.holding.holder import Holder
from profilelease.fleet.lease.switching import Switch
from profilelease.guard.addresses import Addresses
from profilelease.guard.browser.cookie_saver import CookieSaver
from profilelease.guard.browser.cookie_uploader import CookieUploader
from profilelease.guard.browser.launch import Launch
from profilelease.guard.browser.lifecycle import Browser
from profilelease.guard.browser.screenshots import Screenshots
from profilelease.guard.control.calls import Calls
from profilelease.guard.control.next_task import NextTask
from profilelease.guard.control.parent_socket import ParentSocket
from profilelease.guard.control.server import ControlServer
from profilelease.guard.control.shim_server import ShimServer
from profilelease.guard.control.worker import Worker
from profilelease.guard.gate.resends import Site
from profilelease.guard.gate.server import Gate
from profilelease.guard.relay.clients import Relay
from profilelease.guard.shutdown import Shutdown
from profilelease.guard.store_writer import StoreWriter
from profilelease.guard.tasks import readable, spawn
from profilelease.guard.warnings import Warnings
from profilelease.guard.writes.counter import Counter
from profilelease.guard.writes.recorder import Recorder
from profilelease.host import process, signals
from profilelease.host.clock import uptime_s
from profilelease.store import rules

TICK_S = 0.25
HEAD_START_S = 1.0


class Supervisor:
    def __init__(
        self,
        holder: Holder,
        addresses: Addresses,
        parent: ParentSocket,
        build: Build | None,
        user_rules: Sequence[Rule],
        *,
        headless: bool,
        tag: str | None,
    ) -> None:
        self._holder, self._addresses, self._parent = holder, addresses, parent
        self._fleet = fleet = holder.fleet
        self._loop = asyncio.get_running_loop()
        self._worker = Worker(holder.lease.owner.worker, holder.heartbeat)
        self._start_runtime()
        self._over: asyncio.Future[Ending | None] = self._loop.create_future()  # None: a clean end
        self._asked = False  # did the worker ask for the end?

        profile, sealed_files = holder.profile, fleet.sealed_files(holder.profile)
        self._store_writer = store_writer = StoreWriter(holder, self._fell_silent)
        proxy = fleet.proxy(profile) or machine_proxies(os.environ)
        self._gate = gate = Gate(
            proxy,
            permitted=self._permitted,
            on_unwatched=self._unwatched,
            on_traffic=lambda: cookies.traffic_seen(),
            terms=holder.lease.terms,
            on_unreachable=self._unreachable,
        )
        self._counter = counter = Counter(store_writer, partial(rules.note_matches, fleet.store))
        self._recorder = recorder = Recorder(holder, store_writer, gate, counter, user_rules)
        self._uploader = CookieUploader(
            store_writer, self._put_spare_jar if fleet.roams(profile) else None, on_upload=gate.wake
        )
        warnings = Warnings(store_writer, counter.warn)
        snapshot_token = profile.snapshot.token if profile.snapshot else 0
        cookies: CookieSaver = CookieSaver(
            holder.token,
            sealed_files,
            warnings,
            self._uploader,
            snapshot_token=snapshot_token if fleet.roams(profile) else None,
        )
        self._browser = browser = Browser(
            Launch(build, holder.directory, profile.key_store or "basic", addresses, headless, bool(proxy)),
            holder,
            store_writer,
            gate,
            recorder,
            cookies,
            Screenshots(holder, sealed_files, store_writer, fleet.key if fleet.shared else None),
            # The snapshot's libraries load while the browser takes its time to exit.
            on_closing=lambda: spawn(asyncio.to_thread(fleet.snapshots, holder.name)),
            on_crash=partial(self._end, Cause.BROWSER_CRASHED),
            warn=counter.warn,
        )
        self.shutdown = Shutdown(holder, store_writer, browser, gate, recorder, counter, self._tell)
        next_task = NextTask(
            holder,
            store_writer,
            Switch(fleet.store, tag, profile.options, user_rules),
            browser,
            recorder,
            counter,
            find_incomplete=self.shutdown.find_incomplete,
            on_switched=self._switched,
            end_lease=self._end,
        )
        self._calls = Calls(
            holder, addresses, self._worker, store_writer, browser, recorder, counter, next_task
        )
        no_rewrites = bool(holder.lease.terms.approve or holder.lease.terms.read_only)
        self._relay = Relay(browser, self._calls.mark, addresses.proxy_url, warnings, no_rewrites=no_rewrites)

    async def serve(self, on_tick: Callable[[], None]) -> Ending | None:
        """Until the lease is over. None: the worker has ended it normally."""
        heartbeat, addresses = self._holder.heartbeat, self._addresses
        heartbeat.wanted = self._worker.is_awake
        heartbeat.on_news = self._heartbeat_news
        self._announce()
        signals.on_request_to_end(self._loop, self._signalled)
        await self._gate.start(addresses.watched, addresses.unwatched, addresses.websockets)
        shim = ShimServer(addresses, self._relay, self._holder.directory)
        control = ControlServer(addresses, shim, self._relay, self._calls.answer)
        for duty in (
            self._hear_worker(),
            self._see_worker_exit(),
            self._tick(on_tick),
            self._open_endpoint(),
        ):
            spawn(duty)
        ending = await self._over
        heartbeat.wanted = lambda: True
        self._browser.retired = self._parent.awaited = True
        control.close()
        if ending is None:
            with contextlib.suppress(LeaseLost, StoreUnavailable):  # the next commit meets the same
                await self._notice_own_browser()
        return ending

    def _switched(self) -> None:
        self._start_runtime()
        self._gate.failures.begin_task()

    def _start_runtime(self) -> None:
        self._stop_at_s = uptime_s() + (self._holder.lease.terms.max_runtime_s or float("inf"))

    def _tell(self, result: Message) -> None:
        guard_registry.forget(self._fleet.home, self._holder.lease.id)
        self._parent.reply(
            {
                **result,
                "asked": self._asked,
                "used": self._browser.used or self._gate.used,
                "proxy_error": (latest := self._gate.failures.latest) and self._for_worker(latest),
                "warnings": self._counter.take_warnings(),
            }
        )

    def _put_spare_jar(self, sequence: int, sealed: bytes) -> None:
        local_copies.roaming_files(self._fleet, self._holder.name).put_jar(
            self._holder.token, sequence, sealed
        )

    def _permitted(self) -> bool:
        """May bytes go to a site now? Not while a cookie that they could rotate is on this host alone."""
        self._recorder.repeatable_steps.drop_orphans()  # so that these bytes are recorded, if they must be
        in_time = self._holder.heartbeat.trusted() and uptime_s() < self._stop_at_s
        return in_time and not self._uploader.behind

    def _end(self, cause: Cause, detail: str = "") -> None:
        if not self._over.done():
            self._gate.shut()
            lease, browser = self._holder.profile.lease, self._browser
            running = browser.is_open if browser.running else bool(lease and process.is_alive(lease.browser))
            self._over.set_result(Ending(cause, detail, running))

    def _fell_silent(self, cut_off: bool = False) -> None:
        self._end(Cause.PARTITIONED if cut_off or self._holder.heartbeat.cut_off else Cause.HEARTBEAT_STOPPED)

    def _signalled(self) -> None:
        if self._holder.heartbeat.trusted():
            self._end(Cause.GUARD_CRASHED, "the guard was told to end")
        else:
            self._fell_silent()

    def _heartbeat_news(self) -> None:
        self._announce()
        self._loop.call_soon_threadsafe(self._gate.wake)

    def _announce(self) -> None:
        holder = self._holder
        if not self._over.done():
            with contextlib.suppress(OSError):
                guard_registry.announce(self._fleet.home, holder.lease.id, holder.heartbeat.deadline_s)

    async def _tick(self, on_tick: Callable[[], None]) -> None:
        holder, heartbeat = self._holder, self._holder.heartbeat
        suspecting: asyncio.Task[object] | None = None
        while not self._over.done():
            on_tick()
            if heartbeat.lost or uptime_s() >= heartbeat.forfeit_s - self._head_start_s():
                self._fell_silent()
            elif uptime_s() >= self._stop_at_s:
                self._end(Cause.RUNTIME_EXCEEDED, f"max_runtime is {holder.lease.terms.max_runtime_s:g} s")
            elif uptime_s() >= heartbeat.expiry_s and (suspecting is None or suspecting.done()):
                suspecting = spawn(asyncio.to_thread(self._fleet.store.update, holder.name, leases.suspect))
            elif not self._browser.running and uptime_s() % 1 < TICK_S:
                spawn(self._notice_own_browser())
            await asyncio.sleep(TICK_S)

    def _head_start_s(self) -> float:
        """Over other hosts, when only the worker is frozen. They would recover the lease without its files."""
        holder = self._holder
        if holder.roams and uptime_s() >= holder.heartbeat.expiry_s and not holder.heartbeat.wanted():
            return min(HEAD_START_S, holder.lease.terms.grace_s / 2)
        return 0.0

    async def _see_worker_exit(self) -> None:
        # The socket is no witness: a forked child keeps it open.
        if (fd := process.exit_fd(self._worker.process)) is not None:
            await readable(fd)
        self._end(Cause.WORKER_CRASHED)

    async def _hear_worker(self) -> None:
        """Success is only this explicit word, on a socket that the acquiring process alone uses."""
        await readable(self._parent.socket.fileno())
        try:
            word = json.loads(self._parent.socket.recv(messages.MAX_LINE_BYTES))
        except (OSError, ValueError):
            return self._end(Cause.WORKER_CRASHED)
        if not self._over.done():
            self._asked = True
            if word["cause"]:
                self._end(Cause(word["cause"]), clip(word["detail"]))
            elif self._calls.changing_task:  # its word must not finish a task that it has not seen begin
                self._end(Cause.TASK_FAILED, "the worker left while next_task was under way")
            else:
                self._over.set_result(None)
        return None

    async def _open_endpoint(self) -> None:
        await readable(self._addresses.relay.fileno())  # most leases never need it, nor its library's memory
        from profilelease.guard.relay.endpoint import Endpoint

        await Endpoint(self._relay, self._addresses, self._addresses.relay, self._browser.start).start()

    async def _unwatched(self, host: str, port: int, websocket: bool) -> None:
        await self._notice_own_browser()
        await self._recorder.unwatched.at_gate(host, port, websocket)

    def _unreachable(self, site: Site, why: str) -> None:
        self._counter.warn(self._for_worker(why))
        detail = {"host": site[0], "port": site[1], "warning": why}
        spawn(self._store_writer.commit(leases.record_event, "unreachable", detail))

    def _for_worker(self, failure: str) -> str:
        return without_proxies(failure) if self._holder.lease.terms.outsider else failure

    async def _notice_own_browser(self) -> None:
        """Record a browser that the worker launched itself, while its ancestry still proves whose it is."""
        lease = self._holder.profile.lease
        if self._browser.running or lease is None or process.is_alive(lease.browser):
            return
        pid = native_locks.holder(self._holder.directory)
        found: ProcessId | None = process.identify(pid) if pid else None
        ours = found and process.is_descendant(found.pid, lease.owner.guard)
        if found and not ours and process.is_descendant(found.pid, lease.owner.worker):
            await self._store_writer.commit(leases.record_browser, found, None)
