"""examples/queues/one_browser.py on a real Redis."""

import sys
from collections import Counter

import redis

from tests.support.needs import ROOT
from tests.support.product import stores
from tests.support.product.commands import cli
from tests.support.waiting import until

ORDERS = [f"order-{number}" for number in range(8)]


def test_each_order_is_placed_once_although_the_worker_is_killed_twice(redis_url, accounts, shop, start):
    accounts("buyers", "ann", "bob")
    command = [sys.executable, ROOT / "examples/queues/one_browser.py", "worker-1"]
    with redis.from_url(redis_url) as queue:
        queue.lpush("orders", *ORDERS[:3])
        worker = start(command)
        until(lambda: len(shop.orders()) == 3 and queue.llen("orders:worker-1") == 1, "three orders", 120)
        worker.kill()  # the third is not acknowledged, and may or may not be recorded as done
        worker.wait()

        with shop.holding("POST", "/checkout") as payment:
            queue.lpush("orders", *ORDERS[3:], ORDERS[0])
            worker = start(command)
            until(lambda: settle_reviews(shop, queue) or payment.arrived.is_set(), "a payment", 120)
            worker.kill()
            worker.wait()

        start(command)
        until(lambda: queue.llen("orders-set-aside"), "the order in review to be set aside", 120)
        lists = ("orders", "orders:worker-1", "orders-set-aside")
        until(lambda: settle_reviews(shop, queue) or not queue.exists(*lists), "an empty queue", 170)

    assert Counter(order.ref for order in shop.orders()) == Counter(ORDERS)
    kinds = Counter(event.kind for name in ("ann", "bob") for event in stores.trail(name))
    assert kinds["verdict"] >= 1
    assert kinds["browser_started"] < len(ORDERS)


def settle_reviews(shop, queue):
    """Do as a person would: look at the shop's orders."""
    for profile in map(stores.profile, ("ann", "bob")):
        if profile.state == "manual_review":
            cli(
                "resolve",
                profile.name,
                "--as",
                "done" if shop.orders(ref=profile.task.id) else "retry",
                "--yes",
            )
    queue.lmove("orders-set-aside", "orders")
