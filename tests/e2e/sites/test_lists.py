"""Whom a list binds, what a refusal does to a task, and how a site's list is learned."""

import shlex

import pytest

from examples.shop import Response
from tests.e2e.approvals.pages import CLICK, PAY
from tests.support.network.site import Site
from tests.support.product import stores
from tests.support.product.approvals import writes
from tests.support.product.commands import cli, report
from tests.support.product.consoles import Told
from tests.support.product.workers import Raised
from tests.support.tiers import BASIC
from tests.support.waiting import until

HOME = "127.0.0.1"
TAGS = """<img src="{0}/image"><iframe name=pixel></iframe><form method=post target=pixel action="{0}/echo"></form>
<script>fetch("{0}/echo", {{method: "POST", mode: "no-cors"}}); new WebSocket("{1}/socket")</script>"""


def tags_of(other):
    return TAGS.format(other.url, other.url.replace("http", "ws"))


@BASIC
def test_lists_are_set_shown_and_cleared_and_bad_ones_refused():
    added = report(
        "add", "shop-1", "--site", "Shop.example", "--site", "pay.example", "--load-from", "cdn.example"
    )
    assert (added["sites"], added["load_from"]) == (["shop.example", "pay.example"], ["cdn.example"])
    assert "shop.example, pay.example" in cli("show", "shop-1").stdout
    token = ("token", "create", "agent", "--profile", "shop-1", "--role", "worker")
    for command in (("set", "shop-1"), token):
        assert "public suffix" in cli(*command, "--site", "co.uk", code=2).stderr
    assert (
        "could never match" in cli("run", "shop-1", "--site", "*.shop.example", "--", "true", code=2).stderr
    )
    assert (
        "only a worker's"
        in cli("token", "create", "ann", "--role", "admin", "--site", "a.example", code=2).stderr
    )
    assert (stores.profile("shop-1").token, report("token", "list")) == (0, [])

    cleared = report("set", "shop-1", "--site", "")
    assert (cleared["sites"], cleared["load_from"]) == ([], ["cdn.example"])


def test_a_lease_cannot_widen_the_profiles_list_which_does_not_bind_a_check(
    worker, shop, other, quick_browser
):
    stores.add("shop-1", sites=[HOME], check_url=other.serve("/me", "<p id=me>Ann"), logged_in="#me")
    worker.acquire("shop-1", sites=[HOME, "127.0.0.2"]).launch(shop)
    with pytest.raises(Raised, match=r"To allow it, the profile needs --site 127\.0\.0\.2\."):
        worker.do("page.goto(url)", url=other.url)
    assert other.requests == []
    until(lambda: stores.profile("shop-1").state == "available", "the decision")
    cli("check", "shop-1")
    assert stores.profile("shop-1").login.status == "ok"


def test_a_task_that_verifies_can_check_a_login_off_its_list_and_gains_no_more(
    worker, shop, other, quick_browser
):
    stores.add("shop-1", check_url=other.serve("/me", "<p id=me>Ann"), logged_in="#me")
    worker.acquire("shop-1", task="order-1").launch(shop).do("page.goto('/')")
    worker.enter(PAY)
    worker.fail()

    worker.acquire("shop-1", task="order-1", verify_after=0, sites=[HOME]).launch(shop).do("page.goto('/')")
    worker.do("lease.resolve(went_through=False)")
    with pytest.raises(Raised, match="the lease needs --site"):
        worker.do("page.goto(url)", url=f"{other.url}/me")
    worker.finish()
    assert [request.path for request in other.requests].count("/me") == 1


def test_the_noisy_shop_works_within_its_list_and_refused_tags_fail_nothing(worker, other, quick_browser):
    with Site(noisy=True) as shop:
        checkout = shop.show_checkout
        shop.routes["GET", "/checkout"] = lambda request: Response(checkout(request).body + tags_of(other))
        stores.add("shop-1", sites=[HOME], load_from=["127.0.0.2"])
        worker.acquire("shop-1", task="order-1").launch(shop)
        told = Told(worker)
        worker.do(
            "page.goto('/cart'); page.click('button'); page.wait_for_selector('.item'); page.goto('/checkout')"
        )
        worker.evaluate("document.forms[1].submit()")
        until(lambda: len(told.lines) >= 2 and shop.noise.chat, "the refusals, and the shop's own chat")
        worker.enter(PAY)
        worker.evaluate(f"fetch('{other.url}/echo', {{method: 'POST'}}).catch(() => 0)")
        worker.do("page.click('button'); page.wait_for_selector('.order')")
        worker.finish()
    assert [order.items for order in shop.orders()] == [("Coffee beans",)]
    assert ([each.path for each in other.requests], stores.profile("shop-1").incident) == (["/image"], None)


@pytest.mark.parametrize("way", [pytest.param("form", marks=BASIC), "redirect"])
def test_a_payment_that_the_list_refuses_is_not_done(begin, worker, shop, other, way):
    shop.routes["POST", "/pay"] = lambda request: Response("", 303, {"Location": f"{other.url}/pay"})
    shop.serve(
        "/form", f"<form method=post action={other.url if way == 'form' else ''}/pay><button>Pay</button>"
    )
    begin("/form", sites=[HOME])
    told = Told(worker)
    worker.enter(PAY)
    worker.do(CLICK)
    told.wait_for("/pay was refused")
    with pytest.raises(Raised, match=r"(?s)'pay' is not finished.*the lease needs --site 127\.0\.0\.2"):
        worker.leave()
    assert other.requests == []


def test_learn_prints_the_lists_under_which_the_page_works(worker, shop, other, quick_browser):
    stores.add("shop-1", sites=["elsewhere.example"])
    page = shop.serve("/tagged", tags_of(other))
    printed = cli("rules", "learn", "shop-1", page, "--seconds", 8).stdout.splitlines()
    assert printed[0] == f"These pages need: --site {HOME} --load-from 127.0.0.2"
    assert printed[1].startswith("They also write to 127.0.0.2.")

    cli("set", "shop-1", *shlex.split(printed[0].partition(": ")[2]))
    other.requests.clear()
    worker.acquire("shop-1").launch(shop).do("page.goto('/tagged')")
    assert worker.evaluate("document.images[0].width") == 1
    worker.finish()
    assert writes(other) == []
