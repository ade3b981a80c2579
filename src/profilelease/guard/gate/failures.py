"""Why sites could not be reached. A browser gives every such cause as ERR_SOCKS_CONNECTION_FAILED."""

from collections.abc import Callable

from profilelease.browsers import builds
from profilelease.guard.gate.resends import Site

MAX_TOLD = 10
MAX_LATEST = 3


class Failures:
    """One for each task."""

    def __init__(self, tell: Callable[[Site, str], None]) -> None:
        self._tell = tell
        self._told: set[str] = set()
        self._latest: dict[Site, str] = {}

    @property
    def latest(self) -> str | None:
        """Of the sites that have not been reached since."""
        return " ".join(dict.fromkeys(self._latest.values())) or None

    def note(self, site: Site, why: str, *, is_proxys: bool = False) -> None:
        if builds.is_vendors_host(site[0]) and not is_proxys:  # the browser calls these by itself
            return
        self.reached(site)
        self._latest = dict([*self._latest.items(), (site, why)][-MAX_LATEST:])
        if why not in self._told and len(self._told) < MAX_TOLD:
            self._told.add(why)
            self._tell(
                site, why if len(self._told) < MAX_TOLD else f"{why} Further such failures are not listed."
            )

    def reached(self, site: Site) -> None:
        self._latest.pop(site, None)
