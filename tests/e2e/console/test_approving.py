"""A person answers a held write from a phone, and the shop sees only what they approved."""

import re
from concurrent.futures import ThreadPoolExecutor

from playwright.sync_api import expect

from profilelease.core.leasing import asking
from profilelease.services import approvals
from tests.support.product import histories, stores
from tests.support.product.approvals import asked, writes
from tests.support.serving.console_pages import misfits, press, sign_in
from tests.support.serving.live_view import PHONE
from tests.support.tiers import BASIC
from tests.support.waiting import until


def pay(worker, ref):
    worker.do("page.goto(path)", path=f"/checkout?ref={ref}")
    worker.evaluate("void setTimeout(() => document.forms[0].submit())")
    return asked()


@BASIC
def test_the_shop_gets_one_order_for_the_one_approval(begin, worker, shop, new_page, console):
    begin(approve="sensitive")
    phone, late = new_page(viewport=PHONE), new_page()
    sign_in(phone, console, "/approvals")
    expect(phone.get_by_text("No write waits")).to_be_visible()

    first = pay(worker, "order-1")
    phone.get_by_role("link", name=f"POST {shop.url}/checkout").click()  # it appears by itself
    expect(phone.locator(".fields td")).to_have_text(["ref", "order-1"])
    until(lambda: phone.get_by_alt_text("screenshot").evaluate("image => image.naturalWidth"))
    sign_in(late, console, f"/approvals/{first.id}")
    late.route(f"**/approvals/{first.id}", lambda refresh: refresh.abort())  # so it keeps its buttons
    phone.get_by_label("Note").fill("Go ahead.")
    phone.keyboard.press("Enter")
    assert (writes(shop), asked().id, phone.locator("[aria-busy]").count()) == ([], first.id, 0)
    press(phone, "Approve")
    expect(phone.locator("#answer")).to_contain_text("Approved by on-call")
    expect(phone.locator(".fields")).to_have_count(0)
    until(lambda: shop.orders(), "the order")
    expect(phone.locator("#delivery")).to_have_text("It left, and was accepted (answered 303).")
    phone.reload()
    press(late, "Approve")
    expect(late.get_by_role("alert")).to_contain_text("Nothing was recorded")
    expect(late.get_by_role("alert")).to_contain_text("was approved by on-call (Go ahead.)")

    worker.do("page.wait_for_url('**/orders')")
    phone.goto(f"/approvals/{pay(worker, 'order-1').id}")
    expect(phone.locator("#request")).to_contain_text("the same was approved once before, last by on-call")
    expect(phone.get_by_role("button", name="Approve the repeat")).to_be_visible()
    phone.get_by_label("Note").fill("Once is enough.")
    press(phone, "Deny")
    expect(phone.get_by_role("heading", level=1)).to_have_text("The write was not sent")
    expect(phone.locator("#answer")).to_contain_text("Once is enough.")
    worker.fail()
    assert (writes(shop), [order.ref for order in shop.orders()]) == (["/checkout"], ["order-1"])


def test_a_long_page_is_read_on_a_phone_and_its_noise_called_harmless(begin, worker, shop, new_page, console):
    send = "fetch('/echo', {method: 'POST', body: new URLSearchParams({action: 'track'})})"
    shop.serve("/long", f"""<button onclick="{send}">Go</button>{"<p>A line of the small print" * 90}""")
    begin("/long", approve="all")
    worker.do("page.click('button')")
    sign_in(phone := new_page(viewport=PHONE), console, f"/approvals/{asked().id}")
    picture = phone.get_by_alt_text("screenshot")
    assert until(lambda: picture.evaluate("image => image.naturalHeight")) > 2000
    phone.get_by_label("Actual size").check()
    assert picture.evaluate("image => [image.width, document.documentElement.scrollWidth]") == [
        1280,
        PHONE["width"],
    ]

    phone.get_by_label("Note").fill("Only a counter.")
    phone.get_by_text("Harmless, do not ask again").click()
    expect(phone.locator("#harmless")).to_contain_text("with the operation track")
    press(phone, "Send it, and add the rule")
    expect(phone.locator("#delivery")).to_contain_text("It left, and was accepted")
    expect(phone.locator("#harmless")).to_have_count(0)
    expect(phone.locator("#answer blockquote")).to_have_text("Only a counter.")
    worker.do("page.click('button')")
    until(lambda: writes(shop) == ["/echo"] * 2, "a second, about which nobody is asked")


