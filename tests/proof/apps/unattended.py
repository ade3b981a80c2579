"""A pool that is left alone while the site ends its logins and workers are killed. See README.md here."""

import contextlib
import json
import queue
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psutil

from tests.proof.apps.account import Account, import_name
from tests.proof.apps.processes import family, kill
from tests.support.product.commands import PROFILELEASE
from tests.support.waiting import until

WORKERS = 2
CHECK_EVERY_S = 15  # for each account of the pool
CALM_S, ROBOT_TESTS_S = 30, 10  # a wary site's spells
KILLS, LOGOUTS = 0.2, 0.15  # the shares of deliveries during which each happens
MAX_KILLS_OF_A_TASK = 2  # a task that crashes every time is meant to reach a person
ELEMENT_MS = 20_000  # what a page that has lost its login costs the job
STALL_S = 600  # with no task done
COLUMNS = (
    "Tasks",
    "Done exactly once",
    "Logins ended",
    "Found by a task",
    "Logged in again",
    "Kills",
    "Moved to another member",
    "Settled by the task",
    "Reached a person",
    "Checks that met a robot test",
    "Healthy logins lost",
    "Gave up",
)


def job(application, lease, page, ref, guided):
    """It sets no checkpoint, since what it prepares is lost with the site's session."""
    page.set_default_timeout(ELEMENT_MS)
    while page.goto(application.private_page).status == 202:  # a robot test, which passes with time
        page.wait_for_timeout(1000)
    if not page.locator(application.logged_in).count():
        raise RuntimeError("This is not the account's page.")
    application.writing_job(lease, page, ref, guided=True)


