"""What can pay twice or hide a payment is asked about first: in the console, the API and the commands."""

import os
import pty
from functools import partial

from playwright.sync_api import expect

from tests.support.product import histories, stores
from tests.support.product.commands import cli, report
from tests.support.product.workers import decided, kill
from tests.support.serving.console_pages import press, sign_in
from tests.support.tiers import BASIC

TRACK = "https://shop.example/api/track"
PAYS_AGAIN = "even the sensitive steps that it has finished ('pay')"


def paid(fleet, name):
    """A review of a task whose payment has finished."""
    stores.add(name)
    return histories.in_review(fleet, name, f"order-{name}", step="tip", finished="pay")


def verdict_on(name):
    return (given := stores.profile(name).incident.verdict) and (given.verdict, given.note)


def rules():
    return [(rule["risk"], rule["pattern"]) for rule in report("rules", "list")]


@BASIC
def test_retry_names_a_finished_payment_and_asks(any_page, console, fleet):
    sign_in(page := any_page, console, f"/incidents/{paid(fleet, 'a').id}")
    page.get_by_role("radio", name="Retry").check()
    expect(page.locator("#verdict").get_by_text(PAYS_AGAIN)).to_be_visible()
    page.get_by_label("Note").fill("It was refunded.")
    press(page, "Give verdict")
    expect(page.get_by_role("alert")).to_contain_text(PAYS_AGAIN)
    page.get_by_role("link", name="No, go back").click()
    expect(page.get_by_role("alert")).to_be_hidden()
    assert verdict_on("a") is None

    page.get_by_role("radio", name="Retry").check()
    page.get_by_label("Note").fill("It was refunded.")
    press(page, "Give verdict")
    press(page, "Yes, do it anyway")
    expect(page.locator("#verdict")).to_contain_text("By on-call")
    assert verdict_on("a") == ("retry", "It was refunded.")


def test_retry_asks_about_a_payment_that_no_step_marked(begin, worker, shop, page, console):
    begin()
    worker.do("page.click('button')")
    worker.do("page.wait_for_url('**/orders')")
    worker.do("lease.checkpoint('paid')")
    worker.enter("lease.step('tip', sensitive=True)")
    kill(worker.id)
    sign_in(page, console, f"/incidents/{decided('shop-1').id}")
    page.get_by_role("radio", name="Retry").check()
    press(page, "Give verdict")
    expect(page.get_by_role("alert")).to_contain_text(f"has already accepted POST {shop.url}/checkout.")
    assert (len(shop.orders()), verdict_on("shop-1")) == (1, None)


def test_retry_for_several_needs_a_tick_for_each_that_has_paid(page, console, fleet):
    paid(fleet, "a")
    for name in "bc":
        stores.add(name)
        histories.in_review(fleet, name, step="pay")
    cli("resolve", "b", "--as", "resume", "--step-done")
    histories.nobody_resumes(fleet, "b")
    sign_in(page, console, "/incidents")
    press(page, "Select all")
    page.get_by_label("Verdict for the selected").select_option("retry")
    press(page, "Resolve selected")
    expect(page.locator(".rows li", has_text=PAYS_AGAIN).locator("strong")).to_have_text(["a", "b"])
    page.get_by_label("Yes, do it all again on a").check()
    press(page, "Retry for these 3")
    expect(page.locator("#result")).to_contain_text("2 of 3 resolved")
    assert [bool(verdict_on(name)) for name in "abc"] == [True, False, True]


def test_a_program_has_to_confirm_and_a_terminal_is_asked(console, fleet):
    api, first = console.client("admin"), paid(fleet, "a")
    for path, body in (
        (f"incidents/{first.id}/verdict", {"verdict": "retry"}),
        ("rules", {"risk": "harmless", "pattern": "*", "method": "POST"}),
    ):
        refused = api.post(f"/api/v1/{path}", json=body)
        assert (refused.status_code, refused.json()["error"]) == (409, "NeedsConfirmation")
        api.post(f"/api/v1/{path}", json=body | {"confirm": True}).raise_for_status()

    stores.rule("sensitive", TRACK)
    assert api.post("/api/v1/rules", json={"risk": "harmless", "pattern": TRACK}).status_code == 409
    assert "would replace" in cli("rules", "add", "harmless", TRACK, code=1).stderr
    assert "POST https://shop.example/checkout" in cli("rules", "add", "harmless", "*", code=1).stderr
    assert ("sensitive", TRACK) in rules()
    cli("rules", "add", "harmless", TRACK, "--yes")
    assert rules() == [("harmless", "*"), ("harmless", TRACK)]

    paid(fleet, "b")
    assert "add --yes" in cli("resolve", "b", "--as", "retry", code=1).stderr
    keyboard, terminal = pty.openpty()
    with open(keyboard, "wb"), open(terminal, "rb"):
        for answer, code in ((b"\n", 1), (b"y\n", 0)):
            assert verdict_on("b") is None
            os.write(keyboard, answer)
            assert PAYS_AGAIN in cli("resolve", "b", "--as", "retry", stdin=terminal, code=code).stderr
    assert verdict_on("b")


