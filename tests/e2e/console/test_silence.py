"""The console says when something was not recorded, keeps what was entered, and hides none of a task's past."""

import re

import pytest
from playwright.sync_api import expect

from profilelease.core.leasing import leases, progress
from profilelease.core.records import Ruling
from profilelease.core.states import Verdict
from profilelease.host.machine import user_name
from profilelease.protocol.errors import ProfileLeaseError
from profilelease.services import approvals, questions
from profilelease.services.recovery import review
from tests.support.product import histories, stores
from tests.support.product.commands import cli
from tests.support.serving.console import Console
from tests.support.serving.console_pages import enter_token, press, sign_in
from tests.support.serving.live_view import give_token
from tests.support.tiers import BASIC

NOTE = "Order <7> is there."


@pytest.fixture
def incident(fleet):
    stores.add("shop")
    return histories.in_review(fleet, "shop", "order-7")


def choose(page):
    page.get_by_role("radio", name="Resume").check()
    page.get_by_role("checkbox", name="went through").check()
    page.get_by_label("Note").fill(NOTE)


def assert_kept_and_give_again(page):
    expect(page.get_by_role("alert")).to_contain_text("Nothing was recorded")
    expect(page.get_by_role("radio", name="Resume")).to_be_checked()
    assert stores.profile("shop").incident.verdict is None
    press(page, "Give verdict")
    expect(page.locator("#verdict")).to_contain_text("By on-call")
    given = stores.profile("shop").incident.verdict
    assert (given.verdict, given.step_done, given.note) == ("resume", True, NOTE)


def test_while_the_server_is_away_every_button_fails_aloud_and_the_page_is_marked(page, console, incident):
    sign_in(page, console, f"/incidents/{incident.id}", role="admin")
    profile, rules = (page.context.new_page() for _ in range(2))
    profile.goto("/profiles/shop")
    rules.goto("/rules")
    rules.get_by_label("URL pattern").fill("*/track")
    choose(page)
    page.get_by_text("Mark harmless").click()
    console.process.terminate()
    console.process.wait()

    for each, button in ((page, "Add the rule"), (profile, "Disable"), (rules, "Add rule")):
        press(each, button)
        expect(each.get_by_role("alert")).to_contain_text("the console did not answer")
        expect(each.get_by_role("alert")).to_be_in_viewport()
        expect(each.get_by_text("This page is out of date")).to_be_in_viewport()
    expect(rules.get_by_label("URL pattern")).to_have_value("*/track")

    with Console("--port", console.url.rpartition(":")[2]):
        expect(page.get_by_text("This page is out of date")).to_be_hidden()
        press(page, "Give verdict")
        expect(page.locator("#verdict")).to_contain_text(NOTE)
    assert stores.profile("shop").enabled


def end_every_sign_in(fleet):
    fleet.store.database.commit([("UPDATE passes SET expires_at = 0", ())])


def test_without_scripts_a_form_is_kept_through_a_sign_in_and_for_its_sender_alone(
    new_page, console, fleet, incident
):
    def send_and_sign_in(button):
        end_every_sign_in(fleet)
        press(page, button)
        expect(page.get_by_role("alert")).to_contain_text(
            "Nothing was recorded, because your sign-in had ended"
        )
        assert "Order" not in page.content()
        address = page.url
        give_token(page, console.token("admin", "somebody else"))
        expect(page.locator("#result")).to_be_hidden()
        assert "Order" not in page.content()
        press(page, "Sign out")
        page.get_by_label("Access token").wait_for()
        page.goto(address)
        page.get_by_label("Access token").fill("mistyped")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("not known")
        enter_token(page, console)

    sign_in(page := new_page(java_script_enabled=False), console, "/rules", role="admin")
    page.locator("#suggestions").get_by_role("checkbox").check()
    send_and_sign_in("Add the ticked rules")
    expect(page.locator("#suggestions").get_by_role("checkbox")).to_be_checked()

    page.goto(f"/incidents/{incident.id}")
    page.get_by_text("Mark harmless").click()
    page.get_by_label("On every profile").check()
    send_and_sign_in("Add the rule")
    expect(page.get_by_role("radio", name="On every profile")).to_be_checked()

    choose(page)
    send_and_sign_in("Give verdict")
    assert_kept_and_give_again(page)
    end_every_sign_in(fleet)
    press(page, "Sign out")
    page.get_by_label("Access token").wait_for()
    expect(page.locator("#result")).to_be_hidden()


