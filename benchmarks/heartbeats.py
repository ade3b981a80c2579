"""Many leases heartbeating at default timings through PgBouncer, while a recoverer looks for silent ones.

Each lease has a real heartbeat thread and a connection of its own, as its guard would, but no browser. The server,
the pooler and all clients share this machine. Commits are synced to its disk.
"""

import argparse
import multiprocessing
import os
import resource
import time

from benchmarks.measuring import bench, show, sized
from profilelease.core.leasing import leases
from profilelease.core.leasing.admission import LeaseRequest
from profilelease.core.profiles import registry
from profilelease.core.records import Options
from profilelease.core.terms import Terms
from profilelease.host.clock import uptime_s
from profilelease.services.context import Fleet, new_id
from profilelease.services.holder import Holder, Renewals
from profilelease.services.recovery import lapsed_leases
from tests.support.services.postgres import PgBouncer, Postgres, new_key

TERMS = sized(Terms(), Terms(grace_s=1))  # a short grace makes the beats quick
LEASES_PER_PROCESS = 250


def hold(name, renewals):
    """`renewals` gets, for each beat, how old the last good one was by then, as a share of the ttl."""
    fleet, sent_s = Fleet(), uptime_s()
    request = LeaseRequest(id=new_id(), owner=fleet.owner(), terms=TERMS)
    granted, expiry_s = (
        fleet.store.update(name, lambda s: leases.grant(s, request, None)),
        sent_s + TERMS.ttl_s,
    )

    def note(heartbeat):
        nonlocal expiry_s
        renewals.append(1 - (expiry_s - uptime_s()) / TERMS.ttl_s)
        expiry_s = heartbeat.expiry_s

    return Holder(fleet, granted, sent_s, renewals=Renewals(tried=note))


def run_host(names, all_held, finished, results):
    renewals, tenures = [], []
    for name in names:
        tenures.append(hold(name, renewals))
        time.sleep(TERMS.beat_s / len(names))  # workers do not start in step
    all_held.wait()
    renewals.clear()
    finished.wait()
    results.put((renewals, sum(not holder.heartbeat.trusted() for holder in tenures)))


def watch(fleet, seconds):
    deadline_s = uptime_s() + seconds
    while uptime_s() < deadline_s:
        lapsed_leases.sweep(fleet)
        time.sleep(1)


def measure(folder, count, seconds):
    names = [f"profile-{number}" for number in range(count)]
    with Fleet() as fleet:
        assert fleet.store.commit(
            [registry.add(fleet.store.read(n, or_blank=True), Options()) for n in names]
        )
    spawn = multiprocessing.get_context("spawn")
    shares = [names[start : start + LEASES_PER_PROCESS] for start in range(0, count, LEASES_PER_PROCESS)]
    all_held, finished, results = spawn.Barrier(len(shares) + 1, timeout=300), spawn.Event(), spawn.Queue()
    for share in shares:
        spawn.Process(target=run_host, args=(share, all_held, finished, results), daemon=True).start()
    all_held.wait()
    os.environ["PROFILELEASE_HOME"] = str(folder / "recoverer")  # another host: it judges by silence alone
    with Fleet() as fleet:
        watch(fleet, seconds)
        [(suspected,)] = fleet.store.database.query("SELECT count(*) FROM events WHERE kind = 'suspected'")
    finished.set()
    found = [results.get(timeout=60) for _ in shares]
    ages = [age for renewals, _ in found for age in renewals]
    note = f"[{count} leases, {len(ages) / seconds:.0f} beats/s for {seconds:g} s]"
    show("leases falsely suspected", [suspected], "", at_most=0, note=note)
    show("leases past their deadline at the end", [sum(late for _, late in found)], "", at_most=0)
    show("silence at each beat / ttl", ages, "x", note=f"[{TERMS.beat_s / TERMS.ttl_s:.2f} is on time]")
    show("longest silence / ttl", [max(ages)], "x", at_most=round(TERMS.trusted_s / TERMS.ttl_s, 2))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--leases", type=int, default=sized(2000, 2))
    parser.add_argument("--seconds", type=float, default=sized(120, 3 * TERMS.beat_s))
    options = parser.parse_args()
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65536), most))
    with (
        bench() as folder,
        Postgres(fsync="on", shared_buffers="128MB") as server,
        PgBouncer(server, max_client_conn=options.leases + 100, default_pool_size=20) as pool,
    ):
        os.environ.update(PROFILELEASE_DATABASE=pool.url, PROFILELEASE_KEY=new_key())
        measure(folder, options.leases, options.seconds)


if __name__ == "__main__":
    main()
