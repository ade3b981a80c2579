"""No write escapes: whatever sends it, it is in the trail before the site has it."""

import json
import os

import pytest

import profilelease
from examples.shop import Response
from tests.support.clients.tools import add, cdp, xvfb
from tests.support.needs import need
from tests.support.network.scripts import form
from tests.support.product import stores
from tests.support.product.workers import decided, kill, stored
from tests.support.waiting import until

SCRIPT = "text/javascript"
ANOTHER_PROCESS = "--site-per-process"


class Witness:
    """A route for each kind of context, which notes what the trail said as its write arrived."""

    def __init__(self, shop):
        self._shop, self.recorded = shop, {}

    def post(self, kind, call="fetch"):
        self._shop.routes["POST", f"/{kind}"] = self._look_at_trail
        return f"{call}('{self._shop.url}/{kind}', {{method: 'POST', mode: 'no-cors', activateAfter: 0}})"

    def wait_for(self, *kinds):
        for kind in kinds:
            until(lambda kind=kind: kind in self.recorded, kind, timeout_s=60)

    def assert_all_recorded(self):
        assert self.recorded == dict.fromkeys(self.recorded, True)
        assert [e.detail for e in stores.trail("shop-1") if e.detail.get("method") == "CONNECT"] == []

    def _look_at_trail(self, request):
        token = stored("shop-1").token
        urls = [e.detail["url"] for e in stores.trail("shop-1") if e.kind == "write" and e.token == token]
        kind = request.path[1:]
        self.recorded[kind] = self.recorded.get(kind, True) and self._shop.url + request.path in urls
        return Response()


@pytest.fixture
def witness(shop):
    return Witness(shop)


@pytest.fixture(scope="module")
def headed():
    with xvfb() as display:
        yield {"headless": False, "env": {"DISPLAY": display, "HOME": os.environ["HOME"]}}


def test_an_order_from_the_first_blank_tab_is_not_placed_twice(crew, shop, quick_browser):
    stores.add("shop-1")
    worker = crew.worker().acquire("shop-1", task="order-1").launch(shop)
    order = f"<script>fetch('{shop.url}/checkout', {{method: 'POST', mode: 'no-cors'}})</script>"
    worker.do("page.set_content(html)", html=order)
    until(shop.orders)
    kill(worker.id)

    assert decided("shop-1").outcome == "manual_review"
    assert [e.detail["url"] for e in stores.trail("shop-1") if e.kind == "write"] == [f"{shop.url}/checkout"]


@pytest.mark.parametrize("browser", ["chromium-headless-shell", "chromium"])
def test_every_context_of_a_page(browser, worker, shop, witness, headed):
    post, other_site = witness.post, f"http://localhost:{shop.port}"

    def page(kind):
        shop.serve(f"/{kind}.html", f"<script>{post(kind)}</script>")
        return f"/{kind}.html"

    def script(kind, source=None):
        shop.serve(f"/{kind}.js", source or post(kind), SCRIPT)
        return f"'/{kind}.js'"

    def frame(**attributes):
        return (
            f"document.body.append(Object.assign(document.createElement('iframe'), {json.dumps(attributes)}))"
        )

    def blob_worker(kind):
        return f"new Worker(URL.createObjectURL(new Blob([{json.dumps(post(kind))}])))"

    post("form-in-new-tab")
    in_first_tab = {
        "first-tab": post("first-tab"),
        "first-tabs-frame": frame(srcdoc=f"<script>{post('first-tabs-frame')}</script>"),
        "first-tabs-worker": blob_worker("first-tabs-worker"),
        "first-tabs-popup": f"open().{post('first-tabs-popup')}",
    }
    in_a_page = {
        "tab": post("tab"),
        "later": post("later", "fetchLater"),
        "frame": frame(src=page("frame")),
        "other-sites-frame": frame(src=other_site + page("other-sites-frame")),
        "sandboxed-frame": frame(src=page("sandboxed-frame"), sandbox="allow-scripts"),
        "worker": f"new Worker({script('worker')})",
        "nested": f"new Worker({script('outer', 'new Worker(' + script('nested') + ')')})",
        "shared-worker": f"new SharedWorker({script('shared-worker')})",
        "service-worker": f"navigator.serviceWorker.register({script('service-worker')})",
        "popup": f"open('{page('popup')}')",
        "lone-popup": f"open('{other_site}{page('lone-popup')}', '', 'noopener')",
        "form-in-new-tab": form("/form-in-new-tab", "_blank"),
    }
    add(browser=browser)
    options = headed if browser == "chromium" else {}
    worker.acquire("shop-1").launch(shop, args=[ANOTHER_PROCESS], **options)
    for scripts in (in_first_tab, in_a_page):
        for kind, source in scripts.items():
            worker.evaluate(f"{source}; null")
            witness.wait_for(kind)
        worker.do("page.goto('/')")
    worker.do("context.new_page().evaluate(script)", script=f"{post('new-tab')}; null")
    worker.do("private = context.browser.new_page()")
    worker.do("private.evaluate(script)", script=f"{post('private-tab')}; null")
    witness.wait_for("new-tab", "private-tab")

    witness.assert_all_recorded()