def test_a_reply_is_neither_kept_through_a_sign_in_nor_said_to_be(new_page, console, fleet):
    stores.add("shop")
    question = histories.question(fleet, "shop", histories.grant(fleet, "shop"))
    sign_in(page := new_page(java_script_enabled=False), console, f"/questions/{question}")
    page.get_by_label("Your reply").fill("secret-code")
    end_every_sign_in(fleet)
    press(page, "Send the reply")
    expect(page.get_by_role("alert")).to_contain_text("your sign-in had ended")
    expect(page.get_by_role("alert")).not_to_contain_text("kept")
    enter_token(page, console)
    assert "secret-code" not in page.content()


def test_a_page_whose_sign_in_ends_says_so_and_keeps_what_is_typed(page, console, fleet, incident):
    sign_in(page, console, f"/incidents/{incident.id}")
    choose(page)
    page.get_by_text("Mark harmless").click()
    page.get_by_label("On every profile").check()
    end_every_sign_in(fleet)
    press(page, "Add the rule")
    expect(page.get_by_role("alert")).to_contain_text("Nothing was recorded, because your sign-in had ended")
    with page.context.expect_page() as opened:
        page.get_by_role("link", name="Sign in again").click()
    enter_token(opened.value, console)
    expect(opened.value.locator("#result")).to_be_hidden()
    expect(page.locator("#offline")).to_be_hidden()
    expect(page.get_by_role("radio", name="On every profile")).to_be_checked()
    assert_kept_and_give_again(page)


@BASIC
def test_whoever_is_overtaken_is_told_who_decided_what_and_keeps_the_note(new_page, console, incident):
    typing, racing, path = new_page(), new_page(), f"/incidents/{incident.id}"
    for page in (racing, typing):
        sign_in(page, console, path)
        choose(page)
    racing.route(f"**{path}", lambda refresh: refresh.abort())  # so it keeps its form
    racing.locator("#offline").wait_for()
    console.client("reviewer", "ann").post(
        f"/api/v1{path}/verdict", json={"verdict": "done"}
    ).raise_for_status()
    press(racing, "Give verdict")
    told = f"Nothing was recorded. ann has already given incident {incident.id} the verdict “done”."
    for page in (racing, typing):
        expect(page.get_by_role("alert").locator("p")).to_contain_text([told, f"Your note: {NOTE}"])


@pytest.mark.parametrize("kind", ["approval", "question"])
def test_whoever_is_overtaken_in_an_answer_is_told_too(new_page, console, fleet, kind):
    stores.add("shop")
    token = histories.grant(fleet, "shop", "order-7")
    asked = (histories.ask if kind == "approval" else histories.question)(fleet, "shop", token)
    typing, racing, path = new_page(), new_page(), f"/{kind}s/{asked}"
    for page in (racing, typing):
        sign_in(page, console, path)
        page.get_by_label("Note").fill(NOTE)
    racing.route(f"**{path}", lambda refresh: refresh.abort())  # so it keeps its form
    racing.locator("#offline").wait_for()
    if kind == "approval":
        approvals.answer(fleet, asked, approved=True, by="ann")
    else:
        questions.answer(fleet, asked, by="ann", text="123456")
    racing.get_by_role("button", name=re.compile("Deny|Decline")).click()
    for page in (racing, typing):
        told = re.compile(r"Nothing was recorded\..*(pproved|nswered) by ann", re.DOTALL)
        expect(page.get_by_role("alert").locator("p")).to_contain_text([told, f"Your note: {NOTE}"])
        expect(page.get_by_role("alert")).not_to_contain_text("profilelease")


