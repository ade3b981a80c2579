"""Real applications under kills, judged by their own databases. See README.md here."""

import argparse
import contextlib
import os
import random
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

from tests.proof.apps import cases, failures, judge, unattended
from tests.proof.apps.account import Account
from tests.proof.apps.jupyterlab import JupyterLab
from tests.proof.apps.oscar import Oscar
from tests.proof.apps.setups import Run, few_failures, few_trials
from tests.proof.apps.tryton import Tryton
from tests.proof.apps.wordpress import WordPress
from tests.support.systems.isolation import keep_to_loopback

APPLICATIONS = {each.name: each for each in (Oscar, WordPress, JupyterLab, Tryton)}
MIN_KILLS = 18  # in the last set-up


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.proof.apps", description=__doc__)
    parser.add_argument(
        "--only", action="append", choices=APPLICATIONS, help="an application; may be repeated"
    )
    parser.add_argument(
        "--seed", type=int, default=int(time.time()), help="it fixes the dice, not the timing"
    )
    parser.add_argument("--random-kills", type=int, default=6, help="in each set-up, besides those at edges")
    parser.add_argument("--short", action="store_true", help="only a few kills, as in `make test`")
    parser.add_argument(
        "--brief", action="store_true", help="only a few kills before the last set-up, and all the rest"
    )
    parser.add_argument("--unattended", action="store_true", help="a pool whose logins the site ends")
    parser.add_argument("--wary", action="store_true", help="its site binds sessions, and tests for robots")
    parser.add_argument("--accounts", type=int, default=20, help="in the unattended pool")
    parser.add_argument("--tasks", type=int, default=300, help="for the unattended pool")
    parser.add_argument("--browser", default="chromium-headless-shell")
    parser.add_argument("--minutes", type=int, default=90, help="stop after this, and fail")
    options = parser.parse_args()
    options.browser = shutil.which(options.browser) or parser.error(f"{options.browser} is not installed")
    keep_to_loopback()
    for name in [
        name for name in os.environ if name.startswith("PROFILELEASE_") or name.upper().endswith("_PROXY")
    ]:
        del os.environ[name]
    for number in (signal.SIGALRM, signal.SIGTERM):  # leave through the blocks that stop the servers
        signal.signal(number, lambda number, _: sys.exit(f"Stopped by {signal.Signals(number).name}."))
    signal.alarm(options.minutes * 60)
    sys.stdout.reconfigure(line_buffering=True)
    print(f"Seed {options.seed}")

    problems = leave_pools_alone(options) if options.unattended else try_applications(options)
    print("", *[f"BROKEN: {problem}" for problem in problems] or ["Every promise was kept."], sep="\n")
    return bool(problems)


@contextlib.contextmanager
def running(application, problems, wary=False):
    folder = Path(tempfile.mkdtemp(prefix="apps"))  # short, as sockets are put in it
    print(f"\n{application.name}, in {folder}, which is kept if something is wrong")
    with application.running(folder, wary):
        yield
    if not problems():
        shutil.rmtree(folder, ignore_errors=True)


def leave_pools_alone(options):
    names = options.only or [name for name, each in APPLICATIONS.items() if each.private_page]
    runs = [leave_pool_alone(APPLICATIONS[name](), options) for name in names]
    print(f"\n| Application | {' | '.join(unattended.COLUMNS)} |")
    for run in runs:
        print(
            f"| {run.application.name} | {' | '.join(str(run.counts[each]) for each in unattended.COLUMNS)} |"
        )
    return [problem for run in runs for problem in run.problems]


def leave_pool_alone(application, options):
    dice = random.Random(f"{options.seed} {application.name}")
    with running(application, lambda: run.problems, options.wary):
        run = unattended.Unattended(
            application, options.browser, dice, accounts=options.accounts, tasks=options.tasks
        )
        run.run()
    return run


def try_applications(options):
    runs = [try_application(APPLICATIONS[name](), options) for name in options.only or APPLICATIONS]
    print("\n| Application | Set-up | Kills | Settled by the task | Reached a person | Done twice |")
    for run in runs:
        for setup, trials in run.trials.items():
            print(f"| {run.application.name} | {setup} | {' | '.join(map(str, figures(trials)))} |")
    print(
        "\n| Application | Set-up | Failures | Settled by the task | Reached a person | Done exactly once |"
    )
    for run in runs:
        for setup, failed in run.failures.items():
            if failed:
                print(
                    f"| {run.application.name} | {setup} | {' | '.join(map(str, failure_figures(failed)))} |"
                )
    return [problem for run in runs for problem in run.problems]


def try_application(application, options):
    with running(application, lambda: run.problems), Account(application, options.browser) as account:
        run = Run(account, random.Random(f"{options.seed} {application.name}"))
        run.without_a_lease()
        account.log_in()
        for setup in judge.SETUPS:
            print(f"{application.name}, {setup}")
            if setup == judge.RULES:
                run.accept_offers(seconds=2 if options.short else 20)
            if setup == judge.NO_RULES or not options.short:
                run.clean(setup)
            few = options.short or (options.brief and setup != judge.ONCE)
            run.try_out(setup, few_trials(setup) if few else run.every_trial(setup, options.random_kills))
            if setup != judge.NO_RULES:
                planned = failures.of(application, guided=setup == judge.ONCE)
                run.try_failures(setup, few_failures(setup, planned) if options.short else planned)
            known = cases.IN_THE_SHORT_RUN if options.short else cases.IN_THE_FULL_RUN
            run.try_cases(known.get((application.name, setup), []))
        run.conclude()
        kills = sum(trial.kills for trial in run.trials[judge.ONCE])
        if kills < MIN_KILLS and not options.short:
            run.fail(f"{kills} kills are too few to go by")
    return run


def figures(trials):
    return (
        sum(trial.kills for trial in trials),
        sum(trial.checks > 0 and not trial.reviews and trial.answered_first != "person" for trial in trials),
        sum(len(trial.reviews) for trial in trials),
        sum(trial.times_done > 1 for trial in trials),
    )


def failure_figures(failed):
    reviewed = sum(bool(failure.reviews) for failure in failed)
    return len(failed), len(failed) - reviewed, reviewed, sum(failure.times_done == 1 for failure in failed)


if __name__ == "__main__":
    sys.exit(main())
