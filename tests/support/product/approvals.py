"""A person who answers approvals, without starting a process."""

from profilelease.services import approvals
from profilelease.services.context import Fleet
from tests.support.waiting import until


def waiting():
    with Fleet() as fleet:
        return approvals.waiting(fleet)


def asked(count=1):
    """Wait until that many wait, and return the latest."""
    return until(lambda: len(found := waiting()) == count and found[-1], f"{count} approvals")


def find(approval):
    with Fleet() as fleet:
        return approvals.find(fleet, approval.id)


def contents(approval):
    with Fleet() as fleet:
        return approvals.contents(fleet, approval.id)


def approve(approval):
    with Fleet() as fleet:
        return approvals.answer(fleet, approval.id, approved=True, by="ann")


def deny(approval, note=""):
    with Fleet() as fleet:
        return approvals.answer(fleet, approval.id, approved=False, by="ann", note=note)


def writes(site):
    """The paths of all that reached the site and was no read."""
    return [request.path for request in site.requests if request.method not in ("GET", "HEAD", "OPTIONS")]
