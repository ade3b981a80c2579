"""A leased Playwright worker against a plain `launch_persistent_context` one, each a new process."""

import statistics
import subprocess
import sys
import time
from functools import partial
from itertools import pairwise
from pathlib import Path

from benchmarks.measuring import bench, interleave, show_ratio
from profilelease.browsers.builds import find_browser
from tests.support import stores
from tests.support.site import Site

PHASES = ("imports", "acquire", "Playwright starts", "launch", "one page", "close", "release", "exit")


def command(work, url, plain_directory=None):
    plain = [plain_directory, find_browser(None)] if plain_directory else []
    return [sys.executable, Path(__file__).with_name("job.py"), work, url, "bench", *plain]


def run(*arguments):
    return [float(line) for line in subprocess.check_output(command(*arguments), timeout=300).split()]


def phases(url, plain_directory):
    """How long each phase of a whole run took."""
    began = time.monotonic()
    _, *ends = run("one_page", url, plain_directory)
    return [end - start for start, end in pairwise([began, *ends, time.monotonic()])]


if __name__ == "__main__":
    with bench() as folder, Site() as site:
        stores.add("bench")
        plain = folder / "plain"
        runs = interleave(21, *(partial(phases, site.url, where) for where in (None, plain)))
        show_ratio("A whole run: start, one page, close", *([*map(sum, each)] for each in runs), at_most=1.10)
        for column, title in enumerate(PHASES):
            ours, theirs = (1000 * statistics.median(run[column] for run in each) for each in runs)
            print(f"  {title:<46} {ours:6.0f} / {theirs:.0f} ms")
        leased, bare = interleave(7, *(partial(run, "busy", site.url, where) for where in (None, plain)))
        rows = [
            ("A page of 100 resources", 1.20),
            ("200 page.evaluate calls", 1.25),
            ("A 200 MB download", 1.25),
        ]
        for column, (title, target) in enumerate(rows):
            show_ratio(title, [run[column] for run in leased], [run[column] for run in bare], at_most=target)
