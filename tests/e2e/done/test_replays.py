"""A service worker keeps an order that failed, and sends it again whenever a page of its site loads."""

import pytest

from examples.shop import Response
from profilelease.logins.keeper import check_login
from tests.e2e.done.sites import CLICK, PAY, answers, button, is_done, state
from tests.support.product import stores
from tests.support.product.workers import Raised
from tests.support.tiers import BASIC

# It never gives an order up until the site has accepted it, and is slower than a worker's first click.
OUTBOX = """
const send = () => fetch('/api/orders', {method: 'POST', body: 'beans'}).then(it => it.ok, () => false);
oninstall = () => skipWaiting();
onactivate = () => clients.claim();
onmessage = event => event.waitUntil((async () => {
    const box = await caches.open('outbox');
    if (event.data == 'order' && !await send()) await box.put('/kept', new Response());
    if (event.data == 'flush') {
        await new Promise(go => setTimeout(go, 300));
        if (await box.match('/kept') && await send()) await box.delete('/kept');
    }
    event.source.postMessage(event.data);
})());
"""
APP = """<button>Order</button><a href="#">Help</a><script>
navigator.serviceWorker.register('/outbox.js');
const tell = what => navigator.serviceWorker.ready.then(it => it.active.postMessage(what));
navigator.serviceWorker.onmessage = ({data}) => {
    if (data == 'order') window.over = true;
    else document.body.append(Object.assign(document.createElement('p'), {id: 'flushed', textContent: '.'}));
};
document.querySelector('button').onclick = () => { window.over = false; tell('order') };
tell('flush');
</script>"""
OPEN = "page.goto('/app'); page.click('a'); page.wait_for_selector('#flushed')"


@pytest.fixture
def fail_to_order(begin, worker, shop):
    def fail_to_order(**terms):
        shop.routes["GET", "/outbox.js"] = lambda request: Response(
            OUTBOX, headers={"Content-Type": "text/javascript"}
        )
        shop.serve("/app", APP)
        begin("/app", **terms)
        worker.do(OPEN)
        worker.enter(PAY)
        worker.do(CLICK)

    return fail_to_order


def test_a_check_sends_no_order_that_is_in_doubt(fail_to_order, worker, shop):
    effects = answers(shop, "/api/orders", 504, 200, acts_on=(200, 504))
    fail_to_order()
    worker.fail()
    stores.configure("shop-1", check_url=f"{shop.url}/app", logged_in="#flushed")

    assert (check_login("shop-1").status, effects) == ("ok", ["beans"])


@BASIC
def test_the_next_attempts_order_leaves_and_the_kept_one_never_does(fail_to_order, worker, shop):
    effects = answers(shop, "/api/orders", 503, 200)
    fail_to_order(verify_after=0)
    with pytest.raises(Raised, match="answered 503"):
        worker.leave()

    worker.acquire("shop-1", task="order-1", verify_after=0).launch(shop).do(OPEN)
    worker.do("lease.resolve(went_through=False)")
    worker.do(OPEN)
    worker.enter(PAY)
    worker.do(f"{OPEN}; {CLICK}")
    worker.finish()
    assert (effects, is_done()) == (["beans"], True)

    worker.acquire("shop-1", task="order-2").launch(shop).do(OPEN)
    assert effects == ["beans"]
    worker.do(CLICK)  # the same again, on purpose
    worker.finish()
    assert (effects, state()) == (["beans"] * 2, "available")


def test_an_order_that_was_refused_does_not_leave_in_a_later_lease(fail_to_order, worker, shop):
    effects = answers(shop, "/api/orders", 200)
    fail_to_order(read_only=True)
    worker.finish()

    worker.acquire("shop-1", task="order-2").launch(shop).do(OPEN)
    worker.finish()
    assert (effects, state()) == ([], "available")


def test_a_read_that_was_left_behind_breaks_no_later_page(begin, worker, shop):
    answers(shop, "/api/inbox", 200)
    button(shop, "post('/api/inbox')")
    shop.serve(
        "/inbox",
        "<script>fetch('/api/inbox', {method: 'POST', body: 'a'}).then(r => window.got = r.status)</script>",
    )
    begin("/app")
    with shop.holding("POST", "/api/inbox") as held:
        worker.do(CLICK)
        assert held.arrived.wait(30)
        worker.do("page.goto('/app')")
        worker.finish()
    assert (is_done(), state()) == (True, "available")
    got = []
    for task in ("order-2", "order-3"):
        worker.acquire("shop-1", task=task).launch(shop).do(
            "page.goto('/inbox'); page.wait_for_function('window.got')"
        )
        got.append(worker.do("page.evaluate('window.got')"))
        worker.finish()
    assert got == [200, 200]
