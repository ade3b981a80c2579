"""The account's owner logs in from a phone, by a login link."""

import re
import time

import pytest
from playwright.sync_api import expect

from profilelease.services import access_tokens
from profilelease.services.context import Fleet
from tests.support.needs import need
from tests.support.product import stores
from tests.support.product.workers import is_free, jar_values
from tests.support.serving.phone import new_phone
from tests.support.tiers import BASIC, LONG
from tests.support.waiting import until

# Each row is 50 pixels high. The page tells the site what its fields hold, at each change.
ROWS = """<body bgcolor={colour} style="margin: 0">
<style>form > * {{ display: block; width: 100%; height: 50px; margin: 0; padding: 0; border: 0; background: 0 }}</style>
<form method=post action=/login>{rows}</form>
<script>
    let changes = 0;
    oninput = () => fetch(`/fields?change=${{++changes}}&${{new URLSearchParams(new FormData(document.forms[0]))}}`);
</script>"""
LOGIN = "<input name=account><input name=password type=password><button>Log in</button>"
COUNTRIES = """<select name=country aria-label=Country>
    <option value=at>Austria
    <optgroup label=Asia><option value=jp>Japan<option disabled>&lt;b>Laos</optgroup></select>"""


def rows(html, colour="blue"):
    return ROWS.format(rows=html, colour=colour)


def row(number):
    return 100, 50 * number + 25


def site_has(shop, **fields):
    def latest():
        told = [each.fields for each in shop.requests if each.path == "/fields"]
        return max(told, key=lambda each: int(each["change"]), default={})

    until(
        lambda: all(latest().get(name, "") == value for name, value in fields.items()), f"the fields {fields}"
    )


@pytest.fixture
def phone(browser):
    with new_phone(browser) as phone:
        yield phone


@pytest.fixture
def new_link(console, network, name):
    def new_link():
        url = console.client("reviewer").post(f"/api/v1/profiles/{name}/login-link").json()["url"]
        return url.replace(console.url, f"http://127.0.0.1:{network.port}")

    yield new_link
    new_link()  # which closes a browser that still waits for its phone


@pytest.fixture
def open_link(phone, new_link, shop, name):
    """At a blue page with this HTML, which is the profile's login page. The profile has no check."""

    def open_link(html):
        stores.configure(name, login_url=shop.serve("/sign-in", html) + "*")
        phone.page.goto(url := new_link())
        phone.press("Open the browser")
        phone.shows("00f")
        return url

    return open_link


@BASIC
def test_composed_letters_appear_in_the_field_that_was_tapped_and_done_ends_the_link(
    open_link, phone, shop, name
):
    url = open_link(rows(LOGIN))
    phone.tap(*row(0))
    phone.type("Anx")
    site_has(shop, account="Anx")
    phone.type("\bn mull")
    phone.take_suggestion("Müller")
    phone.type(" jr")
    phone.tap(*row(1))
    phone.type("hunter")
    site_has(shop, account="Ann Müller jr", password="hunter")
    phone.tap(300, 25)
    phone.type("\b\b\b")
    site_has(shop, account="Ann Müller", password="hunter")
    assert phone.has_keyboard()
    assert phone.fits()

    phone.tap(*row(2))
    until(lambda: shop.logged_in("Ann Müller"), "the login")
    phone.press("Done")
    expect(phone.curtain).to_contain_text("What you did in it is saved")
    expect(phone.curtain).to_contain_text("This link has ended")
    expect(phone.page.get_by_role("button", name="Open again")).to_be_hidden()
    assert phone.page.reload().status == phone.page.goto(url).status == 410
    assert is_free(name)
    assert jar_values(name)


def test_a_suggested_code_fills_a_box_for_each_digit(open_link, phone, shop):
    boxes = (f"<input name={box} maxlength=1 onkeyup='this.nextSibling?.focus()'>" for box in "abcd")
    open_link(rows("".join(boxes)))
    phone.tap(*row(0))
    phone.take_suggestion("4711")
    site_has(shop, a="4", b="7", c="1", d="1")
    phone.tap(*row(5))
    until(lambda: not phone.has_keyboard(), "the keyboard to go, as no field was tapped")
    phone.press("Keyboard")
    assert phone.has_keyboard()


@pytest.mark.parametrize("program", ["chromium", "chromium-headless-shell"])
def test_dropdowns_and_dates_are_chosen_by_touch_in_any_frame(open_link, phone, shop, name, program):
    stores.configure(name, browser=need(program))
    shop.serve(
        "/near", rows(COUNTRIES.replace("country", "near"), "red").replace("changes = 0", "changes = 100")
    )
    shop.serve(
        "/far", rows(COUNTRIES.replace("country", "far"), "red").replace("changes = 0", "changes = 200")
    )
    frames = f"<iframe src=/near></iframe><iframe src=http://localhost:{shop.port}/far></iframe>"
    open_link(rows(f"<p></p>{COUNTRIES}<input name=born type=date>{frames}"))
    options = phone.dialog.get_by_role("option")

    phone.tap(*row(1))
    expect(options).to_have_text(["Austria", "Japan", "<b>Laos"])
    expect(phone.dialog.get_by_role("heading")).to_have_text(["Country", "Asia"])
    expect(phone.dialog.get_by_role("option", selected=True)).to_have_text("Austria")
    expect(options.last).to_be_disabled()
    assert phone.fits()
    phone.press("Cancel")
    phone.tap(*row(1))
    options.nth(1).tap()
    site_has(shop, country="jp")

    phone.tap(phone.page.locator("#screen").bounding_box()["width"] - 12, row(2)[1])  # its calendar's button
    expect(date := phone.page.get_by_label("Your answer")).to_have_attribute("type", "date")
    date.fill("1980-02-29")
    phone.press("OK")
    site_has(shop, country="jp", born="1980-02-29")

    for number, field in [(3, "near"), (4, "far")]:
        phone.tap(*row(number))
        options.nth(1).tap()
        site_has(shop, **{field: "jp"})


