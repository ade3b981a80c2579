"""examples/queues/temporal_worker.py on a real Temporal server, while its workers are killed."""

import asyncio
import random
import subprocess
import sys
from collections import Counter

import pytest
from temporalio.client import Client

from profilelease.services.context import Fleet
from tests.support.needs import ROOT, need
from tests.support.network.loopback import free_port
from tests.support.product.reviews import judge_reviews
from tests.support.product.workers import decided
from tests.support.waiting import until

ORDERS = [f"order-{number}" for number in range(10)]
RANDOM_KILLS = 4


@pytest.fixture
def loop():
    with asyncio.Runner() as runner:
        yield runner


@pytest.fixture
def client(start, loop, monkeypatch):
    port = free_port()
    options = ["--headless", "--ip", "127.0.0.1", "--port", port, "--log-level", "never"]
    server = start([need("temporal"), "server", "start-dev", *options], stdout=subprocess.PIPE)
    assert any(str(port) in line for line in server.stdout)  # it names its address once it is ready
    monkeypatch.setenv("TEMPORAL_ADDRESS", address := f"127.0.0.1:{port}")
    return loop.run(Client.connect(address))


@pytest.mark.timeout(900)
def test_ten_orders_are_each_placed_once_while_workers_are_killed(client, loop, accounts, start, shop):
    def send(order, delivery):
        starting = client.start_workflow("Order", order, id=f"{order}-{delivery}", task_queue="orders")
        return loop.run(starting)

    def new_worker():
        return start([sys.executable, ROOT / "examples/queues/temporal_worker.py"])

    def replace(number):
        workers[number].kill()
        workers[number] = new_worker()

    def failure_of(workflow):
        pending = loop.run(workflow.describe()).raw_description.pending_activities
        return pending and pending[0].last_failure.application_failure_info.type

    accounts("buyers", "ann", "bob", "cyd")
    workers = [new_worker()]
    with Fleet() as fleet:
        with shop.holding("POST", "/checkout") as payment:
            sent = [send(ORDERS[0], 1)]
            assert payment.arrived.wait(170)
            replace(0)
            assert decided(payment.request.account).outcome == "manual_review"
            until(lambda: failure_of(sent[0]) == "NeedsReview", "Temporal's next attempt", 170)

        workers.append(new_worker())
        sent += [send(order, 2) for order in ORDERS]  # the first of them a second time
        moments = sorted(random.sample(range(len(shop.requests), len(shop.requests) + 30), RANDOM_KILLS))

        def all_done():
            if moments and len(shop.requests) >= moments[0]:
                del moments[0]
                replace(random.randrange(len(workers)))
            judge_reviews(fleet, shop)
            return not moments and all(loop.run(each.describe()).close_time for each in reversed(sent))

        until(all_done, "every workflow to end", 600)

        results = [loop.run(each.result()) for each in sent]
        assert any("already done" in result for result in results)
        assert Counter(order.ref for order in shop.orders()) == Counter(ORDERS)
        assert all(order.account == fleet.store.task(order.ref).profile for order in shop.orders())