def test_a_verdict_whose_reply_is_lost_is_not_called_unrecorded(page, console, incident):
    sign_in(page, console, f"/incidents/{incident.id}")
    choose(page)
    page.route("**/verdict", lambda sent: (sent.fetch(), sent.abort()))
    press(page, "Give verdict")
    expect(page.get_by_role("alert")).to_contain_text("on-call has already given")
    expect(page.get_by_role("alert")).not_to_contain_text("Nothing was recorded")


def test_a_verdict_that_loses_at_its_commit_is_told_the_same(fleet, incident, monkeypatch):
    monkeypatch.setattr(review, "_check_directory", lambda *_: cli("resolve", "shop", "--as", "cancel"))
    with pytest.raises(ProfileLeaseError, match=f"^{user_name()} has already given .* the verdict “cancel”"):
        review.resolve(fleet, "shop", Ruling(verdict=Verdict.DONE, by="bob"))


def test_a_refused_verdict_keeps_its_choice(any_page, console, fleet, incident, tmp_path):
    page, directory = any_page, fleet.directory(fleet.store.read("shop").profile)
    sign_in(page, console, f"/incidents/{incident.id}")
    choose(page)
    directory.rename(tmp_path / "away")
    press(page, "Give verdict")
    expect(page.get_by_role("alert")).to_contain_text("is missing")
    (tmp_path / "away").rename(directory)
    assert_kept_and_give_again(page)


def test_a_refused_rule_keeps_its_fields(any_page, console):
    sign_in(page := any_page, console, "/rules", role="admin")
    page.get_by_label("URL pattern").fill("shop.example")
    page.get_by_label("Class").select_option("sensitive")
    press(page, "Add rule")
    expect(page.get_by_role("alert")).to_contain_text("It has no path")
    expect(page.get_by_label("URL pattern")).to_have_value("shop.example")
    expect(page.get_by_label("Class")).to_have_value("sensitive")


def test_a_second_incident_tells_of_the_first_and_its_verdict(page, console, fleet, incident):
    sign_in(page, console, f"/incidents/{incident.id}")
    choose(page)
    press(page, "Give verdict")
    expect(page.locator("#verdict")).to_contain_text("By on-call")
    second = histories.in_review(fleet, "shop", "order-7", step="tip")
    cli("resolve", "shop", "--as", "retry", "--yes", "--note", "Start again.")
    token = histories.grant(fleet, "shop", "between")
    for rule in (progress.finish, leases.release):
        histories.apply(fleet, "shop", token, rule)
    third = histories.in_review(fleet, "shop", "order-7")

    page.goto(f"/incidents/{third.id}")
    expect(page.locator("#timeline .verdict")).to_contain_text(
        [f"went through, with the note “{NOTE}”", "Start again."]
    )
    fleet.store.database.commit([("DELETE FROM events", ())])  # as pruning does
    page.goto(f"/incidents/{second.id}")
    earlier, later = page.locator("#same-task li").all()
    for text in ("Earlier", "“checkout”", "Verdict: resume", "went through", NOTE, "By on-call"):
        expect(earlier).to_contain_text(text)
    expect(later).to_contain_text("Later")


def test_the_trail_says_who_disabled_and_enabled(page, console):
    stores.add("shop")
    sign_in(page, console, "/profiles/shop", role="admin")
    press(page, "Disable")
    expect(page.locator("#trail tr", has_text="Disabled")).to_contain_text("by=on-call")
    console.client("admin", "script").post("/api/v1/profiles/shop/enable")
    cli("disable", "shop")
    expect(page.locator("#trail .remark", has_text="by=")).to_have_text(
        [f"by={name}" for name in (user_name(), "script", "on-call")]
    )
