"""A page names what really happened, with its true time in the reader's zone, and speaks of no terminal."""

import re
import time
from datetime import timedelta, timezone

import pytest
from playwright.sync_api import expect
from websockets.sync.client import connect

from profilelease.browsers.inspection import inspect
from profilelease.core.kinds import LeaseKind
from profilelease.core.leasing import asking, leases, progress
from profilelease.core.writes.ledger import Step
from profilelease.services import approvals, console_views, snapshotting, views
from profilelease.services.context import Fleet
from profilelease.services.leasing import maintenance
from tests.support.product import histories, stores
from tests.support.product.commands import cli
from tests.support.product.workers import stored
from tests.support.serving.console import Console
from tests.support.serving.console_pages import press, sign_in
from tests.support.serving.servers import Server
from tests.support.waiting import until


@pytest.fixture
def old_crash():
    stores.add("shop")
    with Fleet(clock=lambda: time.time() - 2.5 * 3600) as earlier:
        crash = histories.in_review(earlier, "shop", "order-7", screenshot_age_s=1.0)
    cli("resolve", "shop", "--as", "resume", "--step-done")
    return crash


def test_the_review_after_nobody_resumed_is_no_second_crash(old_crash, page, console, fleet):
    review = histories.nobody_resumes(fleet, "shop")
    taken_at = review.opened_at - review.evidence.screenshot_age_s
    assert taken_at == pytest.approx(old_crash.opened_at - 1, abs=0.2)
    sign_in(page, console, "/incidents")
    expect(page.locator("#latest td:first-child a")).to_have_text(
        ["Nobody resumed the task", "The worker died"]
    )
    page.locator("#queue").get_by_role("link", name="Nobody resumed the task").click()
    expect(page.locator("#origin")).to_contain_text("The worker died, 2 hours ago")
    expect(page.locator("#same-task li")).to_contain_text("Earlier: The worker died")
    expect(page.locator("#timeline").get_by_text("The worker died")).to_have_count(1)
    expect(page.locator("#replay")).to_contain_text("Its frames are no longer kept")
    page.locator("#origin a").click()
    expect(page.locator("#same-task li")).to_contain_text("Later: Nobody resumed the task")


def test_a_visit_that_was_cut_short_leads_to_its_review_and_verdict(
    quick_browser, crew, page, console, fleet
):
    stores.add("shop")
    review = histories.in_review(fleet, "shop", "order-7")
    sign_in(page, console, f"/incidents/{review.id}")
    page.get_by_role("radio", name="Done").check()
    with Server() as other:
        headers = {"Authorization": f"Bearer {other.token('reviewer')}"}
        with connect(f"ws{other.url[4:]}/profiles/shop/live", additional_headers=headers, max_queue=None):
            until(lambda: (lease := stored("shop").lease) and lease.browser, "the visit's browser")
            press(page, "Give verdict")
            expect(page.get_by_role("alert")).to_contain_text("It can take a verdict once that has ended")
            other.kill()

    until(lambda: stored("shop").lease is None, "the visit's recovery")
    visit = next(each for each in console_views.latest_incidents(fleet, "shop", "", 2).items if each.part_of)
    page.goto(f"/incidents/{visit.id}")
    expect(page.get_by_role("heading", level=1)).to_have_text(
        "A person's visit was cut short: its program died"
    )
    expect(page.locator("#evidence")).to_contain_text(visit.owner)
    expect(page.locator("#timeline .quarantined").last).to_contain_text("visit was cut short")
    expect(page.get_by_role("link", name="Go to the review")).to_have_attribute(
        "href", f"/incidents/{review.id}"
    )
    cli("resolve", "shop", "--as", "done", "--note", "It is there.")
    expect(page.locator("#verdict")).to_contain_text(re.compile("Verdict: done.*It is there", re.DOTALL))
    expect(page.locator(".path .badge")).to_have_text("Available")
    page.goto("/incidents")
    expect(page.locator("#latest .badge")).to_have_text(["Part of a review", "Verdict: done"])


@pytest.mark.parametrize(
    ("pages", "ask", "button"),
    [("approvals", histories.ask, "Deny"), ("questions", histories.question, "Decline")],
)
def test_a_refusal_leads_to_the_review_that_it_causes(page, console, fleet, pages, ask, button):
    stores.add("shop")
    token = histories.grant(fleet, "shop", "order-7")
    histories.apply(fleet, "shop", token, progress.begin_step, Step("pay", sensitive=True))
    sign_in(page, console, f"/{pages}/{ask(fleet, 'shop', token)}")
    press(page, button)
    expect(page.get_by_role("status")).to_contain_text(re.compile("(Denied|Declined) by on-call"))
    histories.crash(fleet, "shop", token)
    page.get_by_role("link", name="Go to the review").click()
    expect(page.get_by_role("heading", name="Your verdict")).to_be_visible()


