"""The live browser says what is true, in the console and on a login link's page."""

import contextlib
import json

import pytest
from playwright.sync_api import expect
from websockets.sync.client import connect

from examples.shop import Response
from tests.support.needs import need
from tests.support.network.loopback import free_port
from tests.support.product import stores
from tests.support.product.workers import freeze, is_free, jar_values, kill, session, stored, thaw
from tests.support.serving import live_view
from tests.support.serving.live_view import LiveView
from tests.support.tiers import BASIC
from tests.support.waiting import until

FULL = "style='position: fixed; inset: 20px'"
FORM = f"<body bgcolor=blue><form method=post action=/send><button {FULL}>Send</button></form>"
FETCH = f"""<body bgcolor=blue><button {FULL}
    onclick="fetch('/send', {{method: 'POST', body: 'a=1'}})">Send</button>"""


def clicking(script, colour="blue"):
    return f'<body bgcolor={colour}><button {FULL} onclick="{script}">Go</button>'


@pytest.fixture(params=["console", "link"])
def way(request):
    return request.param


@pytest.fixture
def open_view(way, browser, console, network, name):
    """The link is opened on a phone."""
    origin = f"http://127.0.0.1:{network.port}"
    with live_view.new_page(browser, **({"viewport": live_view.PHONE} if way == "link" else {})) as page:

        def open_view():
            if way == "link":
                url = console.client("reviewer").post(f"/api/v1/profiles/{name}/login-link").json()["url"]
                page.goto(url.replace(console.url, origin))
                page.get_by_role("button", name="Open the browser").click()
            else:
                live_view.sign_in(page, f"{origin}/profiles/{name}", console.token("reviewer"))
                page.get_by_role("button", name="Open live browser").click()
            return LiveView(page)

        yield open_view
    # This closes a link's browser, which would wait for its page to come back.
    console.client("reviewer").post(f"/api/v1/profiles/{name}/login-link")


@BASIC
def test_the_bar_holds_the_pages_address_and_loading_and_failure_are_shown(open_view, shop):
    view = open_view()
    first = shop.serve("/first", clicking("history.pushState(0, '', '/moved')"))
    slow = shop.serve("/slow", "<body bgcolor=lime>")
    view.browse(first, "00f")
    with shop.holding("GET", "/slow"):
        view.go(slow)
        expect(view.state).to_have_text("Loading")
        expect(view.detail).to_have_text(slow)
        expect(view.address).to_have_value(first)
        assert view.fits()
    view.shows("0f0")
    expect(view.address).to_have_value(slow)

    view.go(dead := f"http://127.0.0.1:{free_port()}/")
    expect(view.detail).to_contain_text("did not load (net::ERR_")
    expect(view.state).to_have_text("Failed")
    expect(view.address).to_have_value(dead)
    assert view.fits()

    view.browse(first, "00f")
    view.go(f"{shop.url}/download?mb=0.01")
    expect(view.page.locator("#browser-notice")).to_contain_text("is a download")
    expect(view.state).to_have_text("Live")
    expect(view.address).to_have_value(first)
    view.address.fill("half an addr")
    view.click()
    expect(view.address).to_have_value(f"{shop.url}/moved")


@pytest.mark.parametrize(
    ("way", "sender", "leaves"),
    [("console", FORM, False), ("link", FORM, False), ("console", FETCH, True)],
    ids=["console", "link", "a script's write, and the page is left"],
)
def test_closing_waits_for_a_write_and_keeps_the_login_that_it_leads_to(
    open_view, shop, name, sender, leaves
):
    shop.routes["POST", "/send"] = lambda request: Response(status=303, headers={"Location": "/welcome"})
    shop.routes["GET", "/welcome"] = lambda request: Response("Hello", headers={"Set-Cookie": "login=kept"})
    view = open_view()
    view.browse(shop.serve("/form", sender), "00f")
    with shop.holding("POST", "/send") as held:
        view.click()
        assert held.arrived.wait(60)
        view.close()
        # This comes only when the guard's own, short wait for an answer is over.
        expect(view.curtain).to_contain_text(f"Waiting for the site to answer POST {shop.url}/send")
        assert view.fits()
        if leaves:
            view.page.goto("about:blank")
    assert is_free(name)
    assert "kept" in jar_values(name)
    assert [request.path for request in shop.requests if request.method == "POST"] == ["/send"]


@pytest.mark.parametrize("way", ["link"])
def test_whoever_will_not_wait_is_told_which_write_had_no_answer(open_view, shop, name):
    view = open_view()
    view.browse(shop.serve("/form", FETCH), "00f")
    with shop.holding("POST", "/send") as held:
        view.click()
        assert held.arrived.wait(60)
        view.close()
        view.page.get_by_role("button", name="Close without waiting").click()
        expect(view.curtain).to_contain_text(f"The site had not answered POST {shop.url}/send")
        assert is_free(name)


@pytest.mark.parametrize("stage", ["connecting", "launching"])
def test_closing_before_the_browser_is_there_frees_the_profile(
    open_view, way, network, shop, name, tmp_path, stage
):
    (program := tmp_path / "chromium").write_text(
        f'#!/bin/sh\ncase "$*" in *--user-data-dir*) touch {tmp_path}/launched\n'
        f"until [ -e {tmp_path}/go ]; do sleep 0.05; done; esac\n"
        f'exec {need("chromium-headless-shell")} "$@"\n'
    )
    program.chmod(0o755)
    stores.configure(name, browser=str(program))
    with network.stalled(b"Upgrade: websocket") if stage == "connecting" else contextlib.nullcontext():
        view = open_view()
        expect(view.state).to_have_text("Starting")
        if stage == "launching":
            until((tmp_path / "launched").exists, "the launch")
        view.close()
        if stage == "launching":
            expect(view.curtain).to_contain_text("giving the profile back")
        (tmp_path / "go").touch()
        expect(view.state).to_have_text("Closed")
    assert is_free(name)
    assert view.page.locator("#browser").is_visible() == (way == "link")
    view.page.get_by_role("button", name="Open again" if way == "link" else "Open live browser").click()
    view.browse(shop.serve("/blue", "<body bgcolor=blue>"), "00f")


