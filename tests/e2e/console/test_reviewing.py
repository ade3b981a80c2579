"""A person at the console, with a real browser in its live view."""

import signal
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from profilelease.services.context import Fleet
from tests.support.needs import ROOT
from tests.support.network.proxies import http_proxy
from tests.support.network.scripts import post, post_fields, socket_says
from tests.support.product import histories, stores
from tests.support.product.commands import report
from tests.support.product.workers import decided, kill
from tests.support.serving.console_pages import sign_in
from tests.support.serving.live_view import LiveView
from tests.support.tiers import BASIC
from tests.support.waiting import until

BEAT = post_fields("/ajax", action="heartbeat")


def seen(shop, method, path):
    return [request for request in shop.requests if (request.method, request.path) == (method, path)]


def worker(shop):
    return subprocess.Popen(
        [sys.executable, ROOT / "examples/playwright_worker.py", "shop-1", "order-7", "--shop", shop.url]
    )


@BASIC
@pytest.mark.timeout(400)
def test_first_login_then_a_crash_in_checkout_ends_in_one_order(page, console, shop):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    view = LiveView(page)
    with http_proxy(username="ann", password="secret") as proxy:
        stores.add("shop-1", proxy=proxy.url)

        # A new profile is logged in through the live view, by keyboard and paste.
        sign_in(page, console, "/profiles/shop-1")
        page.get_by_role("button", name="Open live browser").click()
        view.browse(f"{shop.url}/login", "243")
        assert stores.profile("shop-1").lease.owner.startswith("on-call in the console")
        page.mouse.click(*point(page, 5, 300))
        for _ in range(5):  # past the shop's four links
            page.keyboard.press("Tab")
        page.keyboard.type("Anx")
        page.keyboard.press("Backspace")
        page.evaluate("navigator.clipboard.writeText('n Müller')")
        page.keyboard.press("Control+v")
        page.keyboard.press("Enter")
        until(lambda: shop.logged_in("Ann Müller"), "the login")
        view.browse(shop.serve("/green", "<body bgcolor=lime>"), "0f0")
        assert ("127.0.0.1", shop.port) in proxy.targets
        page.goto("/")  # leaving the page ends the lease
        until(lambda: stores.profile("shop-1").state == "available", "the lease's end")
        assert stores.profile("shop-1").incident is None

        # The worker dies after the shop has taken the order, and before it hears so.
        with shop.holding("POST", "/checkout") as held, worker(shop) as first:
            try:
                assert held.arrived.wait(120)
            finally:
                first.send_signal(signal.SIGKILL)
            page.get_by_role("link", name="The worker died in order-7").click()  # it appears by itself

        expect(page.get_by_role("heading", level=1)).to_have_text("The worker died during “checkout”")
        expect(page.locator(".path li")).to_have_text(
            ["Held", "Suspected stale", "Quarantined", "Inspected", "Manual review"]
        )
        expect(page.locator(".doubtful code")).to_have_text(["checkout", f"{shop.url}/checkout"])
        expect(page.locator("#reason li")).to_contain_text(["is unfinished", "is unanswered"])
        expect(page.locator("#evidence")).to_contain_text(stores.profile("shop-1").proxy_id)
        expect(page.locator("figcaption:visible")).to_contain_text("In doubt")
        until(lambda: page.get_by_alt_text("last screenshot").evaluate("image => image.naturalWidth"))

        page.get_by_role("button", name="Look at the account").click()
        view.browse(f"{shop.url}/orders", "243")
        assert seen(shop, "GET", "/orders")[-1].user == "Ann Müller"

        # The live browser is still open: the verdict closes it.
        page.get_by_role("radio", name="Resume").check()
        page.get_by_role("checkbox", name="went through").check()
        page.get_by_label("Note").fill("Order 1 is there.")
        page.get_by_role("button", name="Give verdict").click()
        expect(page.locator("#verdict")).to_contain_text("By on-call")

        with worker(shop) as second:
            assert second.wait(120) == 0
    assert [(order.account, order.ref) for order in shop.orders()] == [("Ann Müller", "order-7")]
    assert (
        console.client("viewer").get("/api/v1/profiles/shop-1/tasks").json()["items"][0]["status"] == "done"
    )


