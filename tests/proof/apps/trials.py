"""One trial: kill a job, deliver it until it is done, and ask the application what happened."""

import threading
import time
from dataclasses import dataclass, field

from tests.proof.apps.application import Application
from tests.support.waiting import until

JOBS = {"read": Application.reading_job, "write": Application.writing_job}
LAG_S = 5  # longer than a recovery and a check take, so that only `verify_after` can cover it
VERIFY_AFTER_S = 2  # on top of the site's lag
MAX_DELIVERIES = 4


@dataclass(kw_only=True)
class Fate:
    """What became of a task."""

    ref: str = ""
    checks: int = 0
    reviews: list[dict] = field(default_factory=list)  # incidents that waited for a person
    ending: str = ""
    times_done: int = 0  # by the application, at the end of the run


@dataclass
class Trial(Fate):
    job: str
    edge: str
    delay_s: float | None = None  # the kill comes this long after the edge; with None, the worker waits there
    everything: bool = False  # the guard and the browser die too
    late: bool = False  # the kill comes when the site has the action, and it acts LAG_S later
    # What happens to the check: killed "before resolve" or "after resolve", or a "person" answers as well.
    check: str | None = None
    head_start: float = 0  # of that person, as a share of the time that a command takes

    kills: int = 0
    edges: list[str] = field(default_factory=list)  # those that the first attempt reached
    answered_first: str | None = None

    def __str__(self):
        moment = f"at '{self.edge}'" if self.delay_s is None else f"{self.delay_s:.2f} s after '{self.edge}'"
        victim = "everything" if self.everything else "worker"
        words = [self.job, f"{victim} killed {'before a late action' if self.late else moment}"]
        return ", ".join(words + [f"check: {self.check}"] * bool(self.check))


def run(account, trial, guided):
    trial.ref = account.new_ref()
    relay = account.application.relay
    relay.lag_s = LAG_S if trial.late else 0
    options = {"guided": True, "verify_after": relay.lag_s + VERIFY_AFTER_S} if guided else {}

    def deliver(wait_at=None):
        return account.deliver(JOBS[trial.job], trial.ref, wait_at=wait_at, **options)

    first = deliver(trial.edge if trial.delay_s is None and not trial.late else None)
    assert first.reach(trial.edge), f"{trial}: {first.outcome} {first.text}"
    if trial.late:
        until(lambda: relay.acting, "the action")
    time.sleep(trial.delay_s or 0)
    account.kill(trial.everything)
    relay.lag_s = 0
    trial.kills, trial.edges = int(first.end().outcome == "killed"), list(first.edges)

    if trial.check:
        _disturb_check(account, trial, deliver)
    deliver_to_the_end(account, trial, deliver)


def deliver_to_the_end(account, fate, deliver):
    application = account.application
    for _ in range(MAX_DELIVERIES):
        attempt = deliver().end()
        fate.checks += attempt.checks
        fate.ending = f"{attempt.outcome} {attempt.text}".strip()
        if attempt.outcome != "NeedsReview":
            break
        fate.reviews.append(incident := account.report("show", account.name)["incident"])
        account.cli("resolve", account.name, *_verdict(application, fate, incident))
    until(lambda: not application.relay.acting, "the site to act")  # or a late duplicate would go uncounted


def _disturb_check(account, trial, deliver):
    edge = "before resolve" if trial.check == "person" else trial.check
    check = deliver(edge)
    if not check.reach(edge):
        return  # it was not let in, which the judge will see
    trial.checks += 1
    if trial.check != "person":
        account.kill(trial.everything)
        trial.kills += 1
        return
    began = time.monotonic()
    incident = account.report("show", account.name)["incident"]
    command_s = time.monotonic() - began
    verdict = _verdict(account.application, trial, incident)
    timer = threading.Timer(trial.head_start * command_s, account.go_on)
    timer.start()
    person = account.cli("resolve", account.name, *verdict, code=None)
    timer.join()
    check.end()
    winners = ["person"] * (person.returncode == 0) + ["task"] * ("after resolve" in check.edges)
    trial.answered_first = " and ".join(winners) or "nobody"


def _verdict(application, fate, incident):
    """That of a careful person, who looks in the application's database."""
    until(lambda: not application.relay.acting, "the site to act")
    went_through = application.times_done(fate.ref) and incident["evidence"]["unfinished_steps"]
    if not (went_through or incident["evidence"]["checkpoint"]):
        application.undo_preparation()
        return ["--as", "retry", "--yes", "--incident", incident["id"]]
    return ["--as", "resume", "--incident", incident["id"], *["--step-done"] * bool(went_through)]
