"""A request that gets past the recorder ends in doubt, and what real pages load does not."""

import re
import ssl

import pytest
import socks

from examples.shop import Response
from profilelease.host import process
from tests.support.clients.tools import add
from tests.support.network.cookie_sites import CookieSites
from tests.support.network.site import Site
from tests.support.product import stores
from tests.support.product.workers import decided
from tests.support.waiting import until


def tunnel_to(worker, address):
    """Stands in for a context that `Fetch` does not see: a connection to the browser's own port of the gate."""
    port = re.search(r"http=socks5://127\.0\.0\.1:(\d+)", process.command_line(worker.browser.pid))[1]
    return socks.create_connection(
        address, 30, proxy_type=socks.SOCKS5, proxy_addr="127.0.0.1", proxy_port=int(port)
    )


def escape(tunnel, request_line):
    headers = f"Host: shop\r\nUser-Agent: {'x' * 100}\r\nContent-Length: 0"  # no browser's are shorter
    with tunnel:
        tunnel.sendall(f"{request_line} HTTP/1.1\r\n{headers}\r\n\r\n".encode())
        assert tunnel.recv(4) == b"HTTP"


@pytest.mark.parametrize(("visited", "method"), [(False, "GET"), (True, "POST")])
def test_an_escape_is_recorded_before_the_site_has_it(visited, method, worker, shop, quick_browser):
    recorded = []

    def look_at_trail(request):
        recorded.extend(event.detail["url"] for event in stores.trail("shop-1") if event.kind == "write")
        return Response()

    shop.routes[method, "/buy"] = look_at_trail
    stores.add("shop-1")
    worker.acquire("shop-1", task="order-1").launch(shop)
    if visited:
        worker.do("page.goto('/')")
    escape(tunnel_to(worker, (shop.host, shop.port)), f"{method} /buy")
    worker.fail()

    assert recorded == [f"{shop.host}:{shop.port}"]
    assert decided("shop-1").outcome == "manual_review"


def test_an_escape_under_tls_is_not_taken_for_an_untouched_account(worker, quick_browser, tmp_path):
    with CookieSites(tmp_path) as sites:
        stores.add("shop-1", proxy=sites.proxy)
        sites.launch(worker.acquire("shop-1", task="order-1"))
        tls = ssl.create_default_context(cafile=sites.certificate)
        tunnel = tls.wrap_socket(tunnel_to(worker, ("shop.test", 443)), server_hostname="shop.test")
        escape(tunnel, "GET /buy?place=top")
        worker.fail()

    assert list(sites.seen) == [("top", "/buy")]
    assert decided("shop-1").outcome == "manual_review"


@pytest.mark.parametrize("browser", ["chromium-headless-shell", "chromium"])
def test_what_pages_load_from_other_hosts_is_no_escape(browser, worker, shop):
    add(browser=browser)
    with Site() as other:
        at = f"http://localhost:{other.port}"
        html = (
            f"<link rel=preconnect href={at}><link rel=stylesheet href={at}/style><script src={at}/script></script>"
            f"<style>@font-face {{font-family: f; src: url({at}/font)}}</style><p style='font-family: f'>Text"
            f"<img src={at}/image><video src={at}/video></video>"
        )
        policy = {"Content-Security-Policy-Report-Only": f"img-src 'none'; report-uri {at}/report"}
        beacon = f"<script>navigator.sendBeacon('{at}/beacon?a=ü b#c')</script>"
        shop.routes["GET", "/page"] = lambda request: Response(html + beacon, headers=policy)
        loads = {"/style", "/script", "/font", "/image", "/video"}
        worker.acquire("shop-1", task="order-1").launch(shop)
        worker.do(
            "page.set_content(html)", html=f"<img src={at}/first>"
        )  # before the lease has reached anything
        worker.do("page.goto('/page')")
        until(
            lambda: {request.path for request in other.requests} >= {*loads, "/first", "/report", "/beacon"}
        )
        worker.fail()

    assert decided("shop-1").outcome == "retry"


def test_a_page_that_starts_its_service_worker_is_no_escape(worker, shop, quick_browser):
    shop.serve("/worker.js", "onfetch = event => { event.request.url }", "text/javascript")
    stores.add("shop-1")
    worker.acquire("shop-1", task="order-1").launch(shop)
    worker.do("page.goto('/')")
    register = "navigator.serviceWorker.register('/worker.js').then(() => navigator.serviceWorker.ready).then(() => 1)"
    worker.do("page.evaluate(register)", register=register)
    worker.finish()

    worker.acquire("shop-1", task="order-2").launch(shop)
    worker.do("page.goto('/')")
    assert worker.do("page.evaluate('!!navigator.serviceWorker.controller')")
    worker.fail()

    assert decided("shop-1").outcome == "retry"
