"""What is done for one profile: check it, log it in if it is logged out, and check it again."""

import hashlib
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence

from msgspec import Struct

from profilelease.client.local import Hold
from profilelease.core import hints
from profilelease.core.change import Situation
from profilelease.core.kinds import MAX_CHECK_S, LeaseKind
from profilelease.core.logins import login_status
from profilelease.core.logins.login_status import is_just_confirmed, may_be_redesign, shared_check
from profilelease.core.records import LoginStatus, Profile
from profilelease.logins.command import LoginCommand
from profilelease.protocol.calls import CheckLogin, Finding
from profilelease.protocol.errors import Busy, LeaseLost, NeedsLogin, ProfileLeaseError
from profilelease.protocol.wire import MAX_SPAN_S
from profilelease.services.context import Fleet
from profilelease.services.leasing import prepare
from profilelease.store.store import Store

TURN_START_S = 60.0  # a turn lapses if no attempt begins
BRIEF_WAIT_S = 5.0


class Turns:
    """Which of the profiles that share one check may spend attempts, while a redesign may be all that is wrong.

    One goes first. The others follow once their check has passed on any profile. The store's facts hold this for
    all hosts.
    """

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
        is_used = s.profile.login.attempts or s.now - float(taken_at) < TURN_START_S
        return (
            name
            if is_used and shared_check(s.profile) == self._check and self.applies_to(s.profile)
            else None
        )


def check_login(name: str, *, fresh_s: float = 0.0, wait_s: float = 0.0) -> Finding:
    """Load the check page of a profile that has one, and record what it shows.

    Raises `Busy` if the profile is in use, rests, has a task waiting, or was checked within `fresh_s`.
    """
    with Hold(LeaseKind.CHECK, name, "check", fresh_s=fresh_s, wait=wait_s) as held:
        found = held.ask(CheckLogin(), MAX_CHECK_S)
    if found is None:
        raise LeaseLost(f"The check of '{name}' was cut short. {held.notice or 'Try again.'}", profile=name)
    return found


class Result(Struct, frozen=True, kw_only=True):
    """As `check --json` prints it."""

    profile: str
    status: LoginStatus
    reason: str
    repaired: bool = False  # the login command ran, and the profile is back in use

    @property
    def sentence(self) -> str:
        status = "logged in again" if self.repaired else self.status.replace("_", " ")
        return f"{self.profile}: {status}. {self.reason}"


class Obstructed(Result, frozen=True):
    """Something was in the way, and to try again at once would be of no use."""


