"""A reviewer, and then an account's owner, use the console in Firefox."""

import pytest

from profilelease.services.context import Fleet
from tests.support.needs import need
from tests.support.product import histories, stores
from tests.support.serving import live_view
from tests.support.serving.console import Console
from tests.support.serving.firefox import BACKSPACE, ENTER, firefox
from tests.support.waiting import until

LOGIN = """<body bgcolor=blue><form method=post action=/login>
<input name=account style="position: fixed; inset: 20px; width: 90%; height: 90%"></form>"""
ASKS = """<body bgcolor=red><script>onclick = () => document.bgColor = prompt('Which colour?', 'lime')</script>"""


def shows(person, colour):
    person.wait_for(f"{live_view.COLOUR} === '{colour}'")


def browse(person, url, colour):
    person.click("#address")
    person.wait_for("!document.getElementById('address').select()")
    person.type(url + ENTER)
    shows(person, colour)


@pytest.mark.timeout(400)
def test_a_review_and_a_login_link(shop, tmp_path, monkeypatch):
    monkeypatch.setenv("PROFILELEASE_BROWSER", need("chromium-headless-shell"))
    with Console("--allow-private") as console, Fleet() as fleet, firefox(tmp_path) as person:
        for name in "abc":
            stores.add(name)
        a, b = (histories.in_review(fleet, name) for name in "ab")
        person.goto(f"{console.url}/incidents")
        person.click("[name=token]")
        person.type(console.token("reviewer") + ENTER)

        # Firefox puts a form's ticks back by their position, and the list has moved meanwhile.
        person.click(f"[name=incident][value='{b.id}']")
        person.click(f"li a[href='/incidents/{a.id}']")
        person.sees("#open-browser")
        histories.in_review(fleet, "c")
        person.click("#open-browser")
        browse(person, shop.serve("/asks", ASKS), "f00")
        person.click("#screen")
        person.sees("#question", "Which colour?")
        person.type(ENTER)
        shows(person, "0f0")
        person.click("#verdict-cancel")
        person.click("#give-verdict")
        person.sees("#verdict", "By a reviewer")
        assert stores.profile("a").state == "available"
        while person.wait_for("location.pathname") != "/incidents":
            person.back()
        person.wait_for(f"!document.querySelector(`[name=incident][value='{a.id}']`)")
        ticked = "[...document.querySelectorAll('[name=incident]:checked')].map((box) => box.value)"
        assert person.wait_for(ticked) == [b.id]

        person.resize(**live_view.PHONE)
        for path in ("/", "/incidents", f"/incidents/{b.id}", "/logouts", "/rules", "/profiles/a"):
            person.goto(console.url + path)
            assert person.wait_for("document.documentElement.scrollWidth") <= live_view.PHONE["width"], path

        stores.configure("a", check_url=f"{shop.url}/account", logged_in="#account")
        person.goto(console.client("reviewer").post("/api/v1/profiles/a/login-link").json()["url"])
        person.click("button.primary")
        shows(person, "243")
        browse(person, shop.serve("/form", LOGIN), "00f")
        person.click("#screen")
        person.type(f"Anx{BACKSPACE}n Müller{ENTER}")
        until(lambda: shop.logged_in("Ann Müller"), "the login")
        person.click("#close-browser")
        person.sees("#curtain", "The account is logged in")
    assert person.errors == []
