"""One worker: python job.py SIDE URL WORK... `sides.py` starts it, and says what SIDE is.

It prints a line of JSON after each WORK, with what that timed, and a last one with when each of its phases ended.
"""

import contextlib
import importlib
import json
import os
import subprocess
import sys
import time

from playwright.sync_api import sync_playwright

# Not from `measuring`, whose imports would be timed too.
TASKS, WRITES, CALLS, RESOURCES, DOWNLOAD_MB = (
    (2, 2, 2, 2, 1) if "BENCH_TINY" in os.environ else (40, 200, 200, 100, 200)
)
SEND = "n => fetch('/echo', {method: 'POST', body: n}).then(answer => answer.text())"

laps = []


def lap():
    laps.append(time.monotonic())


def mean_s(times, work):
    began = time.perf_counter()
    for _ in range(times):
        work()
    return (time.perf_counter() - began) / times


def one_page(lease, page, site=""):
    page.goto(f"{site}/account")
    return time.monotonic()


def hang(lease, page):
    time.sleep(120)


def tasks(lease, page):
    """Each is given a new login cookie, as on a site that rotates it."""

    def task():
        page.goto("/account")
        lease.next_task(os.urandom(8).hex())

    page.goto("/login?account=ann&cookie=persistent")
    return mean_s(TASKS, task)


def resources(lease, page):
    page.goto(f"/resources?count={RESOURCES}")
    return mean_s(5, lambda: page.goto(f"/resources?count={RESOURCES}"))


def evaluate(lease, page):
    page.goto("/")
    return mean_s(3, lambda: [page.evaluate("1 + 1") for _ in range(CALLS)])


def writes(lease, page):
    page.goto("/")
    script = f"Promise.all([...Array({WRITES}).keys()].map({SEND})).then(all => all.length)"
    return mean_s(2, lambda: page.evaluate(script))


def writes_in_turn(lease, page, send=SEND):
    page.goto("/")
    return mean_s(
        1, lambda: page.evaluate(f"async () => {{ for (let n = 0; n < {WRITES}; n++) await ({send})(n) }}")
    )


def writes_answered_late(lease, page):
    return writes_in_turn(lease, page, SEND.replace("/echo", "/late"))


def download(lease, page):
    def fetch():
        with page.expect_download() as started:
            page.evaluate(f"location = '/download?mb={DOWNLOAD_MB}'")
        started.value.path()
        started.value.delete()

    page.goto("/")
    return mean_s(2, fetch)


def site_data(lease, page, share):
    page.goto("/site-data")
    page.evaluate(f"store({share})")


def log_in_to(lease, page, path):
    _application(path).log_in(page)


def order_in(lease, page, path, ref):
    application = _application(path)
    return mean_s(1, lambda: application.writing_job(lease, page, ref, guided=False))


def _application(path):
    module, _, name = path.rpartition(".")
    return getattr(importlib.import_module(module), name)()


class NoLease:
    """With a `journal`, it is the minimal guard: each mark is one synced line in that file."""

    resume = None

    def __init__(self, journal=None, **playwright_options):
        self.playwright_options, self._journal = playwright_options, journal
        if journal:  # a guard outlives its worker, so a second interpreter has to record the grant
            grant = "import apsw, sys; apsw.Connection(sys.argv[1]).execute('PRAGMA user_version = 1')"
            subprocess.run([sys.executable, "-c", grant, f"{journal}.db"], check=True)

    def checkpoint(self, name):
        if self._journal:
            with open(self._journal, "ab", buffering=0) as file:
                file.write(b"mark\n")
                os.fdatasync(file.fileno())

    def next_task(self, name):
        self.checkpoint(name)

    @contextlib.contextmanager
    def step(self, name, **_):
        self.checkpoint(name)
        yield
        self.checkpoint(name)

    def finished(self, name):
        return False


class BareLease(NoLease):
    def __init__(self, guard, **playwright_options):
        super().__init__(**playwright_options)
        self._guard = subprocess.Popen(guard, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        self._hear()

    def checkpoint(self, name):
        self._guard.stdin.write(b"\n")
        self._hear()

    def close(self):
        self._guard.stdin.close()
        assert self._guard.wait() == 0

    def _hear(self):
        assert self._guard.stdout.read(1)


def lease_for(side):
    if "guard" in side:
        return contextlib.closing(BareLease(**side))
    if "profile" not in side:
        return contextlib.nullcontext(NoLease(**side))
    os.environ.update(side.get("settings", {}))
    import profilelease

    return profilelease.acquire(side["profile"], task=os.urandom(8).hex(), wait=60)


def open_browser(playwright, lease, side, url):
    """Returns the context, and what closes it. One that `connects` has no base URL."""
    if side.get("connects"):
        browser = playwright.chromium.connect_over_cdp(lease.cdp_url)
        return browser.contexts[0], browser.close
    context = playwright.chromium.launch_persistent_context(**lease.playwright_options, base_url=url)
    return context, context.close


if __name__ == "__main__":
    side, url, works = json.loads(sys.argv[1]), sys.argv[2], sys.argv[3:]
    lap()
    with lease_for(side) as lease:
        lap()
        with sync_playwright() as playwright:
            lap()
            context, close = open_browser(playwright, lease, side, url)
            lap()
            page = context.new_page()
            for work, *arguments in map(str.split, works):
                print(json.dumps(globals()[work](lease, page, *arguments)), flush=True)
            lap()
            close()
            lap()
    lap()
    print(json.dumps(laps))
