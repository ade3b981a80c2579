"""A worker clicks, and does not look at what came of it. It is told when its work failed."""

import pytest

from examples.shop import Response, redirect
from tests.e2e.done.sites import CLICK, PAY, answers, button, is_done, nowhere, other_site, state
from tests.support.product import stores
from tests.support.product.commands import cli
from tests.support.product.workers import Raised, decided, kill
from tests.support.tiers import BASIC
from tests.support.waiting import until


def pay_in_vain(worker, why, clicks=1):
    worker.enter(PAY)
    for _ in range(clicks):
        worker.do(CLICK)
    with pytest.raises(
        Raised, match=f"NeedsReview: The sensitive step 'pay' is not finished.*{why}"
    ) as raised:
        worker.leave()
    assert (is_done(), state()) == (False, "manual_review")
    return str(raised.value)


def pay(worker):
    worker.enter(PAY)
    worker.do(CLICK)
    worker.finish()
    assert (is_done(), state()) == (True, "available")


@BASIC
@pytest.mark.parametrize(
    ("status", "words"), [(403, "was rejected"), (504, "may or may not have taken effect")]
)
def test_an_order_that_is_answered_with_an_error_finishes_no_step(begin, worker, shop, status, words):
    answers(shop, "/api/bookings", status)
    button(shop, "await post('/api/bookings')")
    begin("/app")

    error = pay_in_vain(worker, rf"{words} \(answered {status}\)")
    assert f"profilelease rules add harmless {shop.url}/api/bookings --method POST" in error
    for command in ("show", "log"):
        assert f"{words} (answered {status})" in " ".join(cli(command, "shop-1").stdout.split())


@pytest.mark.parametrize(
    "headers", ["{}", "{'Content-Type': 'application/json'}"], ids=["simple", "preflighted"]
)
def test_a_token_from_another_site_vouches_for_no_order_that_cannot_connect(begin, worker, shop, headers):
    answers(shop, "/v1/tokens", 200)
    button(
        shop,
        f"await post('{other_site(shop)}/v1/tokens'); await post('{nowhere()}/api/bookings', 'a', {headers})",
    )
    begin("/app")
    pay_in_vain(worker, "bookings was never sent")


@pytest.mark.parametrize("terms", [{}, {"repeatable": True}], ids=str)
def test_a_form_that_cannot_connect_leaves_the_task_to_be_delivered_again(begin, worker, shop, terms):
    shop.serve("/app", f'<form method="post" action="{nowhere()}/checkout"><button>Pay</button></form>')
    begin("/app", **terms)
    worker.do("page.click('button')")
    with pytest.raises(Raised, match=r"LeaseLost: The task is not recorded as done.*never sent"):
        worker.finish()

    assert (is_done(), state()) == (False, "available")
    assert worker.acquire("shop-1", task="order-1").do("lease.attempt") == 2


def test_outside_a_step_a_rejection_is_the_workers_business_and_a_gateways_error_is_not(begin, worker, shop):
    answers(shop, "/api/orders", 422, 504)
    button(shop, "await post('/api/orders')")
    begin("/app")
    worker.do(f"{CLICK}; lease.next_task('order-2'); {CLICK}")
    with pytest.raises(Raised, match="NeedsReview: The task is not recorded as done"):
        worker.finish()

    assert (is_done("order-1"), is_done("order-2"), state()) == (True, False, "manual_review")


@pytest.mark.parametrize("path", ["/api/orders", "/api/bookings"])
def test_a_second_click_after_a_gateways_error_orders_nothing(begin, worker, shop, path):
    effects = answers(shop, path, 504, 200, acts_on=(200, 504))
    body = "Math.random()" if "orders" in path else "'a'"  # only a weighty write's body need not match
    button(shop, f"await post('{path}', {body})")
    begin("/app")
    pay_in_vain(worker, "answered 504", clicks=2)
    assert len(effects) == 1


@pytest.mark.parametrize(("status", "headers"), [(401, "{}"), (503, "{'Idempotency-Key': 'k1'}")])
def test_a_page_that_tries_again_makes_up_for_its_write(begin, worker, shop, status, headers):
    effects = answers(shop, "/api/orders", status, 200)
    button(
        shop,
        f"if (!(await post('/api/orders', 'a', {headers})).ok) await post('/api/orders', 'a', {headers})",
    )
    begin("/app")
    pay(worker)
    assert len(effects) == 1


@BASIC
def test_redirects_that_end_at_the_login_page_are_a_rejection(worker, shop, quick_browser):
    shop.routes["POST", "/api/bookings"] = lambda request: redirect("/account")  # which leads on to /login
    button(shop, "await post('/api/bookings')")
    stores.add("shop-1", login_url="/login")
    worker.acquire("shop-1", task="order-1").launch(shop).do("page.goto('/app')")
    pay_in_vain(worker, "it led to the login page")


@pytest.mark.parametrize("status", [200, 403])
def test_after_a_307_the_next_hop_counts(begin, worker, shop, status):
    shop.routes["POST", "/api/orders"] = lambda r: Response("", 307, {"Location": f"{other_site(shop)}/v2"})
    answers(shop, "/v2", status)
    button(shop, "await post('/api/orders')")
    begin("/app")
    pay(worker) if status == 200 else pay_in_vain(worker, "v2 was rejected")


