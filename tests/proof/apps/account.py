"""A profile that is logged in to an application, and the worker that its tasks are delivered to."""

import contextlib
import itertools
import json
import os
import queue
import subprocess
import sys
import threading
import time

import psutil

from tests.proof.apps.processes import family, kill
from tests.support.product.commands import cli, report

SILENCE_S = 300


class Delivery:
    """What the worker has said about one attempt."""

    def __init__(self, events):
        self._events = events
        self.edges = {}  # name -> when
        self.ended_at = None
        self.profile = None
        self.checks = False  # it was let in to settle a doubt
        self.outcome, self.text, self.failures = None, "", []

    def reach(self, edge):
        """Listen until the worker is at that edge. False if the attempt ends first."""
        while edge not in self.edges and self.outcome is None:
            self._listen()
        return edge in self.edges

    def end(self):
        while self.outcome is None:
            self._listen()
        return self

    def listen_until(self, moment):
        with contextlib.suppress(queue.Empty):
            while self.outcome is None:
                self._listen(max(0, moment - time.monotonic()))

    def _listen(self, timeout_s=SILENCE_S):
        at, event = self._events.get(timeout=timeout_s)
        match event:
            case {"event": "edge", "name": name}:
                self.edges[name] = at
            case {"event": "granted", "profile": profile, "checks": checks}:
                self.profile, self.checks = profile, checks
            case {"event": "ended"}:
                self.ended_at = at
                self.outcome, self.text, self.failures = event["outcome"], event["text"], event["failures"]


class Account:
    def __init__(self, application, browser, name="main"):
        self.application, self.browser, self.name = application, browser, name
        folder = application.folder
        self.environment = os.environ | {
            "HOME": str(folder),
            "TMPDIR": str(folder),
            "PROFILELEASE_HOME": str(folder / "profilelease"),
            "PROFILELEASE_BROWSER": browser,
        }
        self._numbers = itertools.count(1)
        self._worker, self._orphans = None, []

    def __enter__(self):
        self.cli("add", self.name)
        return self

    def __exit__(self, *_):
        if self._worker:
            self.kill(everything=True)
        kill(self._orphans)

    def cli(self, *arguments, **options):
        return cli(*arguments, env=self.environment, **options)

    def report(self, *arguments):
        return report(*arguments, env=self.environment)

    def new_ref(self):
        """A task's id, which the job also writes into the application. None is the start of another."""
        return f"{self.name}-{next(self._numbers):04}"

    def deliver(self, job, ref, *, guided=False, wait_at=None, leased=True, **options):
        """`job` is a function of (application, lease, page, ref, guided). `options` go to `acquire`."""
        if self._worker is None:
            self._start_worker()
        plain = {"user_data_dir": f"{self.application.folder}/{self.name}", "executable_path": self.browser}
        order = {
            "job": import_name(job),
            "application": import_name(type(self.application)),
            "url": self.application.url,
            "ref": ref,
            "guided": guided,
            "wait_at": wait_at,
            "acquire": {"profile": self.name, "task": ref, "wait": 120, **options},
            "without_lease": None if leased else plain,
        }
        print(json.dumps(order), file=self._worker.stdin, flush=True)
        return Delivery(self._events)

    def log_in(self, leased=True):
        attempt = self.deliver(_log_in, self.new_ref(), leased=leased).end()
        assert attempt.outcome == "done", attempt.text

    def go_on(self):
        """Let the worker leave the edge at which it waits."""
        print(file=self._worker.stdin, flush=True)

    def kill(self, everything=False):
        """The worker and its driver, or with `everything` the guard and the browser as well."""
        worker, self._worker = self._worker, None
        processes = family(worker)
        kill(processes if everything else [each for each in processes if _session(each) == worker.pid])
        self._orphans += processes
        worker.wait()
        worker.stdin.close()

    def _start_worker(self):
        command = [sys.executable, "-m", "tests.proof.apps.worker"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with (self.application.folder / "workers.log").open("a") as log:
            self._worker = psutil.Popen(
                command, **pipes, stderr=log, env=self.environment, start_new_session=True
            )
        self._events = queue.Queue()
        threading.Thread(target=_pass_on, args=[self._worker.stdout, self._events], daemon=True).start()


def _log_in(application, lease, page, ref, guided):
    application.log_in(page)
    protocol = page.evaluate("performance.getEntriesByType('navigation')[0].nextHopProtocol")
    assert protocol == "h2", f"The page came over {protocol}."


def _pass_on(lines, events):
    with lines:
        for line in lines:
            events.put((time.monotonic(), json.loads(line)))
    events.put((time.monotonic(), {"event": "ended", "outcome": "killed", "text": "", "failures": []}))


def import_name(thing):
    return ":".join([thing.__module__, *thing.__qualname__.split(".")])


def _session(process):
    try:
        return os.getsid(process.pid)
    except ProcessLookupError:
        return None
