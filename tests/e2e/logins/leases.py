"""Passing the profile "p" from one lease to the next."""

from tests.support.product import stores
from tests.support.product.workers import kill

ENDS = ("clean", "kill")


def lease(crew, sites, *arguments, worker=None):
    return sites.launch((worker or crew.worker()).acquire("p", wait=60), *arguments)


def hand_over(crew, sites, worker, end, *arguments):
    """Returns the next lease's worker."""
    if end == "clean":
        worker.finish()
        return lease(crew, sites, *arguments, worker=worker)
    worker.do("lease.checkpoint('saved')")
    kill(*worker.all_processes())
    return lease(crew, sites, *arguments)


def warnings(kind):
    return [event.detail["warning"] for event in stores.trail("p") if event.kind == kind]
