"""Which profile may spend attempts to log in, while a redesign may be all that has logged them out.

One goes first. The others follow once their check has passed on any profile. The store's facts hold this for all hosts.
"""

import hashlib

from profilelease.core.change import Situation
from profilelease.core.login_schedule import may_be_redesign, shared_check
from profilelease.core.records import Profile
from profilelease.store.store import Store

START_S = 60.0  # a turn lapses if no attempt begins


class Turns:
    """Of the profiles that share one check."""

    def __init__(self, store: Store, profile: Profile) -> None:
        self._store, self._check = store, shared_check(profile)
        self.key = hashlib.sha256(self._check.encode()).hexdigest()[:24]
        self._first, self._passed = f"logs_in_first {self.key}", f"check_passed {self.key}"

    def applies_to(self, profile: Profile) -> bool:
        return profile.login.inferred and may_be_redesign(profile, float(self._store.fact(self._passed) or 0))

    def ahead_of(self, profile: Profile) -> str | None:
        """The profile for whose attempts this one has to wait."""
        first = self._whose(self._store.fact(self._first)) if self.applies_to(profile) else None
        return None if first == profile.name else first

    def take(self, s: Situation) -> str | None:
        """Returns who has the turn instead."""
        turn = self._store.fact(self._first)
        if not (first := self._whose(turn)):
            first = self._store.replace_fact(self._first, turn, f"{s.now} {s.profile.name}").partition(" ")[2]
        return None if first == s.profile.name else first

    def note_pass(self) -> None:
        if self._store.fact(self._first):
            self._store.replace_fact(self._passed, self._store.fact(self._passed), str(self._store.now()))

    def _whose(self, turn: str | None) -> str | None:
        if turn is None:
            return None
        taken_at, _, name = turn.partition(" ")
        s = self._store.read(name, or_blank=True)
        is_used = s.profile.login.attempts or s.now - float(taken_at) < START_S
        return (
            name
            if is_used and shared_check(s.profile) == self._check and self.applies_to(s.profile)
            else None
        )
