"""Playwright keeps its features under a lease, and none of them is a way round the gate."""

import json
import socket
import zipfile

import pytest
from playwright.sync_api import Error

import profilelease
from tests.support.clients.tools import add, visit, xvfb
from tests.support.needs import need
from tests.support.network.proxies import http_proxy, socks5_proxy
from tests.support.tiers import BASIC

CALL = """port => {
    window.peer = new RTCPeerConnection({iceServers: [{urls: `stun:127.0.0.1:${port}`}]});
    peer.createDataChannel("");
    return peer.setLocalDescription();
}"""


@pytest.fixture
def proxy():
    with http_proxy() as pinned:
        yield pinned


@pytest.fixture
def url(shop):
    """Only the pinned proxy knows this name."""
    return f"http://shop.test:{shop.port}"


def test_a_headless_browser_loads_no_page_for_its_address_bar(chromium):
    add()
    with profilelease.acquire("shop-1") as lease:
        context = chromium.launch_persistent_context(**lease.playwright_options)
        context.new_page()
        listed = context.browser.new_browser_cdp_session().send("Target.getTargets", {"filter": [{}]})

    assert [target["url"] for target in listed["targetInfos"] if "omnibox" in target["url"]] == []


@BASIC
def test_options_downloads_uploads_popups_tracing_and_a_relaunch(chromium, shop, proxy, url, tmp_path):
    add("shop-1", "--proxy", proxy.url)
    (upload := tmp_path / "photo.bin").write_bytes(b"photo" * 100_000)
    with profilelease.acquire("shop-1") as lease:
        context = chromium.launch_persistent_context(
            **lease.playwright_options,
            base_url=url,
            viewport={"width": 500, "height": 400},
            locale="de-DE",
            timezone_id="Asia/Tokyo",
            user_agent="who/first",
            color_scheme="dark",
            extra_http_headers={"X-Team": "blue"},
            record_har_path=tmp_path / "visit.har",
        )
        context.tracing.start(screenshots=True, snapshots=True)
        page = context.pages[0]
        page.goto("/login?account=ann&cookie=session")
        assert page.evaluate(
            "[innerWidth, navigator.language, Intl.DateTimeFormat().resolvedOptions().timeZone,"
            " matchMedia('(prefers-color-scheme: dark)').matches]"
        ) == [500, "de-DE", "Asia/Tokyo", True]
        assert (shop.requests[0].who, shop.requests[0].headers["X-Team"]) == ("first", "blue")

        page.goto("/downloads")
        with page.expect_download() as download:
            page.get_by_text("Download").click()
        assert download.value.path().read_bytes() == bytes(1 << 20)

        page.goto("/upload")
        page.locator("input").set_input_files(upload)
        with page.expect_navigation():
            page.get_by_role("button", name="Upload").click()
        assert upload.read_bytes() in next(r.body for r in shop.requests if r.method == "POST")

        page.goto("/popup")
        with page.expect_popup() as popup:
            page.get_by_text("Open").click()
        assert popup.value.inner_text("#account") == "ann"

        page.route("**/echo", lambda route: route.continue_(post_data="changed"))
        assert page.evaluate("fetch('/echo', {method: 'POST', body: 'x'}).then(r => r.text())") == "changed"
        assert ">ann<" in context.request.get("/account").text()

        context.tracing.stop(path=tmp_path / "trace.zip")
        context.close()
        assert "trace.trace" in zipfile.ZipFile(tmp_path / "trace.zip").namelist()
        assert f"{url}/upload" in (tmp_path / "visit.har").read_text()

        again = chromium.launch_persistent_context(**lease.playwright_options).new_page()
        again.goto(f"{url}/account")
        assert again.inner_text("#account") == "ann"


