"""For a worker whose guard is gone: drive its lease to the decision, and say what that was."""

import contextlib
import time

from profilelease.core.leasing import leases
from profilelease.core.records import Incident
from profilelease.core.recovery import incidents
from profilelease.host.clock import uptime_s
from profilelease.protocol.errors import LeaseLost
from profilelease.protocol.options import Recover
from profilelease.protocol.results import Result
from profilelease.services.context import Fleet
from profilelease.services.recovery import lapsed_leases
from profilelease.store import queries

WAIT_S = 30.0
_POLL_S = 0.05


def result(incident: Incident | None, *, done: bool) -> Result:
    return Result(done, incident.outcome, incidents.summary(incident)) if incident else Result(done)


def recover_for_worker(fleet: Fleet, request: Recover) -> Result:
    name, token, late_mark, unresolved = request
    deadline_s = uptime_s() + WAIT_S

    def over() -> bool:
        lease = fleet.store.read(name).profile.lease
        return lease is None or lease.token != token

    while not over() and uptime_s() < deadline_s:
        if not lapsed_leases.recover(fleet, name).decided:
            time.sleep(_POLL_S)
    incident = queries.incident_of_lease(fleet.store, name, token)
    # With no incident, the lease was released: only the guard's reply was lost.
    done = incident.evidence.done if incident else over() and not unresolved
    if late_mark and not (done and late_mark == "finish"):
        with contextlib.suppress(LeaseLost):
            fleet.store.update(name, lambda s: leases.refuse_if_stale(s, token, late_mark))
    return result(incident, done=done)
