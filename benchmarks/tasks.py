"""Many short tasks in one lease, against one browser that is kept open with no lease."""

from benchmarks.measuring import bench
from benchmarks.sides import compare, run, run_in_turn, set_up
from tests.support.network.site import Site

if __name__ == "__main__":
    with bench() as folder, Site() as site:
        runs = run_in_turn(7, set_up(folder), lambda side: run(side, site.url, "tasks"))
        compare("40 one-page tasks, from start to exit", runs, lambda each: each.whole_s, at_most=1.15)
        compare("One more such task", runs, lambda each: each.results[0])
