"""The guard's memory and idle cost: python -m benchmarks.guard. A round is a minute of busy browsing."""

import time

import psutil
from playwright.sync_api import sync_playwright

import profilelease
from benchmarks.measuring import bench, rounds_or, show, sized
from tests.support.network.site import Site
from tests.support.product import stores

IDLE_S = sized(30, 0.1)
ROUND_S = sized(60, 1)


def browse(lease, page, site):
    page.goto(f"{site.url}/account")  # rotates the cookie
    page.goto(f"{site.url}/resources?count=100")
    with lease.step("fill", sensitive=False):
        page.evaluate("fetch('/echo', {method: 'POST', body: 'x'.repeat(10000)}).then(r => r.status)")
    page.context.new_page().close()
    lease.checkpoint("round", time.time())
    site.requests.clear()


if __name__ == "__main__":
    minutes = rounds_or(10)
    with bench(), Site() as site:
        stores.add("bench")
        with profilelease.acquire("bench", max_runtime=None) as lease, sync_playwright() as playwright:
            page = playwright.chromium.launch_persistent_context(**lease.playwright_options).new_page()
            page.goto(f"{site.url}/login?account=alice&cookie=persistent")
            guard = psutil.Process(stores.profile("bench").lease.guard_pid)
            page.wait_for_timeout(sized(3000, 0))
            before = sum(guard.cpu_times()[:2])
            page.wait_for_timeout(IDLE_S * 1000)
            show(
                "The idle guard's share of a core",
                [100 * (sum(guard.cpu_times()[:2]) - before) / IDLE_S],
                "%",
                at_most=2,
            )
            began, sizes = time.monotonic(), []
            while (at := time.monotonic() - began) < minutes * ROUND_S:
                browse(lease, page, site)
                sizes.append((at, guard.memory_info().rss / 1e6))
        show(
            "Resident memory in the first minute", [mb for at, mb in sizes if at < ROUND_S], " MB", at_most=45
        )
        last = [mb for at, mb in sizes if at >= minutes * ROUND_S - ROUND_S]
        show(f"The same after {minutes:g} minutes", last, " MB", at_most=45, note=f"[{len(sizes)} passes]")
