"""Orders under random faults. Each profile has two workers, and a queue that gives each task to both."""

import math
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from types import SimpleNamespace
from typing import NamedTuple

from profilelease.core.records import Ruling
from profilelease.core.states import State, Verdict
from profilelease.host import clock
from profilelease.host.process import is_alive
from profilelease.protocol.errors import ProfileLeaseError
from profilelease.services.context import Fleet
from profilelease.services.recovery import review
from tests.proof.chaos import judge
from tests.proof.chaos.faults import FAULTS, SUDDEN, WITHOUT_A_WORKER
from tests.proof.chaos.report import Findings
from tests.proof.chaos.rig import Rig
from tests.proof.chaos.shop import PAYING_S, STYLES

TIMINGS = {"ttl": 2, "grace": 1, "max_runtime": 60, "wait": 20}
VERIFY_AFTER_S = 1
MOMENTS = {
    "launch": 10,
    "any": 30,
    "checkpoint": 15,
    "payment": 20,
    "next task": 20,
    "never": 5,
}  # of a lease's first fault, in %
AGAIN = 0.85  # of the faults are followed by another, if anything is left of the lease
OTHER_TOO = 0.25  # are followed by one for the other worker, which may be the recoverer by then
STUCK_S = 120  # without a grant, not counting the machine's stalls
PROGRESS_S = 30

QUIET, RULES, NO_RULES = "quiet", "noisy with rules", "noisy without rules"


class Kind(NamedTuple):
    https: bool
    noise: str
    cookie: str


KINDS = [  # of profile, in turn
    Kind(True, RULES, "session"),
    Kind(False, NO_RULES, "persistent"),
    Kind(False, QUIET, "session"),
    Kind(True, NO_RULES, "session"),
    Kind(False, RULES, "persistent"),
    Kind(True, QUIET, "persistent"),
]


class Storm:
    """What the lanes share."""

    def __init__(self, rig, faults, deadline, stop):
        self.rig, self._faults, self._deadline, self._stop = rig, faults, deadline, stop
        self.began = time.monotonic()
        self.kinds = {}  # by profile
        self.strikes, self.problems, self.finished = [], [], []
        self.ends, self.moments = Counter(), Counter()
        self.lock = threading.Lock()
        self.job_s = 2.8  # from a lease's first request to its end; faults fall evenly over it
        self.aborted = False

    @property
    def over(self):
        enough = len(self.strikes) >= self._faults or time.monotonic() > self._deadline
        return enough or self.aborted or self._stop.is_set()


