"""Each example with its real tool: an order goes through, and a kill while paying goes to review."""

import sys

import pytest

from examples.shop import redirect
from tests.support.clients.tools import EXAMPLES, add, decided, finish, log_in, started, wait_for_request
from tests.support.needs import need, need_node_package
from tests.support.network.proxies import http_proxy
from tests.support.product.commands import PROFILELEASE, cli


def under_run(order, *command, options=()):
    return [*PROFILELEASE, "run", "shop-1", "--task", order, *options, "--", *command]


def playwright(url, order):
    return [sys.executable, EXAMPLES / "playwright_worker.py", "shop-1", order, "--shop", url]


def playwright_async(url, order):
    return [sys.executable, EXAMPLES / "playwright_async.py", url, "shoppers", order]


def selenium(url, order):
    need("chromedriver")
    return [sys.executable, EXAMPLES / "selenium_worker.py", url, "shop-1", order]


def puppeteer(url, order, *options):
    need_node_package("puppeteer-core")
    return under_run(order, "node", EXAMPLES / "puppeteer_worker.js", url, options=options)


def shell(url, order, *options):
    need("curl")
    return under_run(order, EXAMPLES / "shell_worker.sh", url, options=options)


def log_in_for(example, url):
    if example is shell:
        jar = "$PROFILELEASE_USER_DATA_DIR/curl-cookies.txt"
        login = f'curl -sc "{jar}" -x "socks5h${{PROFILELEASE_PROXY_URL#socks5}}" {url}/login?account=ann'
        assert finish(*under_run("login", "sh", "-c", login))[0] == 0
    else:
        log_in(url)


@pytest.mark.parametrize(
    ("example", "browser"),
    [
        (playwright, "chromium-headless-shell"),
        (playwright_async, "chromium"),
        (selenium, "chromium"),
        (puppeteer, "chromium"),
        (shell, "chromium"),
    ],
)
def test_one_order_each_and_a_kill_while_paying_goes_to_review(shop, example, browser):
    url = f"http://shop.test:{shop.port}"  # a name that only the pinned proxy knows
    with http_proxy(username="ann", password="secret") as proxy:
        add("shop-1", "--tag", "shoppers", "--proxy", proxy.url, browser=browser)
        log_in_for(example, url)

        code, output = finish(*example(url, "order-1"))
        assert code == 0, output
        assert "used neither" not in output

        with shop.holding("POST", "/checkout") as held, started(*example(url, "order-2")) as worker:
            wait_for_request(held, worker)
            worker.kill()  # it alone: its drivers and programs live on
            shown = decided()
        code, output = finish(*example(url, "order-2"))

    assert [(order.account, order.ref) for order in shop.orders()] == [("ann", "order-1"), ("ann", "order-2")]
    assert shown["state"] == "manual_review"
    assert shown["incident"]["cause"] == "worker_crashed"
    assert "the sensitive step 'checkout' is unfinished" in shown["incident"]["reason"].lower()
    assert code != 0
    assert "Next: profilelease show shop-1" in output


@pytest.mark.parametrize("example", [puppeteer, shell])
def test_an_order_that_the_shop_loses_is_placed_by_the_next_delivery(shop, example):
    add("shop-1", browser="chromium-headless-shell")
    log_in_for(example, shop.url)
    command = example(shop.url, "order-1", "--verify-after", "0", "--wait", "60")

    shop.routes["POST", "/checkout"] = lambda request: redirect("/orders")
    code, output = finish(*command)
    assert (code != 0, shop.orders()) == (True, []), output

    if example is shell:  # curl's look is unwatched traffic, which is refused while a task verifies
        assert finish(*command)[0] != 0
        cli("resolve", "shop-1", "--as", "resume")
    shop.routes["POST", "/checkout"] = shop.place_order
    code, output = finish(*command)
    assert (code, [order.ref for order in shop.orders()]) == (0, ["order-1"]), output