class LoginKeeper:
    """Its methods may be called from any thread."""

    def __init__(self, fleet: Fleet, command: Sequence[str]) -> None:
        self._fleet, self._command = fleet, command
        self._lock = threading.Lock()
        self._running: set[LoginCommand] = set()
        self._going_first: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)  # by check
        self._stopped = False

    def stop(self) -> None:
        """Commands are told to end, and nothing new begins. A check that has begun runs to its end."""
        with self._lock:
            self._stopped = True
            for command in self._running:
                command.stop()

    def now(self, seen: Profile) -> Result:
        """For a caller who wants an answer. A check that someone else has made since `seen` is one."""
        try:
            s = self._fleet.store.read(seen.name)
            if s.profile.login.status is LoginStatus.OK and s.profile.login != seen.login:
                return self._recorded(seen.name)
            return self._check_and_repair(s, BRIEF_WAIT_S)
        except (ProfileLeaseError, OSError) as error:
            return _obstructed(seen, str(error))

    def if_due(self, name: str, is_due: Callable[[Situation], bool]) -> Result | None:
        """None if it is not due any more, is in use, or can be used only on another host."""
        seen = Profile(name=name)
        try:
            s = self._fleet.store.read(name, or_blank=True)
            seen = s.profile
            if not is_due(s):
                return None
            prepare.check_reachable(self._fleet, seen)  # far cheaper than to hear it from a guard
            if self._command and is_just_confirmed(s) and not Turns(self._fleet.store, seen).ahead_of(seen):
                return self._repair_in_turn(name)
            return self._check_and_repair(s, 0)
        except Busy:
            return None
        except (ProfileLeaseError, OSError) as error:
            return _obstructed(seen, str(error))

    def _check_and_repair(self, s: Situation, wait_s: float) -> Result:
        profile, name = s.profile, s.profile.name
        if profile.options.has_check:
            result = self._check(s, wait_s)
        elif profile.login.logged_out:
            result = self._recorded(name)
        else:
            advice = hints.command("set", name, "--check-url URL --logged-in CSS")
            return _obstructed(profile, f"It has no check. Next: {advice}")
        if result is None:
            return self._recorded(name)
        if result.status is LoginStatus.UNKNOWN:  # no password goes to a site in trouble
            return _obstructed(profile, result.reason)
        if result.status is LoginStatus.LOGGED_OUT and self._command:
            return self._repair_in_turn(name)
        return result

    def _check(self, s: Situation, wait_s: float) -> Result | None:
        """None if someone else has made a check since `s`."""
        name, checked_at = s.profile.name, s.profile.login.checked_at
        age_s = min(max(s.now - (checked_at or 0.0), 0.0), MAX_SPAN_S)
        try:
            found = check_login(name, fresh_s=age_s, wait_s=wait_s)
        except Busy:
            if wait_s and self._fleet.store.read(name).profile.login.checked_at != checked_at:
                return None
            raise
        if found.status == LoginStatus.OK:
            Turns(self._fleet.store, s.profile).note_pass()
        return Result(profile=name, status=LoginStatus(found.status), reason=found.reason)

    def _repair_in_turn(self, name: str) -> Result:
        store = self._fleet.store
        try:
            turns = Turns(store, profile := store.read(name).profile)
            if turns.applies_to(profile):
                with self._going_first[turns.key]:  # the attempt that is under way may free this one
                    s = store.read(name)
                    if turns.applies_to(s.profile) and s.now >= login_status.next_attempt_at(s.profile):
                        first = turns.take(s)
                        return self._recorded(name, [_after(first)]) if first else self._repair(name)
            return self._repair(name)
        except ProfileLeaseError as error:
            return Obstructed(profile=name, status=LoginStatus.LOGGED_OUT, reason=str(error))

    def _repair(self, name: str) -> Result:
        store, notes = self._fleet.store, list[str | None]()
        ran = False
        try:
            login_status.check_attempt(store.read(name))
            notes.append(self._run_command(name))
            ran, s = True, store.read(name)
            if s.profile.options.has_check and s.profile.login.attempt_pending and not self._stopped:
                found = self._check(s, BRIEF_WAIT_S)
                notes.append(found.reason if found and found.status is LoginStatus.UNKNOWN else None)
        except NeedsLogin:
            pass  # the attempts are used up, which the result says
        except Busy as error:
            notes.append(str(error))
        return self._recorded(name, notes, ran=ran)

    def _run_command(self, name: str) -> str | None:
        with self._lock:
            if self._stopped:
                return "The login command was not started."
            self._running.add(command := LoginCommand(name, self._command))
        try:
            return command.wait()
        finally:
            with self._lock:
                self._running.remove(command)

    def _recorded(self, name: str, notes: Sequence[str | None] = (), *, ran: bool = False) -> Result:
        profile = self._fleet.store.read(name).profile
        login = profile.login
        reason = (
            str(login_status.needs_login(profile)) if login_status.has_given_up(profile) else login.reason
        )
        text = " ".join(filter(None, [*notes, reason]))
        return Result(profile=name, status=login.status, reason=text, repaired=ran and not login.logged_out)


def _after(first: str) -> str:
    return f"No login page was seen, so the site may have changed. Only '{first}' is tried, until the check passes."


def _obstructed(profile: Profile, reason: str) -> Result:
    """Only a good login ends being logged out."""
    status = LoginStatus.LOGGED_OUT if profile.login.logged_out else LoginStatus.UNKNOWN
    return Obstructed(profile=profile.name, status=status, reason=reason)
