"""Each way by which a worker or a page could get to another host, judged by what that host saw."""

import pytest

from examples.shop import Response
from tests.support.needs import need
from tests.support.product import stores
from tests.support.product.consoles import Told
from tests.support.product.workers import Raised
from tests.support.tiers import BASIC
from tests.support.waiting import until

HOME = "127.0.0.1"
SCRIPT = "text/javascript"
POST = "fetch('THERE', {method: 'POST', mode: 'no-cors'}).catch(() => 0)"
FORM = "<form method=post action=THERE></form><script>document.forms[0].submit()</script>"
SOCKET = "new WebSocket('THERE'.replace('http', 'ws'))"
CDP = "context.new_cdp_session(page).send"


def in_page(script):
    return f"page.evaluate({script + '; 0'!r})"


def click(html):
    return f"page.set_content({html!r}); page.click('#go', no_wait_after=True)"


def frame(url):
    return in_page(f"document.body.innerHTML = '<iframe src=\"{url}\"></iframe>'")


# By the path that it asks the other host for. THERE is that URL.
PAGES = {
    "goto": "page.goto('THERE')",
    "link": click("<a id=go href=THERE>Go</a>"),
    "script": in_page("location = 'THERE'"),
    "refresh": "page.set_content('<meta http-equiv=refresh content=\"0;url=THERE\">')",
    "redirect": click("<a id=go href=/redirect?to=THERE>Go</a>"),
    "popup": click("<a id=go target=_blank href=THERE>Go</a>"),
    "opened-window": in_page("open('THERE', '', 'noopener')"),
    "redirected-popup": in_page("open('/redirect?to=THERE')"),
    "frame-moves-its-tab": frame("/breaks-out"),
    "cdp-navigate": f"{CDP}('Page.navigate', {{'url': 'THERE'}})",
    "cdp-new-tab": f"{CDP}('Target.createTarget', {{'url': 'THERE'}})",
    "cdp-hidden-tab": f"{CDP}('Target.createTarget', dict(url=page.url + 'redirect?to=THERE', hidden=True))",
    "cdp-other-spelling": f"{CDP}('Page.navigate', {{'url': 'THERE'.replace('127', '%3127')}})",
}
WRITES = {
    "fetch": in_page(POST),
    "preflight": in_page("fetch('THERE', {method: 'PUT'}).catch(() => 0)"),
    "beacon": in_page("navigator.sendBeacon('THERE')"),
    "form": click("<form method=post action=THERE><button id=go>Go</button></form>"),
    "form-in-popup": click("<form method=post target=_blank action=THERE><button id=go>Go</button></form>"),
    "sent-on": in_page("fetch('/redirect?to=THERE', {method: 'POST', mode: 'no-cors'}).catch(() => 0)"),
    "frames-fetch": frame("OTHER/posts"),
    "frames-form": frame("OTHER/submits"),
    "worker": in_page("new Worker('/worker.js')"),
    "shared-worker": in_page("new SharedWorker('/shared-worker.js')"),
    "service-worker": in_page("navigator.serviceWorker.register('/service-worker.js')"),
    "websocket": in_page(SOCKET),
    "workers-websocket": in_page("new Worker('/workers-websocket.js')"),
    "rewritten": "page.route('**/image', lambda route: route.continue_(url='THERE', method='POST'), times=1); "
    + in_page("new Image().src = '/image'"),
    "tools-own-client": "context.request.post('THERE')",
}
LOADS = {
    "image": in_page("new Image().src = 'THERE'"),
    "loaded-script": "page.set_content('<script src=THERE></script>')",
    "read": in_page("fetch('THERE', {mode: 'no-cors'}).catch(() => 0)"),
    "frame": frame("THERE"),
    "redirected-image": in_page("new Image().src = '/redirect?to=THERE'"),
    "preconnect": "page.set_content('<link rel=preconnect href=OTHER><link rel=stylesheet href=THERE>')",
}
FRAMES = ("/posts", "/submits")