class Unattended:
    def __init__(self, application, browser, dice, *, accounts, tasks):
        self.application, self.dice = application, dice
        self.accounts = [Account(application, browser, f"user{number:02}") for number in range(accounts)]
        self.refs = [f"task-{number:04}" for number in range(tasks)]
        self.counts, self.problems = Counter(Tasks=tasks), []
        self._open, self._due = set(self.refs), queue.SimpleQueue()
        self._kills, self._members = Counter(), {ref: set() for ref in self.refs}
        self._ended = Counter()  # by the site, for each account
        self._job_s, self._progress_at = 1.0, None
        self._lock = threading.Lock()

    def run(self):
        application, first = self.application, self.accounts[0]
        application.add_users([account.name for account in self.accounts])
        log_in = [
            sys.executable,
            "-m",
            "tests.proof.apps.log_in",
            import_name(type(application)),
            application.url,
        ]
        with contextlib.ExitStack() as stack:
            for account in self.accounts:
                self._join_pool(stack.enter_context(account))
            for pattern, operation in application.harmless_operations:
                first.cli("rules", "add", "harmless", pattern, "--method", "POST", "--operation", operation)
            with self._keeping_logins(log_in) as results:
                until(
                    lambda: len(_repairs(_read(results))) == len(self.accounts), "the first logins", STALL_S
                )
                with self._testing_robots():
                    self._work()
            checks = _read(results)
            self.counts["Logged in again"] = _repairs(checks).total() - len(self.accounts)
            for account in self.accounts:  # none was lost
                checks += json.loads(first.cli("check", account.name, "--json", "--", *log_in).stdout)
            if application.wall:
                checks += self._check_during_robot_tests(log_in)
            self._judge()
            self._judge_logins(checks)

    @contextlib.contextmanager
    def _testing_robots(self):
        wall, over = self.application.wall, threading.Event()

        def alternate():
            while wall and not over.wait(CALM_S):
                wall.tests_robots = True
                over.wait(ROBOT_TESTS_S)
                wall.tests_robots = False

        (spells := threading.Thread(target=alternate)).start()
        try:
            yield
        finally:
            over.set()
            spells.join()

    def _check_during_robot_tests(self, log_in):
        """Whatever the timing was so far, each healthy account meets one, with the login command at hand."""
        self.application.wall.tests_robots = True
        checks = json.loads(self.accounts[0].cli("check", "--json", "--", *log_in, code=None).stdout)
        if wrong := [each for each in checks if each["status"] != "unknown"]:
            self.problems.append(f"A robot test was taken for an answer: {wrong}")
        return checks

    def _join_pool(self, account):
        application = self.application
        check = [
            "--check-url",
            application.url + application.private_page,
            "--logged-in",
            application.logged_in,
        ]
        account.cli(
            "set", account.name, "--tag", "pool", *check, "--login-url", f"*{application.login_page}*"
        )

    @contextlib.contextmanager
    def _keeping_logins(self, log_in):
        results = self.application.folder / "checks.jsonl"
        command = [*PROFILELEASE, "check", "--json", "--every", str(CHECK_EVERY_S * len(self.accounts))]
        with results.open("w") as output, results.with_suffix(".log").open("w") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": log}
            keeper = psutil.Popen([*command, "--", *log_in], env=self.accounts[0].environment, **streams)
        try:
            yield results
            assert keeper.poll() is None, "`check --every` has stopped."
            keeper.terminate()
            keeper.wait(STALL_S)
        finally:
            kill(family(keeper))

    def _work(self):
        self._progress_at = time.monotonic()
        for ref in self.refs[: 2 * WORKERS]:  # a short backlog, so that a task soon comes back
            self._due.put(ref)
        self._later = self.refs[2 * WORKERS :]
        with ThreadPoolExecutor(WORKERS) as threads:
            list(threads.map(self._serve, self.accounts[:WORKERS]))

    def _serve(self, worker):
        """A job queue that delivers a task again after any failure."""
        while self._open and time.monotonic() < self._progress_at + STALL_S:
            with contextlib.suppress(queue.Empty):
                ref = self._due.get(timeout=1)
                delivery = self._deliver(worker, ref)
                looks_again = "robot test" in delivery.text  # it met one as it settled its doubt
                if delivery.outcome in ("done", "AlreadyDone", "NeedsReview") and not looks_again:
                    self._close(ref, delivery)
                else:
                    threading.Timer(1, self._due.put, [ref]).start()

    def _deliver(self, worker, ref):
        delivery = worker.deliver(job, ref, guided=True, profile=None, tag="pool", verify_after=2, wait=5)
        if not delivery.reach("granted"):
            return delivery
        self._members[ref].add(delivery.profile)
        with self._lock:
            ends_login, kills = self.dice.random() < LOGOUTS, self.dice.random() < KILLS
            user = delivery.profile if self.dice.random() < 1 / 3 else self.dice.choice(self.accounts).name
            faults = [(self.dice.random() * self._job_s, fault) for fault in ("logout", "kill")]
            everything = self.dice.random() < 0.3
        for after_s, fault in sorted(faults):
            if fault == "logout" and ends_login:
                delivery.listen_until(delivery.edges["granted"] + after_s)
                self.application.end_login(user)
                self._count("Logins ended")
                with self._lock:
                    self._ended[user] += 1
            if fault == "kill" and kills and self._kills[ref] < MAX_KILLS_OF_A_TASK:
                delivery.listen_until(delivery.edges["granted"] + after_s)
                if delivery.outcome is None:
                    worker.kill(everything)
                    self._kills[ref] += 1
                    delivery.end().outcome = "killed"  # whatever it was about to say
        delivery.end()
        self._count("Settled by the task", "after resolve" in delivery.edges)
        self._count("Found by a task", "logged out" in delivery.text)
        if delivery.outcome == "done":
            self._job_s = delivery.ended_at - delivery.edges["granted"]
        else:
            print(f"  {ref} on {delivery.profile}: {delivery.outcome} {delivery.text.splitlines()[-2:]}")
        return delivery

    def _close(self, ref, delivery):
        if delivery.outcome == "NeedsReview":
            self._count("Reached a person")
            self.problems.append(f"{ref} reached a person: {delivery.text}")
        with self._lock:
            self._open.remove(ref)
            self._progress_at = time.monotonic()
            if self._later:
                self._due.put(self._later.pop(0))

    def _count(self, column, number=1):
        with self._lock:
            self.counts[column] += number

    def _judge(self):
        times = {ref: self.application.times_done(ref) for ref in self.refs}
        self.counts["Done exactly once"] = sum(count == 1 for count in times.values())
        self.counts["Kills"] = self._kills.total()
        self.counts["Moved to another member"] = sum(len(members) > 1 for members in self._members.values())
        if wrong := {ref: count for ref, count in times.items() if count != 1}:
            self.problems.append(f"{self.application.name} did not see these exactly once: {wrong}")
        if waiting := self.accounts[0].report("review"):
            self.problems.append(f"Reviews are waiting: {waiting}")

    def _judge_logins(self, checks):
        """Each account needs one first login, and one for each that the site was told to end."""
        wall = self.application.wall
        needless = _repairs(checks) - self._ended - Counter(account.name for account in self.accounts)
        gave_up = {each["profile"] for each in checks if "attempts to log in" in each["reason"]}
        self.counts["Checks that met a robot test"] = sum("robot test" in each["reason"] for each in checks)
        self.counts["Healthy logins lost"] = lost = max(needless.total(), len(wall.ended) if wall else 0)
        self.counts["Gave up"] = len(gave_up)
        if lost or gave_up:
            self.problems.append(
                f"{lost} healthy logins were lost ({needless}), and {gave_up or 'none'} gave up."
            )
        if wall and len(wall.user_agents) < len(self.accounts):
            self.problems.append("The site has not bound each account's session, so this run shows nothing.")


def _read(results):
    return [json.loads(line) for line in results.read_text().split("\n")[:-1]]


def _repairs(checks):
    return Counter(each["profile"] for each in checks if each["repaired"])
