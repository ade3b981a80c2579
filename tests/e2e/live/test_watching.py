"""Watching a running lease shows it, and changes nothing about it."""

import contextlib
import json

import pytest
from playwright.sync_api import expect
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from profilelease.core.kinds import LeaseKind
from profilelease.guard.addresses import view_address
from profilelease.guard.relay.policies import MAX_VIEWERS
from profilelease.host.sockets import connect_locally
from profilelease.services import access_tokens, guard_registry
from profilelease.services.context import Fleet
from tests.support.network.scripts import post_fields
from tests.support.product import histories, stores
from tests.support.product.workers import decided, kill, stored
from tests.support.serving import live_view
from tests.support.serving.live_view import LiveView
from tests.support.serving.phone import new_phone
from tests.support.tiers import BASIC
from tests.support.waiting import until

# It notes whatever a viewer could cause.
WITNESS = """<body bgcolor=blue><script>
    noticed = [];
    for (const kind of ["mousemove", "mousedown", "keydown", "wheel", "resize", "focus", "blur", "visibilitychange"])
        addEventListener(kind, () => noticed.push(kind), true);
</script>"""
NOISE = """<canvas id=c width=1200 height=700></canvas><script>
    const pen = c.getContext("2d"), image = pen.createImageData(1200, 700), pixels = new Uint32Array(image.data.buffer);
    setInterval(() => {
        for (let i = 0; i < pixels.length; i++) pixels[i] = Math.random() * 0xffffff | 0xff000000;
        pen.putImageData(image, 0, 0);
    }, 50);
</script>"""


@pytest.fixture
def watch(browser, console, name):
    with live_view.new_page(browser) as page:

        def watch(person="a reviewer"):
            live_view.sign_in(page, f"{console.url}/profiles/{name}", console.token("reviewer", person))
            page.get_by_role("button", name="Watch", exact=True).click()
            return LiveView(page)

        yield watch


def watching(console, name, token=None):
    headers = {"Authorization": f"Bearer {token or console.token('reviewer')}"}
    return connect(f"ws{console.url[4:]}/profiles/{name}/watch", additional_headers=headers, max_size=None)


def heard(socket, kind):
    while True:
        told = socket.recv(60)
        if isinstance(told, bytes) if kind == "frame" else f'"is":"{kind}"' in str(told).replace(" ", ""):
            return told


class AtTheGuard:
    """A viewer's connection to the guard itself, with no console between them."""

    def __init__(self, home, name, method="view"):
        address, secret = view_address(guard_registry.folder(home, stored(name).lease.id))
        with connect_locally(address, 60) as connection:
            self.lines = connection.makefile("rw")
        self.send(secret=secret, method=method, params={})
        self.greeting = self.lines.readline()

    def send(self, **fields):
        print(json.dumps(fields), file=self.lines, flush=True)

    def until(self, wanted):
        return next(message for message in map(json.loads, self.lines) if wanted(message))

    def call(self, method, session=None, **params):
        self.send(id=1, method=method, params=params, sessionId=session)
        return self.until(lambda message: "id" in message)

    def attach(self):
        self.send(
            id=0, method="Target.setDiscoverTargets", params={"discover": True, "filter": [{"type": "page"}]}
        )
        tab = self.until(lambda message: "params" in message)["params"]["targetInfo"]["targetId"]
        self.until(lambda message: "id" in message)
        return self.call("Target.attachToTarget", targetId=tab, flatten=True)["result"]["sessionId"]

    def close(self):
        self.lines.close()


