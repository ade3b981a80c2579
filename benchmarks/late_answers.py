"""Writes in turn to a site that takes 20 ms to answer each, as a real one does at its best."""

import time

from benchmarks.measuring import bench
from benchmarks.sides import compare, run, run_in_turn, set_up
from tests.support.network.site import Late, Site

if __name__ == "__main__":
    with bench() as folder, Site() as site:
        site.routes["POST", "/late"] = lambda request: Late(lambda: time.sleep(0.02))
        runs = run_in_turn(3, set_up(folder), lambda side: run(side, site.url, "writes_answered_late"))
        compare("200 writes in turn, each answered in 20 ms", runs, lambda each: each.results[0], at_most=1.2)
