"""Seeded simulation of the real `core/`, `services/` and SQLite store, under faults.

python -m tests.proof.simulation --steps 1000000
python -m tests.proof.simulation --seed 17 --steps 1 --trace     # replay one seed
"""

import argparse
import itertools
import os
import random
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from unittest.mock import patch

from profilelease.core.terms import Terms
from profilelease.protocol.errors import StoreUnavailable
from profilelease.services import context as fleets
from profilelease.services.profiles import registration
from profilelease.settings import Settings
from profilelease.store import queries
from profilelease.store.database import Conflict
from profilelease.store.sqlite import SQLite
from profilelease.store.store import Store
from tests.proof import actors
from tests.proof.kernel import Host, Kernel
from tests.proof.promises import Promises, require

STORMY_STEPS = 4000  # of each seed. Then the faults stop, and everything has to come to rest
CALM_S = 900  # in this much simulated time
MEMORY = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None  # syncs cost nothing there


class Unreliable:
    """The real database at the far end of a bad network. Others run before and after each call."""

    def __init__(self, world, real, shared):
        self._world, self._real, self.shared = world, real, shared

    def __getattr__(self, name):
        return getattr(self._real, name)

    def query(self, sql, values=()):
        self._world.travel()
        return self._real.query(sql, values)

    def commit(self, statements):
        world = self._world
        world.travel()
        land = partial(self._land, statements, world.kernel.me)
        if self.shared and world.fault("late commit", 0.01):
            world.kernel.later(world.random.expovariate(0.5), partial(land, late=True))
            raise StoreUnavailable("the commit is still on its way")
        land()
        world.travel()
        if world.fault("lost reply", 0.02):
            if world.random.random() < 0.3:
                world.cut(world.kernel.me.host)
            raise StoreUnavailable("the reply was lost")

    def _land(self, statements, writer, late=False):
        with suppress(*[Conflict] * late):
            self._real.commit(statements)
            self._world.committed(writer)


class FarAway:
    """The real snapshot storage, which fails by itself as well as with the network."""

    def __init__(self, world, real):
        self._world, self._real = world, real

    def __getattr__(self, name):
        def call(*args, **kwargs):
            self._world.travel()
            if self._world.fault("storage error", 0.01):
                raise StoreUnavailable("the snapshot storage failed")
            return getattr(self._real, name)(*args, **kwargs)

        return call


