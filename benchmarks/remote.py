"""A remote lease through Caddy, with HTTPS, on this machine: python -m benchmarks.remote [PART]."""

import contextlib
import os
import ssl
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

import profilelease
from benchmarks.measuring import bench, interleave, rounds_or, show, show_ratio, sized, timed
from benchmarks.sides import run, show_phases
from profilelease.server.leases.registry import DEFAULT_MAX_BROWSERS
from tests.support.clients.tools import cdp
from tests.support.network.site import Site
from tests.support.product import stores
from tests.support.serving.https_servers import HttpsServer
from tests.support.waiting import until

ROOM = sized(DEFAULT_MAX_BROWSERS, 2)
WAITERS_A_ROUND = sized(20, 2)
MARKS = sized(50, 2)


def settings_of_a_worker(folder, server):
    """It loads the system's authorities as well as Caddy's, since a real worker pays for that."""
    system = ssl.get_default_verify_paths().cafile
    (bundle := folder / "authorities.pem").write_text(server.authority.read_text() + Path(system).read_text())
    return server.settings(tags=["bench"]) | {"SSL_CERT_FILE": str(bundle)}


def whole_runs(site, settings):
    stores.add("bench", tags=["bench"])
    for title, connects in [("cdp_url", True), ("playwright_options", False)]:
        side = {"profile": "bench", "connects": connects}
        remote, local = interleave(
            21,
            lambda side=side: run(side | {"settings": settings}, site.url, f"one_page {site.url}"),
            lambda side=side: run(side, site.url, f"one_page {site.url}"),
        )
        wholes_s = ([each.whole_s for each in runs] for runs in (remote, local))
        show_ratio(f"Remote against local, with {title}", *wholes_s, at_most=1.15)
        show_phases(remote=remote, local=local)


def memory_mb(server):
    """Of `serve`, the guards and the browsers. The first is counted whole, or each new guard would shrink it."""
    serve = psutil.Process(server.server.process.pid)
    guards = serve.children()
    browsers = [each for guard in guards for each in descendants(guard)]
    return [serve.memory_info().rss / 1e6, sum(map(share_mb, guards)), sum(map(share_mb, browsers))]


def share_mb(process):
    with contextlib.suppress(psutil.Error):
        return process.memory_full_info().pss / 1e6
    return 0


def descendants(process):
    with contextlib.suppress(psutil.Error):
        return process.children(recursive=True)
    return []


@contextlib.contextmanager
def browsing(site):
    with profilelease.acquire(tag="bench", wait=60) as lease, cdp(lease) as browser:
        browser.visit(f"{site.url}/checkout")
        yield lease


def refused():
    with contextlib.suppress(profilelease.Busy), profilelease.acquire(tag="bench"):
        sys.exit("A full server gave a lease.")


def marks_s(lease):
    return [timed(lease.checkpoint, f"mark-{number}") for number in range(MARKS)]


class Waiters:
    """Each keeps its lease until `go_on` is set."""

    def __init__(self):
        self.go_on = threading.Event()
        self.granted_at, self.most = [], 0
        self._holders = set()

    def wait(self, number):
        with profilelease.acquire(tag="bench", wait=600):
            self.granted_at.append(time.monotonic())
            self._holders.add(number)
            self.most = max(self.most, len(self._holders))
            self.go_on.wait(600)
            self._holders.remove(number)


def at_capacity(site, server):
    for number in range(ROOM + 4):  # so that it is room that they wait for, and not a profile
        stores.add(f"member-{number}", tags=["bench"])
    with browsing(site):  # the server loads what it needs
        pass
    idle_mb, waiters, count = memory_mb(server), Waiters(), rounds_or(5) * WAITERS_A_ROUND
    show("`serve` with no lease", idle_mb[:1], " MB")
    with ThreadPoolExecutor(count) as threads, contextlib.ExitStack() as held:
        held.callback(waiters.go_on.set)
        leases = [held.enter_context(browsing(site)) for _ in range(ROOM - 1)]
        with browsing(site):
            full_mb = memory_mb(server)
            for part, full, idle in zip(["`serve`", "guard", "browser"], full_mb, idle_mb, strict=True):
                show(f"For each of {ROOM} leases with a page: {part}", [(full - idle) / ROOM], " MB")
            show("A full server says Busy after", [timed(refused) for _ in range(rounds_or(5))], " s")
            undisturbed_s = marks_s(leases[0])
            served = [threads.submit(waiters.wait, number) for number in range(count)]
            time.sleep(sized(5, 1))  # for all to join the line
            show(f"What {count} waiting requests add", [sum(memory_mb(server)) - sum(full_mb)], " MB")
            show_ratio("A checkpoint while they wait, against before", marks_s(leases[0]), undisturbed_s)
            assert not waiters.granted_at, "a full server gave a lease"
        freed_at = time.monotonic()
        show("From a lease's end to the next grant", [until(lambda: waiters.granted_at)[0] - freed_at], " s")
        held.close()
        for each in served:
            each.result()
    show(f"The most at once, as all {count} were served", [waiters.most], "", at_most=ROOM)


if __name__ == "__main__":
    with bench() as folder, Site() as site, HttpsServer(folder, "--max-browsers", str(ROOM)) as server:
        settings = settings_of_a_worker(folder, server)
        if "remote-capacity" not in sys.argv:
            whole_runs(site, settings)
        if "remote-run" not in sys.argv:
            os.environ.update(settings)
            at_capacity(site, server)
