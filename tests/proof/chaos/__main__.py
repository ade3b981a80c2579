"""Real browsers and the example shop under random faults, judged by what the shop saw. See ../README.md."""

import argparse
import math
import os
import signal
import sys
import threading
import time

from tests.proof.chaos import counter, orders
from tests.support.systems.isolation import keep_to_loopback


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.proof.chaos", description=__doc__)
    parser.add_argument("--faults", type=int, default=500, help="in all, shared between the databases")
    parser.add_argument(
        "--seed", type=int, default=int(time.time()), help="it fixes the dice, not the timing"
    )
    parser.add_argument("--database", choices=["sqlite", "postgres", "both"], default="both")
    parser.add_argument(
        "--minutes", type=float, default=30, help="strike no more faults after this, and fail"
    )
    parser.add_argument("--profiles", type=int, default=6, help="how many are worked at once")
    parser.add_argument("--pauses", type=int, default=8, help="in each run of the counter; 0 leaves it out")
    options = parser.parse_args()
    keep_to_loopback()
    sys.stdout.reconfigure(line_buffering=True)
    print(f"Seed {options.seed}, process {os.getpid()}")

    databases = ["sqlite", "postgres"] if options.database == "both" else [options.database]
    faults, deadline = math.ceil(options.faults / len(databases)), time.monotonic() + 60 * options.minutes
    stop, problems, gaps, caveats = threading.Event(), [], [], []
    signal.signal(signal.SIGTERM, lambda *_: stop.set())  # the tasks still finish, and are judged
    for done, database in enumerate(databases if faults else []):
        if stop.is_set():
            gaps.append(f"the run was stopped before {database}")
            continue
        share_s = (deadline - time.monotonic()) / (len(databases) - done)
        found = orders.run(database, faults, options.seed, options.profiles, time.monotonic() + share_s, stop)
        problems, gaps, caveats = problems + found[0], gaps + found[1], caveats + found[2]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if options.pauses and stop.is_set():
        gaps.append("the run was stopped before the counter")
    elif options.pauses:
        problems += count(databases, options.pauses, options.seed)
    verdict = [f"BROKEN: {problem}" for problem in problems] + [f"UNPROVEN: {gap}" for gap in gaps]
    print("", *[f"NOTE: {caveat}" for caveat in caveats], *verdict or ["Every promise was kept."], sep="\n")
    return bool(verdict)


def count(databases, pauses, seed):
    print(f"\nThe counter, with {pauses} pauses")
    sent, lost = counter.with_a_plain_lock(pauses, seed)
    print(f"  a plain expiring lock lost {lost} of {sent} updates ({lost / sent:.0%})")
    problems = [] if lost else ["the control lost no update, so this run of the counter proves nothing"]
    for database in databases:
        sent, lost, others = counter.with_leases(database, pauses, seed)
        print(f"  profilelease on {database} lost {lost} of {sent}")
        problems += others + [f"{lost} updates were lost on {database}"] * bool(lost)
        problems += [f"nothing was counted on {database}"] * (not sent)
    return problems


if __name__ == "__main__":
    sys.exit(main())
