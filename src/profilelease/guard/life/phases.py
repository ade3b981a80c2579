"""A guard's life from top to bottom. `core/leasing/phases.py` says how long each phase may go without progress."""

import contextlib
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from profilelease.browsers import firefox
from profilelease.browsers.builds import Build
from profilelease.core.leasing import leases
from profilelease.core.leasing.admission import LeaseRequest
from profilelease.core.leasing.phases import Phase
from profilelease.core.parsers.proxy import machine_proxies
from profilelease.core.records import Profile
from profilelease.core.writes.rules import Rule
from profilelease.guard.addresses import Addresses
from profilelease.guard.control.parent_socket import ParentSocket, details
from profilelease.guard.control.worker import Worker
from profilelease.guard.watchdog import Deadline
from profilelease.protocol import wire
from profilelease.protocol.errors import StoreUnavailable
from profilelease.protocol.names import clip
from profilelease.services import guard_registry
from profilelease.services.context import Fleet
from profilelease.services.holder import Heartbeat, Holder, Renewals
from profilelease.services.leasing import acquiring, prepare
from profilelease.store import rules

MAX_LOG_BYTES = 1 << 20


class Phases:
    def __init__(self, fleet: Fleet, parent: ParentSocket, request: LeaseRequest, deadline: Deadline) -> None:
        self._fleet, self._parent, self._request = fleet, parent, request
        self._deadline = deadline
        deadline.terms = request.terms
        self._build: Build | None = None
        self._rules: list[Rule] = []
        self._worker = Worker(request.owner.worker)

    def run(self) -> None:
        wanted = self._request.options
        try:
            self._wait()
            self._addresses = addresses = self._bind_addresses()
            renewals = Renewals(self._wants_renewal, tried=self._announce)
            search = acquiring.Search(
                self._fleet, self._request, wanted.profile, wanted.tag, self._check, renewals
            )
            holder = search.run(wanted.wait, given_up=self._wait)
            self._deadline.enter(Phase.WORKING)
            self._parent.reply(details(holder, addresses))
            self._announce(holder.heartbeat)
            _log_to(self._fleet.home / "guard.log")
            import uvloop  # loaded, like all below, while the worker starts its own tools

            # Not `uvloop.run`: that would wait for threads that hang on the store.
            uvloop.new_event_loop().run_until_complete(self._work_and_end(holder, addresses))
        finally:
            guard_registry.forget(self._fleet.home, self._request.id)

    def _wants_renewal(self, heartbeat: Heartbeat) -> bool:
        return self._deadline.phase is not Phase.WORKING or self._worker.is_awake(heartbeat.renewed_s)

    def _announce(self, heartbeat: Heartbeat) -> None:
        if self._deadline.phase is Phase.WORKING:
            with contextlib.suppress(OSError):
                guard_registry.announce(self._fleet.home, self._request.id, heartbeat.deadline_s)

    def _wait(self) -> bool:
        """Before each attempt. True if nobody wants the lease any more."""
        self._deadline.enter(Phase.WAITING, self._give_up)
        return self._parent.hung_up or os.getppid() != self._request.owner.worker.pid

    def _check(self, profile: Profile) -> acquiring.Preparation:
        """It is our turn. Refuse now whatever can be refused before anything has changed."""
        with self._preparing():
            self._check_profile(self._fleet, profile)
        return self._prepare

    def _check_profile(self, fleet: Fleet, profile: Profile) -> None:
        _ = fleet.key
        prepare.check_reachable(fleet, profile)
        self._build = prepare.choose_browser(fleet, profile)
        prepare.check_approvable(self._build, profile, self._request)
        self._rules = rules.read(fleet.store, profile.name)
        if proxy := fleet.proxy(profile):
            import asyncio

            from profilelease.guard.gate.upstream import check_proxy

            asyncio.run(check_proxy(proxy))
        else:
            machine_proxies(os.environ)  # refuses a variable that it cannot read

    def _prepare(self, holder: Holder) -> None:
        with self._preparing(holder):
            prepare.lock_and_update(holder, check=partial(prepare.check_before_launch, self._build))
            if self._build is None or self._build.family == "firefox":
                self._point_firefox_at_gate(holder)

    def _point_firefox_at_gate(self, holder: Holder) -> None:
        pinned = holder.profile.options.proxy_id is not None
        try:
            firefox.point_at_gate(holder.directory, self._addresses.unwatched_port, pinned=pinned)
        except OSError as error:
            raise StoreUnavailable(
                f"Cannot write user.js in {holder.directory}: {error.strerror}. Fix that, then try again."
            ) from error

    @contextlib.contextmanager
    def _preparing(self, holder: Holder | None = None) -> Iterator[None]:
        self._deadline.enter(Phase.PREPARING, partial(self._give_up, holder=holder))
        try:
            yield
        finally:
            self._wait()  # after a refusal the search goes on, and may have to recover a lease

    async def _work_and_end(self, holder: Holder, addresses: Addresses) -> None:
        from profilelease.guard.life.supervisor import Supervisor

        supervisor = Supervisor(holder, addresses, self._parent, self._worker, self._build, self._rules)
        deadline, shutdown = self._deadline, supervisor.shutdown

        ending = await supervisor.serve(on_tick=deadline.progress)
        if ending is None:
            deadline.enter(Phase.CLOSING)
            ending = await shutdown.close()
        if ending is None:
            deadline.enter(Phase.RELEASING, shutdown.release_without_snapshot)
            ending = await shutdown.release()
        if ending is not None:
            deadline.enter(Phase.RECOVERING)
            await shutdown.recover(ending)

    def _give_up(self, error: StoreUnavailable, holder: Holder | None = None) -> None:
        try:
            if holder:
                holder.heartbeat.stop()
                holder.commit(leases.withdraw, clip(str(error)))
        finally:
            self._parent.reply(wire.failure(error))

    def _bind_addresses(self) -> Addresses:
        home, lease_id = self._fleet.home, self._request.id
        try:
            guard_registry.announce(home, lease_id)
            return Addresses(guard_registry.folder(home, lease_id))
        except OSError as error:
            raise StoreUnavailable(
                f"Cannot write in {home}: {error.strerror}. Fix that, then try again."
            ) from error


def _log_to(path: Path) -> None:
    """Let go of the worker's stderr: whoever reads it must not have to wait for us."""
    with contextlib.suppress(OSError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        if os.fstat(fd).st_size > MAX_LOG_BYTES:
            os.ftruncate(fd, 0)
        os.dup2(fd, 2)
