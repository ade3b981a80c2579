"""`once`: one effect, or a review, by whatever way it is called."""

import asyncio
import shlex
import sys

import pytest

import profilelease
from examples.shop import Response
from profilelease import aio
from tests.e2e.done.sites import CLICK, PAY, answers, button, is_done, other_site, state
from tests.support.product import stores
from tests.support.product.approvals import approve, asked
from tests.support.product.commands import PROFILELEASE, cli
from tests.support.product.workers import Raised, decided, kill
from tests.support.tiers import BASIC

ONCE = """
def ordered():
    page.goto('/orders')
    return page.locator('.order').count() > 0
pay = lambda: page.click('button', no_wait_after=True)
lease.once('pay', pay, check=ordered, prepare=lambda: page.goto('/checkout'), within=1)
"""


def come_back(worker, shop):
    return worker.acquire("shop-1", task="order-1", verify_after=0, wait=60).launch(shop)


@BASIC
def test_a_look_that_finds_the_order_accounts_for_a_gateways_error(begin, worker, shop):
    shop.routes["POST", "/checkout"] = lambda request: shop.place_order(request) and Response("Timeout", 504)
    begin()
    worker.do(ONCE + ONCE)
    worker.finish()

    assert (len(shop.orders()), is_done(), state()) == (1, True, "available")


@BASIC
def test_an_error_inside_a_200_is_found_and_the_next_attempt_orders(begin, worker, shop):
    place_order, shop.routes["POST", "/checkout"] = (
        shop.place_order,
        lambda request: Response("Card declined"),
    )
    begin(verify_after=0)
    with pytest.raises(
        Raised, match=r"NeedsReview: .*'pay' is not finished. The site does not show its effect"
    ):
        worker.do(ONCE)
    assert not is_done()

    shop.routes["POST", "/checkout"] = place_order
    come_back(worker, shop).do(ONCE)
    worker.finish()
    assert (len(shop.orders()), is_done(), state()) == (1, True, "available")


@BASIC
def test_after_a_kill_it_looks_and_does_not_order_again(begin, crew, worker, shop):
    begin(verify_after=0)
    with shop.holding("POST", "/checkout") as held:
        worker.send("do", ONCE)
        assert held.arrived.wait(60)
        kill(worker.id)
        decided("shop-1")
    second = come_back(crew.worker(), shop)
    second.do(ONCE)
    second.finish()

    assert (len(shop.orders()), is_done(), state()) == (1, True, "available")


def test_it_waits_for_an_approval_before_it_looks(begin, worker, shop):
    begin(approve="sensitive")
    worker.send("do", ONCE)
    approve(asked())
    worker.reply()
    worker.finish()
    assert len(shop.orders()) == 1


@pytest.mark.parametrize("path", ["/api/everything", "/api/orders/mine"])
def test_a_look_that_the_guard_has_blinded_proves_nothing(begin, worker, shop, path):
    answers(shop, "/api/everything", 200)
    button(shop, "await post('/api/everything', 'buy')")
    shop.serve(
        "/list", f"<script>fetch('{path}', {{method: 'POST'}}).catch(() => window.over = true)</script>"
    )
    begin("/app", verify_after=0)
    worker.enter(PAY)
    worker.do(CLICK)
    worker.fail()

    come_back(worker, shop).do("page.goto('/list'); page.wait_for_function('window.over')")
    with pytest.raises(Raised, match=f"NeedsReview: The doubt stays.*rules add harmless {shop.url}{path}"):
        worker.do("lease.resolve(went_through=False)")
    assert state() == "manual_review"


def test_while_it_verifies_a_form_with_a_narrow_rule_opens(begin, worker, shop):
    shop.serve(
        "/list", '<form method="post" action="/echo"><button name="show" value="all">Open</button></form>'
    )
    begin(verify_after=0)
    stores.rule("harmless", "/echo", method="POST")
    worker.enter(PAY)
    worker.fail()

    come_back(worker, shop).do(
        "page.goto('/list'); page.click('button'); page.wait_for_url('**/echo', timeout=20_000)"
    )
    worker.do("lease.resolve(went_through=False)")
    worker.finish()


@pytest.fixture
def profile(quick_browser):
    stores.add("shop-1")


def test_a_later_attempt_looks_before_it_acts(profile):
    effects = ["by a person, meanwhile"]
    with pytest.raises(KeyError), profilelease.acquire("shop-1", task="order-1"):
        raise KeyError
    with profilelease.acquire("shop-1", task="order-1") as lease:
        lease.once("pay", lambda: effects.append("again"), check=lambda: bool(effects))
        assert lease.finished("pay")
    assert len(effects) == 1


