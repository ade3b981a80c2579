"""examples/queues/celery_worker.py on a real Redis, while its worker processes are killed."""

import os
import random
import signal
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest
from celery import Celery

from profilelease.host import process
from profilelease.services.context import Fleet
from tests.support.needs import ROOT
from tests.support.product import stores
from tests.support.product.reviews import judge_reviews
from tests.support.waiting import until

PROFILES = ["ann", "bob", "cyd", "dee"]
ORDERS = [f"order-{number}" for number in range(30)]
RANDOM_KILLS = 6


@pytest.fixture
def queue(redis_url):
    with Celery(broker=redis_url, backend=redis_url, set_as_current=False) as app:
        yield app


@pytest.fixture
def workers(queue, accounts, start, tmp_path):
    """A function that lists the pool's processes."""
    accounts("buyers", *PROFILES)
    command = [sys.executable, "-m", "celery", "-A", "celery_worker", "worker", "-c", "4", "-l", "info"]
    quick = ["--without-mingle", "--without-gossip", "--logfile", tmp_path / "celery.log"]
    main = start([*command, *quick], cwd=ROOT / "examples/queues", start_new_session=True)
    children = Path(f"/proc/{main.pid}/task/{main.pid}/children")
    yield lambda: [process.identify(int(pid)) for pid in children.read_text().split()]
    with suppress(ProcessLookupError):
        os.killpg(main.pid, signal.SIGKILL)


@pytest.mark.timeout(900)
def test_thirty_orders_are_each_placed_once_while_workers_are_killed(queue, workers, shop, tmp_path):
    def send(order):
        return queue.send_task("celery_worker.place_order", [order]).id

    with Fleet() as fleet:
        with shop.holding("POST", "/checkout") as payment:
            sent = [send(ORDERS[0])]
            assert payment.arrived.wait(170)
            owner = fleet.store.read(payment.request.account).profile.lease.owner
            assert process.send_signal(owner.worker, signal.SIGKILL)
            until(lambda: "NeedsReview" in (tmp_path / "celery.log").read_text(), "the redelivery", 120)
        assert stores.profile(payment.request.account).state == "manual_review"

        sent += map(send, [*ORDERS[1:], *ORDERS[:2]])  # two of them a second time
        moments = sorted(random.sample(range(len(shop.requests), len(shop.requests) + 75), RANDOM_KILLS))

        def all_done():
            if moments and len(shop.requests) >= moments[0] and (victim := random.choice(workers())):
                del moments[0]
                process.send_signal(victim, signal.SIGKILL)
            judge_reviews(fleet, shop)
            return all(queue.backend.get_state(each) in ("SUCCESS", "FAILURE") for each in reversed(sent))

        until(all_done, "every delivery to end", 800)

        assert not moments
        assert {queue.backend.get_state(each) for each in sent} == {"SUCCESS"}
        assert Counter(order.ref for order in shop.orders()) == Counter(ORDERS)
        assert all(order.account == fleet.store.task(order.ref).profile for order in shop.orders())
        assert {order.account for order in shop.orders()} == set(PROFILES)
