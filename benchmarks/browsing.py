"""Work in a browser that is already open: python -m benchmarks.browsing [PART]."""

import sys

from benchmarks.measuring import bench
from benchmarks.sides import compare, run, run_in_turn, set_up
from tests.support.network.site import Site

ROWS = {  # by their work in job.py. One with no target is judged against the minimal guard
    "resources": ("A page of 100 resources", None),
    "evaluate": ("200 page.evaluate calls", None),
    "writes": ("A page that sends 200 writes at once", None),
    "writes_in_turn": ("A page that sends 200 writes in turn", None),
    "download": ("A 200 MB download", 1.25),
}

if __name__ == "__main__":
    works = [work for work in ROWS if work.startswith(tuple(sys.argv[1:]) or "")]
    with bench() as folder, Site() as site:
        runs = run_in_turn(7, set_up(folder), lambda side: run(side, site.url, *works))
        for column, work in enumerate(works):
            title, target = ROWS[work]
            compare(
                title, runs, lambda each, column=column: each.results[column], target, by_minimal=not target
            )
