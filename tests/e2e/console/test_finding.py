"""Every incident, task and profile can be reached, the counts are true, and every page fits a phone."""

import re

from playwright.sync_api import expect

from profilelease.core.kinds import LeaseKind
from profilelease.core.leasing import leases
from profilelease.core.records import LoginStatus, Ruling
from profilelease.core.recovery import verdicts
from profilelease.core.states import Verdict
from profilelease.services import snapshotting
from profilelease.services.leasing import maintenance
from tests.support.product import histories, stores
from tests.support.product.commands import cli
from tests.support.serving.console_pages import misfits, press, sign_in
from tests.support.serving.live_view import PHONE
from tests.support.tiers import BASIC


def log_out(fleet, name):
    token = histories.grant(fleet, name, kind=LeaseKind.CHECK)
    histories.apply(fleet, name, token, leases.login, LoginStatus.LOGGED_OUT, "It has ended.")
    histories.apply(fleet, name, token, leases.release)


def resolve(fleet, name, verdict, note=""):
    fleet.store.update(
        name, lambda s: verdicts.resolve(s, Ruling(verdict=verdict, by="ann", note=note), None)
    )


def test_incidents_and_tasks_are_paged_both_ways_and_counted(page, console, fleet):
    def walk(part, way):
        pages = [page.locator(f"{part} code").all_inner_texts()]
        while (link := page.locator(f"{part} [rel={way}]")).count():
            with page.expect_navigation():
                link.click()
            pages.append(page.locator(f"{part} code").all_inner_texts())
        return pages

    stores.add("shop")
    tasks = [f"order-{number}" for number in range(20)]
    for task in tasks:
        histories.in_review(fleet, "shop", task)
        resolve(fleet, "shop", Verdict.DONE)
    sign_in(page, console)
    for path, part in (
        ("/incidents", "#latest"),
        ("/profiles/shop", "#tasks"),
        ("/profiles/shop", "#incidents"),
    ):
        page.goto(path)
        onward, back = walk(part, "next"), walk(part, "prev")
        assert [task for each in onward for task in each] == tasks[::-1], part
        assert back == onward[::-1], part
        expect(page.locator(f"{part} .pager")).to_contain_text("Page 1 · 20 in all")


@BASIC
def test_a_search_finds_a_task_and_a_tag_however_it_is_asked(page, console, fleet):
    def search(q="", tag="", state=""):
        page.get_by_role("searchbox").fill(q)
        page.get_by_label("Tag", exact=True).fill(tag)
        page.get_by_label("State", exact=True).select_option(state)
        with page.expect_navigation():
            press(page, "Filter")
        return page.locator("#profiles td strong").all_inner_texts()

    for name, tags in (("shop", ["Köln"]), ("order-desk", ["köln", "KÖLN"]), ("bank", ["kölner"])):
        stores.add(name, tags=tags)
    histories.in_review(fleet, "shop", "order")
    sign_in(page, console)
    assert search("order") == ["shop", "order-desk"]
    assert search("order", tag="köln", state="manual_review") == ["shop"]
    assert search("order", state="available") == ["order-desk"]
    expect(page.locator("#profiles")).to_contain_text("belongs to shop, which the other filters leave out")
    assert search(tag="kÖln") == ["order-desk", "shop"]
    expect(page.locator("#profiles .pager")).to_have_text("2 in all")
    assert search(" bank\t") == ["bank"]
    assert search("bank\tann@example.com", tag="a\tb") == []
    expect(page.locator("#profiles")).to_contain_text("No profile matches")
    assert search("KÖLNER") == []
    page.get_by_role("link", name="KÖLNER").click()
    expect(page.locator("#profiles td strong")).to_have_text(["bank"])