@pytest.fixture
def go(begin, worker, shop, other):
    """Returns a function that takes one way, from a fresh page."""

    def there(text, way):
        return text.replace("THERE", f"{other.url}/{way}").replace("OTHER", other.url)

    for method, status in (("GET", 302), ("POST", 307)):
        shop.routes[method, "/redirect"] = lambda r, status=status: Response(
            "", status, {"Location": r.fields["to"]}
        )
    shop.serve("/breaks-out", there("<script>top.location = 'THERE'</script>", "frame-moves-its-tab"))
    for way in ("worker", "shared-worker", "service-worker"):
        shop.serve(f"/{way}.js", there(POST, way), SCRIPT)
    shop.serve("/workers-websocket.js", there(SOCKET, "workers-websocket"), SCRIPT)
    other.serve("/posts", there(f"<script>{POST}</script>", "frames-fetch"))
    other.serve("/submits", there(FORM, "frames-form"))

    def go(way):
        worker.do("page = context.new_page(); page.goto('/'); errors = []")
        source = there((PAGES | WRITES | LOADS)[way], way)
        worker.do(f"try: {source}\nexcept Exception as error: errors.append(str(error))")

    return go


def paths(site):
    return {request.path for request in site.requests} - {"/favicon.ico"}


def refuses_each(ways, go, worker, flag):
    told = Told(worker)
    for way in ways:
        go(way)
        told.wait_for(f"{flag} 127.0.0.2.", way)
        assert not worker.do("[each.url for each in context.pages if '127.0.0.2:' in each.url[:20]]"), way
        worker.do("for each in context.pages[1:]: each.close()")
        told.clear()


def test_without_a_list_each_way_gets_there(begin, go, worker, other):
    begin("/")
    told = Told(worker)
    for way in PAGES | WRITES | LOADS:
        go(way)
        until(lambda way=way: (told.lines, f"/{way}" in paths(other)) == ([], True), way)
        worker.do("for each in context.pages[1:]: each.close()")


@pytest.mark.parametrize("browser", [pytest.param("chromium-headless-shell", marks=BASIC), "chromium"])
def test_no_page_opens_and_nothing_is_sent_outside_the_sites(begin, go, worker, other, browser, monkeypatch):
    monkeypatch.setenv("PROFILELEASE_BROWSER", need(browser))
    begin("/", sites=[HOME])
    refuses_each(PAGES | WRITES, go, worker, "the lease needs --site")
    targets = f"[each['url'] for each in {CDP}('Target.getTargets')['targetInfos'] if each['type'] == 'page']"
    go("image")
    until(lambda: "" not in worker.do(targets), "the refused popups to close")
    until(lambda: "/image" in paths(other), "a load, which the list does not limit")
    worker.fail()
    assert paths(other) == {"/image", *FRAMES}
    refused = {e.detail["url"] for e in stores.trail("shop-1") if e.detail.get("refusal") == "sites"}
    assert {f"{other.url}/link", f"{other.url}/form", f"127.0.0.2:{other.port}"} <= refused


def test_with_load_from_no_connection_gets_there(begin, go, worker, other):
    begin("/", load_from=[HOME])
    refuses_each(PAGES | WRITES | LOADS, go, worker, "the lease needs --load-from")
    worker.fail()
    assert other.connections == []


def test_a_page_that_its_service_worker_has_stored_is_left_at_once(begin, worker, shop, other):
    answer = "new Response('<title>Mail</title>', {headers: {'Content-Type': 'text/html'}})"
    other.serve("/offline.js", f"onfetch = event => event.respondWith({answer})", SCRIPT)
    begin(other.url)
    worker.evaluate("navigator.serviceWorker.register('/offline.js').then(() => 0)")
    worker.evaluate("navigator.serviceWorker.ready.then(() => 0)")
    worker.finish()

    worker.acquire("shop-1", sites=[HOME]).launch(shop)
    told = Told(worker)
    worker.do("page.goto('/')")
    worker.do(in_page(f"location = '{other.url}/inbox'"))
    told.wait_for("/inbox was refused")
    until(lambda: worker.do("page.wait_for_timeout(1) or page.url") == "about:blank", "a blank tab")
    with pytest.raises(Raised, match=r"the lease needs --site 127\.0\.0\.2"):
        worker.do("page.goto(url)", url=f"{other.url}/inbox")
