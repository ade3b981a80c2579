"""Mixed work through one server, which must use no more at the end than at the start. See ../README.md."""

import argparse
import contextlib
import math
import os
import signal
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

from tests.proof.serving import jobs, usage
from tests.proof.serving.mixed_work import MixedWork
from tests.support.needs import need
from tests.support.network.site import Site
from tests.support.serving.servers import Server
from tests.support.systems.isolation import keep_to_loopback
from tests.support.waiting import until


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.proof.serving", description=__doc__)
    parser.add_argument("--minutes", type=float, default=60, help="begin no round after this")
    parser.add_argument("--rounds", type=int, default=math.inf, help="or after this many")
    parser.add_argument("--pause", type=float, default=4, help="seconds between two pieces of work")
    options = parser.parse_args()
    keep_to_loopback()
    sys.stdout.reconfigure(line_buffering=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="serving") as folder, Site() as shop:
        problems = run(Path(folder), shop, options)
    print(*[f"BROKEN: {problem}" for problem in problems] or ["Everything stayed flat."], sep="\n")
    return bool(problems)


def run(folder, shop, options):
    home, temporary, samples = folder / "home", folder / "tmp", []
    temporary.mkdir()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each guard might compile the product anew
    os.environ.update(PROFILELEASE_HOME=str(home), PROFILELEASE_BROWSER=need("chromium-headless-shell"))
    with contextlib.ExitStack() as stack:
        with patch.dict(os.environ, TMPDIR=str(temporary)):
            server = stack.enter_context(Server())
        token, pid = server.worker_token(tags=["shops"]), server.process.pid
        os.environ.update(PROFILELEASE_SERVER=server.url, PROFILELEASE_ACCESS_TOKEN=token)
        work, began_s = MixedWork(server, shop, folder), time.monotonic()
        while len(samples) < options.rounds and time.monotonic() - began_s < 60 * options.minutes:
            for kind in work.KINDS:
                work.do(kind)
                time.sleep(options.pause)
            with contextlib.suppress(AssertionError):  # then they are counted
                until(lambda: not usage.others(pid, temporary), timeout_s=20)
            samples.append(usage.measure(pid, home, temporary))
            print(f"Round {len(samples)}, at {time.monotonic() - began_s:.0f} s: {samples[-1]}")
        first, last = samples[0].rows, samples[-1].rows
        print(
            "Rows:",
            ", ".join(f"{each} {first[each]} to {last[each]}" for each in last if last[each] != first[each]),
        )
        print(
            f"{len(samples) * len(work.KINDS)} pieces of work, {len(shop.orders())} orders for {len(work.done)} tasks"
        )
        return usage.growth(samples) + jobs.problems(shop, work.names, work.done)


if __name__ == "__main__":
    sys.exit(main())
