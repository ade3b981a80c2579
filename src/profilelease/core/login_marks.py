"""What a lease reports about its profile's login and its site's patience. Each is a fenced commit."""

from profilelease.core import logins
from profilelease.core.change import Change
from profilelease.core.leases import fenced
from profilelease.core.login_check import Finding
from profilelease.core.records import LoginStatus


@fenced
def login(change: Change, status: LoginStatus, reason: str) -> None:
    logins.record(change, status, reason)


@fenced
def check_ended(change: Change, found: Finding, is_last: bool) -> None:
    """`is_last`: nothing uses the browser afterwards, so the finding holds for the lease's snapshot."""
    logins.record_check(change, found)
    if is_last:
        change.set_lease(checked=found.status)


@fenced
def login_command_ended(change: Change, succeeded: bool) -> None:
    logins.end_attempt(change, succeeded=succeeded)


@fenced
def rest(change: Change, seconds: float, reason: str) -> None:
    """The lease goes on. A longer rest that was asked for earlier stands."""
    if (until := change.now + seconds) > change.profile.ready_at:
        change.set(ready_at=until, rest_reason=reason)
    change.note("rest", seconds=seconds, reason=reason)
