"""Standing in for a reviewer."""

from profilelease.store import queries
from tests.support.product.commands import cli


def judge_reviews(fleet, shop):
    """Do as a person would: look at the shop's orders."""
    for s in queries.all_profiles(fleet.store):
        if s.profile.state == "manual_review":
            cli("resolve", s.profile.name, "--as", "done" if shop.orders(ref=s.task.id) else "retry", "--yes")