def point(page, x, y):
    """A point of the live picture, in the console's own window."""
    box = page.locator("#screen").bounding_box()
    return box["x"] + x, box["y"] + y


PLAYGROUND = """<body bgcolor=blue style="margin: 0; height: 3000px" onscroll="document.bgColor = 'yellow'">
<style>button { position: fixed; top: 50px; width: 100px; height: 50px }</style>
<button style="left: 0" onclick="document.bgColor = prompt('Which colour?')">ask</button>
<button style="left: 100px" onclick="window.open('/popup-page')">popup</button>
<form method=post action=/paid><button style="left: 200px">pay</button></form>"""


@pytest.mark.timeout(400)
def test_the_live_view_has_a_mouse_dialogs_and_popups_but_no_way_to_the_servers_files(page, console, shop):
    view = LiveView(page)
    stores.add("shop-1")
    shop.serve("/popup-page", "<body bgcolor=red style='height: 100vh' onclick='window.close()'>")
    shop.serve("/paid", "<body bgcolor=aqua>")
    shop.routes["POST", "/paid"] = shop.routes["GET", "/"]
    sign_in(page, console, "/profiles/shop-1")
    page.get_by_role("button", name="Open live browser").click()
    view.browse(shop.serve("/play", PLAYGROUND), "00f")
    page.set_viewport_size({"width": 1100, "height": 800})
    fits = "screen => screen.width === screen.clientWidth && screen.height === screen.clientHeight"
    until(lambda: page.locator("#screen").evaluate(fits), "the picture to fit its frame")

    page.mouse.click(*point(page, 50, 75))
    page.get_by_label("Your answer").fill("lime")
    page.keyboard.press("Enter")
    view.shows("0f0")
    page.mouse.move(*point(page, 400, 200))
    page.mouse.wheel(0, 300)
    view.shows("ff0")

    page.mouse.click(*point(page, 150, 75))
    view.shows("f00")
    expect(view.tabs.locator("option")).to_have_count(2)
    page.mouse.click(*point(page, 50, 75))
    view.shows("ff0")

    page.mouse.click(*point(page, 250, 75))
    view.shows("243")
    page.get_by_role("button", name="Reload").click()
    view.shows("0ff")
    assert len(seen(shop, "POST", "/paid")) == 1

    routed = "<body><script>document.bgColor = location.hash.slice(1)</script>"
    view.browse(shop.serve("/routed", routed) + "#lime", "0f0")
    shop.serve("/routed", routed.replace("slice(1)", "replace('#lime', 'red')"))
    page.get_by_role("button", name="Reload").click()
    view.shows("f00")  # loaded anew, and with its fragment

    shop.serve("/play", PLAYGROUND.replace("action=/paid", "action=/paid#thanks"))
    view.browse(f"{shop.url}/play", "00f")
    page.mouse.click(*point(page, 250, 75))
    view.shows("243")
    page.get_by_role("button", name="Reload").click()
    view.shows("0ff")
    assert len(seen(shop, "POST", "/paid")) == 2

    view.go("file:///etc/hostname")
    expect(page.get_by_role("alert")).to_contain_text("Only web pages")
    page.keyboard.press("Escape")
    page.keyboard.press("Escape")
    expect(view.address).to_be_focused()

    page.get_by_role("button", name="Close browser").click()
    expect(page.get_by_label("Live browser", exact=True)).to_be_hidden()
    assert stores.profile("shop-1").state == "available"


