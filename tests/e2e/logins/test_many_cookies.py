"""A long list of cookies is not read while nothing can change it, and is saved as soon as ever when it changes."""

import time

import pytest

from examples.shop import Response
from profilelease.guard.login.cookie_list import SETTLED_FOR_S, service_cpu_ns
from profilelease.guard.login.cookie_saver import IDLE_S
from profilelease.host import process
from tests.support.clients.tools import add
from tests.support.product.workers import jar_values
from tests.support.tiers import BASIC
from tests.support.waiting import until

MANY = [{"name": f"c{n}", "value": "old", "domain": f"s{n // 50}.test", "path": "/"} for n in range(500)]
SERVICE_WORKER = "onmessage = event => cookieStore.set('token', event.data)"
CHANGES = {
    "script": "page.evaluate('document.cookie = `token=script; path=/elsewhere`')",
    "worker": "page.evaluate('ready.active.postMessage(`worker`)')",
    "header": "page.evaluate('fetch(`/set`).then(() => null)')",
    "cdp": "context.add_cookies([{'name': 'token', 'value': 'cdp', 'url': 'https://other.test'}])",
}


def open_with_many(worker, shop, **terms):
    worker.acquire("shop-1", **terms).launch(shop).do("page.goto('/')")
    worker.do("context.add_cookies(many)", many=MANY)
    until(lambda: len(jar_values("shop-1")) == len(MANY))


def wait_until_unread(worker):
    """Each reading makes the network service run."""
    [service] = [p for p in worker.browser_processes() if "NetworkService " in process.command_line(p.pid)]

    def stands_still():
        used_ns = service_cpu_ns(service.pid)
        time.sleep(3 * IDLE_S)
        return used_ns and service_cpu_ns(service.pid) == used_ns

    until(stands_still, "the guard to stop reading the cookies")


@pytest.mark.parametrize("browser", [pytest.param("chromium-headless-shell", marks=BASIC), "chromium"])
def test_each_kind_of_change_is_saved_with_no_mark(browser, worker, shop):
    add(browser=browser)
    shop.serve("/worker.js", SERVICE_WORKER, "text/javascript")
    shop.routes["GET", "/set"] = lambda request: Response(headers={"Set-Cookie": "other=header; HttpOnly"})
    open_with_many(worker, shop)
    worker.evaluate("navigator.serviceWorker.register('/worker.js').then(() => null)")
    worker.evaluate("navigator.serviceWorker.ready.then(found => { window.ready = found })")

    for value, change in CHANGES.items():
        wait_until_unread(worker)
        worker.do(change)
        until(lambda value=value: value in jar_values("shop-1"), value, timeout_s=SETTLED_FOR_S / 2)

    wait_until_unread(worker)
    worker.evaluate("document.cookie = 'token=; path=/elsewhere; max-age=0'")
    until(lambda: "script" not in jar_values("shop-1"), "the deletion", timeout_s=SETTLED_FOR_S / 2)


def test_a_mark_waits_for_a_write_and_saves_the_cookie_in_its_answer(worker, shop):
    add(browser="chromium-headless-shell")
    shop.routes["POST", "/rotate"] = lambda request: Response(
        headers={"Set-Cookie": f"token={request.body.decode()}"}
    )
    open_with_many(worker, shop, task="order-1")
    for token in map(str, range(10)):
        script = f"setTimeout(() => fetch('/rotate', {{method: 'POST', body: '{token}'}}))"
        worker.do("page.evaluate(script), lease.checkpoint('rotated')", script=script)
        assert token in jar_values("shop-1")
