"""A dead login is noticed by a check, by where a task failed or by the worker's word, and takes no more tasks."""

import socket
import time

import pytest

from examples.shop import Response
from profilelease.client.local import LocalTransport
from profilelease.core.logins.login_check import QUIET_S
from profilelease.protocol.calls import CheckLogin
from profilelease.protocol.options import LeaseOptions
from tests.support.network.scripts import post
from tests.support.product import stores
from tests.support.product.commands import PROFILELEASE, cli
from tests.support.product.workers import Raised, stored
from tests.support.tiers import BASIC

pytestmark = pytest.mark.usefixtures("quick_browser")


def check(url, selector="#account"):
    stores.configure("shop-1", check_url=url, logged_in=selector)
    transport = LocalTransport(LeaseOptions("shop-1"), kind="check")
    found = transport.begin()._ask(CheckLogin(), 100)
    assert transport.end().done
    return found.status, found.reason


def end_logins(shop):
    for login in shop._logins.values():
        login.ended = True


@BASIC
def test_a_check_tells_a_good_login_from_a_dead_one_and_keeps_the_rotated_cookie(worker, shop):
    stores.add("shop-1")
    worker.log_in(shop, "shop-1")
    assert [check(f"{shop.url}/account")[0] for _ in range(3)] == ["ok"] * 3
    end_logins(shop)
    assert check(f"{shop.url}/account")[0] == "logged_out"
    with pytest.raises(Raised, match="NeedsLogin"):
        worker.acquire("shop-1")


def test_a_site_in_trouble_logs_nobody_out(shop):
    stores.add("shop-1")
    shop.routes["GET", "/busy"] = lambda request: Response("<input type=password>", 429)
    shop.routes["GET", "/api"] = lambda request: Response(status=503)
    app = shop.serve("/app", "<script>fetch('/api')</script>")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for url, selector, cause in [
            (f"{shop.url}/busy", "#account", "429"),
            (app, "#account", "/api answered 503"),
            (f"http://127.0.0.1:{closed.getsockname()[1]}/", "#account", "net::ERR"),
            (shop.url, "a[", "not a CSS selector"),
        ]:
            status, reason = check(url, selector)
            assert (status, cause in reason) == ("unknown", True), reason


def test_a_page_gets_time_to_draw_what_a_slow_call_told_it(shop):
    stores.add("shop-1")
    shop.routes["GET", "/who"] = lambda request: time.sleep(QUIET_S + 1) or Response("ann")
    script = "fetch('/who').then(() => setTimeout(() => document.body.id = 'account', 400))"
    assert check(shop.serve("/app", f"<body><script>{script}</script>"))[0] == "ok"


@BASIC
def test_a_pool_moves_a_task_that_failed_on_the_login_page(worker, shop):
    for name in ("dead", "healthy"):
        stores.add(name, tags=["pool"])
        stores.configure(name, login_url="/login")
    worker.log_in(shop, "healthy")
    worker.acquire(tag="pool", task="report-1").launch(shop)
    assert (worker.profile, worker.account()) == ("dead", None)
    assert "The profile is logged out." in worker.fail()

    assert worker.acquire(tag="pool", task="report-1").launch(shop).account() == "ann"


def test_the_workers_word_keeps_its_task_from_being_done_even_if_it_is_swallowed(worker):
    stores.add("shop-1")
    worker.acquire("shop-1", task="report-1")
    worker.do("try: lease.logged_out('the list is empty')\nexcept profilelease.NeedsReview: pass")
    with pytest.raises(Raised, match=r"NeedsLogin.*not recorded as done"):
        worker.finish()

    assert "the list is empty" in cli("run", "shop-1", "--task", "report-1", "--", "true", code=77).stderr


def test_a_shell_script_can_say_both():
    for name in ("slow", "dead"):
        stores.add(name)
    cli("run", "slow", "--", *PROFILELEASE, "rest", "600", "the site said 429")
    assert "the site said 429" in cli("run", "slow", "--", "true", code=75).stderr
    cli("run", "dead", "--", *PROFILELEASE, "logged-out", "a login form", code=77)
    assert stored("dead").login.logged_out


def test_a_logged_out_task_cannot_conclude_that_its_order_is_missing(worker, shop):
    stores.add("shop-1")
    stores.configure("shop-1", check_url=f"{shop.url}/account", logged_in="#account")
    worker.log_in(shop, "shop-1")
    worker.acquire("shop-1", task="order-1").launch(shop).do("page.goto('/checkout')")
    worker.enter("lease.step('pay', sensitive=True)")
    worker.evaluate(post("/checkout"))
    worker.fail()
    end_logins(shop)

    worker.acquire("shop-1", task="order-1", verify_after=0).launch(shop).do("page.goto('/orders')")
    with pytest.raises(Raised, match="NeedsLogin"):
        worker.do("lease.resolve(went_through=page.locator('.order').count() > 0)")
    assert (len(shop.orders()), stores.profile("shop-1").state) == (1, "manual_review")
