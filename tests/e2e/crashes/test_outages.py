"""A store that is away for a moment fails no task. One that stays away fences its leases."""

import contextlib
import time

import apsw
import pytest

import profilelease
from profilelease.client.local import LocalTransport
from profilelease.host.locks import is_holding
from profilelease.host.process import is_alive
from profilelease.protocol.options import LeaseOptions
from tests.support.product import stores
from tests.support.product.workers import Raised, decided, freeze, stored, thaw
from tests.support.tiers import BASIC
from tests.support.waiting import until

pytestmark = pytest.mark.usefixtures("quick_browser")

CHATTER = "setInterval(() => fetch('/echo').catch(() => {}), 50)"


@contextlib.contextmanager
def outage(home):
    """Another program holds SQLite's write lock."""
    with contextlib.closing(apsw.Connection(str(home / "store.db"))) as connection:
        connection.set_busy_timeout(30_000)
        connection.execute("BEGIN IMMEDIATE")
        yield


@BASIC
def test_an_outage_shorter_than_ttl_fails_no_task(begin, worker, shop, home):
    begin(ttl=5)
    worker.enter("lease.step('pay', sensitive=True)")
    with outage(home):
        worker.send("do", "page.click('button'); page.wait_for_url('**/orders')")
        time.sleep(4.8)
        assert shop.orders() == []  # it cannot be recorded, so it waits
    worker.reply()
    worker.finish()

    assert len(shop.orders()) == 1
    assert (stores.profile("shop-1").state, stores.profile("shop-1").incident) == ("available", None)


def test_the_gate_shuts_before_the_lease_expires_and_opens_with_a_renewal(begin, worker, shop, home):
    begin(ttl=2, grace=120)
    worker.evaluate(CHATTER)
    with outage(home):
        time.sleep(max(stored("shop-1").lease.expires_at - time.time(), 0) + 0.5)
        seen = len(shop.requests)
        assert (
            worker.evaluate("Promise.race([fetch('/cart'), new Promise(go => setTimeout(go, 1000, 'held'))])")
            == "held"
        )
        assert len(shop.requests) == seen
    until(lambda: "/cart" in [request.path for request in shop.requests], "the held request")
    worker.finish()

    assert stores.profile("shop-1").incident is None


@BASIC
def test_a_longer_outage_ends_the_lease_without_the_store(begin, worker, shop, home):
    begin("/login?account=ann&cookie=session", ttl=2, grace=1)
    browser = worker.browser
    with outage(home):
        assert worker.account() == "ann"
        until(lambda: not is_alive(browser), "the browser's end")
    with pytest.raises(Raised, match="LeaseLost"):
        worker.finish()

    assert (decided("shop-1").cause, decided("shop-1").outcome) == ("partitioned", "retry")
    assert worker.acquire("shop-1", task="order-1", wait=60).launch(shop).account() == "ann"


def test_a_guard_frozen_inside_a_write_is_ended_without_the_store(crew, worker, home):
    stores.add("shop-1")
    stores.add("shop-2")
    first = crew.worker().acquire("shop-1", task="order-1", ttl=2, grace=120)
    with outage(home):  # keeps the guard's next heartbeat inside its write
        until(lambda: is_holding(first.guard.pid, home / "store.db-turn"), "a heartbeat")
        freeze(first.guard)

    worker.acquire("shop-2", wait=60).finish()
    assert not is_alive(first.guard)
    with pytest.raises(Raised, match=r"LeaseLost.*guard_crashed"):
        first.finish()


def test_a_worker_that_wakes_within_the_grace_keeps_its_lease(crew):
    stores.add("shop-1")
    first = crew.worker().acquire("shop-1", task="order-1", ttl=1, grace=120)
    freeze(first.id)
    until(lambda: stored("shop-1").state == "suspected_stale")
    thaw(first.id)
    until(lambda: stored("shop-1").state == "held")
    first.finish()

    assert (stored("shop-1").token, stored("shop-1").incident) == (first.token, None)


def test_a_worker_that_never_reads_a_large_grant_loses_the_lease():
    stores.add("shop-1")
    with contextlib.suppress(KeyError), profilelease.acquire("shop-1", task="order-1") as lease:
        lease.checkpoint("half-way", "x" * 900_000)  # more than a socket holds
        raise KeyError
    earlier = stored("shop-1").incident

    frozen = LocalTransport(LeaseOptions("shop-1", task="order-1", ttl=2, grace=1))
    try:
        until(lambda: stored("shop-1").incident != earlier and stored("shop-1").state == "resume_pending")
        with pytest.raises(profilelease.StoreUnavailable, match="Try again"):
            frozen.begin()
    finally:
        frozen.close()
    with profilelease.acquire("shop-1", task="order-1") as lease:
        assert len(lease.resume.data) == 900_000
