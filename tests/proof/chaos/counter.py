"""Jepsen's workload for etcd's locks: five workers add one to a counter under 2 s leases, with a pause every 5 s.

The control does the same under a plain lock that is renewed and expires, and has to lose updates.
"""

import itertools
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from tests.proof.chaos import faults, judge, plain_lock
from tests.proof.chaos.plain_lock import COUNTING_S, TTL_S
from tests.proof.chaos.rig import Rig
from tests.support.network.site import Site
from tests.support.waiting import until

WORKERS = 5
PAUSE_EVERY_S = 5
PAUSE_S = 5


def pause_readers(shop, pauses, seed, pause):
    """Every 5 s, pause whoever has just read the counter. `pause(who)` is a block; it may outlast its turn."""

    def reads():
        return [r for r in shop.requests if (r.method, r.path) == ("GET", "/counter")]

    def hold(who, delay_s):
        time.sleep(delay_s)
        with pause(who):
            time.sleep(PAUSE_S)

    dice = random.Random(seed)
    with ThreadPoolExecutor(pauses) as threads:
        held = []
        for _ in range(pauses):
            before = len(reads())
            who = until(lambda n=before: reads()[n:], "a worker to read the counter", 120)[-1].who
            held.append(threads.submit(hold, who, dice.uniform(0, COUNTING_S / 2)))
            time.sleep(PAUSE_EVERY_S)
        for each in held:
            each.result()
    before = len(reads())  # those who woke get their chance to do harm
    until(lambda: len(reads()) >= before + 2, "the counting to go on", 120)


def with_leases(database, pauses, seed):
    """Returns the increments sent, those lost, and any other problems."""
    # Repeatable: no write waits for a record in the store and none goes to review, so only fencing protects them.
    options = {"profile": "counter", "ttl": TTL_S, "grace": 0, "wait": 60, "repeatable": True}
    parts = itertools.cycle([faults.ALL, ["worker"], ["worker", "guard"]])
    over = threading.Event()

    def work(worker):
        while not over.is_set():
            worker.run("count", options)

    def pause(who):
        holder = next((each for each in workers if f"counter:{each.token}" == who), workers[0])
        return faults.frozen(next(parts), rig, holder, "counter")

    with ThreadPoolExecutor(WORKERS) as threads, Rig(database) as rig:
        rig.add_profile("counter")
        workers = [rig.worker(number) for number in range(WORKERS)]
        rig.callback(over.set)
        for worker in workers:
            threads.submit(work, worker)
        pause_readers(rig.shop, pauses, seed, pause)
        return *judge.lost_updates(rig.shop), judge.overlaps(rig.shop.requests) + rig.tracebacks()


def with_a_plain_lock(pauses, seed):
    """Returns the increments sent and those lost."""

    def pause(who):
        waking = ExitStack()
        workers[who].send_signal(signal.SIGSTOP)
        waking.callback(workers[who].send_signal, signal.SIGCONT)
        return waking

    with ExitStack() as stack:
        shop, workers = stack.enter_context(Site()), {}
        lock = f"{stack.enter_context(tempfile.TemporaryDirectory())}/lock.db"
        plain_lock.sql(lock, "CREATE TABLE lock AS SELECT '' AS owner, 0.0 AS expires")
        for who in map(str, range(WORKERS)):
            workers[who] = stack.enter_context(
                subprocess.Popen([sys.executable, "-P", plain_lock.__file__, lock, shop.url, who])
            )
            stack.callback(workers[who].kill)
        pause_readers(shop, pauses, seed, pause)
        return judge.lost_updates(shop)
