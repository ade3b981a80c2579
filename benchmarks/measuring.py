"""What the benchmarks share. Speed is a ratio between things measured in turn, within one run."""

import contextlib
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

from tests.support.systems.isolation import keep_to_loopback

ROUNDS, BROWSER, TINY = (
    "BENCH_ROUNDS",
    "BENCH_BROWSER",
    "BENCH_TINY",
)  # the variables that carry those options

AT_TEN_TIMES = 12  # what ten times the input may take, against the usual

_missed = []


@contextlib.contextmanager
def bench():
    """A new home on the temporary directory's disk, with loopback only. Exits 1 if a target was missed."""
    keep_to_loopback()
    for name in [name for name in os.environ if name.startswith("PROFILELEASE_")]:
        del os.environ[name]
    if browser := os.environ.get(BROWSER):
        os.environ["PROFILELEASE_BROWSER"] = browser
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    with tempfile.TemporaryDirectory(prefix="bench-") as folder:
        os.environ["PROFILELEASE_HOME"] = f"{folder}/home"
        yield Path(folder)
    sys.exit(sized(bool(_missed), False))


def timed(work, *arguments):
    began = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - began


def sized(usual, tiny):
    """A tiny run only shows that a benchmark works. Its figures mean nothing, and it can miss no target."""
    return tiny if TINY in os.environ else usual


def rounds_or(usual):
    return int(os.environ.get(ROUNDS, sized(usual, 1)))


def interleave(rounds, *measures):
    """One list of results for each measure. The order alternates, and a first round warms up."""
    results, warm_up = [[] for _ in measures], sized(1, 0)
    for number in range(rounds_or(rounds) + warm_up):
        for measure, result in list(zip(measures, results, strict=True))[:: -1 if number % 2 else 1]:
            result.append(measure())
    return [result[warm_up:] for result in results]


def show(title, values, unit, *, at_most=None, at_least=None, note=""):
    """The median, its quartiles, and whether it meets its target."""
    middle = statistics.median(values)
    low, _, high = statistics.quantiles(values, method="inclusive") if len(values) > 1 else [middle] * 3
    verdict = ""
    if at_most is not None or at_least is not None:
        met = middle <= at_most if at_least is None else middle >= at_least
        target = f"<= {at_most}" if at_least is None else f">= {at_least}"
        verdict = f"target {target}: {'met' if met else 'MISSED'}"
        _missed.extend([] if met else [title])
    print(
        f"{title:<48} {middle:6.2f}{unit} ({low:.2f} to {high:.2f}, n={len(values)})  {verdict}  {note}",
        flush=True,
    )


def show_ratio(title, above, below, **target):
    note = f"[{statistics.median(above) * 1000:.2f} / {statistics.median(below) * 1000:.2f} ms]"
    show(title, [a / b for a, b in zip(above, below, strict=True)], "x", note=note, **target)
