"""Acquire, pool pick and recovery sweep at 100,000 profiles and a million events, against a hundredth."""

import contextlib
import random
from functools import partial

from benchmarks.filling import BATCH, fill, name_of
from benchmarks.measuring import bench, interleave, show_ratio, sized
from benchmarks.stores import each_of_a_batch
from profilelease.core.change import Change
from profilelease.core.kinds import LeaseKind
from profilelease.core.leasing.admission import LeaseRequest
from profilelease.core.logins import login_status
from profilelease.core.records import LoginStatus
from profilelease.services import console_views
from profilelease.services.context import Fleet, new_id
from profilelease.services.leasing.acquiring import Search
from profilelease.services.recovery import lapsed_leases
from profilelease.settings import Settings
from profilelease.store import queries
from tests.support.services.postgres import Postgres


def acquire(fleet, name=None, tag=None):
    """All that `acquire()` asks of the store. The work on the directory does not depend on the fleet's size."""
    request = LeaseRequest(id=new_id(), owner=fleet.owner(), kind=LeaseKind.MAINTENANCE)
    with Search(fleet, request, name, tag, lambda profile: lambda holder: None).run(0) as holder:
        holder.release()


def works(fleet):
    names = queries.free_in_pool(fleet.store, "pool", 100_000)
    return {
        "acquire": lambda: acquire(fleet, random.choice(names)),
        "pool pick": partial(acquire, fleet, tag="pool"),
        "recovery sweep": partial(lapsed_leases.sweep, fleet),
    }


def take_most_out_of_use(fleet, size):
    """All but each hundredth profile, in turn logged out and resting."""
    for start in range(0, size, BATCH):
        changes = []
        for number in range(start, min(start + BATCH, size)):
            if number % 100 != 99:
                changes.append(change := Change(fleet.store.read(name_of(number))))
                if number % 2:
                    login_status.record(change, LoginStatus.LOGGED_OUT, "The check page asks to log in.")
                else:
                    change.set(ready_at=change.now + 86_400, rest_reason="The site answered 429.")
        if not fleet.store.commit(changes):
            raise RuntimeError("a profile changed meanwhile")
    if fleet.store.database.dialect == "postgres":
        fleet.store.database.commit([("ANALYZE", ())])
    return {
        "pool pick, 99% logged out or resting": partial(acquire, fleet, tag="pool"),
        "first logouts": partial(console_views.logouts, fleet, "", 8),
    }


def compare(title, by_size):
    for work in by_size[0]:
        times = interleave(9, *(each_of_a_batch(each[work]) for each in by_size))
        show_ratio(f"{title}: {work}", *times, at_most=1.5)


def main():
    sizes = sized((100_000, 1000), (200, 100))
    with bench() as folder, Postgres(fsync="on") as server:
        for title, new_url in [("SQLite", lambda: None), ("PostgreSQL", server.new_database)]:
            with contextlib.ExitStack() as stack:
                fleets = {}
                for size in sizes:
                    fleets[size] = stack.enter_context(Fleet(Settings(folder / f"{title}-{size}", new_url())))
                    fill(fleets[size], size, size * 10)
                compare(title, [works(fleet) for fleet in fleets.values()])
                compare(title, [take_most_out_of_use(fleet, size) for size, fleet in fleets.items()])


if __name__ == "__main__":
    main()
