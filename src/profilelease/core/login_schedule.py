"""When a profile is due for a check, or for its login command. The store decides again when it grants the lease."""

from urllib.parse import urlsplit

from profilelease.core import logins
from profilelease.core.change import Situation
from profilelease.core.records import LoginStatus, Profile
from profilelease.core.sites import site_of

CONFIRMED_S = 60.0  # how long a check's finding is good enough to send a password on


def is_check_due(s: Situation, every_s: float) -> bool:
    checked_at = s.profile.login.checked_at
    is_fresh = checked_at is not None and 0 <= s.now - checked_at < every_s
    return s.profile.options.has_check and not is_fresh and _may_be_free(s)


def is_repair_due(s: Situation) -> bool:
    """An attempt that nobody has judged needs its check, even if it was the last."""
    profile = s.profile
    unjudged = profile.login.logged_out and profile.login.attempt_pending and profile.options.has_check
    return (unjudged or s.now >= logins.next_attempt_at(profile)) and _may_be_free(s)


def is_worth_a_check(profile: Profile) -> bool:
    """For one that nobody has asked for. Without its identity, a browser could end the login that it looks for."""
    may_hold_login = profile.snapshot is not None and profile.identity is not None
    return profile.options.has_check and may_hold_login and profile.login.status is not LoginStatus.OK


def is_just_confirmed(s: Situation) -> bool:
    """Then the attempt comes next. Another check would only keep the process that made this one from its lease."""
    at = s.profile.login.confirmed_at
    return at is not None and at >= logins.next_attempt_at(s.profile) and 0 <= s.now - at < CONFIRMED_S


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
