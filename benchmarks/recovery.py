"""How soon a profile is decided, and usable again, after a kill. Timings are the defaults."""

import os
import signal
import subprocess
import time

from benchmarks.measuring import bench, interleave, show, show_ratio
from benchmarks.sides import command, run, set_up
from profilelease.services.context import Fleet
from tests.support.network.site import Site
from tests.support.product import stores
from tests.support.waiting import until


def kill_a_worker(leased, url, everything):
    """Returns the moment of the kill."""
    with subprocess.Popen(
        command(leased, url, "one_page", "hang"), stdout=subprocess.PIPE, start_new_session=True
    ) as worker:
        worker.stdout.readline()
        lease = stores.profile("bench").lease
        killed_at = time.monotonic()
        if everything:
            os.kill(lease.guard_pid, signal.SIGKILL)
            os.killpg(lease.browser_pid, signal.SIGKILL)
            os.killpg(worker.pid, signal.SIGKILL)
        else:
            worker.kill()
    return killed_at


def until_decided(fleet, leased, url):
    killed_at = kill_a_worker(leased, url, everything=False)
    until(lambda: fleet.store.read("bench").profile.lease is None)
    return time.monotonic() - killed_at


def until_first_page(began, side, url):
    return run(side, url, "one_page").results[0] - began


if __name__ == "__main__":
    with bench() as folder, Site() as site, Fleet() as fleet:
        sides = set_up(folder)
        (decided,) = interleave(9, lambda: until_decided(fleet, sides.leased, site.url))
        show("From killing the worker to the decision", decided, " s", at_most=1)
        after_kill, plain = interleave(
            9,
            lambda: until_first_page(
                kill_a_worker(sides.leased, site.url, everything=True), sides.leased, site.url
            ),
            lambda: until_first_page(time.monotonic(), sides.plain, site.url),
        )
        show_ratio("From killing all three to the next first page", after_kill, plain, at_most=1.5)