@BASIC
@pytest.mark.parametrize("program", ["chromium", "chromium-headless-shell"])
def test_a_lease_is_watched_from_before_its_browser_to_its_end(watch, worker, shop, name, program):
    stores.configure(name, browser=program)
    worker.acquire(name, task=name)
    view = watch()
    expect(view.curtain).to_contain_text("has not started its browser yet")
    assert stored(name).lease.browser is None

    worker.launch(shop).do("page.goto(url)", url=(url := shop.serve("/witness", WITNESS)))
    view.shows("00f")
    expect(view.address).to_have_value(url)
    worker.evaluate("document.bgColor = 'lime'")
    view.shows("0f0")
    worker.do("page.once('dialog', lambda dialog: dialog.accept('red'))")
    worker.evaluate("document.bgColor = prompt()")
    view.shows("f00")

    worker.do("other = context.new_page(); other.goto(url)", url=shop.serve("/other", "<body bgcolor=aqua>"))
    view.shows("0ff")
    worker.evaluate("noticed = []")
    view.tabs.select_option(index=0)
    view.shows("f00")
    view.click()
    view.page.keyboard.type("hello")
    view.page.set_viewport_size(live_view.PHONE)
    assert view.fits()
    worker.evaluate("document.bgColor = 'yellow'")
    view.shows("ff0")
    assert worker.evaluate("noticed") == []

    worker.do("context.close()")
    expect(view.curtain).to_contain_text("no browser open just now")
    worker.launch(shop).do("page.goto(url)", url=url)
    view.shows("00f")
    worker.finish()
    expect(view.curtain).to_contain_text("The lease has ended")
    assert (stores.profile(name).state, stores.profile(name).incident) == ("available", None)


@pytest.mark.parametrize("program", ["chromium", "chromium-headless-shell"])
def test_the_picture_follows_a_worker_back_to_an_earlier_tab(browser, console, worker, shop, name, program):
    def choose(path):  # the list is not in the order of opening
        phone.tabs.select_option(phone.tabs.locator("option", has_text=path).get_attribute("value"))

    stores.configure(name, browser=program)
    worker.acquire(name).launch(shop).do("page.goto(url)", url=shop.serve("/witness", WITNESS))
    worker.do("other = context.new_page(); other.goto(url)", url=shop.serve("/other", "<body bgcolor=aqua>"))
    with new_phone(browser) as phone:
        live_view.sign_in(phone.page, f"{console.url}/profiles/{name}", console.token("reviewer"))
        phone.press("Watch")
        phone.shows("0ff")
        worker.do("page.mouse.click(9, 9)")
        phone.shows("00f")
        choose("/other")
        phone.shows("0ff")
        expect(phone.detail).to_have_text("The worker is in another tab.")
        choose("/witness")
        phone.shows("00f")
        worker.do("other.keyboard.press('a')")
        phone.shows("0ff")
    worker.finish()


def test_a_remote_lease_is_watched_but_not_with_a_workers_token(
    watch, console, worker, shop, name, monkeypatch
):
    monkeypatch.setenv("PROFILELEASE_SERVER", console.url)
    monkeypatch.setenv("PROFILELEASE_ACCESS_TOKEN", token := console.worker_token(name))
    worker.acquire(name).do(
        "page = playwright.chromium.connect_over_cdp(lease.cdp_url, timeout=90_000).contexts[0].new_page()\n"
        "page.goto(url)",
        url=shop.serve("/witness", WITNESS),
    )
    watch().shows("00f")
    with pytest.raises(InvalidStatus, match="403"), watching(console, name, token):
        pass
    worker.finish()


def test_neither_the_console_nor_the_guard_passes_on_a_viewers_input(console, home, worker, shop, name):
    worker.acquire(name).launch(shop).do("page.goto(url)", url=(url := shop.serve("/witness", WITNESS)))
    worker.evaluate("noticed = []")
    with watching(console, name) as socket:
        heard(socket, "frame")
        for gesture in (
            {"do": "mouse", "type": "mousePressed", "x": 9, "y": 9, "button": "left"},
            {"do": "key", "type": "keyDown", "key": "a"},
            {"do": "resize", "width": 300, "height": 300},
            {"do": "go", "address": f"{shop.url}/cart"},
        ):
            socket.send(json.dumps(gesture))
            assert "only watching" in heard(socket, "notice")

    with contextlib.closing(AtTheGuard(home, name)) as viewer:
        session = viewer.attach()
        for method, params in {
            "Input.dispatchKeyEvent": {"type": "keyDown", "key": "a"},
            "Runtime.evaluate": {"expression": "noticed.push('script')"},
            "Page.navigate": {"url": f"{shop.url}/cart"},
            "Network.getAllCookies": {},
            "ProfileLease.checkpoint": {"name": "forged"},
        }.items():
            assert "can only look" in str(viewer.call(method, session, **params))
    with contextlib.closing(AtTheGuard(home, name, "describe")) as viewer:
        assert viewer.greeting == ""
    assert worker.evaluate("[location.href, noticed]") == [url, []]