class World:
    """One seed's fleet. With several hosts the store is treated as a shared one, and profiles roam."""

    def __init__(self, seed, folder, hosts=None, trace=False, quiet=False):
        self.random = random.Random(seed)
        self.kernel = Kernel(seed)
        self.promises = Promises()
        self.site = actors.Site(self.promises)
        self.jobs, self.open_jobs = {}, []
        self.names = [f"p{n}" for n in range(self.random.choice([1, 2, 3]))]
        count = hosts or self.random.choice([1, 1, 2, 3])
        self.hosts = [Host(f"h{n}", self.random.uniform(0.98, 1.02)) for n in range(count)]
        self.storm = self.random.choice([0.3, 1, 3])  # multiplies the chance of each fault
        self.failing = self.random.choice([0.1, 0.4])  # of the payments
        if quiet:  # next to nothing fails but the site
            self.storm, self.failing = 0.01, 0.7
        self.dwells_on_checks = self.random.random() < 0.4 and not quiet  # in a mixed fleet they are rare
        self.faults = Counter()
        self.history = []
        self._folder, self._trace = folder, trace
        self._refs = itertools.count()
        self.store_clock_error_s = 0
        self.database = SQLite(folder / "store.db")

    def open(self):
        network, key = Unreliable(self, self.database, len(self.hosts) > 1), None
        for host in self.hosts:
            settings = Settings(self._folder / host.name, snapshots=str(self._folder / "snapshots"), key=key)
            with patch.object(fleets, "open_database", lambda settings: network):
                host.fleet = fleets.Fleet(settings, lambda: 1e6 + self.kernel.now + self.store_clock_error_s)
            _ = host.fleet.key, host.fleet.store_id
            host.fleet.blobs = FarAway(self, host.fleet.blobs)
            key = key or (settings.home / "key").read_text()
        for name in self.names:
            registration.add(self.hosts[0].fleet, name, {"tags": ("pool",)})

    def note(self, text):
        if self._trace:
            print(f"{self.kernel.now:9.3f}  {self.kernel.me!r:24} {text}")

    def committed(self, writer):
        for name in self.names:
            for event in self.promises.catch_up(self.database, name, writer):
                self.history.append((self.kernel.now, name, event["kind"], event["token"]))
                self.note(f"{name} {event['kind']} {event['token']} {event['task'] or ''} {event['detail']}")
                if event["kind"] == "inspected":
                    self._inspected(name, event["incident"])
                elif event["kind"] == "done" and event["task"]:
                    self._require_order(self.jobs[event["task"]])
                elif event["kind"] == "verdict" and event["detail"]["by"] == "simulation":
                    self._ruled(event["task"], event["detail"]["verdict"])
        self.promises.check_paging(self.database)

    def _ruled(self, ref, verdict):
        del self.site.carts[ref]
        if verdict == "cancel" and ref in self.jobs:
            self.jobs[ref].cancelled = True

    def _inspected(self, name, incident_id):
        incident = queries.incident(Store(self.database), incident_id)
        evidence = incident.evidence
        if evidence.storage_went_back_s is not None:
            self.site.host_lost(name)
        # Nothing here damages a directory. Only a frozen holder of its lock can cast doubt on one.
        doubted = evidence.directory not in ("free", "stale", "in_use")
        require(not doubted, f"3: a needless review: {incident.reason}")
        self.promises.counts["stop unproven"] += evidence.stop == "unproven"

    def gate_is_open(self, heartbeat):
        return heartbeat.trusted()

    def close(self, job):
        """Its worker was told that it is done."""
        self._require_order(job)
        if job in self.open_jobs:
            self.open_jobs.remove(job)

    def _require_order(self, job):
        excused = job.cancelled or job.read_only
        require(excused or self.site.orders[job.ref], f"6: {job.ref} is done, and the site has no order")

    # Faults

    def travel(self):
        """A call's way to the store, or its reply's way back. Most faults strike here."""
        kernel, me = self.kernel, self.kernel.me
        if me.role == "simulator":
            return
        if self.unlucky(0.004):
            kernel.later(0, partial(self.hurt, me))
        kernel.sleep(self.random.expovariate(200))
        if kernel.now < me.host.cut_until:
            raise StoreUnavailable("the store is out of reach")

    def unlucky(self, chance):
        return self.kernel.me.role != "simulator" and self.random.random() < chance * self.storm

    def fault(self, kind, chance):
        if struck := self.unlucky(chance):
            self._count(kind)
        return struck

    def _count(self, kind, what=""):
        self.faults[kind] += 1
        self.note(f"FAULT {kind} {what}")

    def cut(self, host):
        self._count("partition", host.name)
        host.cut_until = self.kernel.now + self.random.expovariate(1 / 5)

    def hurt(self, victim):
        kernel, roll = self.kernel, self.random.random()
        if roll < 0.35:
            self._count("kill", victim)
            kernel.kill(victim)
        elif roll < 0.8:
            self._count("freeze", victim)
            kernel.freeze(victim)
            kernel.later(self.random.expovariate(1 / 8), partial(kernel.thaw, victim))
        elif roll < 0.9:
            self.cut(victim.host)
        elif roll < 0.95:
            self._count("reboot", victim.host.name)
            kernel.reboot(victim.host)
            victim.host.down_until = kernel.now + self.random.expovariate(1 / 10)
        else:
            self._count("clock jump")
            self.store_clock_error_s += self.random.uniform(-5, 15)
            for ref in list(self.site.on_their_way):  # verify_after is measured on that clock
                self.site.act_late(ref)

    # Work

    def deliver(self, job, host, wait_s=0):
        """Start a worker and its guard, and return the guard."""
        ttl_s, grace_s = self.random.choice([(2, 0), (2, 1), (4, 2)])
        terms = Terms(
            ttl_s,
            grace_s,
            resume_within_s=self.random.choice([1, 20, 60]),
            read_only=job.read_only,
            verify_after_s=actors.LATE_S if job.verifies else None,
        )
        if job.named:
            self.jobs[job.ref] = job
        worker = self.kernel.start(host, "worker")
        guard = actors.Guard(self, worker, job, terms, wait_s)
        process = self.kernel.start(host, "guard", guard.run)
        self.promises.terms[process] = terms
        return process

    def _new_job(self):
        roll = self.random.random
        profile = self.random.choice([*self.names, None])
        job = actors.Job(f"t{next(self._refs)}", profile, roll() < 0.85, roll() < 0.7, roll() < 0.7)
        job.pays_by = self.random.choice([actors.PAY, actors.PLAIN_PAY, actors.FORM_PAY])
        job.verifies, job.can_tell, job.read_only = job.named and roll() < 0.7, roll() < 0.7, roll() < 0.1
        if self.dwells_on_checks:
            job.named = job.declares_step = job.verifies = True
        job.confirms = job.declares_step and not job.read_only and roll() < 0.4
        if job.named:
            self.open_jobs.append(job)
        return job

    def tick(self):
        """The outside world: a queue that delivers at least once, cron jobs, a person, and bad luck."""
        kernel, roll, host = self.kernel, self.random.random(), self.random.choice(self.hosts)
        kernel.later(self.random.expovariate(2), self.tick)
        roles = Counter(each.role for each in kernel.alive.values())
        if not roles["guard"]:
            for worker in [each for each in kernel.alive.values() if each.role == "worker"]:
                kernel.kill(worker)
        if kernel.alive and self.random.random() < 0.05 * self.storm:
            self.hurt(self.random.choice(list(kernel.alive.values())))
        if kernel.now < host.down_until:
            return
        if roll < 0.5 and roles["guard"] <= len(self.names) + 1:
            room = len(self.names) - len(self.open_jobs) + (not self.dwells_on_checks)
            if self.storm and room > 0:
                self.deliver(self._new_job(), host, self.random.choice([0, 2, 10]))
            elif self.open_jobs:
                self.deliver(self.random.choice(self.open_jobs), host, self.random.choice([0, 0, 2, 5]))
        elif 0.5 <= roll < 0.7 and roles["recoverer"] < 3:
            kernel.start(host, "recoverer", partial(actors.recover, host.fleet))
        elif 0.7 <= roll < 0.95 and roles["person"] < 2:
            kernel.start(host, "person", partial(actors.give_verdicts, self, host.fleet))
        elif roll > 0.98 and self.storm:
            kernel.start(host, "upkeep", partial(actors.take_a_snapshot, host.fleet, self.names[0]))

    def run_until(self, condition, what):
        deadline_s = self.kernel.now + CALM_S
        while not condition():
            require(self.kernel.now < deadline_s, f"stuck: waited {CALM_S} s for {what}")
            self.kernel.step()

    def run(self):
        self.tick()
        while self.kernel.steps < STORMY_STEPS:
            self.kernel.step()
        self.storm = self.failing = 0

        def at_rest():
            busy = self.open_jobs or any(each.role == "guard" for each in self.kernel.alive.values())
            return not busy and all(each.state == "available" for each in self.promises.profiles.values())

        self.run_until(at_rest, "every task to end and every profile to be available")
        self.promises.check_whole_store(self.database)


