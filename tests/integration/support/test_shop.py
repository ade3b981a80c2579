"""The other tests judge safety by what the shop saw, so it must see and punish what they rely on."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from playwright.sync_api import sync_playwright

from examples.shop import Shop
from tests.support.needs import ROOT, need
from tests.support.waiting import until


@pytest.fixture
def alice(shop):
    shop.rotation_grace_s = 600
    with httpx.Client(base_url=shop.url, headers={"User-Agent": "Browser/1.0 who/first"}) as client:
        client.get("/login?account=alice")
        yield client


def visit_with(shop, cookie):
    return httpx.get(f"{shop.url}/account", headers={"Cookie": f"theme=dark; login={cookie}"})


@pytest.mark.parametrize(("kind", "lasts"), [("session", False), ("persistent", True)])
def test_a_rotated_cookie_keeps_its_kind(alice, kind, lasts):
    alice.get(f"/login?account=alice&cookie={kind}")
    assert ("Max-Age" in alice.get("/account").headers["Set-Cookie"]) == lasts


def test_the_previous_cookie_holds_until_the_new_one_is_presented(shop, alice):
    old = alice.cookies["login"]
    new = alice.get("/account").cookies["login"]
    assert visit_with(shop, old).cookies["login"] == new != old
    alice.get("/cart")
    assert shop.logged_in("alice")
    assert visit_with(shop, old).headers["Location"] == "/login"
    assert not shop.logged_in("alice")
    assert visit_with(shop, new).headers["Location"] == "/login"


def test_an_old_cookie_ends_only_its_own_login_once_the_grace_is_over(shop, alice):
    httpx.get(f"{shop.url}/login?account=bob")
    old = alice.cookies["login"]
    alice.get("/account")
    shop.rotation_grace_s = 0
    visit_with(shop, old)
    assert (shop.logged_in("alice"), shop.logged_in("bob")) == (False, True)


@pytest.mark.parametrize("binds", [False, True])
def test_another_user_agent_ends_a_bound_login_for_good(shop, alice, binds):
    shop.bind_user_agent = binds
    assert alice.get("/account").status_code == 200
    alice.get("/cart", headers={"User-Agent": "Browser/1.1 who/first"})
    assert alice.get("/account").status_code == (303 if binds else 200)
    assert shop.logged_in("alice") != binds


def test_logging_out_ends_the_login_and_deletes_the_cookie(shop, alice):
    alice.get("/logout")
    assert not shop.logged_in("alice")
    assert not alice.cookies


def test_every_checkout_is_an_order(shop, alice):
    for ref in "aab":
        alice.post("/checkout", data={"ref": ref})
    httpx.post(f"{shop.url}/checkout", data={"ref": "a"})
    assert [order.account for order in shop.orders(ref="a")] == ["alice", "alice", None]
    assert [(order.ref, order.who) for order in shop.orders("alice")] == [(ref, "first") for ref in "aab"]


def test_a_held_order_counts_before_it_is_answered(shop, alice):
    with ThreadPoolExecutor() as pool:
        with shop.holding("POST", "/checkout") as held:
            reply = pool.submit(alice.post, "/checkout")
            assert held.arrived.wait(60)
            assert len(shop.orders()) == 1
            assert alice.post("/checkout").status_code == 303  # only one request is held
            assert not reply.done()
        assert reply.result().status_code == 303


def test_a_dropped_order_counts_and_is_never_answered(shop, alice):
    with shop.holding("POST", "/checkout") as held:
        held.drop()
        with pytest.raises(httpx.RemoteProtocolError):
            alice.post("/checkout")
    assert len(shop.orders()) == 1


@pytest.mark.parametrize("flags", [[], ["--quiet"]])
def test_it_runs_with_the_standard_library_alone(flags):
    command = [sys.executable, "-S", ROOT / "examples/shop.py", "--port", "0", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            text = httpx.get(process.stdout.readline().split()[-1] + "/login").text
            assert ("Log in" in text, "heartbeat" in text) == (True, not flags)
        finally:
            process.terminate()


def test_only_an_accounts_own_list_of_orders_names_it(shop, alice):
    assert 'id="account">alice<' in alice.get("/orders").text
    assert 'id="account"' not in httpx.get(f"{shop.url}/orders").text


def test_the_noisy_shop_sends_each_kind_of_noise_and_acts_only_on_a_click():
    with Shop(noisy=True) as shop, sync_playwright() as playwright:
        shop.noise.poll_s = 0.05
        page = playwright.chromium.launch(executable_path=need("chromium")).new_page(base_url=shop.url)
        page.goto("/login?account=alice")
        page.goto("/checkout?ref=r1")
        page.get_by_role("button", name="Pay now").click()
        page.get_by_text("1 found").wait_for()
        page.get_by_label("Search").fill("r2")
        page.get_by_text("0 found").wait_for()
        page.goto("/")
        assert shop.noise.samples == []
        page.get_by_role("button", name="free sample").click()
        page.get_by_text("on its way").wait_for()

        noise = {("/ajax", "heartbeat"), *((path, None) for path in ("/analytics", "/track", "/updates"))}
        until(
            lambda: noise <= {(r.path, r.fields.get("action")) for r in shop.requests if r.method == "POST"}
        )
        until(lambda: sum(request.path == "/updates" for request in shop.requests) > 10, "the poll to repeat")
        assert until(lambda: shop.noise.chat)[0] == "here"
        assert (shop.noise.samples, len(shop.orders())) == (["alice"], 1)


def test_a_browser_can_use_every_page(shop):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=need("chromium")).new_page(base_url=shop.url)
        page.goto("/account")
        page.get_by_label("Account").fill("<alice>")
        page.get_by_role("button").click()
        assert page.inner_text("#account") == "<alice>"
        for path in ("/cart", "/checkout?ref=r1"):
            page.goto(path)
            with page.expect_navigation():
                page.get_by_role("button").click()
        assert [(order.ref, order.items) for order in shop.orders("<alice>")] == [("r1", ("Coffee beans",))]

        page.goto("/resources")
        assert sum(request.path == "/image" for request in shop.requests) == 100
        assert page.evaluate("[...document.images].every(image => image.naturalWidth === 1)")
        page.goto("/downloads")
        with page.expect_download() as download:
            page.click("a")
        assert download.value.path().stat().st_size == 1 << 20
        page.goto("/upload")
        page.set_input_files("input", download.value.path())
        with page.expect_navigation():
            page.click("button")
        assert int(page.inner_text("body")) > 1 << 20
        page.goto("/popup")
        with page.expect_popup() as popup:
            page.click("main a")
        assert popup.value.inner_text("#account") == "<alice>"
        echo = """() => new Promise(resolve => {
            const socket = new WebSocket('/socket')
            socket.onopen = () => socket.send('hi')
            socket.onmessage = event => resolve(event.data)
        })"""
        assert page.evaluate(echo) == "hi"
        assert [request.body for request in shop.requests if request.method == "WS"] == [b"hi"]
