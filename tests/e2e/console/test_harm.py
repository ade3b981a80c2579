"""Nothing that a person does with the browser's own buttons makes the console act on the wrong thing, or twice."""

from playwright.sync_api import expect

from profilelease.core.records import Ruling
from profilelease.core.recovery import verdicts
from profilelease.core.states import Verdict
from profilelease.services import snapshotting
from profilelease.services.leasing import maintenance
from tests.support.product import histories, stores
from tests.support.product.commands import report
from tests.support.serving.console_pages import press, sign_in
from tests.support.tiers import BASIC

TRACK = "https://shop.example/api/track"


def in_review(fleet, *names):
    for name in names:
        stores.add(name)
    return [histories.in_review(fleet, name, f"order-{name}") for name in names]


def resolve(fleet, name, verdict=Verdict.DONE):
    fleet.store.update(name, lambda s: verdicts.resolve(s, Ruling(verdict=verdict, by="ann"), None))


def verdicts_of(names):
    return [(given := stores.profile(name).incident.verdict) and given.verdict for name in names]


def rules():
    return [(rule["risk"], rule["profile"], rule["author"]) for rule in report("rules", "list")]


def ticked(page):
    return [box.get_attribute("aria-label")[-1] for box in page.locator("#queue :checked").all()]


def test_ticks_stay_on_their_incidents_when_the_list_changes_before_back(page, console, fleet):
    in_review(fleet, *"abcde")
    sign_in(page, console, "/incidents")
    for name in "bc":
        page.get_by_label(f"Select {name}").check()
    page.locator("#queue").get_by_role("link", name="order-b").click()
    page.get_by_role("heading", name="Your verdict").wait_for()
    resolve(fleet, "a")
    page.go_back()
    expect(page.locator("#queue li")).to_have_count(4)
    assert ticked(page) == ["b", "c"]

    page.get_by_label("Verdict for the selected").select_option("retry")
    press(page, "Resolve selected")
    expect(page.locator(".rows strong")).to_have_text(["b", "c"])
    expect(page.locator(".rows li").first).to_contain_text("“checkout” will run again")
    assert verdicts_of("bcde") == [None] * 4

    resolve(fleet, "c")
    histories.in_review(fleet, "c", "another-order")  # which nobody has ticked
    press(page, "Retry for these 2")
    expect(page.locator("#result")).to_contain_text("1 of 2 resolved")
    expect(page.locator(".rows li").last).to_contain_text("ann has already given")
    assert verdicts_of("bcde") == ["retry", None, None, None]


def test_without_scripts_back_clears_the_ticks(new_page, console, fleet):
    in_review(fleet, *"abc")
    sign_in(page := new_page(java_script_enabled=False), console, "/incidents")
    page.get_by_label("Select b").check()
    page.locator("#queue").get_by_role("link", name="order-b").click()
    page.get_by_role("heading", name="Your verdict").wait_for()
    resolve(fleet, "a")
    page.go_back()
    assert (page.locator("#queue li").count(), ticked(page)) == (2, [])


@BASIC
def test_five_resolved_together_stay_five_after_a_reload(page, console, fleet):
    in_review(fleet, *"abcde")
    sign_in(page, console)
    press(page, "Select all")
    page.get_by_label("Verdict for the selected").select_option("cancel")
    press(page, "Resolve selected")
    page.get_by_label("Note").fill("No longer wanted.")
    press(page, "Cancel for these 5")
    expect(page.locator("#result")).to_contain_text("5 of 5 resolved as “cancel”")
    page.reload()
    expect(page.locator("#result")).to_contain_text("5 of 5 resolved as “cancel”")
    page.go_back()
    expect(page.get_by_text("Verdict: cancel")).to_have_count(5)
    expect(page.locator("main").get_by_role("button")).to_have_count(0)
    assert {stores.profile(name).incident.verdict.note for name in "abcde"} == {"No longer wanted."}