def test_each_count_is_true_and_leads_to_what_it_counts(page, console, fleet):
    for name in ("free", "disabled", "out", "looked-at", "awaited"):
        stores.add(name)
    histories.in_review(fleet, "looked-at")
    histories.resumable(fleet, "awaited", "order-1")
    for name in ("disabled", "looked-at"):
        cli("disable", name)
    for name in ("out", "awaited"):
        log_out(fleet, name)
    histories.grant(fleet, "looked-at", kind=LeaseKind.WINDOW)
    sign_in(page, console)
    for state, names in {
        "available": ["free"],
        "out_of_use": ["awaited", "disabled", "looked-at", "out"],
        "manual_review": ["looked-at"],
        "held": ["looked-at"],
    }.items():
        expect(page.locator(f"#count-{state} strong")).to_have_text(str(len(names)))
        with page.expect_navigation():
            page.locator(f"#count-{state}").click()
        expect(page.locator("#profiles td strong")).to_have_text(names)
    cli("enable", "disabled")
    expect(page.locator("#count-available strong")).to_have_text("2")


def test_adding_a_rule_keeps_the_place_and_trims_the_name_of_a_profile(any_page, console):
    page = any_page
    stores.add("shop")
    for number in range(30):
        stores.rule("harmless", f"*/noise-{number}")
    sign_in(page, console, "/rules", role="admin")
    page.get_by_label("URL pattern").fill("*/ping\t")
    page.get_by_label("Only for this profile").fill(" shop\t")
    press(page, "Add rule")
    expect(page.locator("#result")).to_contain_text("'*/ping' --profile shop.")
    for part in (page.locator("#result"), page.get_by_role("button", name="Add rule")):
        expect(part).to_be_in_viewport()
    expect(page.get_by_label("URL pattern")).to_be_empty()
    expect(page.locator("#rule-list .count")).to_have_text("31")
    cli("remove", "shop")
    page.reload()
    expect(page.locator("#rule-list .count")).to_have_text("30")


def test_a_long_name_leaves_the_other_columns_readable(page, console, fleet):
    for name in ("w" * 200, "shop-1"):
        stores.add(name, account=f"{name[:99]}@a.example", tags=["europe"])
        histories.in_review(fleet, name, f"order-{name[:6]}")
    sign_in(page, console)
    assert misfits(page) == []
    cells = page.locator("#profiles tr", has_text="shop-1").locator("td > *")
    assert {cell.bounding_box()["height"] < 30 for cell in cells.all() if cell.is_visible()} == {True}


def test_every_page_fits_a_phone(new_page, console, fleet):
    long = "a-name-as-long-as-some-really-are-and-without-a-space-" + "w" * 40
    for name in (long, "out", "b"):
        stores.add(name, account=f"{name}@example.com", tags=[long])
    with maintenance.prepared_lease(fleet, long) as holder:
        snapshotting.take(holder, "by hand", clean=True)
    log_out(fleet, "out")
    histories.in_review(fleet, long, long, step=long)
    resolve(fleet, long, Verdict.RESUME, long)
    incident = histories.in_review(fleet, long, long, step="x" + long, url=f"https://shop.example/{long}")
    other = histories.in_review(fleet, "b")
    stores.add(asks := f"{long}-asks", account=f"{asks}@example.com")
    token = histories.grant(fleet, asks, asks)
    question = histories.question(fleet, asks, token, long, reply=False)
    approval = histories.ask(
        fleet, asks, token, f"{long}={long}".encode(), url=f"https://shop.example/{long}"
    )
    cli("disable", long)
    stores.rule("sensitive", f"*/pay/{long}", profile=long, method="POST", operation="w" * 40)

    def check():
        for closed in page.locator("summary").all():
            closed.click()
        assert misfits(page) == [], page.url

    page = new_page(viewport=PHONE)
    page.goto("/")
    check()
    sign_in(page, console, role="admin")
    for path in (
        *("/", f"/?q={long}", "/logouts", "/profiles/out", "/profiles/nobody", f"/incidents/{incident.id}"),
        *("/approvals", f"/approvals/{approval}", f"/questions/{question}", f"/profiles/{asks}"),
        f"/rules?url=https://shop.example/pay/{long}&profile={long}",
        f"/verdicts?verdict=resume&incident={incident.id}&incident={other.id}",
    ):
        page.goto(path)
        check()
    page.goto("/rules")
    expect(page.locator("#rules").get_by_text(re.compile(f"^For {long}"))).to_be_visible()
    page.goto("/incidents")
    press(page, "Select all")
    check()
    page.goto(f"/profiles/{long}")
    press(page, "Make a login link")
    link = page.locator("#new-link").inner_text()
    check()
    for path in (link, f"{link}x"):
        page.goto(path)
        check()
