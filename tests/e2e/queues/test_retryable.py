"""A queue that delivers again only while the error is `retryable`."""

import contextlib

import pytest

import profilelease
from tests.support.product import stores
from tests.support.tiers import BASIC


def deliveries(work, **options):
    """What each one raised."""
    raised = []
    for _ in range(10):
        try:
            with profilelease.acquire("a", task="t", wait=30, **options) as lease:
                work(lease)
        except profilelease.ProfileLeaseError as error:
            raised.append(type(error).__name__)
            if error.retryable:
                continue
        return raised
    pytest.fail(f"it never gave up: {raised}")


def pay_with_no_receipt(lease):
    with contextlib.suppress(TimeoutError), lease.step("pay", sensitive=True):
        raise TimeoutError
    with lease.step("pay", sensitive=True):
        pytest.fail("the step ran twice")


@BASIC
def test_it_gives_up_on_a_task_that_waits_for_a_person():
    stores.add("a")
    assert deliveries(pay_with_no_receipt) == ["NeedsReview"]


def test_it_brings_back_a_task_that_can_settle_its_own_doubt():
    def work(lease):
        if not lease.doubt:
            pay_with_no_receipt(lease)
        elif lease.attempt > 2:  # its first look tells it nothing
            lease.resolve(went_through=True)

    stores.add("a")
    assert deliveries(work, verify_after=0) == ["NeedsReview", "NeedsReview"]
    assert deliveries(work, verify_after=0) == ["AlreadyDone"]
