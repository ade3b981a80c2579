"""A whole one-page run, from the worker's start to its exit."""

from benchmarks.measuring import bench
from benchmarks.sides import compare, run, run_in_turn, set_up, show_phases
from tests.support.network.site import Site

if __name__ == "__main__":
    with bench() as folder, Site() as site:
        runs = run_in_turn(15, set_up(folder), lambda side: run(side, site.url, "one_page"))
        compare("A whole run: start, one page, close", runs, lambda each: each.whole_s, at_most=1.12)
        show_phases(**runs._asdict())