def test_a_rule_that_replaces_a_sensitive_one_or_hides_payments_is_asked_about(page, console, fleet):
    def add(pattern, method=""):
        page.get_by_label("URL pattern").fill(pattern)
        page.get_by_label("Only this method").fill(method)
        press(page, "Add rule")
        return page.locator("#result")

    paid(fleet, "a")
    sign_in(page, console, "/rules", role="admin")
    stores.rule("sensitive", TRACK, method="POST", operation="-")  # the page still suggests it
    page.get_by_label(f"{TRACK} POST -").check()
    press(page, "Add the ticked rules")
    expect(page.get_by_role("alert")).to_contain_text(f"would replace the rule “sensitive {TRACK}")
    assert rules() == [("sensitive", TRACK)]
    press(page, "Yes, do it anyway")
    expect(page.locator("#rule-list .badge")).to_have_text(["Harmless"])

    expect(add("*", "POST")).to_contain_text(
        "POST https://shop.example/checkout, even inside a sensitive step"
    )
    stores.rule("sensitive", "*", method="POST")
    press(page, "Yes, do it anyway")  # which is no yes to the harm that has come since
    expect(page.get_by_role("alert")).to_contain_text("would replace")
    assert ("sensitive", "*") in rules()

    page.get_by_label("URL pattern").fill("shop")
    expect(page.get_by_role("alert")).to_be_hidden()
    expect(add("shop.example/ping")).to_contain_text("“sensitive '*' --method POST” wins over")


def stop_animations(page):
    """So a double click is one however slow this machine is. It holds for later pages too."""
    devtools = page.context.new_cdp_session(page)
    devtools.send("Animation.enable")
    devtools.send("Animation.setPlaybackRate", {"playbackRate": 0})
    return devtools


def second_half_submits(first, then):
    """Click `first`, and then `then` as it is 250 ms after it has appeared."""

    def click(target):
        x, y, width, height = target.bounding_box().values()
        target.page.mouse.click(x + width / 2, y + height / 2)

    click(first)
    expect(then).to_be_visible()
    then.evaluate("""(button) => {
        for (const each of button.getAnimations()) each.currentTime = 250;
        window.submitted = false;
        addEventListener("submit", () => (window.submitted = true));
    }""")
    click(then)
    return then.page.evaluate("window.submitted") is not False


def test_the_second_half_of_a_double_click_undoes_nothing(page, console):
    stores.add("shop")
    for pattern in ("*/a", "*/b"):
        stores.rule("harmless", pattern)
    sign_in(page, console, "/rules", role="admin")
    devtools, button = stop_animations(page), partial(page.get_by_role, "button")
    last_rule = page.locator("#rule-list tbody tr:only-child button")
    assert not second_half_submits(button(name="Remove").first, last_rule)
    assert rules() == [("harmless", "*/b")]

    page.goto("/profiles/shop")
    assert not second_half_submits(button(name="Disable"), button(name="Enable"))
    assert not stores.profile("shop").enabled
    devtools.send("Animation.setPlaybackRate", {"playbackRate": 1})
    press(page, "Enable")
    expect(page.locator("#result")).to_contain_text("Enabled.")


def test_a_double_click_on_a_row_answers_nothing_on_the_page_that_it_opens(page, console, fleet):
    stores.add("shop")
    token = histories.grant(fleet, "shop", "order-7")
    question = histories.question(fleet, "shop", token, reply=False)
    approval = histories.ask(fleet, "shop", token)
    sign_in(page, console)
    stop_animations(page)
    for asked, answer in ((approval, "Approve"), (question, "Approve"), (question, "It is done already")):
        page.goto("/approvals")
        assert not second_half_submits(
            page.locator(f"#open-{asked}"), page.get_by_role("button", name=answer)
        )
    assert len(fleet.store.read("shop").profile.lease.waiting) == 2
