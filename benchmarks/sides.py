"""The workers that are compared: leased, bare, minimal and plain. Each run is a new process."""

import json
import os
import shlex
import statistics
import subprocess
import sys
import time
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from benchmarks.measuring import interleave, show_ratio
from profilelease.browsers.builds import find_browser
from profilelease.browsers.chromium import ADDRESS_BAR_FEATURES
from profilelease.guard.control import shim
from tests.support.product import stores

PHASES = ("imports", "acquire", "Playwright starts", "launch", "the work", "close", "release", "exit")
OVER_MINIMAL = 1.1  # what the lease may take, against the minimal guard, where it has no other target


class Run(NamedTuple):
    results: list  # of each work
    phases_s: list

    @property
    def whole_s(self):
        return sum(self.phases_s)


class Sides(NamedTuple):
    """What `job.py` is told for each, or what each has measured."""

    leased: object
    bare: object  # with the least that a guard could do and keep the promises
    minimal: object  # with a guard that only pauses and notes writes
    plain: object  # with no guard, but tuned: without the popups that a guard switches off


def set_up(folder):
    stores.add("bench")
    browser = str(find_browser(os.environ.get("PROFILELEASE_BROWSER")))
    journal, relay = str(folder / "journal"), str(Path(__file__).with_name("minimal_guard.py"))
    tuned = _tuned_script(folder / "tuned-browser", browser)
    relayed = _tuned_script(folder / "relayed-browser", sys.executable, "-I", "-S", relay, browser, journal)
    bare = str(folder / "bare")
    guard = [sys.executable, str(Path(__file__).with_name("bare_guard.py")), browser, bare]
    to_guard = ("env", f"PROFILELEASE_SHIM=@{bare} -", sys.executable, "-I", "-S", shim.__file__)
    return Sides(
        {"profile": "bench"},
        {"user_data_dir": bare, "executable_path": _tuned_script(folder / "shim", *to_guard), "guard": guard},
        {"user_data_dir": str(folder / "minimal"), "executable_path": relayed, "journal": journal},
        {"user_data_dir": str(folder / "plain"), "executable_path": tuned},
    )


def _tuned_script(path, *command):
    """Chromium reads only one list of disabled features, so Playwright's is extended."""
    path.write_text(
        f"""#!/bin/sh
for flag; do
    shift
    case $flag in --disable-features=*) flag=$flag,{",".join(ADDRESS_BAR_FEATURES)}; esac
    set -- "$@" "$flag"
done
exec {shlex.join(command)} "$@"
"""
    )
    path.chmod(0o700)
    return str(path)


def command(side, url, *works):
    return [sys.executable, "-m", "benchmarks.job", json.dumps(side), url, *works]


def run(side, url, *works):
    began = time.monotonic()
    *results, laps = map(
        json.loads, subprocess.check_output(command(side, url, *works), timeout=300).splitlines()
    )
    return Run(results, [end - start for start, end in pairwise([began, *laps, time.monotonic()])])


def run_in_turn(rounds, sides, measure):
    """`measure` is called with a side."""
    return Sides(*interleave(rounds, *(lambda side=side: measure(side) for side in sides)))


def compare(title, runs, seconds_of, at_most=None, *, by_minimal=False):
    """`by_minimal` is for work that even the minimal guard slows down. The lease is then judged against that."""
    leased, bare, minimal, plain = ([*map(seconds_of, side)] for side in runs)
    show_ratio(title, leased, plain, at_most=at_most)
    show_ratio("  the bare guard against plain", bare, plain)
    show_ratio("  the minimal guard against plain", minimal, plain)
    if by_minimal:
        show_ratio("  the lease against the minimal guard", leased, minimal, at_most=OVER_MINIMAL)


def show_phases(**runs):
    print(f"  {'In ms':<46}", *(f"{side:>7}" for side in runs))
    for column, title in enumerate(PHASES):
        medians = (1000 * statistics.median(each.phases_s[column] for each in side) for side in runs.values())
        print(f"  {title:<46}", *(f"{ms:7.0f}" for ms in medians))
