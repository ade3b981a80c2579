"""Run every benchmark, or those named. Use a quiet machine."""

import argparse
import os
import subprocess
import sys

from benchmarks.measuring import BROWSER, ROUNDS, TINY

ALL = (
    "startup",
    "run",
    "tasks",
    "browsing",
    "apps",
    "replay",
    "bursts",
    "approvals",
    "agents",
    "remote",
    "recovery",
    "stores",
    "scale",
    "memory",
    "guard",
    "snapshots",
    "console",
    "heartbeats",
)
PARTS = {  # each can be run without the rest of its benchmark
    **dict.fromkeys(["resources", "evaluate", "writes", "download"], "browsing"),
    **dict.fromkeys(["oscar", "wordpress"], "apps"),
    **dict.fromkeys(["replay-oscar", "replay-wordpress"], "replay"),
    **dict.fromkeys(["memory-sqlite", "memory-postgres"], "memory"),
    **dict.fromkeys(["remote-run", "remote-capacity"], "remote"),
}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join([*ALL, *PARTS]))
    parser.add_argument("--rounds", type=int, metavar="N", help="instead of each benchmark's own number")
    parser.add_argument("--browser", help="instead of the first Chromium that is found")
    parser.add_argument("--tiny", action="store_true", help="one small round, only to see that it works")
    options = parser.parse_args()
    if options.tiny:
        os.environ[TINY] = "1"
    if options.browser:
        os.environ[BROWSER] = options.browser
    if unknown := [name for name in options.names if name not in (*ALL, *PARTS)]:
        parser.error(f"there is no benchmark {unknown[0]!r}. See --help.")
    if options.rounds is not None:
        os.environ[ROUNDS] = (
            str(options.rounds) if options.rounds > 0 else parser.error("--rounds must be 1 or more")
        )

    failed = []
    for name in options.names or ALL:
        print(f"\n== {name}", flush=True)
        command = [sys.executable, "-m", f"benchmarks.{PARTS.get(name, name)}", *[name] * (name in PARTS)]
        if subprocess.run(command).returncode:
            failed.append(name)
    sys.exit(f"\nThese failed or missed a target: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
