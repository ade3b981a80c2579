"""A sensitive form whose answer is a page, and not a redirect. The browser keeps the form with that page."""

import pytest

from examples.shop import Response
from tests.support.product import stores
from tests.support.product.approvals import approve, asked, waiting, writes
from tests.support.product.workers import Raised
from tests.support.waiting import until

RECEIPT = '<h1>Thank you</h1><button id="refresh" onclick="location.reload()">Refresh</button>'
# With a route, Playwright turns the cache off. Chromium then sends the form on a step through the history too.
NO_CACHE = "page.route('**/nothing', lambda route: route.abort())"
ERROR_PAGE = """page.wait_for_function("location.protocol == 'chrome-error:'")"""
WAYS = {
    "reload": "page.reload()",
    "a reload past the cache": "context.new_cdp_session(page).send('Page.reload', {'ignoreCache': True})",
    "the page's own reload": "page.click('#refresh', no_wait_after=True)",
    "back": f"{NO_CACHE}; page.goto('/'); page.go_back()",
    "forward": f"{NO_CACHE}; page.go_back(); page.go_forward()",
    "the page's own history": f"{NO_CACHE}; page.goto('/'); page.evaluate('history.back()')",
}


@pytest.fixture(autouse=True)
def _receipt(shop):
    shop.routes["POST", "/checkout"] = lambda request: shop.place_order(request) and Response(RECEIPT)


def pay(worker):
    worker.do("page.click('button'); page.wait_for_selector('#refresh')")


def attempt(worker, way):
    worker.do(f"try: {way}\nexcept Exception: pass")


def refused():
    events = stores.trail("shop-1")
    return sum(each.detail["times"] for each in events if each.detail.get("refusal") == "resubmission")


def assert_refused(shop, orders=1):
    until(lambda: refused() or len(writes(shop)) > orders or waiting(), "its fate")
    assert (len(writes(shop)), waiting()) == (orders, [])


@pytest.mark.parametrize("way", WAYS)
def test_it_is_not_submitted_again(begin, worker, shop, way):
    begin()
    pay(worker)
    attempt(worker, WAYS[way])

    assert_refused(shop)
    worker.finish()
    assert (len(shop.orders()), stores.profile("shop-1").incident) == (1, None)


def test_nobody_is_asked_to_approve_a_reload(begin, worker, shop):
    begin(approve="sensitive")
    worker.do("page.click('button', no_wait_after=True)")
    approve(asked())
    worker.do("page.wait_for_selector('#refresh')")
    attempt(worker, WAYS["the page's own reload"])

    assert_refused(shop)
    worker.finish()


def test_back_gets_past_the_answer_and_the_same_form_can_be_submitted_on_purpose(begin, worker, shop):
    begin()
    pay(worker)
    worker.do("page.goto('/')")
    attempt(worker, "page.go_back()")
    worker.do(ERROR_PAGE)
    attempt(worker, "page.reload()")  # of the error page, which sends the form without its body
    worker.do("page.go_back(); page.wait_for_selector('form')")
    assert len(shop.orders()) == 1

    with_no_input = "page.evaluate('document.forms[0].submit()'); page.wait_for_selector('#refresh')"
    worker.do(with_no_input)
    worker.finish()
    assert len(shop.orders()) == 2


def test_a_form_that_only_its_step_made_sensitive_stays_so_in_the_next_task(begin, worker, shop):
    shop.serve("/form", '<form method="post" action="/form"><button>Go</button></form>')
    shop.routes["POST", "/form"] = lambda request: Response(RECEIPT)
    begin("/form", repeatable=True)
    worker.enter("lease.step('pay', sensitive=True)")
    pay(worker)
    worker.leave()
    worker.do("lease.next_task('order-2')")
    attempt(worker, "page.reload()")
    assert_refused(shop)

    worker.enter("lease.step('pay', sensitive=True)")
    attempt(worker, "page.reload()")
    with pytest.raises(Raised, match=r"step 'pay' is not finished.*reload"):  # it has had no effect
        worker.leave()
    assert writes(shop) == ["/form"]


def test_an_ordinary_form_is_reloaded_as_ever(begin, worker, shop):
    shop.routes["POST", "/cart"] = lambda request: Response(RECEIPT)
    begin("/cart")
    pay(worker)
    worker.do("page.reload()")
    assert writes(shop) == ["/cart", "/cart"]


def test_in_an_inner_frame_only_new_input_submits_it_again(begin, worker, shop):
    form = '<form method="post" action="/checkout" target="inner"><button>Pay</button></form>'
    shop.serve("/outer", f'{form}<iframe name="inner"></iframe>')
    begin("/outer")
    worker.do("page.click('button'); page.frame('inner').wait_for_selector('#refresh')")
    attempt(worker, "page.frame('inner').evaluate('location.reload()')")
    assert_refused(shop)

    worker.do("page.click('button')")
    until(lambda: len(shop.orders()) == 2, "the second order")


def test_the_error_page_of_a_form_whose_answer_was_lost_does_not_submit_it_again(begin, worker, shop):
    begin()
    with shop.holding("POST", "/checkout") as held:
        worker.do("page.click('button', no_wait_after=True)")
        assert held.arrived.wait(60)
        held.drop()
    worker.do(ERROR_PAGE)
    attempt(worker, "page.reload()")
    assert_refused(shop)
