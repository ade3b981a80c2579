"""The course of one case, whichever runner plays it: the queue, the kill and the person who reviews."""

import time
from abc import ABC, abstractmethod
from typing import NamedTuple

from profilelease.core.change import Change
from profilelease.core.records import Login, Ruling
from profilelease.core.states import Verdict
from tests.proof.generated import worker
from tests.proof.generated.site import LATE_S, Site

MAX_DELIVERIES = 12
NOISE_FAILS_FOR = 4  # deliveries
_KILL_COMES_S = {"at_once": 0, "soon": 0.02, "later": 0.6}


class Record(NamedTuple):
    """All that the judge is given: what the site saw, and what the queue was told."""

    orders: int
    heard_noise: bool
    told: list[str]  # after each delivery: done, failed, killed, review or logged out
    log: list[tuple[float, str]]


class Trial(ABC):
    def __init__(self, case):
        self.case, self.site = case, Site(case, on_order=lambda: self.reach("received"))
        self._kill_at = case.kill

    @abstractmethod
    def work(self, job):
        """Run `job(case, world)` as a worker, and return its result. None if it was killed."""

    @abstractmethod
    def kill(self, after_s):
        """The present worker, if it still runs by then."""

    @abstractmethod
    def close_connections(self, host): ...

    @abstractmethod
    def check_login(self): ...

    @abstractmethod
    def rule(self, ruling): ...

    @abstractmethod
    def update(self, rule):
        """Commit a change to the profile."""

    def reach(self, point):
        if point == "clicking":
            self.site.note("worker: orders")
            if self.site.goes_down():
                self.close_connections(self.site.order_host)
        if point == self._kill_at:
            self._kill_at = None
            self.kill(_KILL_COMES_S[self.case.kill_comes])
        return self.site.progress

    def run(self):
        site, told = self.site, []
        while "done" not in told and len(told) < MAX_DELIVERIES:
            result, error = self.work(worker.deliver) or ("killed", "")
            told.append(result)
            site.note(f"queue: {result} {error}")
            if len(told) == NOISE_FAILS_FOR:
                site.noise_fault = "none"
            if result == "review":
                self._review()
            elif result == "logged out":
                self.update(_logged_in)
        self._kill_at, heard_noise = None, site.heard_noise
        if "done" in told:
            if (
                self.waits_for_a_person()
            ):  # the worker was told "done", and the profile has a doubt all the same
                told.append("review")
                self._review()
            self.update(_logged_in)
            site.note("a later lease opens the site")
            self.work(worker.browse)
        return Record(len(site.orders), heard_noise, told, site.log)

    def waits_for_a_person(self):
        return self.update(Change).profile.state == "manual_review"

    def _review(self):
        """The person looks at the site's own books, and so is never wrong."""
        if self.case.in_review == "login_check":
            self.site.note("the login is checked")
            self.check_login()
        time.sleep(LATE_S)
        verdict = Verdict.DONE if self.site.orders else Verdict.RETRY
        self.site.note(f"person: {verdict}")
        self.rule(Ruling(verdict=verdict, by="a person"))


def _logged_in(situation):
    change = Change(situation)
    if situation.profile.login.logged_out:
        change.set(login=Login())
    return change
