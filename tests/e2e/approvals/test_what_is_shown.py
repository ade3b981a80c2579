"""An approval lets go only the request that was shown, and only while what was shown is still true."""

import pytest

from profilelease import ProfileLeaseError
from tests.e2e.approvals.pages import CLICK
from tests.e2e.done.sites import answers
from tests.support.product.approvals import approve, asked, contents, waiting
from tests.support.product.commands import cli
from tests.support.tiers import BASIC
from tests.support.waiting import until

POST = "fetch('/checkout', {method: 'POST', body: %s, headers: %s}).catch(() => 0); 0"
FORM = "application/x-www-form-urlencoded"


def sent(shop):
    return [request for request in shop.requests if (request.method, request.path) == ("POST", "/checkout")]


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        ("amount=1000", {"Content-Type": f"{FORM}; boundary=000"}),
        ("amount=1", {"Content-Type": FORM, "X-Times": "1000"}),
    ],
    ids=["a boundary that hides digits", "another header"],
)
def test_a_request_that_is_merely_alike_cannot_take_its_place(begin, worker, shop, body, headers):
    begin("/", approve="sensitive")
    worker.evaluate(POST % ("'amount=1'", {"Content-Type": FORM}))
    first = asked()
    worker.evaluate(POST % (repr(body), headers))
    worker.evaluate("fetch('/counter').then(() => 0)")  # by now the guard has seen the second
    assert [(field.name, field.value) for field in contents(first).fields] == [("amount", "1")]
    approve(first)

    [left] = until(lambda: sent(shop), "the order")
    assert (left.body, left.headers["X-Times"]) == (b"amount=1", None)


def test_a_second_click_on_a_multipart_form_asks_nothing_new(begin, worker, shop):
    begin("/", approve="sensitive")
    for _ in range(2):
        worker.evaluate(POST % ("(it => (it.set('amount', 1), it))(new FormData())", {}))
        worker.evaluate("fetch('/counter').then(() => 0)")
        approval = asked()
    approve(approval)
    until(lambda: sent(shop), "the order")
    worker.finish()
    assert len(sent(shop)) == 1


@pytest.mark.parametrize("pays_again", [False, True])
def test_a_cart_that_has_changed_is_asked_about_anew(begin, worker, shop, pays_again):
    begin(approve="sensitive")
    worker.do(CLICK)
    first = asked()
    worker.do(
        "page = context.new_page(); page.goto('/cart'); page.click('button'); page.wait_for_selector('.item')"
    )
    if pays_again:
        worker.do(f"page.goto('/checkout'); {CLICK}")
    until(lambda: (now := waiting()) and now[0].id != first.id, "the new question")

    with pytest.raises(ProfileLeaseError, match=r"has since sent POST .*/cart, so it is asked anew"):
        approve(first)
    assert shop.orders() == []

    def approve_the_latest():
        try:
            shown = cli("approvals", (latest := asked()).id).stdout
            return approve(latest) and shown
        except ProfileLeaseError:  # the second payment has made it anew once more
            return None

    assert f"| POST {shop.url}/cart" in until(approve_the_latest, "an answer that counts")
    assert len(until(shop.orders, "the order")) == 1


@BASIC
def test_a_changed_quantity_is_asked_anew(begin, worker, shop):
    cart = answers(shop, "/api/cart", 200)
    bought = answers(shop, "/api/pay", 200)
    shop.serve(
        "/app",
        "<select onchange=\"fetch('/api/cart', {method: 'POST', body: this.value})\">"
        "<option>0<option>1<option>25</select>"
        "<button onclick=\"fetch('/api/pay', {method: 'POST'})\">Pay</button>",
    )
    begin("/app", approve="sensitive")
    worker.do("page.select_option('select', '1')")
    until(lambda: cart, "one")
    worker.do("page.click('button')")
    question = asked()
    worker.do("page.select_option('select', '25')")
    until(lambda: len(cart) == 2, "many")
    anew = until(lambda: (now := waiting()) and now[0].id != question.id and now[0], "the new question")

    assert (anew.sent_before, bought) == ((f"POST {shop.url}/api/cart, 2 times",), [])