def test_a_rejection_that_comes_after_its_step_has_finished_undoes_that(begin, worker, shop):
    answers(shop, "/api/orders", 402)
    button(shop, "post('/api/orders')")
    begin("/app")
    with shop.holding("POST", "/api/orders"):
        worker.enter(PAY)
        worker.do(CLICK)
        worker.leave()
    until(lambda: not worker.do("lease.finished('pay')"), "the late answer")
    with pytest.raises(Raised, match="NeedsReview: The task is not recorded as done"):
        worker.finish()


def test_a_third_partys_tags_fail_nothing(begin, worker, shop):
    answers(shop, "/api/bookings", 200)
    answers(shop, "/tag", 500)
    failing = f"post('{other_site(shop)}/tag?u=' + escape(location.origin + '/checkout'))"
    tags = f"{failing}, post('{nowhere('localhost')}/tag')"
    button(shop, f"await post('/api/bookings'); await Promise.allSettled([{tags}])")
    begin("/app")
    pay(worker)


def test_a_click_that_saves_by_a_beacon_is_not_repeated(begin, worker, shop):
    effects = answers(shop, "/save", 200)
    button(shop, "navigator.sendBeacon('/save', 'a')")
    begin("/app")
    worker.do(CLICK)
    until(lambda: effects, "the save")
    kill(worker.id)

    assert decided("shop-1").reason == f"A write was sent (POST {shop.url}/save)."


def test_a_shop_may_post_its_banks_form_again_from_its_own_page(begin, worker, shop):
    def posts_itself(url):
        form = f'<form method="post" action="{url}"><input name="r" value="1"></form>'
        return f"{form}<script>document.forms[0].submit()</script>"

    def come_back(request):
        if request.headers["Origin"] != shop.url:  # so it had no Lax cookie
            return Response(posts_itself("/checkout"))
        return shop.place_order(request) and Response("<p id=paid>")

    shop.routes["POST", "/checkout"] = come_back
    shop.serve("/bank", posts_itself(f"{shop.url}/checkout"))
    button(
        shop,
        f"document.body.append(Object.assign(document.createElement('iframe'), {{src: '{other_site(shop)}/bank'}}))",
    )
    begin("/app")
    worker.enter(PAY)
    worker.do(CLICK)
    until(shop.orders, "the order")
    worker.do(
        "page.frames[1].wait_for_selector('#paid', state='attached'); page.frames[1].evaluate('location.reload()')"
    )
    until(
        lambda: any(event.kind == "repeat_refused" for event in stores.trail("shop-1")),
        "the reload's refusal",
    )
    worker.finish()

    assert (len(shop.orders()), is_done(), state()) == (1, True, "available")


@pytest.mark.parametrize(
    ("mark", "params"),
    [("beginStep", {"name": "pay", "sensitve": True}), ("endStep", {"name": "pay", "okay": False})],
)
def test_a_misspelt_key_of_a_mark_is_refused(begin, worker, mark, params):
    begin()
    with pytest.raises(Raised, match=f"InvalidInput: {mark} has no parameter '{list(params)[1]}'"):
        worker.do(
            "context.new_cdp_session(page).send(f'ProfileLease.{mark}', params)", mark=mark, params=params
        )


def test_a_slow_order_that_fails_after_its_step_is_not_done(begin, worker, shop):
    answers(shop, "/api/validate", 200)
    answers(shop, "/api/bookings", 402)
    button(shop, "await post('/api/validate'); post('/api/bookings')")
    begin("/app")
    with shop.holding("POST", "/api/bookings"):
        worker.enter(PAY)
        worker.do(CLICK)
        worker.leave()
    until(
        lambda: any(e.kind == "answer" and e.detail["status"] == 402 for e in stores.trail("shop-1")), "402"
    )
    with pytest.raises(Raised, match="'pay' is unfinished"):
        worker.finish()
    assert not is_done()


def test_a_third_partys_tag_excuses_no_failed_order(begin, worker, shop):
    answers(shop, "/api/bookings", 500)
    answers(shop, "/tag", 200)
    button(shop, f"await post('/api/bookings'); await post('{other_site(shop)}/tag?page=/checkout')")
    begin("/app")
    worker.enter(PAY)
    worker.do(CLICK)
    with pytest.raises(Raised, match="answered 500"):
        worker.finish()
    assert not is_done()


def test_a_login_page_that_redirects_on_is_a_rejection(worker, shop, quick_browser):
    shop.routes["POST", "/book"] = lambda request: redirect("/signin")
    shop.routes["GET", "/signin"] = lambda request: redirect("/sso")
    shop.serve("/sso", "<input type=password>")
    shop.serve("/app", '<form method="post" action="/book"><button>Pay</button></form>')
    stores.add("shop-1", login_url="/signin")
    worker.acquire("shop-1", task="order-1").launch(shop).do("page.goto('/app')")
    worker.enter(PAY)
    worker.do("page.click('button')")
    with pytest.raises(Raised, match="led to the login page"):
        worker.finish()
    assert not is_done()