def test_every_context_of_an_extension_on_the_first_launch_and_the_second(
    worker, shop, witness, headed, tmp_path
):
    def again_and_again(kind):
        return f"(async () => {{ for (;;) {{ await {witness.post(kind)}.catch(() => {{}}); await pause() }} }})();"

    pause = "const pause = () => new Promise(go => setTimeout(go, 300));"
    offscreen = (
        "chrome.offscreen.createDocument({url: 'offscreen.html', reasons: ['BLOBS'], justification: 'x'});"
    )
    manifest = {
        "manifest_version": 3,
        "name": "Writer",
        "version": "1",
        "background": {"service_worker": "worker.js"},
        "permissions": ["offscreen"],
        "host_permissions": ["http://*/*"],
        "content_scripts": [{"matches": ["http://*/*"], "js": ["content.js"]}],
    }
    files = {
        "manifest.json": json.dumps(manifest),
        "worker.js": f"chrome.runtime.onStartup.addListener(() => {{}}); {pause}{again_and_again('worker')}{offscreen}",
        "offscreen.html": "<script src=offscreen.js></script>",
        "offscreen.js": pause + again_and_again("offscreen"),
        "page.html": "<script src=page.js></script>",
        "page.js": witness.post("page"),
        "content.js": witness.post("content-script"),
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    add()
    arguments = [f"--disable-extensions-except={tmp_path}", f"--load-extension={tmp_path}"]
    for _launch in range(2):
        witness.recorded.clear()
        worker.acquire("shop-1", wait=60).launch(shop, args=arguments, **headed)
        witness.wait_for("worker", "offscreen")
        worker.do("page.goto('/')")
        extension = next(r.headers["Origin"] for r in shop.requests if r.path == "/worker")
        worker.do("context.new_page().goto(url)", url=f"{extension}/page.html")
        witness.wait_for("content-script", "page")
        witness.assert_all_recorded()
        worker.finish()


def test_no_page_is_prerendered_even_for_a_client_that_supports_it(shop, monkeypatch):
    """Chromium prerenders nothing for a page with a session that bypasses its tab, as the guard's does."""
    monkeypatch.setenv("PROFILELEASE_BROWSER", need("chromium"))
    stores.add("shop-1")
    shop.serve("/next", "<p>Next")
    rules = json.dumps({"prerender": [{"urls": ["/next"]}]})
    url = shop.serve("/first", f"<script type=speculationrules>{rules}</script>")
    with profilelease.acquire("shop-1") as lease, cdp(lease) as browser:
        tab = browser.send("Target.createTarget", url="about:blank", forTab=True)["result"]
        on_tab = browser.send("Target.attachToTarget", **tab, flatten=True)["result"]["sessionId"]
        browser.ask(
            "Target.setAutoAttach", on_tab, autoAttach=True, waitForDebuggerOnStart=False, flatten=True
        )
        page = browser.event("Target.attachedToTarget")["sessionId"]
        browser.send("Preload.enable", page)
        browser.ask("Page.navigate", page, url=url)
        while (news := browser.event("Preload.prerenderStatusUpdated"))["status"] in ("Pending", "Running"):
            pass

    assert (news["status"], news.get("prerenderStatus")) == ("Failure", "PrerenderingDisabledByDevTools")


def test_workers_and_a_prefetched_page_with_no_client_attached(shop, witness, monkeypatch):
    """Playwright would hold every new worker until it has attached."""
    monkeypatch.setenv("PROFILELEASE_BROWSER", need("chromium"))
    stores.add("shop-1")
    rules = json.dumps({"prerender": [{"urls": ["/next"]}]})
    shop.serve("/next", f"<script>{witness.post('next')}</script>")
    shop.serve("/service.js", witness.post("service-worker"), SCRIPT)
    shop.serve("/shared.js", witness.post("shared-worker"), SCRIPT)
    url = shop.serve(
        "/first",
        f"<script type=speculationrules>{rules}</script><script>new SharedWorker('/shared.js');"
        "navigator.serviceWorker.register('/service.js'); fetch('/cart').then(() => location = '/next')</script>",
    )
    with profilelease.acquire("shop-1") as lease, cdp(lease) as browser:
        with shop.holding("GET", "/cart") as signal_to_go_on:
            browser.send("Target.createTarget", url=url)
            witness.wait_for("service-worker", "shared-worker")
            until(signal_to_go_on.arrived.is_set)
        witness.wait_for("next")
        witness.assert_all_recorded()
