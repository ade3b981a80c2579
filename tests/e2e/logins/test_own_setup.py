"""Directories whose own history or settings could cost their login."""

import contextlib
import hashlib
import json

import apsw
import pytest
from Cryptodome.Cipher import AES
from Cryptodome.Util.Padding import pad
from playwright.sync_api import sync_playwright

import profilelease
from tests.support.clients.tools import visit
from tests.support.files import profiles
from tests.support.files.directories import browser_files, codes, doctor
from tests.support.needs import need
from tests.support.product import stores
from tests.support.product.commands import cli
from tests.support.waiting import until


def change_cookies(directory, sql, *values):
    with contextlib.closing(apsw.Connection(str(directory / "Default/Cookies"))) as connection:
        connection.execute(sql, values)


def with_settings(directory, settings):
    (directory / "Default").mkdir(parents=True)
    (directory / "Default/Preferences").write_text(json.dumps(settings))
    return directory


def test_a_directory_from_a_mac_is_refused_untouched(used):
    key = hashlib.pbkdf2_hmac("sha1", b"mock_password", b"saltysalt", 1003, 16)  # as under Playwright there
    sealed = AES.new(key, AES.MODE_CBC, b" " * 16).encrypt(pad(bytes(32) + b"a login", 16))
    change_cookies(used, "UPDATE cookies SET encrypted_value = ?", b"v10" + sealed)
    before = browser_files(used)
    stores.add("shop-1", directory=str(used))
    with pytest.raises(profilelease.BrowserUnavailable, match="from a Mac"), profilelease.acquire("shop-1"):
        pass
    assert browser_files(used) == before


def test_an_older_headless_shell_is_refused(shop, tmp_path):
    shell = need("chromium-headless-shell")
    (newer := tmp_path / "headless-shell").write_text(
        f'#!/bin/sh\n[ "$1" = --version ] && exec echo Chromium 999.0.1.2\nexec {shell} "$@"\n'
    )
    newer.chmod(0o700)
    stores.add("shop-1", browser=str(newer))
    visit(shop.url)
    stores.configure("shop-1", browser=shell)
    with pytest.raises(profilelease.BrowserUnavailable, match=r"newer version 999\.0\.1\.2"):
        visit(shop.url)


@pytest.mark.parametrize("browser", ["chromium", "chromium-headless-shell"])
def test_a_session_cookie_that_only_the_restoring_of_tabs_kept(shop, tmp_path, browser):
    directory = with_settings(tmp_path / "p", {"session": {"restore_on_startup": 1}})
    with profiles.chromium(directory) as everyday:
        everyday.call("Target.createTarget", url=f"{shop.url}/login?account=ann&cookie=session")
        until(lambda: everyday.call("Storage.getCookies")["cookies"], "the login")
        everyday.close()
    stores.add("shop-1", directory=str(directory), browser=need(browser))
    shop.requests.clear()
    for _ in range(2):
        visit(f"{shop.url}/account")
    assert [(request.path, request.user) for request in shop.requests] == [("/account", "ann")] * 2


@pytest.mark.parametrize("harm", ["deleted", "changed"])
def test_the_jar_mends_harm_to_cookies_that_no_inspection_finds(shop, tmp_path, quick_browser, harm):
    stores.add("shop-1", directory=str(directory := tmp_path / "p"))
    visit(f"{shop.url}/login?account=ann")
    if harm == "deleted":
        (directory / "Default/Cookies").unlink()
    else:
        change_cookies(directory, "UPDATE cookies SET value = '', encrypted_value = ?", b"v10" + bytes(48))
    visit(f"{shop.url}/account")
    assert shop.requests[-1].user == "ann"


def test_doctor_tells_of_a_browser_that_is_set_to_forget(shop, tmp_path):
    directory = with_settings(tmp_path / "p", {"profile": {"default_content_setting_values": {"cookies": 4}}})
    stores.add("shop-1", directory=str(directory))
    with sync_playwright() as playwright:
        for _ in range(2):
            with profilelease.acquire("shop-1") as lease:
                page = playwright.chromium.launch_persistent_context(**lease.playwright_options).new_page()
                page.goto(shop.url)
                assert page.evaluate("[localStorage.login, localStorage.login = 'ann']") == [None, "ann"]
    assert codes(doctor(directory, verdict="free")) == ["free", "forgets_logins"]


@pytest.mark.parametrize(
    ("settings", "forgets"),
    [
        ({"privacy.sanitize.sanitizeOnShutdown": True}, True),
        (
            {
                "privacy.sanitize.sanitizeOnShutdown": True,
                "privacy.clearOnShutdown_v2.cookiesAndStorage": False,
            },
            False,
        ),
        ({"browser.privatebrowsing.autostart": True}, True),
        ({"browser.privatebrowsing.autostart": False}, False),
    ],
)
def test_doctor_tells_of_firefoxs_set_up(tmp_path, settings, forgets):
    (directory := tmp_path / "p").mkdir()
    lines = (f'user_pref("{name}", {json.dumps(value)});\n' for name, value in settings.items())
    (directory / "prefs.js").write_text("".join(lines))
    stores.add("shop-1", directory=str(directory), user_agent="Agent/1")
    assert codes(doctor(directory, verdict="free")) == [
        "free",
        *["forgets_logins"] * forgets,
        "user_agent_unused",
    ]


def test_doctor_tells_of_cookies_that_have_no_user_agent_yet(used):
    stores.add("shop-1", directory=str(used))
    assert "user_agent_unknown" in codes(doctor(used, verdict="free"))
    cli("set", "shop-1", "--user-agent", "Agent/1")
    assert codes(doctor(used, verdict="free")) == ["free"]
