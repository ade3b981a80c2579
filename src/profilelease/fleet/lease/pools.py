"""Which members of a pool to try, and in what order."""

import contextlib
import math
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from profilelease.core.errors import Busy, ProfileLeaseError, UnknownProfile
from profilelease.fleet.context import Fleet, slug
from profilelease.fleet.recovery import lapsed_leases
from profilelease.host.clock import uptime_s
from profilelease.host.files import make_private_dir
from profilelease.store import queries

FIRST_FEW, MAX_CANDIDATES = 8, 1000
TRIED_LAST_S = 300.0  # after a refusal; a silent proxy would otherwise cost every caller its timeout
MIN_RETRY_S = 1.0
SWEEP_EVERY_S = 0.5  # for the first in line
SWEEP_FROM_BEHIND_S = 10.0  # the first may be on another host, and not see the deaths on this one


class _Refusal(NamedTuple):
    error: ProfileLeaseError
    retry_at_s: float


class Pool:
    """As one caller sees it."""

    def __init__(self, fleet: Fleet, tag: str) -> None:
        self._fleet, self._tag = fleet, tag
        self._refusals: dict[str, _Refusal] = {}
        self._swept_s = -math.inf
        self.recovery_imminent = False

    def candidates(self, *, first_in_line: bool) -> Iterator[str]:
        """The longest rested, then those that a recovery frees, then those that were refused lately."""
        tried: set[str] = set()
        doubtful: dict[str, None] = {}
        for name in self._free_members(SWEEP_EVERY_S if first_in_line else SWEEP_FROM_BEHIND_S):
            if name in tried or name in doubtful:
                continue
            if name in self._refusals or self._was_refused_lately(name):
                doubtful[name] = None
            else:
                tried.add(name)
                yield name
        for name in doubtful:
            if name not in self._refusals or uptime_s() >= self._refusals[name].retry_at_s:
                self._refusals.pop(name, None)
                yield name

    def refused(self, name: str, error: ProfileLeaseError, took_s: float) -> None:
        """A free member could not be used. That may hold for this host alone, so the store is not told."""
        self._refusals[name] = _Refusal(error, uptime_s() + max(MIN_RETRY_S, 10 * took_s))
        with contextlib.suppress(OSError):  # it only saves time
            make_private_dir(self._note(name).parent)
            self._note(name).touch()

    def served(self, name: str) -> None:
        with contextlib.suppress(OSError):
            self._note(name).unlink()

    def why_none(self) -> ProfileLeaseError:
        """`Busy`, unless every member is unusable: then waiting for a release is pointless."""
        store, tag = self._fleet.store, self._tag
        if not queries.tag_exists(store, tag):
            return UnknownProfile(f"No profile has the tag '{tag}'. Tag one: profilelease set NAME --tag TAG")
        text = f"No profile tagged '{tag}' is free. Wait for one, or see `profilelease list`."
        if not self._refusals:
            return Busy(text)
        name, (error, _) = next(iter(self._refusals.items()))
        broken = {each for each, refusal in self._refusals.items() if not isinstance(refusal.error, Busy)}
        members = queries.page_of_profiles(store, tag=tag, limit=min(len(broken) + 1, MAX_CANDIDATES))
        if all(s.profile.name in broken for s in members):
            return self._refusals[members[0].profile.name].error if members else error
        return Busy(f"{text} '{name}' was passed over: {error}", for_token=text)

    def _free_members(self, sweep_every_s: float) -> Iterator[str]:
        yield from self._free()
        if uptime_s() - self._swept_s > sweep_every_s:
            reports = lapsed_leases.sweep(self._fleet, self._tag).values()
            self._swept_s, self.recovery_imminent = uptime_s(), any(report.imminent for report in reports)
            yield from self._free()

    def _free(self) -> Iterator[str]:
        fleet = self._fleet
        for host in (fleet.host, None) if fleet.shared else (None,):  # local files need no download
            yield from (few := queries.free_in_pool(fleet.store, self._tag, FIRST_FEW, host))
            if len(few) == FIRST_FEW:
                yield from queries.free_in_pool(fleet.store, self._tag, MAX_CANDIDATES, host)

    def _note(self, name: str) -> Path:
        return self._fleet.home / "cache" / "refused" / slug(name)

    def _was_refused_lately(self, name: str) -> bool:
        try:
            return abs(time.time() - self._note(name).stat().st_mtime) < TRIED_LAST_S
        except OSError:
            return False
