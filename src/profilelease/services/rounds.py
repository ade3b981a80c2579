"""Rounds of recoveries and uploads, for `recover` and `serve`. Nothing depends on anyone making them."""

import itertools
import queue
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial

from profilelease.core.records import Incident
from profilelease.host.clock import uptime_s, wait_until
from profilelease.protocol.errors import StoreUnavailable
from profilelease.services import trail_retention, uploads
from profilelease.services.context import Fleet
from profilelease.services.leasing.acquiring import IMMINENT_S
from profilelease.services.recovery import lapsed_leases
from profilelease.services.recovery.lapsed_leases import Report, Revoked

EVERY_S = 1.0
MAX_RUNNING = 64
QUICK_S = 0.05  # a job that takes longer goes on beside the others
AGAIN_AFTER_S = 60.0  # then one more may run beside it, to take over a recovery that has lapsed

_STORE, _UPLOADS = "", "\0uploads"  # no profile has either name

Reports = dict[str, Report]


def make_round(fleet: Fleet, name: str | None = None, *, watching: bool = False) -> dict[str, Report]:
    """`watching`: another round follows soon, so this one need not wait for other recoverers."""
    reports: dict[str, Report] = {}

    def nothing_imminent() -> bool:
        latest = {name: lapsed_leases.recover(fleet, name)} if name else lapsed_leases.sweep(fleet)
        decided = {each: report for each, report in reports.items() if report.decided}
        reports.clear()
        reports.update(latest | decided)
        return watching or not any(report.imminent for report in latest.values())

    wait_until(nothing_imminent, IMMINENT_S)
    trail_retention.remove_closed_screenshots(fleet, name)
    if fleet.shared:
        for each, why in uploads.upload_all(fleet, name, watching=watching).items():
            reports[each] = reports.get(each, Report())._replace(waiting=why)
    return reports


def decisions(fleet: Fleet, name: str | None, tell: Callable[[str], None]) -> Iterator[Incident]:
    """Yields each decision, without end. No profile waits for another's. `tell` hears once of each that has to wait."""
    jobs = _Jobs()
    revoked: dict[str, Revoked | None] = {}
    told: dict[str, set[str]] = {}
    while True:
        try:
            if name:
                wanted = {name: partial(make_round, fleet, name, watching=True)}
            else:
                found = lapsed_leases.candidates(fleet)
                revoked = {each: _earlier(revoked.get(each), seen) for each, seen in found.items()}
                wanted = {each: partial(_recover, fleet, each, seen) for each, seen in revoked.items()}
                if fleet.shared:
                    wanted[_UPLOADS] = partial(_upload, fleet)
        except StoreUnavailable as error:
            wanted, finished = {}, [(_STORE, {_STORE: Report(waiting=str(error))})]
        else:
            finished, told = [], {key: names for key, names in told.items() if key in wanted}
        for key, job in wanted.items():
            jobs.start(key, job)
        for key, reports in itertools.chain(finished, jobs.finished()):
            waiting = {each: report.waiting for each, report in reports.items() if report.waiting}
            for each in waiting.keys() - told.get(key, ()):
                tell(f"{each}: {waiting[each]}" if each else waiting[each])
            told[key] = set(waiting)
            yield from (report.decided for report in reports.values() if report.decided)
        time.sleep(EVERY_S)


def _earlier(known: Revoked | None, seen: Revoked | None) -> Revoked | None:
    return known if known and (seen is None or seen.lease_id == known.lease_id) else seen


def _recover(fleet: Fleet, name: str, revoked: Revoked | None) -> Reports:
    return {name: lapsed_leases.attempt(fleet, name, revoked)}


def _upload(fleet: Fleet) -> Reports:
    trail_retention.remove_closed_screenshots(fleet)  # by another host
    return {name: Report(waiting=why) for name, why in uploads.upload_all(fleet, watching=True).items()}


class _Jobs:
    """Each runs on a thread that the program does not wait for: a recoverer may be cut off at any moment."""

    def __init__(self) -> None:
        self._running: dict[threading.Thread, tuple[str, float]] = {}
        self._results: queue.SimpleQueue[tuple[str, Reports | Exception]] = queue.SimpleQueue()

    def start(self, key: str, job: Callable[[], Reports]) -> None:
        """Does nothing if there is no room, or one with that key is under way. The next round asks again."""
        self._running = {thread: began for thread, began in self._running.items() if thread.is_alive()}
        ages_s = [uptime_s() - began_s for each, began_s in self._running.values() if each == key]
        under_way = len(ages_s) > 1 or any(age_s < AGAIN_AFTER_S for age_s in ages_s)
        if under_way or len(self._running) >= MAX_RUNNING:
            return
        thread = threading.Thread(target=self._run, args=(key, job), name="recovery", daemon=True)
        self._running[thread] = key, uptime_s()
        thread.start()
        thread.join(QUICK_S)

    def finished(self) -> Iterator[tuple[str, Reports]]:
        """Raises what a job raised, unless that was an outage."""
        while not self._results.empty():
            key, result = self._results.get()
            if isinstance(result, Exception):
                raise result
            yield key, result

    def _run(self, key: str, job: Callable[[], Reports]) -> None:
        try:
            self._results.put((key, job()))
        except StoreUnavailable as error:
            self._results.put((key, {_STORE: Report(waiting=str(error))}))
        except Exception as error:
            self._results.put((key, error))
