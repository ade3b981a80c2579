"""Only the lease's worker reaches its browser, only through the pinned proxy, and no secret gets out."""

import base64
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from profilelease.browsers.layout import OWN_FOLDER
from profilelease.host import process
from tests.support.network.proxies import http_proxy, socks5_proxy
from tests.support.product import stores
from tests.support.product.commands import cli
from tests.support.product.workers import Raised, decided
from tests.support.tiers import BASIC
from tests.support.waiting import until

pytestmark = pytest.mark.usefixtures("quick_browser")

PASSWORD = "hunter2-of-the-proxy"


@BASIC
def test_the_relay_refuses_a_wrong_secret_and_any_origin(begin, worker, shop):
    begin()
    url = worker.do("lease.cdp_url")
    base, secret = url.rsplit("/", 1)
    wrong = [f"{base}/{'0' * len(secret)}", f"{base}/{secret[:-1]}", base]
    origins = [shop.url, "null", f"http://{urlsplit(url).netloc}", "devtools://devtools"]
    for address, origin in [*((each, None) for each in wrong), *((url, each) for each in origins)]:
        with pytest.raises(InvalidStatus, match="403"):
            connect(address, origin=origin)

    with connect(url) as client:
        client.send('{"id": 1, "method": "Browser.getVersion"}')
        assert "product" in client.recv()


def test_the_shim_refuses_another_directory(worker, tmp_path):
    stores.add("shop-1")
    worker.acquire("shop-1")
    with pytest.raises(Raised, match="asked for another directory"):
        worker.do(
            "playwright.chromium.launch_persistent_context(path, executable_path=lease.executable_path)",
            path=str(tmp_path),
        )

    assert list(tmp_path.iterdir()) == []


@BASIC
@pytest.mark.parametrize("running_proxy", [http_proxy, socks5_proxy], ids=["http", "socks5"])
def test_a_proxy_that_fails_is_named_and_never_bypassed(running_proxy, worker, shop):
    def names_it(raised):
        return f"127.0.0.1:{proxy.port}" in str(raised.value) and PASSWORD not in str(raised.value)

    with running_proxy("ann", PASSWORD) as proxy:
        stores.add("shop-1", proxy=proxy.url)
        proxy.password = "changed"
        with pytest.raises(Raised, match=r"BrowserUnavailable.*password") as refused:
            worker.acquire("shop-1")
        proxy.password = PASSWORD
        worker.acquire("shop-1", task="order-1").launch(shop).do("page.goto('/')")
    with pytest.raises(Raised, match="net::ERR_") as dropped:
        worker.do("page.goto('/cart')")
    with pytest.raises(Raised, match="BrowserUnavailable") as down:
        worker.acquire("shop-1", task="order-1")

    assert all(map(names_it, (refused, dropped, down)))
    assert [request.path for request in shop.requests] == ["/"]
    assert stores.profile("shop-1").state == "available"


def test_no_secret_reaches_a_file_the_trail_the_output_or_an_argument_list(worker, shop, home):
    with http_proxy("ann", PASSWORD) as proxy:
        added = cli("add", "shop-1", "--proxy", proxy.url)
        worker.log_in(shop, "shop-1")
        worker.acquire("shop-1", task="order-1").launch(shop)
        worker.do("page.goto('/account?key=in-a-query#in-a-fragment')")
        worker.enter("lease.step('pay', sensitive=True)")
        worker.evaluate("fetch('/echo?key=in-a-query', {method: 'POST', body: 'in-a-body'})")
        until(lambda: shop.requests[-1].body)
        texts = {each: process.command_line(each.pid).encode() for each in worker.all_processes()}
        texts["add"] = (added.stdout + added.stderr).encode()
        texts["note"] = worker.fail().encode()

    assert decided("shop-1").evidence.last_url == f"{shop.url}/account?key="
    for command in ("show shop-1", "show shop-1 --json", "log shop-1 --json", "list"):
        texts[command] = cli(*command.split()).stdout.encode()
    directory = Path(stores.profile("shop-1").directory)
    for path in filter(Path.is_file, home.rglob("*")):
        # The browser's own files hold its history and cookies, as they always do.
        if directory not in path.parents or path.parent.name == OWN_FOLDER:
            texts[path] = path.read_bytes()
    login = base64.b64encode(f"ann:{PASSWORD}".encode()).decode()
    secrets = [PASSWORD, login, shop.newest_cookie, "in-a-query", "in-a-fragment", "in-a-body"]
    assert [(where, each) for where, text in texts.items() for each in secrets if each.encode() in text] == []
    assert {directory / OWN_FOLDER / "jar.age", home / "store.db"} <= set(texts)