def test_watching_is_not_the_workers_action(console, worker, shop, name):
    """A page's own write is excused only while nothing has been done since the checkpoint."""
    page = f"<script>fetch('/counter').then(() => {post_fields('/echo', action='heartbeat')})</script>"
    worker.acquire(name, task=name).launch(shop)
    with shop.holding("GET", "/counter") as held:
        worker.do("page.goto(url)", url=shop.serve("/idle", page))
        worker.do("lease.checkpoint('opened')")
        with watching(console, name) as socket:
            heard(socket, "frame")
            held.release()
            until(lambda: any(request.method == "POST" for request in shop.requests), "the page's write")
            kill(worker.id)
            assert decided(name).outcome == "resume_pending"


def test_viewers_that_stop_reading_hold_nobody_up(console, home, worker, shop, name):
    worker.acquire(name, task=name).launch(shop).do("page.goto(url)", url=shop.serve("/noise", NOISE))
    with watching(console, name) as slow, contextlib.closing(AtTheGuard(home, name)) as deaf:
        heard(slow, "frame")
        session = deaf.attach()
        deaf.call("Page.startScreencast", session, format="jpeg", quality=100)

        def is_dropped():
            assert worker.evaluate("1 + 1") == 2
            try:
                deaf.send(id=2, method="Page.screencastFrameAck", params={"sessionId": 1}, sessionId=session)
            except OSError:
                return True

        until(is_dropped, "the guard to drop the viewer")
        with contextlib.suppress(OSError):
            deaf.close()
        told = [slow.recv(60) for _ in range(4)]
        assert not any(isinstance(each, bytes) for each in told)  # no frame is made until the last is drawn
        slow.send(json.dumps({"do": "seen"}))
        heard(slow, "frame")
        worker.finish()
    assert stores.profile(name).incident is None


def test_who_may_watch_and_how_many(watch, console, home, worker, shop, name):
    worker.acquire(name).launch(shop).do("page.goto(url)", url=shop.serve("/witness", WITNESS))
    with pytest.raises(InvalidStatus, match="403"), watching(console, name, console.token("viewer")):
        pass

    view = watch("leaves soon")
    view.shows("00f")
    with contextlib.ExitStack() as stack:
        for _ in range(MAX_VIEWERS - 1):
            stack.enter_context(contextlib.closing(AtTheGuard(home, name)))
        assert "watching this lease already" in heard(stack.enter_context(watching(console, name)), "failed")
    view.close()
    expect(view.page.locator("#browser")).to_be_hidden()

    with watching(console, name, console.token("reviewer", "leaves soon")) as socket, Fleet() as fleet:
        heard(socket, "frame")
        access_tokens.revoke(fleet, "leaves soon")
        assert "signed out" in heard(socket, "ended")


@BASIC
def test_it_says_why_there_is_nothing_to_watch(console, name):
    with watching(console, name) as socket:
        assert "No lease is running" in heard(socket, "ended")
    with Fleet() as fleet:
        stores.add("visited")
        histories.grant(fleet, "visited", kind=LeaseKind.WINDOW)
        with watching(console, "visited") as socket:
            assert "may be typing a password" in heard(socket, "failed")
        fleet.host = "elsewhere"
        histories.grant(fleet, name)
    with watching(console, name) as socket:
        assert "This lease runs on another host" in heard(socket, "failed")
