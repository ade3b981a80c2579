"""Traffic goes where its user meant it to, or the launch is refused. A failure says why."""

import json
import socket

import pytest
from playwright.sync_api import Error

import profilelease
from tests.support.clients.tools import add
from tests.support.needs import need
from tests.support.network.proxies import http_proxy
from tests.support.product import stores
from tests.support.product.commands import cli, report
from tests.support.waiting import until

SHELL = "chromium-headless-shell"


@pytest.fixture
def extension(tmp_path):
    """It sends the browser past any proxy."""
    (folder := tmp_path / "vpn").mkdir()
    manifest = {"manifest_version": 3, "name": "VPN", "version": "1", "permissions": ["proxy"]}
    (folder / "manifest.json").write_text(json.dumps(manifest | {"background": {"service_worker": "set.js"}}))
    (folder / "set.js").write_text(
        "chrome.proxy.settings.set({value: {mode: 'direct'}}, () => self.isSet = true)"
    )
    return folder


def test_a_launch_that_maps_the_shop_to_another_is_refused(chromium, quick_browser):
    stores.add("shop-1")
    with profilelease.acquire("shop-1") as lease, pytest.raises(Error, match="would go to the real one"):
        chromium.launch_persistent_context(
            **lease.playwright_options, args=["--host-resolver-rules=MAP shop.test staging.test"]
        )


@pytest.mark.parametrize("flag", ["--no-proxy-server", "'--host-resolver-rules=MAP shop.test staging.test'"])
def test_a_browser_whose_script_adds_such_a_flag_is_refused(chromium, tmp_path, flag):
    (script := tmp_path / "browser").write_text(f'#!/bin/sh\nexec {need("chromium")} {flag} "$@"\n')
    script.chmod(0o700)
    cli("add", "shop-1", "--browser", str(script))
    with profilelease.acquire("shop-1") as lease, pytest.raises(Error, match="adds flags as a launcher does"):
        chromium.connect_over_cdp(lease.cdp_url)


def test_an_extension_that_sets_the_proxy_cannot_be_loaded_later(chromium, extension, quick_browser):
    stores.add("shop-1")
    with profilelease.acquire("shop-1") as lease:
        cdp = chromium.connect_over_cdp(lease.cdp_url).new_browser_cdp_session()
        with pytest.raises(Error, match="would then avoid the gate"):
            cdp.send("Extensions.loadUnpacked", {"path": str(extension)})


def test_a_launch_with_an_extension_that_sets_the_proxy_is_refused(chromium, extension):
    add()
    with profilelease.acquire("shop-1") as lease, pytest.raises(Error, match="would then avoid the gate"):
        chromium.launch_persistent_context(
            **lease.playwright_options, args=[f"--disable-extensions-except={extension}"]
        )


@pytest.mark.parametrize("installed", [True, False], ids=["installed", "once named by a flag"])
def test_so_is_one_on_a_profile_that_has_it_and_doctor_says_so(chromium, extension, tmp_path, installed):
    directory = tmp_path / "profile"
    options = {"executable_path": need("chromium"), "ignore_default_args": ["--disable-extensions"]}
    with chromium.launch_persistent_context(
        directory, **options, args=[f"--load-extension={extension}"]
    ) as own:
        until(lambda: own.pages[0].evaluate("true") and own.service_workers, "the extension")
        until(lambda: own.service_workers[0].evaluate("self.isSet"), "its setting")

    def codes():
        return {finding["code"] for finding in report("doctor", str(directory))["findings"]} - {"free"}

    file = directory / "Default/Preferences"
    preferences = json.loads(file.read_text()) | {
        "proxy": {"mode": "fixed_servers", "server": "proxy.test:1"}
    }
    for entry in preferences["extensions"]["settings"].values():
        if installed and entry.get("path") == str(extension):
            entry |= {"location": 4, "preferences": {}}  # as after "Load unpacked", before it sets anything
    file.write_text(json.dumps(preferences))
    assert codes() == {"proxy_extension", "proxy_setting"}

    with http_proxy() as proxy:
        add("shop-1", "--dir", str(directory), "--proxy", proxy.url)
        assert codes() == {"proxy_extension"}
        with profilelease.acquire("shop-1") as lease:
            with pytest.raises(Error, match="avoid the gate"):
                chromium.connect_over_cdp(lease.cdp_url)
            # Playwright turns extensions off, and with them the setting that this one has stored.
            page = chromium.launch_persistent_context(**lease.playwright_options).new_page()
            with pytest.raises(Error):
                page.goto("http://nowhere.invalid")
        assert ("nowhere.invalid", 80) in proxy.refused


@pytest.mark.parametrize("pinned", [True, False])
def test_a_pinned_proxy_may_tunnel_only_to_443_and_without_one_the_machines_is_used(
    chromium, shop, quick_browser, monkeypatch, pinned
):
    with http_proxy("ann", "secret") as proxy:
        proxy.tunnel_ports = [443] if pinned else None
        monkeypatch.setenv("http_proxy", "http://127.0.0.1:1" if pinned else proxy.url)
        add("shop-1", *(["--proxy", proxy.url] if pinned else []), browser=SHELL)
        with profilelease.acquire("shop-1", task="order-1") as lease:
            url = f"http://shop.test:{shop.port}"  # only the proxy knows this name
            context = chromium.launch_persistent_context(**lease.playwright_options, base_url=url)
            page = context.new_page()
            page.goto("/login?account=ann")
            with lease.step("pay", sensitive=True):
                assert page.evaluate("fetch('/checkout', {method: 'POST', body: 'a=1'}).then(r => r.ok)")
            assert context.request.get("/account").ok
    assert len(shop.orders()) == 1
    assert not [request for request in shop.requests if "Proxy-Authorization" in request.headers]


def test_the_worker_and_the_trail_learn_why_a_site_was_not_reached(chromium, quick_browser, caplog):
    stores.add("shop-1")
    with socket.socket() as down:
        down.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{down.getsockname()[1]}"
        with pytest.raises(Error) as raised, profilelease.acquire("shop-1") as lease:
            chromium.launch_persistent_context(**lease.playwright_options).new_page().goto(
                f"http://{address}"
            )
    why = f"{address} could not be reached: Connection refused."
    assert f"profilelease: {why}" in raised.value.__notes__
    assert caplog.messages.count(why) == 1
    assert [e.detail["warning"] for e in stores.trail("shop-1") if e.kind == "unreachable"] == [why]
