"""A worker that takes deliveries as lines of JSON. It reports each edge of a step, and can wait at one."""

import contextlib
import importlib
import json
import re
import sys
from urllib.parse import urlsplit

from playwright.sync_api import sync_playwright

import profilelease

PATIENCE_MS = 90_000


def say(event, **details):
    print(json.dumps({"event": event, **details}), flush=True)


class Narrated:
    """A lease as the job sees it, with an edge on both sides of every mark."""

    def __init__(self, lease, wait_at):
        self._lease, self._wait_at = lease, wait_at

    def __getattr__(self, name):
        return getattr(self._lease, name)

    def edge(self, name):
        say("edge", name=name)
        if name == self._wait_at:
            self._wait_at = None  # a check that finds nothing looks again
            sys.stdin.readline()

    @contextlib.contextmanager
    def step(self, name, **options):
        self.edge(f"before {name}")
        with self._lease.step(name, **options):
            self.edge(f"start of {name}")
            yield
            self.edge(f"end of {name}")
        self.edge(f"after {name}")

    def checkpoint(self, name):
        self._lease.checkpoint(name)
        self.edge("after checkpoint")

    def once(self, name, action, *, check, prepare, **options):
        """Its marks are its own, so the edges are on both sides of each function that it calls."""
        in_doubt = bool(self._lease.doubt)

        def note_verdict():
            nonlocal in_doubt
            if in_doubt and not self._lease.doubt:
                in_doubt = False
                self.edge("after resolve")

        def narrated(part, function):
            def call():
                note_verdict()
                self.edge(f"start of {part}")
                result = function()
                self.edge("before resolve" if in_doubt else f"end of {part}")
                return result

            return call

        check, prepare = narrated("check", check), narrated("prepare", prepare)
        self._lease.once(name, narrated(name, action), check=check, prepare=prepare, **options)
        note_verdict()
        self.edge(f"after {name}")


class NoLease:
    """For the run that shows how the pages work by themselves."""

    profile = resume = None

    def __init__(self, playwright_options):
        self.playwright_options = playwright_options

    def step(self, name, **options):
        return contextlib.nullcontext()

    def checkpoint(self, name):
        pass

    def finished(self, name):
        return False


def note_failures(context, failures):
    """A request that a page abandons is left out: how many it abandons depends on timing."""

    def note(request, how):
        if how != "net::ERR_ABORTED":
            path = re.sub(r"[0-9a-f-]{36}|\d+", "N", urlsplit(request.url).path)
            failures.add(f"{request.method} {path}: {how}")

    context.on("requestfailed", lambda request: note(request, request.failure))
    context.on("response", lambda answer: answer.status >= 400 and note(answer.request, answer.status))


def deliver(playwright, failures, *, job, application, url, ref, guided, wait_at, acquire, without_lease):
    job, application = imported(job), imported(application)()
    held = (
        contextlib.nullcontext(NoLease(without_lease)) if without_lease else profilelease.acquire(**acquire)
    )
    with held as granted:
        lease = Narrated(granted, wait_at)
        say("granted", profile=lease.profile, checks=bool(guided and lease.doubt))
        lease.edge("granted")
        context = playwright.chromium.launch_persistent_context(**lease.playwright_options, base_url=url)
        context.set_default_timeout(PATIENCE_MS)
        note_failures(context, failures)
        job(application, lease, context.pages[0], ref, guided)
        lease.edge("last line")
        if without_lease:
            context.close()


def imported(name):
    module, *path = name.split(":")
    found = importlib.import_module(module)
    for part in path:
        found = getattr(found, part)
    return found


def main():
    with sync_playwright() as playwright:
        while line := sys.stdin.readline():
            outcome, text, failures = "done", "", set()
            try:
                deliver(playwright, failures, **json.loads(line))
            except Exception as error:
                outcome, text = (
                    type(error).__name__,
                    "\n".join([str(error), *getattr(error, "__notes__", [])]),
                )
            say("ended", outcome=outcome, text=text, failures=sorted(failures))


if __name__ == "__main__":
    main()
