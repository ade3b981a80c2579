"""The writing job of `make apps`, on a real application behind HTTPS: python -m benchmarks.apps [NAME]."""

import itertools
import os
import sys

from benchmarks.measuring import bench
from benchmarks.sides import compare, run, run_in_turn, set_up
from tests.proof.apps.oscar import Oscar
from tests.proof.apps.wordpress import WordPress


def measure(kind, folder):
    path, numbers = f"{kind.__module__}.{kind.__name__}", itertools.count()
    os.environ.update(HOME=str(folder), PROFILELEASE_HOME=str(folder / "home"))  # HOME has the certificate

    def job(side):
        ref = f"bench-{next(numbers):04}"
        done = run(side, application.url, f"order_in {path} {ref}")
        if (times := application.times_done(ref)) != 1:
            sys.exit(f"{ref} was done {times} times")
        return done

    with kind().running(folder) as application:
        sides = set_up(folder)
        for side in sides:
            run(side, application.url, f"log_in_to {path}")
        runs = run_in_turn(11, sides, job)
    compare(f"A job on {kind.__name__}, from start to exit", runs, lambda each: each.whole_s, at_most=1.12)
    compare("The same in a browser that is open", runs, lambda each: each.results[0])


if __name__ == "__main__":
    with bench() as folder:
        for kind in (Oscar, WordPress):
            if kind.name in (sys.argv[1:] or [kind.name]):
                (folder / kind.name).mkdir()
                measure(kind, folder / kind.name)
