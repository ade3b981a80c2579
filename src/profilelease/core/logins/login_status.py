"""Whether a profile still holds its login, and when it is due for a check or for its login command.

The status stands beside the state machine, and is not a state of it.
"""

import math
from collections.abc import Iterator
from urllib.parse import urlsplit

from msgspec.structs import replace

from profilelease.core import hints
from profilelease.core.change import Change, Situation
from profilelease.core.logins.login_check import Finding
from profilelease.core.records import Lease, Login, LoginStatus, Profile
from profilelease.core.sites import site_of
from profilelease.core.states import Cause
from profilelease.core.writes.rules import matches
from profilelease.protocol.errors import Busy, NeedsLogin

PAUSES_S = (10.0, 30.0)  # after the first and the second failed attempt to log in
MAX_ATTEMPTS = len(PAUSES_S) + 1  # so that no account is locked out

_UNPROVEN = (
    "No login page was seen, and this check has never passed, so the check may be what is wrong. Correct it, "
    "or log in and check again."
)

CONFIRMED_S = 60.0  # how long a check's finding is good enough to send a password on


def record(change: Change, status: LoginStatus, reason: str) -> None:
    """What was just found out. Only a good login ends being logged out: an outage proves nothing."""
    old = replace(change.profile.login, checked_at=change.now, confirmed_at=None)
    if status is LoginStatus.OK:
        _back_in_use(change, Login(status=status, checked_at=change.now, reason=reason))
    elif status is LoginStatus.LOGGED_OUT:
        since = old.logged_out_since or change.now
        change.set(
            login=replace(old, status=status, reason=reason, logged_out_since=since, attempt_pending=False)
        )
        change.announces_login = not old.logged_out or (old.attempt_pending and has_given_up(change.profile))
    else:
        change.set(login=old if old.logged_out else replace(old, status=status, reason=reason))
    if (status, reason) != (old.status, old.reason) or old.attempt_pending:
        change.note("login", status=status, reason=reason)


def weighed(login: Login, found: Finding) -> Finding:
    """A mistyped selector must not take a healthy account out of use."""
    if found.inferred and login.check_unproven and not login.logged_out:
        return Finding(LoginStatus.UNKNOWN, f"{found.reason} {_UNPROVEN}")
    return found


def record_check(change: Change, found: Finding) -> None:
    record(change, found.status, found.reason)
    if found.status is LoginStatus.LOGGED_OUT:
        change.set(login=replace(change.profile.login, confirmed_at=change.now, inferred=found.inferred))


def doubt_check(change: Change) -> None:
    """The profile may hold a login, and has been given a check that nobody has tried."""
    if change.profile.options.has_check:
        change.set(login=replace(change.profile.login, check_unproven=True, confirmed_at=None))
        if change.profile.login.status is LoginStatus.OK:
            forget_status(change, "Its check was changed.")


def forget_status(change: Change, reason: str) -> None:
    """What was known is not of these files. A check is due at once, and otherwise the next task finds out."""
    old = change.profile.login
    _back_in_use(
        change,
        Login(
            checked_at=None if change.profile.options.has_check else change.now,
            reason=reason,
            attempts=old.attempts,
            tried_at=old.tried_at,
            check_unproven=old.check_unproven,
        ),
    )
    change.note("login", status=LoginStatus.UNKNOWN, reason=reason)


def assume_repaired(change: Change, reason: str) -> None:
    """With no check to ask, the next task has to find out."""
    if change.profile.login.logged_out and not change.profile.options.has_check:
        forget_status(change, reason)


def after_visit(change: Change, lease: Lease) -> None:
    """A person may have logged in, logged out, or changed to another account."""
    login, options = change.profile.login, change.profile.options
    if not (lease.policy.by_person and lease.reached_network):
        return
    if lease.terms.outsider and options.logged_in_text and lease.checked is not LoginStatus.OK:
        if not login.logged_out:
            record(
                change, LoginStatus.LOGGED_OUT, "A login link was used, and the check has not passed since."
            )
    elif lease.checked is None and login.logged_out and options.has_check:
        change.set(login=replace(login, confirmed_at=None))
    elif lease.checked is None and login.status is not LoginStatus.UNKNOWN:
        forget_status(change, "A person has had it open.")


def forget_attempts(change: Change) -> None:
    if change.profile.login.attempts:
        change.set(login=replace(change.profile.login, attempts=0))


def _back_in_use(change: Change, login: Login) -> None:
    profile = change.profile
    since, resume_by = profile.login.logged_out_since, profile.resume_by
    if since and resume_by:  # the time in which its task could not come back does not count
        change.set(resume_by=resume_by + change.now - since)
    change.set(login=login)


def has_given_up(profile: Profile) -> bool:
    login = profile.login
    return login.logged_out and login.attempts >= MAX_ATTEMPTS and not login.attempt_pending


def next_attempt_at(profile: Profile) -> float:
    login = profile.login
    if not login.logged_out or login.attempts >= MAX_ATTEMPTS:
        return math.inf
    return login.tried_at + PAUSES_S[login.attempts - 1] if login.attempts else 0.0