@pytest.mark.parametrize("found", [None, 1, "yes"])
def test_a_check_must_say_true_or_false(profile, found):
    with pytest.raises(profilelease.InvalidInput, match="must return True or False"):  # noqa: SIM117
        with profilelease.acquire("shop-1", task="order-1") as lease:
            lease.once("pay", lambda: None, check=lambda: found)
    assert state() == "manual_review"


def test_in_asyncio_it_asks_until_the_effect_shows(profile):
    calls = []

    async def note(name):
        calls.append(name)
        return calls.count("check") == 3

    async def work():
        async with aio.acquire("shop-1", task="order-1") as lease:
            await lease.once(
                "pay", lambda: note("pay"), check=lambda: note("check"), prepare=lambda: note("cart")
            )

    asyncio.run(work())
    assert (calls, is_done()) == (["cart", "pay", "check", "check", "check"], True)


@BASIC
def test_from_a_shell_script(profile, tmp_path):
    order = tmp_path / "order"
    pay = [sys.executable, "-c", f"open({str(order)!r}, 'x'); exit(9)"]  # it dies just after its effect
    once = [*PROFILELEASE, "once", "pay", "--check", shlex.join(["test", "-e", str(order)]), "--", *pay]
    run = ["run", "shop-1", "--task", "order-1", "--verify-after", "0", "--", *once]

    assert [cli(*run, code=None).returncode for _ in range(2)] == [9, 0]
    assert (is_done(), state()) == (True, "available")


def test_a_refused_list_of_orders_is_no_proof(begin, worker, shop):
    effects = answers(shop, "/api/pay", 200)
    shop.routes["POST", "/api/orders/mine"] = lambda request: Response(str(len(effects)))
    button(shop, "await post('/api/pay')")
    button(shop, "window.n = 0; window.n = +await (await post('/api/orders/mine')).text()", "/account-page")
    once = f"""
def ordered():
    page.goto('/account-page'); {CLICK}
    return page.evaluate('window.n') > 0
def pay():
    {CLICK}
lease.once('pay', pay, check=ordered, prepare=lambda: page.goto('/app'), within=1)
"""
    begin("/app", verify_after=0)
    worker.enter(PAY)
    worker.do(CLICK)
    worker.fail()
    with pytest.raises(Raised, match="The doubt stays"):
        come_back(worker, shop).do(once)
    assert len(effects) == 1


def test_the_look_that_settles_a_doubt_is_as_patient_as_the_one_that_confirms(quick_browser):
    stores.add("shop-1")
    effects = []

    def deliver(die):
        looks = []

        def pay():
            effects.append("order")
            if die:
                raise KeyError

        def check():  # the list is drawn a moment after the first look
            looks.append(1)
            return len(looks) > 1 and bool(effects)

        with profilelease.acquire("shop-1", task="order-1", verify_after=0, wait=30) as lease:
            lease.once("pay", pay, check=check)

    with pytest.raises(KeyError):
        deliver(True)
    deliver(False)
    assert effects == ["order"]


def test_a_third_partys_tag_blinds_no_look(begin, worker, shop):
    answers(shop, "/api/pay", 503, 200)
    answers(shop, "/tag", 200)
    tag = f"fetch('{other_site(shop)}/tag', {{method: 'POST'}})"
    button(shop, f"await {tag}; await post('/api/pay')")
    shop.serve("/list", f"<script>{tag}.catch(() => 0).then(() => window.over = true)</script>")
    begin("/app", verify_after=0)
    worker.enter(PAY)
    worker.do(CLICK)
    worker.fail()
    come_back(worker, shop).do("page.goto('/list'); page.wait_for_function('window.over')")
    worker.do("lease.resolve(went_through=False)")
    assert worker.do("lease.doubt") is None


def test_a_check_may_use_the_request_api(begin, worker, shop):
    effects = answers(shop, "/api/pay", 503, 200)
    shop.routes["GET", "/count"] = lambda request: Response(str(len(effects)))
    button(shop, "await post('/api/pay')")
    once = f"""
def pay():
    {CLICK}
ordered = lambda: page.request.get('{shop.url}/count').text() == '1'
lease.once('pay', pay, check=ordered, prepare=lambda: page.goto('/app'), within=0)
"""
    begin("/app", verify_after=0)
    with pytest.raises(Raised, match="does not show its effect"):
        worker.do(once)
    come_back(worker, shop).do(once)
    worker.finish()
    assert (len(effects), is_done()) == (1, True)


def test_a_tag_on_the_first_page_does_not_bar_verifying(begin, worker, shop):
    answers(shop, "/tag", 200)
    shop.serve(
        "/app",
        f"<script>fetch('{other_site(shop)}/tag', {{method: 'POST'}}).then(() => window.over = true)</script>",
    )
    begin("/app", verify_after=0)
    worker.do("page.wait_for_function('window.over')")
    worker.enter(PAY)
    worker.fail()
    come_back(worker, shop)
    assert worker.do("lease.doubt.step") == "pay"
