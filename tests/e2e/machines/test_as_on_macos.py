"""The code for macOS, as far as Linux can run it. No test runs on macOS itself."""

import os
from pathlib import Path

import pytest

from tests.support.clients.tools import started, xvfb
from tests.support.needs import ROOT, need
from tests.support.product import stores
from tests.support.product.commands import PROFILELEASE, report
from tests.support.systems.windows import close_windows
from tests.support.waiting import until


@pytest.fixture(autouse=True)
def _as_on_macos(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests/support/systems/as_on_macos"), prepend=os.pathsep)


def test_an_imported_login_outlasts_a_crash_in_a_home_too_deep_for_a_socket(user_at, home, monkeypatch):
    monkeypatch.setenv("PROFILELEASE_HOME", str(home / ("Application Support" * 5)))
    user = user_at()
    user.crash_and_recover()

    told = user.run("profilelease", "run", "shop-1", "--", "sh", "-c", "echo $PROFILELEASE_GUARD").stdout
    assert told.startswith("/tmp/")
    assert not Path(told.split()[0]).exists()


def test_a_visit_ends_with_the_last_window_though_the_browser_stays(tmp_path, shop, monkeypatch):
    (browser := tmp_path / "chromium").write_text(
        f'#!/bin/sh\nexec {need("chromium")} --keep-alive-for-test "$@"'
    )
    browser.chmod(0o755)
    stores.add("shop-1", browser=str(browser))
    with xvfb() as display:
        monkeypatch.setenv("DISPLAY", display)
        with started(*PROFILELEASE, "open", "shop-1", shop.url) as visit:
            until(lambda: shop.requests)
            close_windows(display)
            assert visit.wait(120) == 0
    assert report("show", "shop-1")["state"] == "available"
