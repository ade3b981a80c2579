"""However a worker or its page sends an order, a person is asked first."""

import pytest

import profilelease
from examples.shop import Response
from tests.e2e.approvals.pages import FETCH
from tests.support.needs import need
from tests.support.product import stores
from tests.support.product.approvals import approve, asked, deny, writes
from tests.support.waiting import until

WORKER = "onmessage = () => fetch('/checkout', {method: 'POST'})"
POPUP = '<form method="post" action="/checkout" target="_blank"><button>Pay</button></form>'
WAYS = {
    "a new context": f"page = playwright.chromium.connect_over_cdp(lease.cdp_url).new_context().new_page()\n"
    f"page.goto(url)\n{FETCH}",
    "a popup": "page.goto('/form'); page.click('button', no_wait_after=True)",
    "a service worker": """page.evaluate("navigator.serviceWorker.register('/worker.js').then("
        "() => navigator.serviceWorker.ready).then(it => it.active.postMessage(0))")""",
    "a redirect": """page.evaluate("fetch('/hop', {method: 'POST'}); 0")""",
    "a beacon": """page.evaluate("navigator.sendBeacon('/checkout')")""",
    "a route that rewrites a read": "page.route('**/image', lambda route: "
    "route.continue_(url=url + '/checkout', method='POST'))\n"
    """page.evaluate("new Image().src = '/image'"); page.wait_for_timeout(1000)""",
    "its own session turning Fetch off": "page.context.new_cdp_session(page).send('Fetch.disable')\n"
    "playwright.chromium.connect_over_cdp(lease.cdp_url).new_browser_cdp_session().send('Fetch.disable')\n"
    + FETCH,
}


@pytest.mark.parametrize("way", WAYS)
def test_it_waits_and_then_leaves_once(begin, worker, shop, way):
    shop.serve("/worker.js", WORKER, "text/javascript")
    shop.serve("/form", POPUP)
    shop.routes["POST", "/hop"] = lambda request: Response(status=307, headers={"Location": "/checkout"})
    begin("/", approve="sensitive")
    worker.do(WAYS[way], url=shop.url)

    approval = asked()
    assert (approval.url, shop.orders()) == (f"{shop.url}/checkout", [])
    approve(approval)
    until(shop.orders, "the order")
    worker.fail()
    assert len(shop.orders()) == 1


def test_an_approval_does_not_follow_a_redirect(begin, worker, shop):
    shop.routes["POST", "/cart"] = lambda request: Response(status=307, headers={"Location": "/checkout"})
    begin("/", approve="all")
    worker.evaluate("window.sent = fetch('/cart', {method: 'POST'}).catch(() => 'refused'); 0")
    approve(asked())
    deny(asked())

    assert (worker.evaluate("sent"), writes(shop)) == ("refused", ["/cart"])


REWRITE = """
browser = playwright.chromium.connect_over_cdp(lease.cdp_url)
outcomes = []
for _ in range(5):  # the order of the browser's interceptors is not defined
    session = browser.new_browser_cdp_session()
    def rewrite(event, session=session):
        order = {'url': url + '/checkout', 'method': 'POST'}
        try:
            session.send('Fetch.continueRequest', {'requestId': event['requestId'], **order})
            outcomes.append('rewritten')
        except Exception as error:
            outcomes.append(str(error))
    session.on('Fetch.requestPaused', rewrite)
    session.send('Fetch.enable', {'patterns': [{'urlPattern': '*/echo'}]})
    seen = len(outcomes)
    page.reload()  # a document's interceptors are fixed when it loads
    page.evaluate("fetch('/echo').catch(() => 0); 0")
    while len(outcomes) == seen:
        page.wait_for_timeout(20)
    page.evaluate("fetch('/counter').then(() => 0)")  # time for the other to arrive
    session.detach()
"""


@pytest.mark.parametrize("terms", [{"approve": "sensitive"}, {"read_only": True}], ids=str)
def test_a_session_on_the_browser_cannot_rewrite_a_read_into_an_order(begin, worker, shop, terms):
    begin("/", **terms)
    worker.do(REWRITE, url=shop.url)
    assert writes(shop) == []
    assert "could change a request" in worker.do("outcomes[0]")


def test_under_all_playwrights_own_client_gets_nothing_through_the_gate(begin, worker, shop):
    begin("/", approve="all")
    worker.do("try: context.request.post('/checkout'); failed = False\nexcept Exception: failed = True")
    assert (worker.do("failed"), writes(shop)) == (True, [])


@pytest.mark.parametrize(("floor", "level"), [("sensitive", None), (None, "sensitive")])
def test_firefox_gets_no_lease_because_it_could_hold_nothing(floor, level):
    stores.add("fox-1", browser=need("firefox-esr"), approve=floor)
    with (
        pytest.raises(profilelease.InvalidInput, match="cannot be held for approval"),
        profilelease.acquire("fox-1", approve=level),
    ):
        pass
    assert stores.profile("fox-1").token == 0
