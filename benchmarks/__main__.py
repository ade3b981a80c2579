"""Run every benchmark, or those named. Use a quiet machine."""

import argparse
import os
import subprocess
import sys
import time

from benchmarks.measuring import BROWSER, ROUNDS, TINY

ALL = (
    "startup",
    "run",
    "tasks",
    "browsing",
    "apps",
    "replay",
    "bursts",
    "late_answers",
    "marks",
    "rules",
    "approvals",
    "agents",
    "interfaces",
    "commands",
    "remote",
    "distance",
    "steps",
    "recovery",
    "stores",
    "scale",
    "memory",
    "guard",
    "logins",
    "snapshots",
    "site_data",
    "console",
    "heartbeats",
)
PARTS = {  # each can be run without the rest of its benchmark
    **dict.fromkeys(["resources", "evaluate", "writes", "download"], "browsing"),
    **dict.fromkeys(["site-data-500", "site-data-50", "site-data-roaming"], "site_data"),
    **dict.fromkeys(["oscar", "wordpress"], "apps"),
    **dict.fromkeys(["cookies", "local-storage"], "logins"),
    **dict.fromkeys(["replay-oscar", "replay-wordpress"], "replay"),
    **dict.fromkeys(["memory-sqlite", "memory-postgres"], "memory"),
    **dict.fromkeys(["remote-run", "remote-capacity"], "remote"),
}
COST = (  # what a lease adds to its worker's time
    "run",
    "tasks",
    "browsing",
)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(["cost", *ALL, *PARTS]))
    parser.add_argument("--rounds", type=int, metavar="N", help="instead of each benchmark's own number")
    parser.add_argument("--browser", help="instead of the first Chromium that is found")
    parser.add_argument("--tiny", action="store_true", help="one small round, only to see that it works")
    options = parser.parse_args()
    if options.tiny:
        os.environ[TINY] = "1"
    if options.browser:
        os.environ[BROWSER] = options.browser
    names = [name for given in options.names or ALL for name in (COST if given == "cost" else [given])]
    if unknown := [name for name in names if name not in (*ALL, *PARTS)]:
        parser.error(f"there is no benchmark {unknown[0]!r}. See --help.")
    if options.rounds is not None:
        os.environ[ROUNDS] = (
            str(options.rounds) if options.rounds > 0 else parser.error("--rounds must be 1 or more")
        )

    failed = []
    for name in names:
        print(f"\n== {name}", flush=True)
        command = [sys.executable, "-m", f"benchmarks.{PARTS.get(name, name)}", *[name] * (name in PARTS)]
        began = time.monotonic()
        if subprocess.run(command).returncode:
            failed.append(name)
        print(f"({time.monotonic() - began:.0f} s)", flush=True)
    sys.exit(f"\nThese failed or missed a target: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