def test_times_inside_sentences_are_in_the_readers_zone(new_page, console, fleet):
    def local(at):
        return f"{at.astimezone(timezone(timedelta(hours=9))):%b %-d, %H:%M:%S}"

    stores.add("shop")
    with maintenance.prepared_lease(fleet, "shop") as holder:
        snapshotting.take(holder, "by hand", clean=True)
    page, questions = new_page(timezone_id="Asia/Tokyo"), []
    page.on("dialog", lambda dialog: (questions.append(dialog.message), dialog.dismiss()))
    sign_in(page, console, "/profiles/shop", role="admin")
    press(page, "Restore")
    assert f"of {local(views.list_snapshots(fleet, 'shop')[0].at)}?" in questions[0]

    token = histories.grant(fleet, "shop", "order-7")
    with Fleet(clock=lambda: time.time() - 60) as earlier:
        first = histories.ask(earlier, "shop", token)
    approved_at = approvals.answer(fleet, first, approved=True, by="ann").closed_at
    page.goto(f"/approvals/{histories.ask(fleet, 'shop', token)}")
    expect(page.locator("#request")).to_contain_text(f"last by ann at {local(approved_at)}.")
    page.goto(f"/questions/{histories.question(fleet, 'shop', token, reply=False)}")
    expect(page.locator("#held")).to_contain_text(f"last by ann at {local(approved_at)}.")


def test_the_console_offers_only_what_it_can_do_and_in_its_own_words(page, console, fleet, tmp_path):
    for name, kind in (("visited", LeaseKind.WINDOW), ("busy", LeaseKind.TASK)):
        stores.add(name)
        histories.grant(fleet, name, kind=kind)
    page.goto("/profiles/visited")
    page.get_by_label("Access token").fill(
        cli("token", "create", "w", "--role", "worker", "--tag", "t").stdout.strip()
    )
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("That is a worker's token")
    sign_in(page, console, "/profiles/visited", role="admin")
    expect(page.locator("#lease")).to_contain_text("That cannot be watched")
    expect(page.get_by_role("button", name="Watch", exact=True)).to_have_count(0)

    page.goto("/profiles/busy")
    expect(page.get_by_role("button", name="Watch", exact=True)).to_be_visible()
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    token = stored("busy").token
    question = histories.question(fleet, "busy", token, reply=False)
    for path, button in ((f"/questions/{question}", "Make a link"), ("/profiles/busy", "Make a login link")):
        page.goto(path)
        press(page, button)
        press(page, "Copy")
        expect(page.get_by_role("button", name="Copied")).to_be_visible()
        assert page.evaluate("navigator.clipboard.readText()") == page.locator("#new-link").inner_text()

    for rule, arguments, why in (
        (leases.record_browser, (fleet.owner().guard, None), "has launched its browser itself"),
        (asking.take_tab, (question, "ann"), "has taken this task's tab"),
    ):
        histories.apply(fleet, "busy", token, rule, *arguments)
        expect(page.locator("#lease")).to_contain_text(why)
        expect(page.get_by_role("button", name="Watch", exact=True)).to_have_count(0)

    page.goto("/rules")
    page.get_by_label("Profile to learn with").fill("busy")
    page.get_by_label("Pages, with spaces between").fill(console.url)
    press(page, "Learn")
    expect(page.get_by_role("alert")).to_contain_text("Profile 'busy' is")
    expect(page.get_by_role("alert")).not_to_contain_text("profilelease")
    for path in ("/profiles/nobody", "/tasks/nothing", "/approvals/nothing", "/questions/nothing"):
        page.goto(path)
        expect(page.get_by_role("alert")).not_to_contain_text("profilelease")

    stores.add("locked")
    (directory := tmp_path / "locked").mkdir()
    (directory / "SingletonLock").symlink_to("gone-7")
    found = inspect(directory, deep=False)
    crash = histories.in_review(fleet, "locked", directory=found.condition, findings=found.findings)
    page.goto(f"/incidents/{crash.id}")
    expect(page.locator("#evidence")).to_contain_text("left SingletonLock")
    expect(page.locator("#evidence")).not_to_contain_text("profilelease")

    with Console() as restarted:
        assert "token create NAME --role admin" in restarted.process.stdout.readline()
