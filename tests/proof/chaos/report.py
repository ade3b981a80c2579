"""What a run of orders has found, while it goes and at its end."""

import re
import tempfile
import time
from collections import Counter
from pathlib import Path

from profilelease.core.states import Verdict
from profilelease.services.context import Fleet
from tests.proof.chaos import judge, logins
from tests.proof.chaos.shop import FAILURES

ENOUGH_FAULTS = 100  # to expect that every part of the promise was put to the test


class Findings:
    """The verdict on all that has happened up to now."""

    def __init__(self, storm):
        self._storm, self._rig = storm, storm.rig
        rig, shop, finished = storm.rig, storm.rig.shop, list(storm.finished)
        self._requests, self._strikes = list(shop.requests), list(storm.strikes)
        self._incidents = rig.decided_incidents()
        rolled_back = {
            f"{each.profile}:{each.token}"
            for each in self._incidents
            if each.evidence.storage_went_back_s is not None
        }
        self._logins = logins.Judge(self._requests, self._strikes, rig.checkpoints, rig.stalls, rolled_back)
        self._lost_with_hosts = self._logins.counts[logins.LOCAL_STORAGE.name, logins.HOST_LOST, "lost"]
        self.problems = [
            *storm.problems,
            *judge.duplicate_orders(shop),
            *judge.missing_orders(shop, finished),
            *judge.overlaps(self._requests),
            *self._logins.broken,
            *rig.tracebacks(),
        ]

    def line(self):
        storm, now, counts = self._storm, time.monotonic(), self._logins.counts
        promised = (logins.BY_CHECKPOINT, logins.BY_TIME)
        kept = sum(n for (_, standing, end), n in counts.items() if standing in promised and end == "kept")
        hurt = {strike.who for strike in self._strikes if not strike.who.endswith(":None")}
        return (
            f"{now - storm.began:.0f} s ({self._rig.stalls.between(storm.began, now):.0f} s stalled): "
            f"{len(self._strikes)} faults, {len(hurt)} leases hurt, "
            f"{len(self._rig.shop.orders())} orders for {len(storm.finished)} finished tasks, "
            f"{kept} promised logins kept, {self._lost_with_hosts} lost with a host, "
            f"{len(self._logins.undecided)} undecided, {len(self.problems)} broken"
        )

    def caveats(self, database):
        counts = {
            "localStorage logins went back with a lost host": self._lost_with_hosts,
            "logins were lost while the machine stalled, and are undecided": len(self._logins.undecided),
        }
        return [f"on {database}, {count} {what}" for what, count in counts.items() if count]

    def gaps(self):
        """Why the run would prove less than it seems to."""
        found = [] if self._storm.finished else ["no task was finished"]
        for name, protocol in self._protocols():
            if protocol != ("h2" if self._storm.kinds[name].https else "http/1.1"):
                found.append(f"{name} spoke {protocol}")
        if len(self._strikes) >= ENOUGH_FAULTS:
            found += [] if self._storm.moments["next task"] else ["no fault struck between two tasks"]
            met = {failure for _, failure in self._rig.shop.payments}
            found += [f"no payment met with: {failure}" for failure in FAILURES if failure not in met]
            found += [
                f"no {place.name} login was {standing}, so the run proves nothing about those"
                for place in (logins.COOKIE, logins.LOCAL_STORAGE)
                for standing in (logins.BY_CHECKPOINT, logins.BY_TIME)
                if not self._logins.counts[place.name, standing, "kept"]
            ]
        return found

    def print(self):
        print(f"  In all, {self.line()}")
        _table("Faults", Counter(strike.fault for strike in self._strikes))
        _table("A lease's first fault was aimed at", self._storm.moments)
        _table("The hurt lease had reached", judge.reached(self._requests, self._strikes))
        _table("Deliveries ended as", self._storm.ends)
        payments = self._rig.shop.payments.items()
        _table("Payments", {f"{style}: {failure or 'no failure'}": n for (style, failure), n in payments})
        pages = self._protocols().elements()
        _table("Pages opened", Counter(f"{protocol}, {self._storm.kinds[n].noise}" for n, protocol in pages))
        print(f"  The shop saw {len(self._requests)} requests.")
        _table("Logins at a change of owner", {", ".join(key): n for key, n in self._logins.counts.items()})
        for each in self._logins.undecided:
            print(f"  UNDECIDED: {each}")
        self._print_reviews()

    def keep_evidence(self):
        """Returns a new folder with the shop's record, the faults, the trail and the logs."""
        folder = Path(tempfile.mkdtemp(prefix="chaos-evidence-"))
        to_wall_s = time.time() - time.monotonic()
        seen = [(r.time, r.who, f"{r.method} {r.path} {r.fields}") for r in self._requests]
        seen += [(s.time, s.who, f"FAULT {s.fault} for {s.lasted_s:.2f} s") for s in self._strikes]
        seen.sort(key=lambda each: each[0])
        (folder / "shop.log").write_text("".join(f"{t + to_wall_s:.3f} {w} {x}\n" for t, w, x in seen))
        with Fleet(self._rig.homes[0]) as fleet:
            events = sorted(map(tuple, fleet.store.database.query("SELECT * FROM events")))
        (folder / "trail.log").write_text("".join(f"{event}\n" for event in events))
        (folder / "processes.log").write_text("".join(self._rig.logs()))
        return folder

    def _protocols(self):
        told = (request for request in self._requests if "protocol" in request.fields)
        return Counter((request.who.partition(":")[0], request.fields["protocol"]) for request in told)

    def _print_reviews(self):
        incidents = self._incidents
        reviews = [each for each in incidents if each.outcome == "manual_review"]
        _table("Causes", Counter(each.cause for each in incidents))
        _table("Outcomes", Counter(f"{self._storm.kinds[e.profile].noise}: {e.outcome}" for e in incidents))
        rulings = [each.ruling for each in reviews if each.ruling]
        paid = sum(each.verdict is Verdict.DONE or each.step_done for each in rulings)
        own = sum(each.by.startswith("task ") for each in rulings)
        print(
            f"  {len(reviews)} reviews: {len(reviews) / max(len(self._strikes), 1):.0%} of the faults.",
            end=" ",
        )
        print(f"In {paid} the order had gone through. The task settled {own} by itself.")
        _table("Why", Counter(re.split(r" \(|[;.]", each.reason)[0] for each in reviews))


def _table(title, counts):
    print(f"  {title}")
    for what, count in Counter(counts).most_common():
        print(f"  {count:>6}  {what}")
