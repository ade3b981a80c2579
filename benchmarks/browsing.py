"""A leased Playwright worker against a plain `launch_persistent_context` one, each a new process."""

import subprocess
import sys
from functools import partial
from pathlib import Path

from benchmarks.measuring import bench, interleave, show_ratio, timed
from profilelease.browsers.builds import find_browser
from tests.support import stores
from tests.support.site import Site


def command(work, url, plain_directory=None):
    plain = [plain_directory, find_browser(None)] if plain_directory else []
    return [sys.executable, Path(__file__).with_name("job.py"), work, url, "bench", *plain]


def run(*arguments):
    return [float(line) for line in subprocess.check_output(command(*arguments), timeout=300).split()]


if __name__ == "__main__":
    with bench() as folder, Site() as site:
        stores.add("bench")
        plain = folder / "plain"
        whole = (partial(timed, run, "one_page", site.url, where) for where in (None, plain))
        show_ratio("A whole run: start, one page, close", *interleave(15, *whole), at_most=1.10)
        leased, bare = interleave(7, *(partial(run, "busy", site.url, where) for where in (None, plain)))
        rows = [
            ("A page of 100 resources", 1.20),
            ("200 page.evaluate calls", 1.25),
            ("A 200 MB download", 1.25),
        ]
        for column, (title, target) in enumerate(rows):
            show_ratio(title, [run[column] for run in leased], [run[column] for run in bare], at_most=target)
