"""The console's pages and /metrics in a large fleet, against the same at a hundredth of its size.

Run on a quiet machine: python -m benchmarks.console [--profiles 100000] [--only sqlite|postgres]
There are ten events for each profile, and one profile in 200 is in review, but at least a page of them, so that
both sizes draw the same pages. Two real servers are asked in turn. It exits 1 if a target is missed.
"""

import argparse
import contextlib
import os
import tempfile
from functools import partial

from benchmarks.filling import TAG, fill, name_of
from benchmarks.measuring import bench, interleave, show_ratio, sized, timed
from profilelease.services.context import Fleet
from tests.support.product import histories
from tests.support.services.postgres import Postgres, new_key
from tests.support.serving.console import Console

LEAST_REVIEWS = sized(60, 2)


def serve(stack, profiles, server):
    """Start a console on a new store. Returns its client and the paths to time."""
    os.environ["PROFILELEASE_HOME"] = stack.enter_context(tempfile.TemporaryDirectory())
    os.environ["PROFILELEASE_DATABASE"] = server.new_database() if server else ""
    os.environ["PROFILELEASE_KEY"] = new_key()
    with Fleet() as fleet:
        fill(fleet, profiles, 10 * profiles)
        for number in range(0, profiles, min(200, max(profiles // LEAST_REVIEWS, 1))):
            incident = histories.in_review(fleet, name_of(number))
        if server:
            fleet.store.database.commit([("ANALYZE", ())])
    middle = name_of(profiles // 2)
    return stack.enter_context(Console()).client("admin"), {
        "fleet": "/",
        "a later page": f"/?after={middle}",
        "by tag": f"/?tag={TAG}&after={middle}",
        "by state": "/?state=manual_review",
        "by tag and state": f"/?tag={TAG}&state=manual_review",
        "by tag and an empty state": f"/?tag={TAG}&state=quarantined",
        "search, all match": f"/?q=p&after={middle}",
        "search, one matches": f"/?q={middle}",
        "search and state": "/?q=p&state=manual_review",
        "incidents": "/incidents",
        "one incident": f"/incidents/{incident.id}",
        "one profile": f"/profiles/{incident.profile}",
        "API: profiles": f"/api/v1/profiles?after={middle}",
        "/metrics": "/metrics",
    }


def seconds(console, page):
    client, paths = console
    return timed(lambda: client.get(paths[page]).raise_for_status())


def compare(database, profiles):
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(Postgres(shared_buffers="128MB")) if database == "postgres" else None
        small, large = serve(stack, profiles // 100, server), serve(stack, profiles, server)
        print(f"{database}: {profiles:,} profiles and {10 * profiles:,} events, against a hundredth")
        for page in small[1]:
            times = interleave(40, partial(seconds, large, page), partial(seconds, small, page))
            show_ratio(f"  {page}", *times, at_most=2)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--profiles", type=int, default=sized(100_000, 100))
    parser.add_argument("--only", choices=["sqlite", "postgres"])
    options = parser.parse_args()
    with bench():
        for database in [options.only] if options.only else ["sqlite", "postgres"]:
            compare(database, options.profiles)
