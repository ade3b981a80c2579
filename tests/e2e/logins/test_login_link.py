"""The account's owner logs a profile in through a login link, and reaches nothing of the server."""

import json

import pytest
from playwright.sync_api import expect, sync_playwright
from websockets.sync.client import connect

from profilelease.core.kinds import LeaseKind
from profilelease.core.leasing import leases
from profilelease.core.records import LoginStatus
from profilelease.services import access_tokens
from profilelease.services.context import Fleet
from tests.support.needs import need
from tests.support.network.proxies import http_proxy
from tests.support.product import histories, stores
from tests.support.serving.console import Console
from tests.support.tiers import BASIC
from tests.support.waiting import until

pytestmark = pytest.mark.usefixtures("quick_browser")

PASSWORD = "typed-secret-789"
PATIENCE_S = 90
LOGIN_PAGE = """<form method=post action=/login>
<input type=hidden name=account value=Ann><input type=password name=p></form>
<script>requestAnimationFrame(() => setTimeout(() => { document.forms[0].p.focus(); fetch('/ready') }))</script>"""


def new_link(console):
    return console.client("reviewer").post("/api/v1/profiles/shop-1/login-link").json()["url"]


@BASIC
def test_the_owner_logs_in_a_profile_that_is_kept_for_its_task(shop, home):
    login_page = shop.serve("/password", LOGIN_PAGE)
    stores.add("shop-1")
    stores.configure("shop-1", check_url=f"{shop.url}/account", logged_in="#account")
    with Fleet() as fleet:
        histories.resumable(fleet, "shop-1", "order-1")
        token = histories.grant(fleet, "shop-1", kind=LeaseKind.CHECK)
        histories.apply(fleet, "shop-1", token, leases.login, LoginStatus.LOGGED_OUT, "It has ended.")
        histories.apply(fleet, "shop-1", token, leases.release)

    def has_seen(path):
        return any(request.path == path for request in shop.requests)

    with Console("--allow-private") as console, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=need("chromium-headless-shell")).new_page()
        page.set_default_timeout(PATIENCE_S * 1000)
        page.goto(url := new_link(console))
        page.get_by_role("button", name="Open the browser").click()
        until(lambda: has_seen("/login"), "the check page to open by itself, and ask for a login")
        page.get_by_label("Address", exact=True).fill(login_page)
        page.keyboard.press("Enter")
        until(lambda: has_seen("/ready"), "the login page")
        page.keyboard.type(PASSWORD)
        page.keyboard.press("Enter")
        until(lambda: shop.logged_in("Ann"), "the login")
        page.get_by_role("button", name="Done").click()
        expect(page.locator("#curtain")).to_contain_text("is logged in", timeout=PATIENCE_S * 1000)
        until(lambda: page.goto(url).status == 410, "the link's end")
        logged = console.errors()

    assert PASSWORD in [request.fields.get("p") for request in shop.requests]
    profile = stores.profile("shop-1")
    assert (profile.state, profile.task.id, profile.login.status) == ("resume_pending", "order-1", "ok")
    assert PASSWORD not in logged + repr(stores.trail("shop-1"))
    assert not [path for path in home.rglob("*") if path.is_file() and PASSWORD.encode() in path.read_bytes()]


def heard(socket, kind):
    while True:
        message = socket.recv(PATIENCE_S)
        if isinstance(message, str) and (told := json.loads(message))["is"] == kind:
            return told


@pytest.mark.parametrize("pinned", [False, True])
def test_a_link_reaches_loopback_only_through_a_pinned_proxy(shop, tmp_path, pinned):
    with http_proxy() as proxy, Console() as console, Fleet() as fleet:
        stores.add("shop-1", **({"proxy": proxy.url} if pinned else {}))
        stores.configure("shop-1", check_url=f"http://localhost:{shop.port}/", logged_in="body")
        owner, url = console.client(), new_link(console)
        headers = {"Cookie": owner.post(url).headers["Set-Cookie"].partition(";")[0]}
        with connect(f"ws{url[4:]}/live", additional_headers=headers, origin=console.url) as socket:
            socket.send(json.dumps({"do": "go", "address": tmp_path.as_uri()}))
            assert "Only web pages" in heard(socket, "notice")["text"]
            socket.send(json.dumps({"do": "go", "address": f"{shop.url}/cart"}))
            while "/cart" not in str(heard(socket, "tabs")):
                pass
            access_tokens.revoke(fleet, "a reviewer")
            assert "The link has ended" in heard(socket, "checked")["text"]
    assert bool(shop.requests) == pinned
    assert stores.profile("shop-1").login.status == ("ok" if pinned else "unknown")
