"""Generated sites and workers, judged by what each site saw. See ../README.md."""

import argparse
import importlib
import os
import sys
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

from tests.proof.generated.choices import CHOICES, generate
from tests.proof.generated.judge import judge, must_go_smoothly
from tests.support.systems.isolation import keep_to_loopback

REPORT_EVERY_S = 30


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.proof.generated", description=__doc__)
    parser.add_argument(
        "fixed", nargs="*", type=_choice, metavar="CHOICE=VALUE", help="the same in every case"
    )
    parser.add_argument("--cases", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0, help="of the first case; the others follow it")
    parser.add_argument("--chromium", action="store_true", help="on a real browser, and not in process")
    parser.add_argument("--jobs", type=int, help="cases at once: one for each core, or three with --chromium")
    parser.add_argument("--trace", action="store_true", help="print the course of every case")
    options = parser.parse_args()
    keep_to_loopback()
    sys.stdout.reconfigure(line_buffering=True)

    seeds, cores = range(options.seed, options.seed + options.cases), len(os.sched_getaffinity(0))
    play = partial(
        _play, "on_chromium" if options.chromium else "in_process", dict(options.fixed), options.trace
    )
    if options.chromium:
        pool = ThreadPoolExecutor(options.jobs or 3 * cores)
    else:
        pool = ProcessPoolExecutor(options.jobs or cores)
    counts, began_s = Counter(), time.monotonic()
    reported_s = began_s
    try:
        for seed, (counted, text) in zip(seeds, pool.map(play, seeds, chunksize=100), strict=True):
            counts.update(counted)
            if text:
                print(text)
            if time.monotonic() > reported_s + REPORT_EVERY_S:
                reported_s = time.monotonic()
                print(
                    f"{counts['cases']:,} cases, {counts['broken']} broken. To go on from here: --seed {seed + 1}"
                )
    finally:
        pool.shutdown(cancel_futures=True)
        print(f"\nFrom seed {options.seed}, in {time.monotonic() - began_s:.0f} s:")
        for what, count in sorted(counts.items()):
            print(f"{count:9,}  {what}")
    print(f"BROKEN in {counts['broken']} cases." if counts["broken"] else "Every promise was kept.")
    return bool(counts["broken"])


def _choice(text):
    name, _, value = text.partition("=")
    known = {each.name: each.metadata for each in CHOICES}
    if value not in known.get(name, ()):
        raise argparse.ArgumentTypeError(
            f"{text} is unknown. Choose from: {', '.join(known.get(name, known))}"
        )
    return name, value


def _play(runner, fixed, trace, seed):
    """Returns what the case counts towards, and what to print."""
    case = generate(seed, **fixed)
    try:
        record = importlib.import_module(f"tests.proof.generated.{runner}").run(case)
    except Exception:
        return ["cases", "broken"], f"Seed {seed}: it could not be run: {case}\n{traceback.format_exc()}"
    verdict, marks = judge(case, record), f"marks={case.marks}"
    holding = {
        "cases": True,
        "cases that must go smoothly": must_go_smoothly(case),
        "broken": verdict.broken,
        f"broken: {verdict.harm}": verdict.broken,
        f"known limit: {verdict.limit}": verdict.limit,
        marks: True,
        f"{marks}, reached a person": "review" in record.told,
        f"{marks}, killed": "killed" in record.told,
        f"{marks}, killed and reached a person": {"killed", "review"} <= set(record.told),
    }
    lines = [f"Seed {seed}: {verdict.harm or 'sound'}: {case}"] if verdict.broken or trace else []
    if trace or (verdict.broken and runner == "on_chromium"):  # there, a seed does not fix the timing
        lines += [f"  {at_s:6.2f}  {_told(entry)}" for at_s, entry in record.log]
    return [what for what, holds in holding.items() if holds], "\n".join(lines)


def _told(entry):
    """The log has the trail's events too."""
    if isinstance(entry, str):
        return entry
    return f"  {entry.kind} " + " ".join(f"{name}={value}" for name, value in entry.detail.items())


if __name__ == "__main__":
    sys.exit(main())
