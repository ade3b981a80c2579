"""How soon an approval reaches the site, and what a write costs while it waits."""

import contextlib
import os
import random
import time

import psutil

from benchmarks.measuring import bench, show, sized
from profilelease.core.writes.approvals import MAX_WAITING
from profilelease.services import approvals
from profilelease.services.context import Fleet
from tests.support.needs import need
from tests.support.network.site import Site
from tests.support.product import stores
from tests.support.product.approvals import asked
from tests.support.product.workers import Crew
from tests.support.services.postgres import Postgres, new_key
from tests.support.systems.hosts import Host
from tests.support.waiting import until

ANSWERS = sized(20, 1)
WAITING_S = sized(20, 0.1)
ORDER = "fetch('/checkout', {{method: 'POST', body: 'ref={}'}}).catch(() => 0); 0"


def latency_s(worker, site, number):
    """From before the answer's commit to the request's arrival at the site."""
    worker.evaluate(ORDER.format(number))
    approval = asked()
    time.sleep(random.random())  # a person does not keep time with the guard
    with Fleet() as fleet:
        site.requests.clear()
        began = time.monotonic()
        approvals.answer(fleet, approval.id, approved=True, by="bench")
    return until(lambda: site.requests and site.requests[0]).time - began


def share_of_a_core(worker):
    guard = psutil.Process(worker.guard.pid)
    time.sleep(sized(4, 0))  # for the last screenshot
    before = sum(guard.cpu_times()[:2])
    time.sleep(WAITING_S)
    return [100 * (sum(guard.cpu_times()[:2]) - before) / WAITING_S]


def measure(title, crew, site, host=None):
    stores.add(title)
    worker = crew.worker(host.prefix if host else ())
    if host:  # it keeps its own settings
        worker.enter(f"profilelease.acquire({title!r}, approve='sensitive')", "lease")
    else:
        worker.acquire(title, approve="sensitive")
    worker.launch(site).do("page.goto('/')")
    times_s = [latency_s(worker, site, number) for number in range(ANSWERS)]
    show(f"From answer to site: {title}", times_s, " s", at_most=1, note=f"[slowest {max(times_s):.2f} s]")
    if not host:
        show("  The guard's share of a core, nothing held", share_of_a_core(worker), "%")
        worker.evaluate(ORDER.format("held"))
        show("  One write held", share_of_a_core(worker), "%", at_most=1)
        for number in range(1, MAX_WAITING):
            worker.evaluate(ORDER.format(f"held-{number}"))
        asked(MAX_WAITING)
        show(f"  {MAX_WAITING} writes held", share_of_a_core(worker), "%", at_most=1)
    worker.fail()


if __name__ == "__main__":
    with bench() as folder, Site() as site, Crew() as crew, contextlib.ExitStack() as stack:
        os.environ |= {"PROFILELEASE_BROWSER": need("chromium-headless-shell"), "PROFILELEASE_KEY": new_key()}
        measure("SQLite", crew, site)
        server = stack.enter_context(Postgres(fsync="on"))
        os.environ |= {
            "PROFILELEASE_HOME": str(folder / "host"),
            "PROFILELEASE_DATABASE": server.new_database(),
            "PROFILELEASE_SNAPSHOTS": str(folder / "snapshots"),
        }
        measure("PostgreSQL", crew, site)
        measure("another host", crew, site, stack.enter_context(Host("far", ports=[server.port, site.port])))
