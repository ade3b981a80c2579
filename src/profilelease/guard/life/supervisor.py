"""The working phase: it wires the guard's parts together, and notices the first sign that the lease is over."""

import asyncio
import contextlib
import json
import os
from collections.abc import Callable, Sequence

from profilelease.browsers import native_locks
from profilelease.browsers.builds import Build
from profilelease.core.leasing import leases
from profilelease.core.parsers.proxy import machine_proxies
from profilelease.core.processes import ProcessId
from profilelease.core.recovery.incidents import Ending
from profilelease.core.states import Cause
from profilelease.core.writes.rules import Rule
from profilelease.guard.addresses import Addresses
from profilelease.guard.browser.escapes import Escapes
from profilelease.guard.browser.lifecycle import Browser
from profilelease.guard.browser.process import Launch
from profilelease.guard.browser.screenshots import Screenshots
from profilelease.guard.context import Guard
from profilelease.guard.control.calls import Calls
from profilelease.guard.control.next_task import NextTask, Switch
from profilelease.guard.control.parent_socket import ParentSocket
from profilelease.guard.control.questions import Questions
from profilelease.guard.control.server import ControlServer, ShimServer
from profilelease.guard.control.worker import Worker
from profilelease.guard.gate.server import Gate
from profilelease.guard.life.shutdown import Shutdown
from profilelease.guard.lifetime import Lifetime, readable, spawn
from profilelease.guard.login.cookie_saver import CookieSaver, CookieUploader
from profilelease.guard.relay.clients import Relay
from profilelease.guard.store_writer import why_lost
from profilelease.guard.writes.recorder import Recorder
from profilelease.host import process, signals
from profilelease.host.clock import uptime_s
from profilelease.protocol import wire
from profilelease.protocol.errors import LeaseLost, StoreUnavailable
from profilelease.protocol.names import clip
from profilelease.protocol.options import End
from profilelease.protocol.results import Result
from profilelease.services import guard_registry, local_copies
from profilelease.services.holder import Holder

TICK_S = 0.25
HEAD_START_S = 1.0


