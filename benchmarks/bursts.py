"""Thousands of writes at once, and one huge one."""

import os
import sys
from functools import partial

from benchmarks.measuring import bench, interleave, show, show_ratio, sized, timed
from tests.support.needs import need
from tests.support.network.sink import MB, upload
from tests.support.network.site import Site
from tests.support.product import stores
from tests.support.product.workers import Crew

COUNTS = sized((5000, 500), (40, 4))
TABS = 4  # Chromium gives one page's process 2,700 open requests at most
SEND = """count => { window.sent = Promise.all(Array.from({length: count},
    (_, n) => fetch('/echo', {method: 'POST', body: n}).then(answer => answer.text()))) }"""


def burst(worker, site, count):
    before = len(site.requests)
    worker.do("for tab in context.pages: tab.evaluate(send, count)", send=SEND, count=count // TABS)
    worker.do("for tab in context.pages: tab.evaluate('sent.then(() => null)')")
    if (arrived := len(site.requests) - before) != count:
        sys.exit(f"{arrived} of {count} writes arrived")


if __name__ == "__main__":
    with bench(), Site() as site, Crew() as crew:
        os.environ["PROFILELEASE_BROWSER"] = need("chromium-headless-shell")
        stores.add("bench")
        worker = crew.worker().acquire("bench").launch(site)
        worker.do(
            "for tab in [page, *(context.new_page() for _ in range(tabs - 1))]: tab.goto('/')", tabs=TABS
        )
        many, few = interleave(3, *(partial(timed, burst, worker, site, count) for count in COUNTS))
        show_ratio("5,000 parallel writes against 500", many, few, at_most=12)
        worker.finish()

        worker.acquire("bench").launch(site).do("page.goto('/')")
        arrived, peak_mb = upload(worker, sized(500, 1) * MB)
        if not arrived:
            sys.exit("the upload did not arrive whole")
        show("The guard's peak during a 500 MB upload", [peak_mb], " MB", at_most=100)
