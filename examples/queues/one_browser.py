"""A queue worker that keeps its browser open from one order to the next.

redis-cli lpush orders order-1042 order-1043
python examples/queues/one_browser.py worker-1
"""

import contextlib
import logging
import os
import sys
import time

import redis
from order import place
from playwright.sync_api import sync_playwright

import profilelease

MAX_LEASE_S = 1800  # then the profile gets its snapshot, and others get their turn
IDLE_S = 2


class Orders:
    """An order stays in this worker's own list until it is acknowledged, so a crash loses none."""

    def __init__(self, worker):
        url = os.environ.get("REDIS_URL", "redis://127.0.0.1:6379")
        self._redis, self._taken = redis.from_url(url, decode_responses=True), f"orders:{worker}"

    def take(self):
        return self._redis.blmove("orders", self._taken, IDLE_S, "RIGHT", "LEFT")

    def acknowledge(self, order):
        self._redis.lrem(self._taken, 1, order)

    def set_aside(self, order):
        """A person has to act first, and then pushes it to `orders` again."""
        self._redis.lpush("orders-set-aside", order)
        self.acknowledge(order)

    def put_back(self):
        while self._redis.lmove(self._taken, "orders", "RIGHT", "LEFT"):
            pass


def work(orders, order):
    """One lease and one browser, for as long as orders keep coming."""
    leave_at = time.monotonic() + MAX_LEASE_S
    with profilelease.acquire(tag="buyers", task=order, wait=10) as lease, sync_playwright() as playwright:
        page = playwright.chromium.launch_persistent_context(**lease.playwright_options).new_page()
        while order:
            if lease.task:
                place(lease, page)
            following = orders.take() if time.monotonic() < leave_at else None
            with contextlib.suppress(profilelease.AlreadyDone):  # then `lease.task` is None
                lease.next_task(following)
            orders.acknowledge(order)
            order = following


def main(orders):
    while True:
        orders.put_back()  # what a crash or an error has left
        if order := orders.take():
            try:
                work(orders, order)
            except profilelease.AlreadyDone:
                orders.acknowledge(order)
            except Exception as error:  # any error is safe to retry, but not every retry can help
                logging.exception("an order was not placed")
                if isinstance(error, profilelease.ProfileLeaseError) and not error.retryable:
                    orders.set_aside(error.task or order)
                time.sleep(1)


if __name__ == "__main__":
    main(Orders(sys.argv[1]))