class Supervisor:
    def __init__(
        self,
        holder: Holder,
        addresses: Addresses,
        parent: ParentSocket,
        worker: Worker,
        build: Build | None,
        user_rules: Sequence[Rule],
    ) -> None:
        self._holder, self._addresses, self._parent = holder, addresses, parent
        self._fleet = fleet = holder.fleet
        self._asked = False  # did the worker ask for the end?

        profile, sealed_files = holder.profile, fleet.sealed_files(holder.profile)
        proxy = fleet.proxy(profile) or machine_proxies(os.environ)
        escapes = Escapes(lambda: bool((lease := holder.profile.lease) and lease.reached_network))
        gate = Gate(
            proxy,
            permitted=self._permitted,
            admits=lambda *to: recorder.off_list.admits(*to),
            on_unwatched=self._unwatched,
            on_traffic=lambda: cookies.traffic.set(),
            has_escaped=escapes.has_escaped,
            failures=lambda: guard.task.unreachable,
            terms=holder.lease.terms,
        )
        self.lifetime = Lifetime(gate.shut, self._browser_runs)
        guard: Guard = Guard(holder, gate, self.lifetime, self._tell_tab)
        self._guard = guard
        self._uploader = CookieUploader(
            guard.store_writer, self._put_spare_jar if fleet.roams(profile) else None, on_upload=gate.wake
        )
        snapshot_token = profile.snapshot.token if profile.snapshot else 0
        cookies: CookieSaver = CookieSaver(
            holder.token,
            sealed_files,
            guard.warnings,
            self._uploader,
            snapshot_token=snapshot_token if fleet.roams(profile) else None,
        )
        launch = Launch(
            build,
            holder.directory,
            profile.key_store or "basic",
            addresses,
            holder.asked.headless,
            bool(proxy),
        )
        screenshots = Screenshots(guard)
        recorder: Recorder = Recorder(guard, user_rules, screenshots)
        browser = Browser(guard, launch, recorder, cookies, screenshots, escapes)
        self._browser: Browser = browser
        self.shutdown = Shutdown(guard, browser, self._tell)
        switch = Switch(fleet.store, holder.asked.tag, profile.options, user_rules)
        next_task = NextTask(guard, switch, browser, self.shutdown.find_incomplete)
        terms = holder.lease.terms
        no_rewrites = bool(terms.approve or terms.read_only or terms.limits)
        self._relay = Relay(
            browser,
            lambda *call: self._calls.mark(*call),
            addresses.proxy_url,
            guard.warnings,
            no_rewrites=no_rewrites,
        )
        self._questions = Questions(guard, browser, self._relay)
        self._calls: Calls = Calls(guard, addresses, worker, browser, next_task, self._questions)

    async def serve(self, on_tick: Callable[[], None]) -> Ending | None:
        """Until the lease is over. None: the worker has ended it normally."""
        addresses = self._addresses
        signals.on_request_to_end(asyncio.get_running_loop(), self._signalled)
        await self._guard.gate.start(addresses.watched, addresses.unwatched, addresses.websockets)
        shim = ShimServer(addresses, self._relay, self._holder.directory)
        control = ControlServer(addresses, shim, self._relay, self._questions, self._calls.answer)
        for duty in (
            self._hear_worker(),
            self._see_worker_exit(),
            self._tick(on_tick),
            self._wake_gate(),
            self._open_endpoint(),
        ):
            self.lifetime.start_duty(duty)
        ending = await self.lifetime.ending()
        self._parent.awaited = True
        control.close()
        if ending is None:
            with contextlib.suppress(LeaseLost, StoreUnavailable):  # the next commit meets the same
                await self._notice_own_browser()
        return ending

    def _tell(self, result: Result) -> None:
        guard_registry.forget(self._fleet.home, self._holder.lease.id)
        self._parent.reply(
            result._replace(
                asked=self._asked,
                used=self._browser.used or self._guard.gate.used,
                proxy_error=(latest := self._guard.task.unreachable.latest)
                and self._guard.for_worker(latest),
                warnings=tuple(self._guard.warnings.take()),
            )
        )

    def _put_spare_jar(self, sequence: int, sealed: bytes) -> None:
        local_copies.roaming_files(self._fleet, self._holder.name).put_jar(
            self._holder.token, sequence, sealed
        )

    def _tell_tab(self, frame: str, text: str, *, is_news: bool = False) -> None:
        self._browser.tell_tab(frame, text, is_news=is_news)

    def _permitted(self) -> bool:
        """May bytes go to a site now? Not while a cookie that they could rotate is on this host alone."""
        self._guard.task.repeatable_steps.drop_orphans()  # so that these bytes are recorded, if they must be
        in_time = self._holder.heartbeat.trusted() and uptime_s() < self._guard.task.stop_at_s
        return in_time and not self._uploader.behind

    def _browser_runs(self) -> bool:
        lease, browser = self._holder.profile.lease, self._browser
        return browser.is_open if browser.running else bool(lease and process.is_alive(lease.browser))

    def _signalled(self) -> None:
        if self._holder.heartbeat.trusted():
            self.lifetime.cut_short(Cause.GUARD_CRASHED, "the guard was told to end")
        else:
            self.lifetime.cut_short(why_lost(self._holder))

    async def _wake_gate(self) -> None:
        """What a late renewal has held up goes on, also while the lease closes."""
        while True:
            await asyncio.sleep(TICK_S)
            self._guard.gate.wake()

    async def _tick(self, on_tick: Callable[[], None]) -> None:
        holder, heartbeat = self._holder, self._holder.heartbeat
        suspecting: asyncio.Task[object] | None = None
        while self.lifetime.is_working:
            on_tick()
            if heartbeat.lost or uptime_s() >= heartbeat.forfeit_s - self._head_start_s():
                self.lifetime.cut_short(why_lost(self._holder))
            elif uptime_s() >= self._guard.task.stop_at_s:
                self.lifetime.cut_short(
                    Cause.RUNTIME_EXCEEDED, f"max_runtime is {holder.lease.terms.max_runtime_s:g} s"
                )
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
        if (fd := process.exit_fd(self._holder.lease.owner.worker)) is not None:
            await readable(fd)
        self.lifetime.cut_short(Cause.WORKER_CRASHED)

    async def _hear_worker(self) -> None:
        """Success is only this explicit word, on a socket that the acquiring process alone uses."""
        await readable(self._parent.socket.fileno())
        try:
            word = wire.load(End, json.loads(self._parent.socket.recv(wire.MAX_LINE_BYTES)))
        except (OSError, ValueError):
            return self.lifetime.cut_short(Cause.WORKER_CRASHED)
        if self.lifetime.is_working:
            self._asked = True
            if word.cause:
                self.lifetime.cut_short(Cause(word.cause), clip(word.detail))
            elif self._calls.changing_task:  # its word must not finish a task that it has not seen begin
                self.lifetime.cut_short(Cause.TASK_FAILED, "the worker left while next_task was under way")
            else:
                self.lifetime.end_normally()
        return None

    async def _open_endpoint(self) -> None:
        await readable(self._addresses.relay.fileno())  # most leases never need it, nor its library's memory
        from profilelease.guard.relay.endpoint import Endpoint

        await Endpoint(self._relay, self._addresses, self._addresses.relay, self._browser.start).start()

    async def _unwatched(self, host: str, port: int, websocket: bool) -> None:
        await self._notice_own_browser()
        await self._browser.recorder.unwatched.at_gate(host, port, websocket)

    async def _notice_own_browser(self) -> None:
        """Record a browser that the worker launched itself, while its ancestry still proves whose it is."""
        lease = self._holder.profile.lease
        if self._browser.running or lease is None or process.is_alive(lease.browser):
            return
        pid = native_locks.holder(self._holder.directory)
        found: ProcessId | None = process.identify(pid) if pid else None
        ours = found and process.is_descendant(found.pid, lease.owner.guard)
        if found and not ours and process.is_descendant(found.pid, lease.owner.worker):
            await self._guard.store_writer.commit(leases.record_browser, found, None)