def test_reviews_appear_by_themselves_and_are_resolved_together(page, console):
    with Fleet() as fleet:
        for name in ("a", "b", "c"):
            stores.add(name)
        sign_in(page, console)
        expect(page.get_by_text("Nothing waits for a person")).to_be_visible()
        histories.in_review(fleet, "a")
        page.get_by_label("Select a").check()
        histories.in_review(fleet, "b")
        histories.in_review(fleet, "c")
    page.get_by_label("Select b").check()
    expect(page.locator("#count-manual_review strong")).to_have_text("3")
    page.get_by_label("Verdict for the selected").select_option("cancel")
    page.get_by_role("button", name="Resolve selected").click()
    page.get_by_role("button", name="Cancel for these 2").click()
    expect(page.locator("#result")).to_contain_text("2 of 2 resolved as “cancel”")
    assert [stores.profile(name).state for name in "abc"] == ["available", "available", "manual_review"]

    backgrounds = set()
    for scheme in ("dark", "light"):
        page.emulate_media(color_scheme=scheme)
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2


def stored_rules():
    return [(rule["method"], rule["operation"], rule["author"]) for rule in report("rules", "list")]


def test_marking_a_heartbeat_leaves_the_reply_on_its_url_in_doubt(blog, page, console, crew):
    worker = crew.worker().acquire("blog", task="reply-1").launch(blog)
    worker.do("page.goto('/')")
    worker.evaluate(post_fields("/ajax", action="draft"))
    worker.do("lease.checkpoint('drafted')")
    for script in (
        "navigator.sendBeacon('/echo')",
        BEAT,
        post_fields("/ajax", action="reply"),
        socket_says("hi"),
    ):
        worker.evaluate(script)
    kill(worker.id)
    incident = decided("blog")
    sign_in(page, console, f"/incidents/{incident.id}")
    draft, beat, reply, socket = (
        page.locator(".timeline li", has_text=text)
        for text in ("/ajax draft", "heartbeat", "/ajax reply", "WebSocket")
    )
    expect(draft).to_contain_text("excused: the worker's word")
    beat.get_by_text("Mark harmless").click()
    expect(beat).to_contain_text(f"every POST to {blog.url}/ajax with the operation heartbeat")
    beat.get_by_role("button", name="Add the rule").click()
    expect(beat).to_contain_text("Harmless from now on")
    expect(reply.get_by_text("Mark harmless")).to_be_visible()

    socket.get_by_text("Mark harmless").click()
    expect(socket.get_by_text("A WebSocket cannot be read")).to_be_visible()
    assert stored_rules() == [("POST", "heartbeat", "on-call")]
    socket.get_by_role("button", name="Add the rule").click()
    expect(socket).to_contain_text("Harmless from now on")


def test_an_admin_learns_tests_and_removes_rules(blog, page, console):
    noisy = blog.serve("/noisy", f"<script>{BEAT}; {post('/echo', 'some text')}</script>")
    with Fleet() as fleet:
        histories.in_review(fleet, "blog")
    sign_in(page, console, "/rules", role="admin")
    page.get_by_label("Profile to learn with").fill("blog")
    page.get_by_label("Pages, with spaces between").fill(f"{noisy} {blog.url}/missing")
    page.get_by_label("seconds").fill("4")
    page.get_by_role("button", name="Learn").click()
    learned = page.locator("#learned")
    expect(learned).to_contain_text("the site answered 404")
    expect(learned).to_contain_text("neither a form nor JSON")
    page.get_by_label("URL to test").fill(f"{blog.url}/ajax")
    page.get_by_role("button", name="Test").click()
    expect(page.locator("#test")).to_contain_text("An ordinary write")
    page.reload()
    learned.get_by_role("button", name="Add the ticked rules").click()
    expect(page.locator("#rules")).to_contain_text("Never")
    assert stored_rules() == [("POST", "heartbeat", "on-call")]

    page.locator("#suggestions").get_by_label("https://shop.example/api/track POST -").check()
    page.locator("#suggestions").get_by_role("button", name="Add the ticked rules").click()
    expect(page.locator("#suggestions")).to_contain_text("No recent write needs a rule")

    page.get_by_label("Its operation").fill("heartbeat")
    page.get_by_role("button", name="Test").click()
    expect(page.locator("#test")).to_contain_text("Matches a harmless rule that names")
    page.locator("#rules tr", has_text="heartbeat").get_by_role("button", name="Remove").click()
    expect(page.locator("#rules")).not_to_contain_text("heartbeat")
    assert stored_rules() == [("POST", "-", "on-call")]
