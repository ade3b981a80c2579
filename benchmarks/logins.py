"""What keeping the login costs in processor time: python -m benchmarks.logins [cookies | local-storage]."""

import contextlib
import os
import sys
import time
from collections import Counter

import psutil
from playwright.sync_api import sync_playwright

from benchmarks.job import lease_for
from benchmarks.measuring import bench, interleave, rounds_or, show, show_ratio, sized
from benchmarks.sides import set_up
from tests.support.network.site import Site
from tests.support.product import stores

COOKIES, COOKIES_OF_A_SITE = sized(3000, 100), 50
IDLE_S, TASKS = sized(20, 0.1), sized(10, 1)
REWRITES, REWRITE_EVERY_MS = sized(25, 2), 200
STARTED_S = sized(62, 0)  # only then does Chromium begin its housekeeping, which wakes its processes
TICK_S = 0.01  # a tiny round may take less than the system counts
LOG_IN = "/login?account=ann&cookie=persistent"
REWRITE = f"""async () => {{
    const text = [...Array(50_000)].map(() => Math.random().toFixed(18)).join('')
    for (let n = 0; n < {REWRITES}; n++) {{
        localStorage.state = n + text
        await new Promise(go => setTimeout(go, {REWRITE_EVERY_MS}))
    }}
}}"""


def cpu_by_process(roots, work):
    """Of those processes, and of all below them."""

    def so_far():
        used_s = Counter()
        for each in {each for root in roots for each in (root, *root.children(recursive=True))}:
            with contextlib.suppress(psutil.NoSuchProcess):
                used_s[each] = sum(each.cpu_times()[:2])
        return used_s

    before = so_far()
    work()
    return so_far() - before


def cpu_s(roots, work):
    return cpu_by_process(roots, work).total() or TICK_S


@contextlib.contextmanager
def opened(side, site):
    """The lease, a page, and the guard if there is one."""
    with lease_for(side) as lease, sync_playwright() as playwright:
        page = playwright.chromium.launch_persistent_context(
            **lease.playwright_options, base_url=site.url
        ).new_page()
        page.goto(LOG_IN)
        guards = [psutil.Process(stores.profile("bench").lease.guard_pid)] if "profile" in side else []
        yield lease, page, guards
        page.context.close()


def cookies(sides, site):
    lasting = {"path": "/", "expires": time.time() + 86400}
    many = [
        {
            "name": f"c{n}",
            "value": os.urandom(20).hex(),
            "domain": f"s{n // COOKIES_OF_A_SITE}.test",
            **lasting,
        }
        for n in range(COOKIES)
    ]
    with opened(sides.leased, site) as (lease, page, guards):

        def tasks():
            for _ in range(TASKS):
                page.goto("/account")  # rotates the cookie
                lease.next_task(os.urandom(8).hex())

        page.context.add_cookies(many)
        page.evaluate("setInterval(() => document.body.dataset.now = Date.now(), 1000)")
        page.wait_for_timeout(STARTED_S * 1000)
        idle_s = [cpu_s(guards, lambda: page.wait_for_timeout(IDLE_S * 1000)) for _ in range(rounds_or(2))]
        many_s = [cpu_s(guards, tasks) / TASKS for _ in range(rounds_or(3))]
        page.context.clear_cookies()
        page.goto(LOG_IN)
        few_s = [cpu_s(guards, tasks) / TASKS for _ in range(rounds_or(3))]
    shares = [100 * each / IDLE_S for each in idle_s]
    show(f"Guard and browser, idle with {COOKIES:,} cookies", shares, "%", at_most=1.5)
    show_ratio("A one-page task with them, against one cookie", many_s, few_s)


def local_storage(sides, site):
    """Chromium reports changes to sessionStorage only together with those to localStorage, values and all."""

    def rewrite(side):
        with opened(side, site) as (_, page, guards):
            page.wait_for_timeout(sized(1000, 0))
            used_s = cpu_by_process([psutil.Process(), *guards], lambda: page.evaluate(REWRITE))
        return used_s.total() or TICK_S, sum(used_s[each] for each in guards)

    leased, plain = interleave(3, lambda: rewrite(sides.leased), lambda: rewrite(sides.plain))
    plain_s = [all_s for all_s, _ in plain]
    show_ratio(
        "A page that rewrites 1 MB of localStorage", [all_s for all_s, _ in leased], plain_s, at_most=1.3
    )
    show_ratio(
        "  the floor: all but the guard's own process", [all_s - own_s for all_s, own_s in leased], plain_s
    )


if __name__ == "__main__":
    parts = {"cookies": cookies, "local-storage": local_storage}
    with bench() as folder, Site() as site:
        sides = set_up(folder)
        for name in sys.argv[1:] or parts:
            parts[name](sides, site)
