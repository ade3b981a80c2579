"""The lease's lists of hosts as they hold now, for the recorder, the gate and the relay."""

import contextlib
from collections.abc import Callable, Iterator

from profilelease.core import site_limits
from profilelease.core.kinds import LeaseKind
from profilelease.core.leasing import leases
from profilelease.core.records import Lease
from profilelease.core.site_limits import MAX_HOSTS, Need
from profilelease.guard.lifetime import spawn
from profilelease.guard.store_writer import StoreWriter


class SiteLimits:
    def __init__(self, lease: Lease, store_writer: StoreWriter, is_lifted: Callable[[], bool]) -> None:
        self._limits, self._store_writer, self._is_lifted = lease.terms.limits, store_writer, is_lifted
        self._learns = lease.kind is LeaseKind.LEARN
        self._noted: set[tuple[str, Need]] = set()
        self._excepted: list[str] = []
        self.any = bool(self._limits) or self._learns
        self.on_loads = any(limit.load_from for limit in self._limits) or self._learns

    def refuses(self, host: str, need: Need, *, in_browser: bool = True) -> bool:
        """They are lifted for a person who has the tab, and never for the worker's other programs."""
        if not self._limits or (in_browser and self._is_lifted()) or host in self._excepted:
            return False
        return bool(site_limits.lacking(self._limits, host, need))

    def note(self, host: str, need: Need) -> None:
        """While a site is being learned, the trail gets each host that its pages need."""
        if self._learns and (host, need) not in self._noted and len(self._noted) < 2 * MAX_HOSTS:
            self._noted.add((host, need))
            spawn(self._store_writer.commit(leases.record_event, "host_used", {"host": host, "flag": need}))

    @contextlib.contextmanager
    def except_for(self, url: str) -> Iterator[None]:
        self._excepted.append(host := site_limits.page_host(url) or "")
        try:
            yield
        finally:
            self._excepted.remove(host)
