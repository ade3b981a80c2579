"""The console as it is deployed: on PostgreSQL with S3, through an outage of the store, and behind Caddy."""

import os

import pytest
from playwright.sync_api import expect

from profilelease.services.context import Fleet, new_id
from tests.proof.apps.caddy import caddy
from tests.support.needs import need
from tests.support.network.loopback import free_port
from tests.support.product import histories, stores
from tests.support.product.workers import Crew, decided, kill
from tests.support.services.postgres import shared_server
from tests.support.services.s3 import shared_s3
from tests.support.serving import live_view
from tests.support.serving.console import Console
from tests.support.serving.live_view import LiveView
from tests.support.waiting import until

pytestmark = pytest.mark.timeout(400)

SHOP = "243"  # the colour of the shop's header


@pytest.fixture(scope="module")
def browser():
    with live_view.persons_browser() as browser:
        yield browser


@pytest.fixture(autouse=True)
def _quick_browser(monkeypatch):
    monkeypatch.setenv("PROFILELEASE_BROWSER", need("chromium-headless-shell"))


def give_verdict(page, verdict, note):
    page.get_by_role("radio", name=verdict).check()
    page.get_by_label("Note").fill(note)
    page.get_by_role("button", name="Give verdict").click()


def is_at_rest(name):
    return until(lambda: stores.profile(name).lease is None, "the lease's end")


@pytest.mark.usefixtures("postgres")
def test_on_postgres_with_s3_a_crash_on_another_host_is_reviewed(browser, shop, tmp_path, monkeypatch):
    s3 = shared_s3()
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in {**s3.environment, "PROFILELEASE_SNAPSHOTS": f"{s3.url}/{new_id()}"}.items():
        monkeypatch.setenv(name, value)

    with Console() as console, Crew() as crew, live_view.new_page(browser) as page:
        monkeypatch.setenv("PROFILELEASE_HOME", str(tmp_path / "the worker's host"))
        stores.add("shop-1")
        worker, view = crew.worker(), LiveView(page)
        worker.log_in(shop, "shop-1")
        worker.acquire("shop-1", task="order-1").launch(shop).do("page.goto('/checkout')")
        live_view.sign_in(page, f"{console.url}/profiles/shop-1", console.token("admin"))
        expect(page.locator("#lease")).to_contain_text("This lease runs on another host")
        expect(page.get_by_role("button", name="Watch", exact=True)).to_have_count(0)

        worker.enter("lease.step('checkout', sensitive=True)")
        kill(worker.id)
        page.goto(f"{console.url}/incidents/{decided('shop-1').id}")
        until(lambda: page.get_by_alt_text("last screenshot").evaluate("image => image.naturalWidth"))
        page.get_by_role("button", name="Look at the account").click()  # the files come from S3
        view.browse(f"{shop.url}/orders", SHOP)
        assert [request.user for request in shop.requests if request.path == "/orders"] == ["ann"]
        give_verdict(page, "Cancel", "No order is there.")
        expect(page.locator("#verdict")).to_contain_text("By a admin")

        page.goto(f"{console.url}/profiles/shop-1")
        page.once("dialog", lambda dialog: dialog.accept())
        page.get_by_role("button", name="Restore").first.click()
        expect(page.get_by_text("Restored snapshot")).to_be_visible()
        assert crew.worker().acquire("shop-1").launch(shop).account() == "ann"
        for path in ("/", "/?q=SHOP", "/incidents", "/logouts", "/rules", "/metrics"):
            assert page.request.get(console.url + path).status == 200, path


@pytest.mark.usefixtures("postgres")
def test_while_the_store_is_away_nothing_looks_current_and_nothing_is_lost(browser, shop):
    stores.add("shop-1")
    with Fleet() as fleet:
        incident = histories.in_review(fleet, "shop-1")
    with Console() as console, live_view.new_page(browser) as page:
        live_view.sign_in(page, f"{console.url}/incidents/{incident.id}", console.token("reviewer"))
        link = console.client("reviewer").post("/api/v1/profiles/shop-1/login-link").json()["url"]
        page.get_by_role("button", name="Look at the account").click()
        (view := LiveView(page)).browse(shop.serve("/blue", "<body bgcolor=blue>"), "00f")

        with shared_server().stopped():
            expect(view.curtain).to_contain_text("The store does not answer")
            expect(view.state).to_have_text("Not live")
            expect(page.locator("#offline")).to_be_visible()
            give_verdict(page, "Done", "Order 1 is there.")
            expect(page.locator("#result")).to_contain_text("The store cannot be reached")
            for url in (console.url, link, f"{console.url}/healthz", f"{console.url}/login?code=x"):
                answer = console.client().get(url, headers={"Authorization": "Bearer anything"})
                assert answer.status_code == 503, url
                assert str(shared_server().port) not in answer.text

        expect(page.locator("#offline")).to_be_hidden()
        expect(page.get_by_label("Note")).to_have_value("Order 1 is there.")
        assert stores.profile("shop-1").incident.verdict is None
        # The visit has lived through the outage or has been ended by it, and the panel says which.
        expect(view.state).not_to_have_text("Not live")
        page.get_by_role("button", name="Give verdict").click()
        expect(page.locator("#verdict")).to_contain_text("By a reviewer")
    assert stores.profile("shop-1").state == "available"


def test_behind_an_https_proxy(browser, shop, tmp_path):
    need("caddy"), need("certutil")
    url, port = f"https://console.localhost:{free_port()}", free_port()
    stores.add("shop-1")
    stores.configure("shop-1", check_url=f"{shop.url}/account", logged_in="#account")
    with (
        Console("--url", url, "--port", str(port), "--allow-private") as console,
        caddy(tmp_path, url, port),
        # It trusts Caddy's certificate through its HOME, and ignores no error.
        browser.browser_type.launch(
            executable_path=need("chromium-headless-shell"), env=os.environ | {"HOME": str(tmp_path)}
        ) as trusting,
        live_view.new_page(trusting) as page,
        live_view.new_page(trusting, viewport=live_view.PHONE) as phone,
    ):
        sockets = []
        page.on("websocket", lambda socket: sockets.append(socket.url))
        live_view.sign_in(page, f"{url}/profiles/shop-1", console.token("reviewer"))
        page.get_by_role("button", name="Open live browser").click()
        (view := LiveView(page)).browse(shop.serve("/blue", "<body bgcolor=blue>"), "00f")
        assert sockets == [f"wss{url[5:]}/profiles/shop-1/live"]
        page.get_by_role("button", name="Make a login link").click()
        link = page.locator("#new-link").inner_text()
        assert link.startswith(f"{url}/login-link/")
        page.goto(url)  # the proxy passes on that the page has left
        assert is_at_rest("shop-1")

        phone.goto(link)
        phone.get_by_role("button", name="Open the browser").click()
        (view := LiveView(phone)).shows(SHOP)
        view.go(f"{shop.url}/login?account=Ann")
        until(lambda: shop.logged_in("Ann"), "the login")
        view.close()
        expect(view.curtain).to_contain_text("The account is logged in")
        cookies = page.context.cookies() + phone.context.cookies()
        assert len(cookies) >= 2
        assert all(cookie["secure"] and cookie["httpOnly"] for cookie in cookies)
    assert stores.profile("shop-1").login.status == "ok"
