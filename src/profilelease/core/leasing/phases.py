"""The phases of a guard's life, and how long each may go without progress."""

from enum import StrEnum
from typing import NamedTuple

from profilelease.core.terms import Terms

STALL_S = 60.0  # longer than a request to the snapshot storage takes to fail
RECOVERY_S = 600.0  # a deep inspection of a large profile reports no progress


class Phase(StrEnum):
    WAITING = "waiting"
    PREPARING = "preparing"
    WORKING = "working"
    CLOSING = "closing"
    RELEASING = "releasing"
    RECOVERING = "recovering"


class Row(NamedTuple):
    does: str
    may_recover: bool
    when_overdue: str


_RECOVERED = "The lease is recovered like that of any dead guard"
PHASES = {
    Phase.WAITING: Row(
        "Waits in line, and recovers a lapsed lease that it meets",
        True,
        "`acquire` raises `StoreUnavailable`",
    ),
    Phase.PREPARING: Row(
        "Takes the lease and the directory lock, fetches the newest files and checks them",
        False,
        "The lease is given back, and `acquire` raises `StoreUnavailable`",
    ),
    Phase.WORKING: Row("Serves the worker, for `max_runtime` at most", False, _RECOVERED),
    Phase.CLOSING: Row("Shuts the gate, records the task as done and closes the browser", False, _RECOVERED),
    Phase.RELEASING: Row(
        "Takes a snapshot and releases the lease", False, "The lease is released without one, with a warning"
    ),
    Phase.RECOVERING: Row("After an unclean ending, drives the lease to its decision", True, _RECOVERED),
}


def limit_s(phase: Phase, terms: Terms) -> float:
    """Any phase may have to wait out a store outage, for as long as the lease could last."""
    return max(RECOVERY_S if PHASES[phase].may_recover else STALL_S, terms.ttl_s + terms.grace_s)
