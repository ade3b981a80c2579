"""What a check makes of robot tests, other sites' failures, stalls and other accounts."""

import json
import threading

import pytest

from examples.shop import Response
from tests.support.network.proxies import http_proxy
from tests.support.product import stores
from tests.support.product.commands import cli
from tests.support.product.workers import jar_values

pytestmark = pytest.mark.usefixtures("quick_browser")


def statuses(urls, **options):
    """Of one new profile for each page. They are checked side by side."""
    for name, url in urls.items():
        stores.add(name, check_url=url, logged_in="#account", **options)
    return {each["profile"]: each["status"] for each in json.loads(cli("check", "--json", code=None).stdout)}


class HalfAnAnswer:
    def __init__(self):
        self.over = threading.Event()

    def send(self, connection):
        Response(headers={"Content-Type": "application/json"}).send_head(connection, 100)
        connection.wfile.write(b'{"user":')
        self.over.wait(60)


def test_a_robot_test_logs_nobody_out_and_may_pass_by_itself(shop):
    def challenge(body, status, header):
        return lambda request: Response(body, status, {header: "challenge"} if header else {})

    shop.serve("/me", "<p id=account>")
    shop.routes |= {
        ("GET", "/accepted"): challenge("One moment", 202, None),
        ("GET", "/api"): challenge("", 403, "Cf-Mitigated"),
        ("GET", "/passes"): challenge("<meta http-equiv=refresh content='1; url=/me'>", 403, "cf-mitigated"),
    }
    urls = {
        "accepted": f"{shop.url}/accepted",
        "call": shop.serve("/app", "<input type=password><script>fetch('/api')</script>"),
        "widget": shop.serve("/widget", "<div class=h-captcha>Are you a person?</div>"),
        "passes": f"{shop.url}/passes",
    }
    assert statuses(urls) == dict.fromkeys(urls, "unknown") | {"passes": "ok"}


def test_another_sites_failure_hides_no_logout(shop):
    shop.routes["GET", "/down"] = lambda request: Response(status=503)
    pages = {
        "tracker": "<script>fetch('http://tracker.co.uk:1025/')</script>",
        "tracker-503": f"<script>fetch('http://tracker.co.uk:{shop.port}/down', {{mode: 'no-cors'}})</script>",
        "tag": "<input type=password><script src=http://tracker.co.uk:1025/tag.js></script>",
        "own": "<script>fetch('http://api.shop.co.uk:1025/')</script>",
    }
    urls = {
        name: shop.serve(f"/{name}", page).replace(shop.host, "shop.co.uk") for name, page in pages.items()
    }
    with http_proxy() as proxy:
        connect = proxy._connect
        proxy._connect = lambda host, port: connect("127.0.0.1", port)
        assert statuses(urls, proxy=proxy.url) == dict.fromkeys(urls, "logged_out") | {"own": "unknown"}


def test_a_body_that_stalls_is_no_logout_but_one_that_nobody_reads_is_no_stall(shop):
    shop.routes["GET", "/who"] = lambda request: stalled
    stalled, asks = HalfAnAnswer(), "<script>fetch('/who').then(answer => answer.json())</script>"
    urls = {
        "stall": shop.serve("/stall", asks),
        "form": shop.serve("/form", f"<input type=password>{asks}"),
        "unread": shop.serve(
            "/unread", "<script>fetch('/counter').then(answer => window.kept = answer)</script>"
        ),
    }
    try:
        assert statuses(urls) == {"stall": "unknown", "form": "unknown", "unread": "logged_out"}
    finally:
        stalled.over.set()


def test_a_check_that_has_passed_still_waits_for_the_cookie_that_its_page_asked_for(shop):
    class Late(Response):
        def send(self, connection):
            threading.Event().wait(2)  # the site is slow
            super().send(connection)

    shop.routes["GET", "/refresh"] = lambda request: Late(headers={"Set-Cookie": "login=next"})
    page = shop.serve("/app", "<script>fetch('/refresh')</script><p id=account>")
    assert statuses({"ann": page}) == {"ann": "ok"}
    assert "next" in jar_values("ann")


def test_a_login_in_session_storage_passes_the_check_of_a_task_that_verifies(worker, shop):
    shop.serve("/app", "<body><script>if (sessionStorage.token) document.body.id = 'account'</script>")
    stores.add("ann", check_url=f"{shop.url}/app", logged_in="#account")
    worker.acquire("ann", task="order-1").launch(shop).do("page.goto('/app')")
    worker.evaluate("sessionStorage.token = 'secret'")
    worker.do("lease.checkpoint('logged in')")
    worker.enter("lease.step('pay', sensitive=True)")
    worker.fail()

    worker.acquire("ann", task="order-1", verify_after=0).launch(shop).do("page.goto('/app')")
    worker.do("lease.resolve(went_through=False)")
    assert stores.profile("ann").login.status == "ok"
