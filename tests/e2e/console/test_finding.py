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


def test_incidents_and_tasks_are_paged(page, console, fleet):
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
        seen = page.locator(f"{part} code").all_inner_texts()
        while (onward := page.locator(f"{part} [rel=next]")).count():
            with page.expect_navigation():
                onward.click()
            seen += page.locator(f"{part} code").all_inner_texts()
        assert seen == tasks[::-1], part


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
    assert search("KÖLNER") == []
    page.get_by_role("link", name="KÖLNER").click()
    expect(page.locator("#profiles td strong")).to_have_text(["bank"])


def test_each_count_is_true_and_leads_to_what_it_counts(page, console, fleet):
    for name in ("free", "disabled", "out", "looked-at"):
        stores.add(name)
    cli("disable", "disabled")
    log_out(fleet, "out")
    histories.in_review(fleet, "looked-at")
    histories.grant(fleet, "looked-at", kind=LeaseKind.WINDOW)
    sign_in(page, console)
    for state, names in {
        "available": ["free"],
        "out_of_use": ["disabled", "out"],
        "manual_review": ["looked-at"],
        "held": ["looked-at"],
    }.items():
        expect(page.locator(f"#count-{state} strong")).to_have_text(str(len(names)))
        with page.expect_navigation():
            page.locator(f"#count-{state}").click()
        expect(page.locator("#profiles td strong")).to_have_text(names)
    cli("enable", "disabled")
    expect(page.locator("#count-available strong")).to_have_text("2")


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