def check_attempt(s: Situation) -> None:
    """Raise the reason why the user's command may not log in now."""
    profile, name = s.profile, s.profile.name
    if profile.login.logged_out and profile.login.attempts >= MAX_ATTEMPTS:
        raise needs_login(profile)
    unjudged = profile.login.attempt_pending and profile.options.has_check
    if unjudged or s.now < next_attempt_at(profile):
        raise Busy(f"It is not the time to log '{name}' in. {hints.see(name)}", profile=name)


def begin_attempt(change: Change) -> None:
    """It counts from its start: a command that dies may have sent the password."""
    old = change.profile.login
    change.set(
        login=replace(
            old, attempts=old.attempts + 1, tried_at=change.now, attempt_pending=True, confirmed_at=None
        )
    )
    change.note("login_attempt", attempt=old.attempts + 1)


def undo_attempt(change: Change) -> None:
    """The lease is given back, so its command never ran."""
    login, lease = change.profile.login, change.profile.lease
    if lease and login.attempt_pending and login.tried_at == lease.granted_at:
        change.set(login=replace(login, attempts=login.attempts - 1, attempt_pending=False))


def after_failure(change: Change, cause: Cause, last_url: str | None) -> None:
    """A lease has ended badly, and is about to be decided."""
    pattern, task, lease = change.profile.options.login_url, change.own_task, change.profile.lease
    assert lease
    failed = cause in (Cause.TASK_FAILED, Cause.RUNTIME_EXCEEDED) and not change.profile.login.logged_out
    if task and failed and pattern and last_url and matches(pattern, last_url):
        record(change, LoginStatus.LOGGED_OUT, f"A task failed on the login page, {last_url}.")
    if lease.policy.is_login_attempt:
        end_attempt(change, succeeded=False)
    after_visit(change, lease)
    excuse_attempt(change)


def end_attempt(change: Change, *, succeeded: bool) -> None:
    """For a profile with a check, only that judges an attempt."""
    if change.profile.login.attempt_pending and not change.profile.options.has_check:
        if succeeded:
            assume_repaired(change, "The login command succeeded.")
        else:
            record(change, LoginStatus.LOGGED_OUT, "The login command failed.")


def excuse_attempt(change: Change) -> None:
    """An attempt that found the profile logged out was not the task's fault."""
    if (task := change.own_task) and change.profile.login.logged_out:
        assert change.profile.lease
        change.set_task(
            attempts_since_checkpoint=max(task.attempts_since_checkpoint - 1, 0),
            verifications=task.verifications - bool(change.profile.lease.review),
        )


def needs_login(profile: Profile, task: str | None = None) -> NeedsLogin:
    return NeedsLogin(
        " ".join(_advice(profile)),
        profile=profile.name,
        task=task,
        for_token=f"Profile '{profile.name}' is logged out. Next: {hints.command('open', profile.name)}",
    )


def _advice(profile: Profile) -> Iterator[str]:
    yield f"Profile '{profile.name}' is logged out. {profile.login.reason}"
    if profile.login.attempts >= MAX_ATTEMPTS:
        enable = hints.command("enable", profile.name)
        yield f"{MAX_ATTEMPTS} attempts to log in have been made; `{enable}` allows more."
    yield f"Next: {hints.command('open', profile.name)}"


def is_check_due(s: Situation, every_s: float) -> bool:
    """The store decides again when it grants the lease."""
    checked_at = s.profile.login.checked_at
    is_fresh = checked_at is not None and 0 <= s.now - checked_at < every_s
    return s.profile.options.has_check and not is_fresh and _may_be_free(s)


def is_repair_due(s: Situation) -> bool:
    """An attempt that nobody has judged needs its check, even if it was the last."""
    profile = s.profile
    unjudged = profile.login.logged_out and profile.login.attempt_pending and profile.options.has_check
    return (unjudged or s.now >= next_attempt_at(profile)) and _may_be_free(s)


def is_worth_a_check(profile: Profile) -> bool:
    """For one that nobody has asked for. Without its identity, a browser could end the login that it looks for."""
    may_hold_login = profile.snapshot is not None and profile.identity is not None
    return profile.options.has_check and may_hold_login and profile.login.status is not LoginStatus.OK


def is_just_confirmed(s: Situation) -> bool:
    """Then the attempt comes next. Another check would only keep the process that made this one from its lease."""
    at = s.profile.login.confirmed_at
    return at is not None and at >= next_attempt_at(s.profile) and 0 <= s.now - at < CONFIRMED_S


def shared_check(profile: Profile) -> str:
    """The same for all the profiles that one change of a site's pages would seem to log out."""
    options = profile.options
    return f"{site_of(urlsplit(options.check_url or '').hostname or '')} {options.logged_in}"


def may_be_redesign(profile: Profile, passed_at: float) -> bool:
    """Has it seen no login page, and was it logged out after its check last passed on any profile?"""
    login = profile.login
    return profile.options.has_check and login.inferred and (login.logged_out_since or 0.0) > passed_at


def _may_be_free(s: Situation) -> bool:
    """Asking for a profile recovers a lease that has lapsed."""
    lease = s.profile.lease
    return s.now >= s.profile.ready_at and (lease is None or s.now >= lease.forfeits_at)
