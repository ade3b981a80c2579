"""`profilelease open`, with a real window."""

import contextlib
import os
import signal
import subprocess

import pytest

import profilelease
from profilelease.services.context import Fleet
from tests.support.clients.tools import add, decided, started, visit, wait_for_request, xvfb
from tests.support.network.proxies import http_proxy
from tests.support.product.commands import PROFILELEASE, cli, report
from tests.support.systems.windows import close_windows
from tests.support.waiting import until

PERSON = """<script>fetch("/login", {method: "POST", body: "account=ann&cookie=session"})</script>"""

ENDINGS = {
    "window": lambda process: close_windows(os.environ["DISPLAY"]),
    "ctrl-c": lambda process: os.killpg(process.pid, signal.SIGINT),
    "sigterm": lambda process: process.terminate(),
    "sigkill": lambda process: process.kill(),
}


@pytest.fixture(scope="module")
def display():
    with xvfb() as name, pytest.MonkeyPatch.context() as patch:
        patch.setenv("DISPLAY", name)
        yield


def saved_logins():
    with Fleet() as fleet:
        jar = fleet.sealed_files(fleet.store.read("shop-1").profile).jar()
    return {cookie["value"] for cookie in jar.cookies} if jar else set()


@contextlib.contextmanager
def logged_in_by_hand(shop, url):
    shop.serve("/person", PERSON)
    shop.requests.clear()
    before = saved_logins()
    with started(*PROFILELEASE, "open", "shop-1", f"{url}/person") as process:
        # In place of the second that a person takes to reach the close button.
        until(lambda: process.poll() is not None or saved_logins() - before)
        assert process.poll() is None
        assert "Headless" not in shop.requests[0].headers["User-Agent"]
        yield process


@pytest.mark.parametrize("ending", ["window", "ctrl-c", "sigterm"])
def test_a_first_login_is_kept(shop, display, ending):
    url = f"http://shop.test:{shop.port}"  # a name that only the pinned proxy knows
    with http_proxy(username="ann", password="secret") as proxy:
        add("shop-1", "--proxy", proxy.url)
        with logged_in_by_hand(shop, url) as process:
            ENDINGS[ending](process)
            assert process.wait(60) == 0
        assert report("show", "shop-1")["incident"] is None
        visit(f"{url}/account")
    assert [request.user for request in shop.requests if request.path == "/account"] == ["ann"]


@pytest.mark.parametrize("path", ["/login?account=ann", "/leads-there", "/calls"])
def test_ctrl_c_waits_for_a_page_that_brings_the_login(shop, display, path):
    add()
    shop.serve("/leads-there", "<script>onload = () => location = '/login?account=ann'</script>")
    shop.serve("/calls", "<script>onload = () => fetch('/login?account=ann', {redirect: 'manual'})</script>")
    command = [*PROFILELEASE, "open", "shop-1", shop.url + path]
    with shop.holding("GET", "/login") as held, started(*command, stderr=subprocess.PIPE) as process:
        wait_for_request(held, process)
        ENDINGS["ctrl-c"](process)
        assert any("Waiting for the site" in line for line in process.stderr)
        held.release()
        assert process.wait(60) == 0
    visit(f"{shop.url}/cart")
    assert [request.user for request in shop.requests if request.path == "/cart"] == ["ann"]


def test_a_review_stays_open_however_it_ends(shop, display):
    add()
    with profilelease.acquire("shop-1") as lease:
        lease.flag("logged out")
    for ending in ("window", "sigterm", "sigkill"):
        with logged_in_by_hand(shop, shop.url) as process:
            ENDINGS[ending](process)
            process.wait(60)
        assert decided()["state"] == "manual_review", ending


def test_it_says_why_there_can_be_no_window(display, monkeypatch):
    add(browser="chromium-headless-shell")
    assert "cannot show a window" in cli("open", "shop-1", code=1).stderr
    for name in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    assert "no display" in cli("open", "shop-1", code=2).stderr


def test_a_login_by_hand_puts_a_logged_out_profile_back_in_use(shop, display):
    add("shop-1", "--check-url", f"{shop.url}/account", "--logged-in", "#account")
    cli("run", "shop-1", "--", *PROFILELEASE, "logged-out", "a login form", code=77)
    with logged_in_by_hand(shop, shop.url) as process:
        ENDINGS["window"](process)
        assert process.wait(90) == 0
    assert [request.user for request in shop.requests if request.path == "/account"] == ["ann"]
    assert report("show", "shop-1")["login"]["status"] == "ok"
