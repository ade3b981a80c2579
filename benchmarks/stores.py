"""The store's durable acquire and release, with their trail, against etcd and Redis; and its fairness."""

import multiprocessing
import time
from functools import partial
from unittest.mock import patch

from benchmarks.measuring import bench, interleave, show, show_ratio, sized, timed
from profilelease.core.kinds import LeaseKind
from profilelease.core.leasing import leases, progress
from profilelease.core.leasing.admission import LeaseRequest
from profilelease.services.context import Fleet, new_id
from profilelease.services.profiles import registration
from profilelease.settings import Settings

BATCH = sized(100, 2)
WRITERS = sized(8, 2)
WRITING_S = sized(3, 1)


def cycle(fleet, name, owner, with_task=False):
    """Two commits; a task's id and its "done" make it three."""
    store, task = fleet.store, new_id() if with_task else None
    request = LeaseRequest(
        id=new_id(), owner=owner, kind=LeaseKind.TASK if task else LeaseKind.MAINTENANCE, task=task
    )
    token = store.update(name, lambda s: leases.grant(s, request, task and store.task(task))).profile.token
    if task:
        store.update(name, lambda s: progress.finish(s, token))
    store.update(name, lambda s: leases.release(s, token))


def each_of_a_batch(work):
    return lambda: timed(lambda: [work() for _ in range(BATCH)]) / BATCH


def phases(fleet):
    """Where the time of one cycle goes, as means."""
    database, owner, count = fleet.store.database, fleet.owner(), 10 * BATCH
    spent_s = {"two reads": 0, "two commits": 0}

    def clocked(phase, call):
        def clocked_call(*arguments):
            began = time.perf_counter()
            result = call(*arguments)
            spent_s[phase] += time.perf_counter() - began
            return result

        return clocked_call

    query, commit = map(clocked, spent_s, (database.query, database.commit))
    with patch.multiple(database, query=query, commit=commit):
        total_s = timed(lambda: [cycle(fleet, "bench", owner) for _ in range(count)])
    spent_s["rules, records and trail, in Python"] = total_s - sum(spent_s.values())
    return {phase: each_s / count for phase, each_s in spent_s.items()}


def write_flat_out(name, barrier):
    with Fleet() as fleet:
        owner, count = fleet.owner(), 0
        barrier.wait(60)
        end_at = time.monotonic() + WRITING_S
        while time.monotonic() < end_at:
            cycle(fleet, name, owner)
            count += 1
    return count


def fairness(pool, barrier):
    counts = pool.starmap(write_flat_out, [(f"w{n}", barrier) for n in range(WRITERS)], chunksize=1)
    return min(counts) / max(counts)


def against_rivals(folder):
    from benchmarks.rivals import bare_postgres_cycle, etcd_cycle, redis_cycle
    from tests.support.services.postgres import Postgres

    with (
        Postgres(fsync="on") as server,
        Fleet() as sqlite,
        Fleet(Settings(folder / "host", server.new_database())) as postgres,
        etcd_cycle(folder) as etcd,
        redis_cycle(folder) as redis,
        bare_postgres_cycle(server.new_database()) as bare,
    ):
        works = [etcd, redis, bare]
        for fleet in (sqlite, postgres):
            registration.add(fleet, "bench", {})
            works += [partial(cycle, fleet, "bench", fleet.owner(), with_task) for with_task in (False, True)]
        theirs, *ours = interleave(15, *map(each_of_a_batch, works))
        on_postgres = phases(postgres)
    rows = [
        ("Redis", None),
        ("bare PostgreSQL", None),
        ("SQLite", 3),
        ("SQLite with a task", None),
        ("PostgreSQL", None),
        ("PostgreSQL with a task", None),
    ]
    for (title, target), times in zip(rows, ours, strict=True):
        show_ratio(f"Times faster than etcd: {title}", theirs, times, at_least=target)
        for phase, spent_s in on_postgres.items() if title == "PostgreSQL" else ():
            print(f"  {phase:<46} {1000 * spent_s:6.2f} ms")


if __name__ == "__main__":
    with bench() as folder:
        against_rivals(folder)
        with Fleet() as fleet:
            for number in range(WRITERS):
                registration.add(fleet, f"w{number}", {})
        fresh = multiprocessing.get_context("spawn")
        with fresh.Pool(WRITERS) as pool, fresh.Manager() as manager:
            (shares,) = interleave(5, partial(fairness, pool, manager.Barrier(WRITERS)))
        show("Eight writers: the slowest's share of the fastest's", shares, "", at_least=0.7)