class Lane:
    """One profile: its workers, its reviewer and its bad luck."""

    def __init__(self, storm, number, seed):
        self._storm, self._rig = storm, storm.rig
        self._random = random.Random(f"{seed} {number}")
        self._number, self._name = number, f"shop-{number}"
        kind = storm.kinds[self._name] = KINDS[number % len(KINDS)]
        url = self._rig.https_url if kind.https else self._rig.shop.url
        self._page = {"url": url + ("/quiet" if kind.noise == QUIET else "/"), "cookie": kind.cookie}
        self._workers = [self._rig.worker(n) for n in range(2)]
        self._task, self._last_task = 0, math.inf
        self._lock = threading.Lock()
        self._dismissed = False
        self._rig.add_profile(self._name)
        if kind.noise == RULES:
            self._rig.add_rules(self._name, url)

    def run(self):
        with ThreadPoolExecutor(2) as threads:
            working = [threads.submit(self._work, worker) for worker in self._workers]
            try:
                self._bring_faults()
                self._last_task = self._task | 1  # with the second of its pair
                self._wait(lambda: all(each.done() for each in working), "its last task to end")
                for each in working:
                    each.result()
                last = threads.submit(self._visit)
                self._wait(last.done, "a last visit")
            except TimeoutError as error:
                self._storm.problems.append(str(error))
            finally:
                self._dismissed = True
                for worker in self._workers:
                    worker.dismiss()

    def _wait(self, condition, what):
        began, left_s = time.monotonic(), STUCK_S
        while not clock.wait_until(lambda: condition() or self._storm.aborted, left_s):
            now = time.monotonic()
            left_s = STUCK_S - (now - began - self._rig.stalls.between(began, now))
            if left_s <= 0:
                raise TimeoutError(f"stuck: {self._name} waited {STUCK_S} s for {what}")

    def _work(self, worker):
        while not self._dismissed and (number := self._task) <= self._last_task:
            # An even task's lease goes on to the odd one, which is then delivered like any other.
            tasks = {
                f"{self._name}-order-{n}": STYLES[(n + self._number) % 3]
                for n in range(number, (number | 1) + 1)
            }
            ref = next(iter(tasks))
            options = {"profile": self._name, "task": ref, **TIMINGS}
            options["verify_after"] = VERIFY_AFTER_S if tasks[ref] == "once" else None
            end = worker.run("orders", options, **self._page, tasks=tasks)
            self._storm.ends[end] += 1
            if end == "NeedsReview":
                self._give_verdict()
            with self._lock:
                if end in ("done", "AlreadyDone") and number == self._task:
                    self._storm.finished.append(ref)
                    self._task += 1

    def _visit(self):
        options = {"profile": self._name, **TIMINGS}
        while not self._dismissed and self._workers[0].run("visit", options, **self._page) != "done":
            self._give_verdict()

    def _give_verdict(self):
        """As a person would, from the shop's list of orders."""
        for settings in self._rig.homes:
            with suppress(ProfileLeaseError), Fleet(settings) as fleet:
                s = fleet.store.read(self._name)
                if s.profile.state is State.MANUAL_REVIEW:
                    ordered = s.profile.task and self._rig.shop.orders(ref=s.profile.task)
                    ruling = Ruling(verdict=Verdict.DONE if ordered else Verdict.RETRY, by="chaos")
                    review.resolve(fleet, self._name, ruling, s.incident.id, confirmed=True)

    def _bring_faults(self):
        storm, token = self._storm, 0
        while not storm.over:
            self._wait(lambda old=token: self._newest()[0] > old, "a lease")
            token, holder = self._newest()
            [moment] = self._random.choices(list(MOMENTS), MOMENTS.values())
            if holder and self._await_moment(moment, holder, token):
                storm.moments[moment] += 1
                self._hurt(holder, token, SUDDEN if moment in ("checkpoint", "next task") else FAULTS)

    def _hurt(self, holder, token, choice):
        """Starting a lease is the dear part, so one that outlives a fault is not let off."""
        other = next(worker for worker in self._workers if worker is not holder)
        guard = holder.guard()
        orphan = SimpleNamespace(id=None, guard=lambda: guard)
        while not self._storm.over:
            if holder.token == token:
                struck = self._strike(holder, token, self._random.choice(list(choice)))
            elif guard and is_alive(guard):  # it is clearing up after its worker
                struck = self._strike(orphan, token, self._random.choice(WITHOUT_A_WORKER))
            else:
                return
            choice = FAULTS
            if struck:
                time.sleep(self._random.uniform(0, 0.3))
                if self._random.random() < OTHER_TOO:
                    self._strike(other, other.token, self._random.choice(["guard killed", "guard frozen"]))
                if self._random.random() > AGAIN:
                    return

    def _await_moment(self, moment, holder, token):
        """False if the lease ended first. Moments follow the lease's progress, so a slow machine skews none."""
        storm, shop, who = self._storm, self._rig.shop, f"{self._name}:{token}"

        def ended():
            return holder.token != token

        def once_in(leases, within_s):
            self._wait(lambda: ended() or who in leases, f"{who} to get on")
            return not clock.wait_until(ended, self._random.uniform(0, within_s))

        if moment == "launch":
            return once_in([who], 0.5)
        if moment == "checkpoint":
            return once_in(self._rig.checkpoints, 0.1)
        if moment == "next task":
            return once_in(self._rig.switching, 0.05)
        if moment == "payment":
            return once_in(shop.paying, PAYING_S)
        if moment == "any":
            return once_in(shop.heard, storm.job_s)
        if once_in(shop.heard, 0):
            began = time.monotonic()
            self._wait(ended, "a lease to end")
            storm.job_s += (time.monotonic() - began - storm.job_s) / 3
        return False

    def _newest(self):
        held = [(token, worker) for worker in self._workers if (token := worker.token)]
        return max(held, default=(0, None), key=lambda pair: pair[0])

    def _strike(self, worker, token, name):
        """False if the fault found nothing to hurt."""
        fault, longest_s = FAULTS[name]
        if name == "cut from the store" and not worker.link and self._random.random() < 0.85:
            return False  # on SQLite it hits every profile at once
        strikes = self._storm.strikes
        with fault(self._rig, worker, self._name) as struck_at:
            if not struck_at:
                return False
            with self._storm.lock:
                index = len(strikes)
                strikes.append(judge.Strike(struck_at, name, f"{self._name}:{token}", longest_s))
            time.sleep(self._random.uniform(longest_s / 10, longest_s))
        strikes[index] = strikes[index]._replace(lasted_s=time.monotonic() - struck_at)
        return True


def run(database, faults, seed, lanes, deadline, stop):
    """Print a report, and return what went wrong, what is unproven, and what was lost but not promised.

    No fault is struck after `deadline`, or once `stop` is set.
    """
    print(f"\nOrders on {database}")
    with Rig(database, seed) as rig, ThreadPoolExecutor(lanes) as threads:
        storm = Storm(rig, faults, deadline, stop)
        try:
            all_lanes = [Lane(storm, number, seed) for number in range(lanes)]
            _follow(storm, [threads.submit(lane.run) for lane in all_lanes])
        finally:
            storm.aborted = True
        if not clock.wait_until(lambda: not rig.leftovers(), 30):
            storm.problems.append(f"{len(rig.leftovers())} processes were left behind")
        findings = Findings(storm)
        findings.print()
        if findings.problems:
            print(f"  The evidence is in {findings.keep_evidence()}")
        gaps = findings.gaps()
        if len(storm.strikes) < faults:
            gaps.append(f"only {len(storm.strikes)} of {faults} faults were struck on {database}")
        return findings.problems, gaps, findings.caveats(database)


def _follow(storm, lanes):
    """Report as the run goes, so that one which is cut short has still given its counts."""
    told = set()
    while wait(lanes, PROGRESS_S).not_done:
        storm.rig.leftovers()  # forgets the guards that are gone, before their ids are used again
        findings = Findings(storm)
        print(f"  {findings.line()}")
        for problem in findings.problems:
            if problem not in told:
                told.add(problem)
                print(f"  BROKEN: {problem}")
    for lane in lanes:
        lane.result()