def test_closing_the_last_tab_is_not_a_logout(chromium, shop):
    add()
    with profilelease.acquire("shop-1") as lease:
        context = chromium.launch_persistent_context(**lease.playwright_options, base_url=shop.url)
        page = context.pages[0]
        for path in ("/login?account=ann&cookie=session", "/account", "/account", "/account"):
            page.goto(path)
            page.close()
            page = context.new_page()
        page.close()
    visit(f"{shop.url}/account")
    assert [request.user for request in shop.requests if request.path == "/account"] == ["ann"] * 4


def test_headed_with_an_extension(chromium, shop, tmp_path):
    add()
    script = {"matches": ["http://*/*"], "js": ["mark.js"]}
    manifest = {"manifest_version": 3, "name": "Mark", "version": "1", "content_scripts": [script]}
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    (tmp_path / "mark.js").write_text("document.title = 'marked'")
    with xvfb() as display, profilelease.acquire("shop-1") as lease:
        context = chromium.launch_persistent_context(
            **lease.playwright_options,
            headless=False,
            env={"DISPLAY": display},
            args=[f"--disable-extensions-except={tmp_path}", f"--load-extension={tmp_path}"],
        )
        page = context.new_page()
        page.goto(shop.url)
        page.wait_for_function("document.title === 'marked'")
        assert "Headless" not in shop.requests[0].headers["User-Agent"]


def test_contexts_over_cdp_stay_behind_the_gate(chromium, shop, proxy, url):
    add("shop-1", "--proxy", proxy.url, browser="chromium-headless-shell")
    with socks5_proxy() as other, profilelease.acquire("shop-1") as lease:
        browser = chromium.connect_over_cdp(lease.cdp_url)
        browser.contexts[0].new_page().goto(f"{url}/login?account=ann")
        with pytest.raises(Error, match="BrowserUnavailable: A context cannot have a proxy"):
            browser.new_context(proxy={"server": other.url})

        guest = browser.new_context(proxy={"server": lease.proxy_url, "bypass": "localhost"}).new_page()
        guest.goto(f"http://localhost:{shop.port}/cart")
        assert ("localhost", shop.port) in proxy.targets

        browser.close()  # only disconnects
        page = chromium.connect_over_cdp(lease.cdp_url).contexts[0].new_page()
        page.goto(f"{url}/account")
        assert page.inner_text("#account") == "ann"
    assert other.targets == other.refused == []


@BASIC
def test_a_launch_with_another_proxy_or_directory_is_refused(chromium, tmp_path):
    add(browser="chromium-headless-shell")
    with socks5_proxy() as other, profilelease.acquire("shop-1") as lease:
        for change, reason in [
            ({"proxy": {"server": other.url}}, "a proxy of its own"),
            ({"user_data_dir": tmp_path}, "another directory"),
        ]:
            with pytest.raises(Error, match=reason):
                chromium.launch_persistent_context(**lease.playwright_options | change)
        chromium.launch_persistent_context(**lease.playwright_options)


@pytest.mark.parametrize("browser", ["chromium", "chromium-headless-shell"])
def test_webrtc_sends_nothing_past_the_gate(chromium, shop, browser):
    add(browser=browser)
    args = ["--allow-loopback-in-peer-connection"]  # the only network that there is
    with (
        profilelease.acquire("shop-1") as lease,
        chromium.launch(executable_path=need(browser), args=args) as unguarded,
        socket.socket(type=socket.SOCK_DGRAM) as stun,
        socket.socket(type=socket.SOCK_DGRAM) as control,
    ):
        guarded = chromium.launch_persistent_context(**lease.playwright_options, args=args)
        for server, page in [(stun, guarded.pages[0]), (control, unguarded.new_page())]:
            server.bind(("127.0.0.1", 0))
            page.goto(shop.url)
            page.evaluate(CALL, server.getsockname()[1])
        control.settimeout(30)
        for _ in range(3):  # the later call, from a browser with no lease, has been tried three times
            control.recv(2000)
        with pytest.raises(BlockingIOError):
            stun.recv(2000, socket.MSG_DONTWAIT)