def test_the_api_adds_the_rule_for_noise_that_has_gone_and_a_viewer_cannot(begin, worker, shop, console):
    begin("/", approve="all")
    worker.evaluate("void fetch('/echo', {method: 'POST'})")
    path = f"/api/v1/approvals/{asked().id}"
    worker.do("page.reload()")
    until(
        lambda: console.client("viewer").get(path).json()["status"] == "withdrawn", "the page to give it up"
    )
    replies = [
        console.client(role).post(f"{path}/approve", json={"harmless": True})
        for role in ("viewer", "reviewer")
    ]
    assert ([each.status_code for each in replies], writes(shop)) == ([403, 200], [])
    assert worker.evaluate("fetch('/echo', {method: 'POST'}).then(answer => answer.ok)")
    worker.finish()  # the one that was withdrawn has turned out to be no work


@BASIC
def test_an_answer_after_the_countdown_is_refused(begin, worker, shop, page, console, fleet):
    begin(approve="sensitive")
    held = pay(worker, "order-1")
    page.clock.install()
    sign_in(page, console, f"/approvals/{held.id}")
    page.route(f"**/approvals/{held.id}", lambda refresh: refresh.abort())
    histories.apply(fleet, "shop-1", stores.profile("shop-1").token, asking.expire, held.id)
    page.clock.fast_forward("05:00")
    expect(page.locator("#answer")).to_contain_text("Time is up")
    press(page, "Approve")
    expect(page.get_by_role("alert")).to_contain_text("had no answer in 300 s")
    page.unroute_all()
    expect(page.locator("#answer")).to_contain_text("Nobody answered in time")
    worker.fail()
    assert writes(shop) == []


def test_fields_stay_text_fit_a_phone_and_are_not_a_viewers(new_page, console, fleet):
    stores.add("shop")
    body = b"<img src%3Dx>=<script>alert(1)</script>&password=hunter2&long=" + b"w" * 3000
    held = histories.ask(fleet, "shop", histories.grant(fleet, "shop", "order-1"), body, b"JPEG")
    page = new_page(viewport=PHONE)
    page.clock.install(time=0)  # a device whose clock is wrong
    sign_in(page, console)
    expect(page).to_have_title("(1) Fleet · profilelease")
    for path in ("/", "/profiles/shop", "/approvals", f"/approvals/{held}"):
        page.goto(path)
        expect(page.get_by_text("Incomplete", exact=True)).to_be_visible()
        expect(page.locator("[data-as=countdown]").first).to_have_text(re.compile(r"^[1-4]:\d\d left$"))
        assert misfits(page) == [], path
    expect(page.locator(".fields td")).to_contain_text(
        ["<img src=x>", "<script>alert(1)</script>", "password", "masked"]
    )
    assert "hunter2" not in page.content()
    seen_by_a_viewer = console.client("viewer").get(f"/approvals/{held}").text
    assert "/checkout" in seen_by_a_viewer
    assert "alert(1)" not in seen_by_a_viewer


def test_a_repeat_says_what_has_become_of_the_one_that_waited_with_it(console, fleet):
    stores.add("shop")
    token = histories.grant(fleet, "shop", "order-1")
    first, second = (histories.ask(fleet, "shop", token) for _ in range(2))
    approvals.answer(fleet, first, approved=True, by="ann")
    assert "That one is now approved" in console.client("reviewer").get(f"/approvals/{second}").text


def test_of_two_programs_one_answers_and_the_metrics_count_it(console, fleet):
    stores.add("shop")
    held = histories.ask(fleet, "shop", histories.grant(fleet, "shop"), screenshot=b"JPEG")
    path, ann, bob = (
        f"/api/v1/approvals/{held}",
        *(console.client("reviewer", name) for name in ("ann", "bob")),
    )
    assert [each["id"] for each in ann.get("/api/v1/approvals?profile=shop").json()] == [held]
    assert ann.get(f"{path}/fields").json() == [{"name": "ref", "value": "1", "masked": False}]
    assert ann.get(f"{path}/screenshot").content == b"JPEG"
    assert "profilelease_waiting_approvals 1.0" in ann.get("/metrics").text
    with ThreadPoolExecutor(2) as pool:
        yes, no = pool.map(
            lambda client, word: client.post(f"{path}/{word}", json={}), (ann, bob), ("approve", "deny")
        )
    found = approvals.find(fleet, held)
    assert (yes.status_code, no.status_code, found.status, found.by) in (
        (200, 409, "approved", "ann"),
        (409, 200, "denied", "bob"),
    )
    assert [ann.get(each).status_code for each in (f"{path}/fields", f"{path}/screenshot", f"{path}0")] == [
        409,
        409,
        404,
    ]
    metrics = ann.get("/metrics").text
    assert f'profilelease_approvals_total{{status="{found.status}"}} 1.0' in metrics
    assert "profilelease_waiting_approvals 0.0" in metrics
