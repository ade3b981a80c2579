"""The parser of cookie files, against the real programs on either side of it."""

from contextlib import suppress

import pytest
from playwright.sync_api import Error, sync_playwright

from profilelease.core.parsers.cookie_files import parse_cookie_file
from tests.support.files.cookie_samples import ACCEPTED, FROM_NETSCAPE, GOOD, NOW, REFUSED_BY_CHROMIUM
from tests.support.needs import need


def test_chromium_agrees():
    def kept(cookies):
        browser_cdp.send("Storage.clearCookies")
        with suppress(Error):
            browser_cdp.send("Storage.setCookies", {"cookies": cookies})
        return browser_cdp.send("Storage.getCookies")["cookies"]

    with sync_playwright() as playwright:
        browser_cdp = playwright.chromium.launch(executable_path=need("chromium")).new_browser_cdp_session()
        for cookie in [*FROM_NETSCAPE, *(GOOD | params for _, params in ACCEPTED)]:
            [stored] = kept([cookie])
            assert stored == stored | cookie | {"expires": pytest.approx(cookie.get("expires", -1), abs=1)}
        assert [saved for saved, _ in REFUSED_BY_CHROMIUM if kept([GOOD | saved])] == []


def test_a_file_that_playwright_wrote(shop, tmp_path):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=need("chromium")).new_page()
        page.goto(f"{shop.url}/login?account=alice&cookie=session")
        page.evaluate("localStorage.theme = 'dark'")
        page.goto(f"{shop.url}/cart")
        page.context.storage_state(path=tmp_path / "state.json")
    found = parse_cookie_file((tmp_path / "state.json").read_bytes(), NOW)
    login = {"name": "login", "value": shop.requests[-1].cookie, "domain": "127.0.0.1", "httpOnly": True}
    assert found.cookies == [GOOD | login | {"sameSite": "Lax"}]
    assert (found.local_storage, found.problems) == ({shop.url: {"theme": "dark"}}, [])
