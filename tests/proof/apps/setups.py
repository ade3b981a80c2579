"""The three set-ups, in the order in which a user would come to them."""

import itertools
import shlex

from tests.proof.apps import failures, judge, trials
from tests.proof.apps.judge import NO_RULES, ONCE, RULES
from tests.proof.apps.trials import JOBS, Trial

READING_EDGES = ["start of read", "end of read", "after read"]
STEP_EDGES = [
    "start of prepare", "end of prepare", "after prepare", "after checkpoint",
    "before act", "start of act", "end of act", "after act",
]  # fmt: skip
ONCE_EDGES = [
    "start of prepare", "end of prepare", "start of act", "end of act", "start of check", "end of check", "after act",
]  # fmt: skip


class Run:
    """All that is done to one application."""

    def __init__(self, account, dice):
        self.account, self.application, self.dice = account, account.application, dice
        self.trials = {setup: [] for setup in judge.SETUPS}
        self.failures = {setup: [] for setup in judge.SETUPS}
        self.clean_runs = 0
        self.problems = []
        self._usual_failures = {}
        self._stretches = []  # of clean runs: (job, edge, seconds until the next edge)

    def without_a_lease(self):
        self.account.log_in(leased=False)
        for name, job in JOBS.items():
            attempt = self.account.deliver(job, self.account.new_ref(), leased=False).end()
            assert attempt.outcome == "done", attempt.text
            self._usual_failures[name] = set(attempt.failures)

    def clean(self, setup):
        """Both jobs with no kill: no review, and no request fails that does not fail without a lease."""
        self._stretches = []
        for name, job in JOBS.items():
            ref = self.account.new_ref()
            attempt = self.account.deliver(job, ref, guided=setup == ONCE).end()
            shown = self.account.report("show", self.account.name)
            assert (attempt.outcome, shown["state"]) == ("done", "available"), (
                attempt.text,
                shown["incident"],
            )
            if failed := set(attempt.failures) - self._usual_failures[name]:
                self.fail(f"{setup}, {name}: only under a lease did these fail: {sorted(failed)}")
            if name == "write" and (times := self.application.times_done(ref)) != 1:
                self.fail(f"{setup}: a clean run was done {times} times")
            for (edge, start), (_, end) in itertools.pairwise(
                [*attempt.edges.items(), (None, attempt.ended_at)]
            ):
                self._stretches.append((name, edge, end - start))
            self.clean_runs += 1

    def accept_offers(self, seconds):
        """Type the command of each offer that is true of the application."""
        pages = [self.application.url + path for path in self.application.idle_pages]
        for source in (["learn", self.account.name, *pages, "--seconds", seconds], ["suggest"]):
            for offer in self.account.report("rules", *source):
                is_true = self.application.is_harmless(offer["method"], offer["pattern"], offer["operation"])
                print(f"  {source[0]}, {'accepted' if is_true else 'declined'}: {offer['command']}")
                if is_true:
                    self.account.cli(*shlex.split(offer["command"])[1:])

    def every_trial(self, setup, random_kills):
        planned = [Trial("read", edge) for edge in READING_EDGES]
        planned += [Trial("write", edge) for edge in (ONCE_EDGES if setup == ONCE else STEP_EDGES)]
        planned.append(Trial("write", "start of act", late=True))
        if setup == ONCE:
            planned += [
                Trial("write", "start of act", check="before resolve"),
                Trial("write", "end of act", check="after resolve"),
                Trial("write", "start of act", check="person", head_start=self.dice.uniform(0.6, 0.9)),
                Trial("write", "end of act", check="person", head_start=self.dice.uniform(0.9, 1.2)),
            ]
        weights = [seconds for *_, seconds in self._stretches]
        for job, edge, seconds in self.dice.choices(self._stretches, weights, k=random_kills):
            planned.append(Trial(job, edge, delay_s=self.dice.uniform(0, seconds)))
        return planned

    def try_out(self, setup, planned):
        for trial in planned:
            trial.everything = self.dice.random() < 0.3
            trials.run(self.account, trial, guided=setup == ONCE)
            self.trials[setup].append(trial)
            print(f"  {trial} -> {_fate(trial)}")

    def try_failures(self, setup, planned):
        for failure in planned:
            failures.run(self.account, failure, guided=setup == ONCE)
            self.failures[setup].append(failure)
            print(f"  {failure} -> {failure.first_outcome}, {_who_looked(failure) or 'no review'}")

    def try_cases(self, cases):
        for case in cases:
            claim, problems = case.__name__.replace("_", " "), list(case(self.account))
            print(f"  {claim} -> {'no' if problems else 'yes'}")
            for problem in problems:
                self.fail(f"it is not so that {claim}: {problem}")

    def conclude(self):
        """Last of all, so that an effect that came late is counted."""
        for setup, done in self.trials.items():
            for trial in done:
                trial.times_done = self.application.times_done(trial.ref)
                for problem in judge.problems(self.application, setup, trial):
                    self.fail(f"{setup}, {trial}: {problem}")
            for failure in self.failures[setup]:
                failure.times_done = self.application.times_done(failure.ref)
                for problem in judge.problems_of_failure(setup, failure):
                    self.fail(f"{setup}, {failure}: {problem}")
        for problem in judge.too_many_for_people(self.trials[ONCE]):
            self.fail(f"{ONCE}: {problem}")

    def fail(self, problem):
        self.problems.append(f"{self.application.name}: {problem}")


def few_trials(setup):
    """For the short run: the kills that say most about each set-up."""
    return {
        NO_RULES: [Trial("read", "end of read")],
        RULES: [Trial("read", "end of read"), Trial("write", "after act")],
        ONCE: [Trial("write", "start of act", late=True)],
    }[setup]


def few_failures(setup, planned):
    """For the short run: one in which only the guard stands between the task and a false "done"."""
    return planned[:1] if setup == RULES else []


def _fate(trial):
    if trial.answered_first and not trial.reviews:
        return f"the {trial.answered_first} answered first"
    return _who_looked(trial) or ("no review" if trial.kills else "it had finished")


def _who_looked(fate):
    if fate.reviews:
        return f"review: {fate.reviews[0]['reason']}"
    return "checked by the task" if fate.checks else None
