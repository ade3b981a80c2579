"""The guard's memory over one long lease: python -m benchmarks.memory [PART]. A round is 1,000 tasks."""

import os
import subprocess
import sys

import psutil
from playwright.sync_api import sync_playwright

import profilelease
from benchmarks.measuring import bench, rounds_or, show, sized
from tests.support.needs import need
from tests.support.network.site import Site
from tests.support.product import stores
from tests.support.services.postgres import on_postgres

ROUND = sized(1000, 2)
SAMPLES = sized(50, 2)  # at the end of the first round and of the last
LIBRARIES_ALONE = """
import os, apsw, asyncio, hashlib, json, msgspec, pyrage, uvloop
if url := os.environ.get("PROFILELEASE_DATABASE"):
    import psycopg
    connection = psycopg.connect(url)
print(int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6)
"""


def work(lease, page, number):
    """Every task writes. One in twenty also loads a page, gets a new cookie, and pays in a sensitive step."""
    if number % 20 == 0:
        page.goto("/account")
        with lease.step("pay", sensitive=True):
            page.evaluate("fetch('/checkout', {method: 'POST'}).then(answer => answer.status)")
    page.evaluate(
        "n => fetch(`/echo?n=${n}`, {method: 'POST', body: n}).then(answer => answer.status)", number
    )


def measure(database, site):
    stores.add("bench")
    sizes_mb = []
    with profilelease.acquire("bench", task="task-0") as lease, sync_playwright() as playwright:
        context = playwright.chromium.launch_persistent_context(**lease.playwright_options, base_url=site.url)
        page, guard = context.new_page(), psutil.Process(stores.profile("bench").lease.guard_pid)
        page.goto("/login?account=ann&cookie=persistent")
        for number in range(rounds_or(10) * ROUND):
            work(lease, page, number)
            lease.next_task(f"task-{number + 1}")
            sizes_mb.append(guard.memory_info().rss / 1e6)
            site.requests.clear()
        maps = guard.memory_maps()
    first, last = sizes_mb[ROUND - SAMPLES : ROUND], sizes_mb[-SAMPLES:]
    show(f"On {database}, after {ROUND:,} tasks", first, " MB")
    show(f"On {database}, after {len(sizes_mb):,} tasks", last, " MB", at_most=50)
    show("  the one against the other", [b / a for a, b in zip(first, last, strict=True)], "x", at_most=1.05)
    own_mb = sum(each.anonymous for each in maps) / 1e6
    show("  its own, and not a file's that guards share", [own_mb], " MB")
    libraries_mb = float(subprocess.check_output([sys.executable, "-c", LIBRARIES_ALONE]))
    show("  Python and the guard's libraries alone", [libraries_mb], " MB")


if __name__ == "__main__":
    with bench() as folder, Site() as site:
        os.environ["PROFILELEASE_BROWSER"] = need("chromium-headless-shell")
        if "memory-postgres" not in sys.argv:
            measure("SQLite", site)
        if "memory-sqlite" not in sys.argv:
            with on_postgres(folder):
                measure("PostgreSQL", site)