@contextmanager
def world(seed, **options):
    with tempfile.TemporaryDirectory(dir=MEMORY) as folder:
        made = World(seed, Path(folder), **options)
        try:
            with made.kernel.installed():
                made.open()
                yield made
        except Exception as error:
            flags = f"--seed {seed} --steps 1 --trace" + " --quiet" * options.get("quiet", False)
            error.add_note(f"Replay it: python -m tests.proof.simulation {flags}")
            raise
        finally:
            made.database.close()


def simulate(first_seed, steps, trace=False, quiet=False):
    """Run seed after seed until `steps` are done. Returns how often each thing happened."""
    totals = Counter()
    for seed in itertools.count(first_seed):
        with world(seed, trace=trace, quiet=quiet) as made:
            made.run()
        totals.update(made.promises.counts, seeds=1, steps=made.kernel.steps, orders=made.site.orders.total())
        totals.update({f"fault {kind}": count for kind, count in made.faults.items()})
        if totals["steps"] >= steps:
            break
    return totals


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seed", type=int, default=int(time.time()), help="the first one")
    parser.add_argument("--steps", type=int, default=1_000_000)
    parser.add_argument("--trace", action="store_true", help="print each event and fault")
    parser.add_argument("--quiet", action="store_true", help="let next to nothing fail but the site")
    options = parser.parse_args()
    print(f"From seed {options.seed}", file=sys.stderr)
    for what, count in sorted(simulate(options.seed, options.steps, options.trace, options.quiet).items()):
        print(f"{count:>10,}  {what}")
    print("Every promise was kept.")


if __name__ == "__main__":
    main()
