"""What avoids the gate is a doubt, and never "not touched"."""

from pathlib import Path

import pytest

from profilelease.host.process import command_line
from tests.e2e.done.sites import is_done, state
from tests.support.needs import need
from tests.support.product import stores
from tests.support.product.commands import cli
from tests.support.product.workers import between_writes, decided, kill, session, stored
from tests.support.waiting import until

ATTACH = """
context = playwright.chromium.connect_over_cdp(lease.cdp_url).contexts[0]
page = context.new_page()
page.goto(url + '/checkout')
"""
WAYS = {
    "context.request": "context.request.post(url + '/checkout')",
    "route.fetch": "page.route('**/checkout', lambda route: route.fulfill(response=route.fetch()))\n"
    """page.evaluate("fetch('/checkout', {method: 'POST'}).then(() => 0)")""",
}


def attach(worker, shop, **terms):
    stores.add("shop-1")
    worker.acquire("shop-1", task="order-1", **terms).do(ATTACH, url=shop.url)


@pytest.mark.parametrize("way", WAYS)
def test_an_attached_clients_own_request_goes_to_review(worker, shop, quick_browser, way):
    attach(worker, shop)
    worker.do(WAYS[way])
    kill(worker.id)

    assert (len(shop.orders()), decided("shop-1").outcome) == (1, "manual_review")
    assert any(way in write.url for write in decided("shop-1").evidence.writes)


@pytest.mark.parametrize("terms", [{"read_only": True}, {"approve": "all"}], ids=str)
def test_it_is_refused_where_unwatched_traffic_is_and_fails_no_task(worker, shop, quick_browser, terms):
    attach(worker, shop, **terms)
    worker.do(
        f"try: error = None; {WAYS['context.request']}\nexcept Exception as raised: error = str(raised)"
    )
    assert "page.evaluate" in worker.do("error")
    worker.finish()

    assert (shop.orders(), is_done(), state()) == ([], True, "available")


@pytest.mark.parametrize("then", ["", "context.close()"], ids=["running", "closed again"])
def test_a_browser_that_the_worker_launched_itself_goes_to_review(worker, shop, then):
    stores.add("shop-1")
    worker.acquire("shop-1", task="order-1").do(
        "context = playwright.chromium.launch_persistent_context(lease.user_data_dir, executable_path=program)\n"
        "context.pages[0].goto(url + '/checkout'); context.pages[0].click('button')\n" + then,
        program=need("chromium-headless-shell"),
        url=shop.url,
    )
    until(shop.orders, "the order")
    kill(*session(worker.id))

    assert "a browser that the guard did not launch" in decided("shop-1").reason
    assert state() == "manual_review"


def kill_guard_before_its_browser_is_recorded(worker, then="pass", **values):
    """`then` is what the worker does when its launch has failed."""
    stores.add("shop-1")
    worker.acquire("shop-1", task="order-1").start_playwright()
    log = Path(worker.do("lease.user_data_dir"), "Default/Local Storage/leveldb/LOG")
    launch = "playwright.chromium.launch_persistent_context(**lease.playwright_options)"

    def is_waiting():
        return any("read -r word" in command_line(each.pid) for each in worker.browser_processes())

    with between_writes():
        worker.send("do", f"try: {launch}\nexcept Exception: {then}", **values)
        until(lambda: log.exists() or is_waiting(), "the browser to go as far as it can")
        kill(worker.guard)
        worker.reply()
        assert stored("shop-1").lease.browser is None
    kill(*session(worker.id))
    cli("recover", "shop-1")


def test_the_guards_own_browser_is_no_doubt_although_the_store_never_heard_of_it(worker, quick_browser):
    kill_guard_before_its_browser_is_recorded(worker)

    assert decided("shop-1").outcome == "available"


def test_a_browser_that_the_worker_launches_in_its_place_goes_to_review(worker, shop, quick_browser):
    kill_guard_before_its_browser_is_recorded(
        worker,
        "playwright.chromium.launch_persistent_context(lease.user_data_dir, executable_path=program)"
        ".pages[0].goto(url)",
        program=need("chromium-headless-shell"),
        url=shop.url,
    )

    assert "a browser that the guard did not launch" in decided("shop-1").reason
