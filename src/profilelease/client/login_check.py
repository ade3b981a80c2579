"""One check of one profile's login, under a lease of its own."""

from profilelease.client.hold import Hold
from profilelease.core.errors import LeaseLost
from profilelease.core.kinds import MAX_CHECK_S, LeaseKind
from profilelease.protocol.calls import CheckLogin, Finding


def check_login(name: str, *, fresh_s: float = 0.0, wait_s: float = 0.0) -> Finding:
    """Load the check page of a profile that has one, and record what it shows.

    Raises `Busy` if the profile is in use, rests, has a task waiting, or was checked within `fresh_s`.
    """
    with Hold(LeaseKind.CHECK, name, "check", fresh=fresh_s, wait=wait_s) as held:
        found = held.ask(CheckLogin(), MAX_CHECK_S)
    if found is None:
        raise LeaseLost(f"The check of '{name}' was cut short. {held.notice or 'Try again.'}", profile=name)
    return found
