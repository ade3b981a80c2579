"""A site has an ordinary write for a while, and then closes its connection without an answer."""

import contextlib
import time

import pytest

from profilelease.guard.writes.activity import PROMPT_S
from tests.support.network.scripts import outcome_of, post
from tests.support.product import stores
from tests.support.product.workers import Raised

A_WHILE_S = 0.6


@pytest.mark.parametrize(("delay_s", "state"), [(0, "manual_review"), (PROMPT_S + 0.5, "available")])
def test_it_arrives_once_and_is_a_doubt_only_if_the_worker_prompted_it(begin, worker, shop, delay_s, state):
    begin()
    shop.serve("/note", "ok")
    with shop.holding("POST", "/note") as held:
        later = f"new Promise(go => setTimeout(go, {delay_s * 1000}))"
        worker.evaluate(f"window.sent = {later}.then(() => {outcome_of(post('/note'))}); null")
        assert held.arrived.wait(60)
        time.sleep(A_WHILE_S)
        held.drop()
        assert worker.evaluate("sent") is False
    with contextlib.suppress(Raised):
        worker.finish()

    assert [request.path for request in shop.requests].count("/note") == 1
    assert stores.profile("shop-1").state == state