@pytest.mark.parametrize("way", ["console"])
def test_a_connection_that_was_given_up_and_arrives_late_closes_no_browser(open_view, console, shop, name):
    view = open_view()
    view.browse(shop.serve("/blue", "<body bgcolor=blue>"), "00f")
    cookies = "; ".join(f"{each['name']}={each['value']}" for each in view.page.context.cookies())
    url = f"ws{console.url[4:]}/profiles/{name}/live"
    with connect(url, additional_headers={"Cookie": cookies}, origin=console.url):
        pass
    view.browse(shop.serve("/lime", "<body bgcolor=lime>"), "0f0")


@pytest.mark.parametrize(
    ("way", "program"),
    [("console", "chromium"), ("link", "chromium-headless-shell")],
    ids=["console", "link"],
)
def test_every_tabs_dialogs_are_shown_with_their_defaults(open_view, shop, name, program):
    stores.configure(name, browser=need(program))
    shop.serve("/popup", clicking("document.bgColor = prompt('Which colour?', 'lime')", "red"))
    shop.serve("/early", "<body bgcolor=aqua><script>alert('At once')</script>")
    opener = "window.open('/popup'); fetch('/echo').then(() => { alert('From behind'); fetch('/counter') })"
    view = open_view()
    view.browse(shop.serve("/opener", clicking(opener)), "00f")
    with shop.holding("GET", "/echo"):
        view.click()
        view.shows("f00")
    expect(view.dialog).to_contain_text("From behind")
    expect(view.dialog.get_by_role("heading")).to_have_text(f"127.0.0.1:{shop.port} says, in another tab")
    assert view.fits()
    view.dialog.get_by_role("button", name="OK").click()
    until(lambda: any(request.path == "/counter" for request in shop.requests), "the opener to go on")

    view.click()
    expect(view.page.get_by_label("Your answer")).to_have_value("lime")
    view.page.keyboard.press("Enter")
    view.shows("0f0")

    view.browse(shop.serve("/again", clicking("window.open('/early')", "yellow")), "ff0")
    view.click()
    expect(view.dialog).to_contain_text("At once")
    view.page.keyboard.press("Escape")
    view.shows("0ff")


def test_a_picture_that_is_not_live_is_marked_and_takes_no_input(open_view, network, shop, name):
    view = open_view()
    view.browse(shop.serve("/page", clicking("fetch('/counter'); document.bgColor = 'lime'")), "00f")
    view.page.locator("#keys").focus()
    with network.stalled():
        expect(view.curtain).to_contain_text("This picture is not live")
        expect(view.state).to_have_text("Not live")
        expect(view.address).to_be_disabled()
        assert view.fits()
        view.click(force=True)
        view.page.keyboard.press("Enter")
    expect(view.curtain).to_be_hidden()
    view.click()
    view.shows("0f0")
    until(lambda: shop.requests[-1].path == "/counter", "the second click")
    assert [request.path for request in shop.requests].count("/counter") == 1

    with network.stalled():
        network.cut()
        expect(view.curtain).to_contain_text("The connection was lost. This picture is not live")
        expect(view.state).to_have_text("Not live")
    view.shows("0f0")
    view.close()
    assert is_free(name)


@BASIC
@pytest.mark.parametrize("way", ["console"])
def test_a_browser_that_hangs_or_dies_does_not_look_live(open_view, shop, name):
    view = open_view()
    view.browse(shop.serve("/blue", "<body bgcolor=blue>"), "00f")
    guard = stored(name).lease.owner.guard
    freeze(*(processes := [each for each in session(guard) if each != guard]))
    try:
        expect(view.curtain).to_contain_text("The browser does not answer")
    finally:
        thaw(*processes)
    expect(view.curtain).to_be_hidden()
    kill(*processes)
    expect(view.curtain).to_contain_text("did not end cleanly")


def test_a_late_answer_does_not_confirm_the_next_question(console, shop, name):
    page = shop.serve("/asks", "<script>confirm('First'); fetch('/echo?paid=' + confirm('Pay?'))</script>")
    headers = {"Authorization": f"Bearer {console.token('reviewer')}"}
    with connect(f"ws{console.url[4:]}/profiles/{name}/live", additional_headers=headers) as socket:

        def asked(text):
            while True:
                told = socket.recv(60)
                if (
                    isinstance(told, str)
                    and (dialog := json.loads(told).get("dialog"))
                    and dialog["text"] == text
                ):
                    return dialog["id"]

        socket.send(json.dumps({"do": "go", "address": page}))
        socket.send(yes := json.dumps({"do": "answer", "dialog": asked("First"), "accept": True}))
        second = asked("Pay?")
        socket.send(yes)
        socket.send(json.dumps({"do": "answer", "dialog": second, "accept": False}))
        assert until(lambda: [each.fields for each in shop.requests if each.path == "/echo"]) == [
            {"paid": "false"}
        ]