def test_no_reload_or_back_restores_again_or_replaces_a_login_link(any_page, console, fleet):
    page = any_page
    stores.add("shop")
    with maintenance.prepared_lease(fleet, "shop") as holder:
        (login := holder.directory / "login").write_text("old")
        snapshotting.take(holder, "by hand", clean=True)
    login.write_text("broken")
    sign_in(page, console, "/profiles/shop", role="admin")
    page.on("dialog", lambda dialog: dialog.accept())
    press(page, "Restore")
    expect(page.locator("#result")).to_contain_text("Restored snapshot")
    assert login.read_text() == "old"
    login.write_text("logged in again")
    for move in (page.reload, page.go_back, page.go_forward):
        move()
    expect(page.locator("#result")).to_contain_text("Restored snapshot")
    assert login.read_text() == "logged in again"
    expect(page.locator("#trail tr", has_text="by=on-call")).to_contain_text("Restored")

    press(page, "Make a login link")
    link = page.locator("#new-link").inner_text()
    page.reload()
    assert console.client().get(link).status_code == 200
    made = console.signed_in("reviewer").post("/profiles/shop/login-link").headers["Location"]
    assert 'new-link">' in console.client("reviewer").get(made).text
    for role, address in (("viewer", made), ("reviewer", made.replace("/profiles/shop", "/rules"))):
        assert "no longer known" in console.client(role).get(address).text


def test_marking_shows_what_it_covers_and_offers_this_profile_alone(page, console, fleet):
    first, second = in_review(fleet, "a", "b")
    sign_in(page, console, f"/incidents/{first.id}")
    page.get_by_label("Note").fill("half a thought")
    page.get_by_text("Mark harmless").click()
    expect(page.locator(".marking form")).to_contain_text(f"every POST to {TRACK} with no operation")
    expect(page.get_by_label("On a alone")).to_be_checked()
    assert rules() == []
    press(page, "Add the rule")
    expect(page.get_by_text("Harmless from now on, on this profile")).to_be_visible()
    expect(page.get_by_label("Note")).to_have_value("half a thought")
    assert rules() == [("harmless", "a", "on-call")]

    stores.rule("sensitive", "*/track?id=7*")
    page.goto(f"/incidents/{second.id}")
    page.get_by_text("Mark harmless").click()
    page.get_by_label("On every profile").check()
    press(page, "Add the rule")
    expect(page.locator("#result")).to_contain_text("for every profile")
    expect(page.locator("#result")).to_contain_text("“sensitive '*/track?id=7*'” wins")
    assert ("harmless", None, "on-call") in rules()


def test_a_sensitive_rule_that_wins_is_named(page, console, fleet):
    (incident,) = in_review(fleet, "a")
    sign_in(page, console, f"/incidents/{incident.id}")
    page.route(f"**/incidents/{incident.id}", lambda refresh: refresh.abort())  # so it keeps its button
    page.get_by_text("Mark harmless").click()
    stores.rule("sensitive", "*/api/*")
    press(page, "Add the rule")
    expect(page.get_by_role("alert")).to_contain_text(
        "Nothing was recorded. The rule “sensitive '*/api/*'” wins"
    )
    assert rules() == [("sensitive", None, None)]

    page.unroute_all()
    stores.rule("harmless", TRACK)
    page.reload()
    expect(page.locator("#timeline")).to_contain_text("a sensitive rule wins: */api/*")
    expect(page.locator("#timeline")).not_to_contain_text("Harmless from now on")


def test_no_reload_adds_a_rule_again(any_page, console):
    sign_in(page := any_page, console, "/rules", role="admin")
    page.get_by_label("URL pattern").fill("*/ping")
    press(page, "Add rule")
    expect(page.locator("#rule-list")).to_contain_text("*/ping")
    stores.rule("sensitive", "*/ping")
    page.reload()
    assert rules() == [("sensitive", None, None)]