def test_a_finger_scrolls_or_drags_a_slider_and_a_tap_clicks_once_either_way(open_link, phone, shop):
    slider = "<input name=slid type=range value=0>"
    counter = (
        """<input name=taps value=0 onmousedown="this.value++; window.oninput()"><input name=scrolled>"""
    )
    scrolls = "<script>onscroll = () => { document.forms[0].scrolled.value = 'yes'; oninput() }</script>"
    open_link(rows(slider + counter) + scrolls + "<p style='height: 300vh'>")
    phone.tap(*row(1))
    phone.press("Drag")
    phone.tap(*row(1))
    phone.slide((8, 25), (100, 30), (200, 10), (345, 25))
    site_has(shop, slid="100", taps="2", scrolled="")
    assert phone.fits()
    phone.press("Drag")
    phone.slide((100, 250), (100, 200), (100, 75))
    site_has(shop, slid="100", taps="2", scrolled="yes")


def test_a_second_tap_before_the_answer_to_the_first_opens_the_browser(phone, new_link, network):
    phone.page.goto(url := new_link())
    box = phone.page.get_by_role("button", name="Open the browser").bounding_box()
    with Fleet() as fleet, network.stalled(b"303 See Other"):
        network.recording = True
        phone.page.touchscreen.tap(box["x"] + 9, box["y"] + 9)
        until(lambda: not access_tokens.unused_login_link(fleet, url.rpartition("/")[2]), "the first tap")
        phone.page.touchscreen.tap(box["x"] + box["width"] - 9, box["y"] + 9)
        until(lambda: network.sent.count(b"POST /login-link/") == 2, "the second tap")
    expect(phone.curtain).to_contain_text("The browser is ready")
    phone.press("Done")
    expect(phone.state).to_have_text("Closed")


@pytest.mark.timeout(400)
@pytest.mark.parametrize("away_s", [pytest.param(0, marks=BASIC), pytest.param(125, marks=LONG)])
def test_a_half_finished_login_outlasts_a_lost_connection_and_a_reload(
    open_link, phone, network, shop, name, away_s
):
    open_link(rows(LOGIN))
    phone.tap(*row(0))
    phone.type("An")
    site_has(shop, account="An")
    with network.stalled():
        network.cut()
        expect(phone.curtain).to_contain_text("Connecting again")
        assert phone.fits()
        time.sleep(away_s)
    phone.shows("00f")
    phone.tap(300, 25)
    phone.type("n")
    site_has(shop, account="Ann")

    phone.page.reload()  # as when the phone has needed the memory for the other app
    phone.shows("00f")
    phone.tap(*row(2))
    until(lambda: shop.logged_in("Ann"), "the login")
    assert [each.path for each in shop.requests].count("/sign-in") == 1
    phone.press("Done")
    assert is_free(name)


def test_a_link_starts_at_the_site_that_the_profile_last_used(phone, new_link, worker, shop, name):
    worker.acquire(name).launch(shop).do("page.goto(url)", url=f"{shop.url}/cart")
    worker.finish()
    shop.serve("/", "<body bgcolor=lime>")
    phone.page.goto(new_link())
    phone.press("Open the browser")
    phone.shows("0f0")
    expect(phone.address).to_have_value(f"{shop.url}/")
    phone.press("Done")
    assert is_free(name)


@pytest.mark.parametrize("ending", ["its time", "a new link", "a new link, while the phone is away"])
def test_a_link_that_ends_while_it_is_open_says_to_ask_for_another(
    open_link, phone, new_link, network, name, ending
):
    open_link(rows(LOGIN))
    timer = phone.page.get_by_role("timer")
    expect(timer).to_have_text(re.compile(r"1[0-5]:\d\d left"))
    expect(timer).not_to_have_text(timer.text_content())
    if ending == "its time":
        with Fleet() as fleet:
            fleet.store.database.commit(
                [("UPDATE login_links SET expires_at = 0 WHERE profile = ?", (name,))]
            )
    elif ending == "a new link":
        new_link()
    else:
        with network.stalled():
            network.cut()
            new_link()
    expect(phone.curtain).to_contain_text("Ask for a new link")
    expect(phone.page.get_by_role("button", name="Open again")).to_be_hidden()
    expect(timer).to_be_hidden()
    assert is_free(name)


@pytest.mark.parametrize("program", ["chromium", "chromium-headless-shell"])
def test_a_page_that_hangs_says_so_and_is_left_with_its_form_unsent(open_link, phone, shop, name, program):
    stores.configure(name, browser=need(program))
    hangs = "sessionStorage.colour = 'lime'; onbeforeunload = spin; setInterval(spin); spin()"
    open_link(
        rows(f"""<button onclick="{hangs}">Hang</button><script>spin = () => {{ for (;;); }}</script>""")
    )
    phone.tap(*row(0))
    expect(phone.state).to_have_text("Not responding")
    expect(phone.curtain).to_contain_text("type another address")
    assert phone.fits()
    phone.browse(
        shop.serve("/next", "<body><script>document.bgColor = sessionStorage.colour</script>"), "0f0"
    )
    phone.press("Done")
    assert is_free(name)
    assert not [each for each in shop.requests if each.method == "POST"]
