"""A Firefox that the worker launches itself: examples/firefox_worker.py."""

import sys
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest

import profilelease
from examples.firefox_worker import firefox
from profilelease.browsers.inspection import inspect
from tests.support.clients.tools import EXAMPLES, add, decided, finish, is_running, started, wait_for_request
from tests.support.network.proxies import http_proxy
from tests.support.product.commands import cli, report
from tests.support.serving import firefox as plain
from tests.support.waiting import until


def worker(url, order):
    return [sys.executable, EXAMPLES / "firefox_worker.py", url, "shop-1", order]


def kill_while_paying(shop, url, *, guard_too):
    """Returns the profile, after the recovery that must stop the orphan."""
    with shop.holding("POST", "/checkout") as held, started(*worker(url, "killed")) as process:
        wait_for_request(held, process)
        children = psutil.Process(process.pid).children()
        (browser,) = (child for child in children if "firefox" in child.name())
        (guard,) = (child for child in children if child != browser)
        if guard_too:
            guard.kill()
        process.kill()
        process.wait()
        if guard_too:
            assert is_running(browser.pid)
            cli("recover")
        shown = decided()
        assert not is_running(browser.pid)
    assert shown["state"] == "manual_review"
    assert "the sensitive step 'checkout' is unfinished" in shown["incident"]["reason"].lower()
    assert shown["incident"]["evidence"]["directory"] in ("free", "stale")
    with pytest.raises(profilelease.NeedsReview), profilelease.acquire("shop-1", task="killed"):
        pass
    return shown


def test_login_order_and_a_killed_worker(shop):
    url = f"http://shop.test:{shop.port}"  # a name that only the pinned proxy knows
    with http_proxy(username="ann", password="secret") as proxy:
        add("shop-1", "--proxy", proxy.url, browser="firefox-esr")
        with profilelease.acquire("shop-1") as lease, firefox(lease) as tab:
            tab("browsingContext.navigate", url=f"{url}/login?account=ann", wait="complete")
            tab("browsingContext.navigate", url=shop.url, wait="complete")
        assert ("127.0.0.1", shop.port) in proxy.targets
        code, output = finish(*worker(url, "whole"))
        assert code == 0, output
        shown = kill_while_paying(shop, url, guard_too=False)
    assert [(order.account, order.ref) for order in shop.orders()] == [("ann", "whole"), ("ann", "killed")]
    assert shown["incident"]["evidence"]["browser_was_running"]
    snapshots = report("snapshots", "shop-1")
    assert sorted(snapshot["clean"] for snapshot in snapshots if snapshot["files"] > 10) == [
        False,
        True,
        True,
    ]


def test_a_pinned_proxy_holds_for_a_worker_that_sets_no_preferences(shop):
    own = 'user_pref("general.useragent.override", "who/own");\nuser_pref("network.proxy.type", 0);'
    with http_proxy(username="ann", password="secret") as proxy:
        add("shop-1", "--proxy", proxy.url, browser="firefox-esr")
        with profilelease.acquire("shop-1") as lease:
            Path(lease.user_data_dir, "user.js").write_text(own)
        with profilelease.acquire("shop-1") as lease, plain.firefox(Path(lease.user_data_dir)) as tab:
            tab.goto(shop.url)
    assert ("127.0.0.1", shop.port) in proxy.targets
    assert shop.requests[0].who == "own"


def test_with_no_pinned_proxy_it_is_behind_the_gate_for_the_lease_alone(shop, tmp_path):
    def open_shop(who):
        (directory / "WebDriverBiDiServer.json").unlink(missing_ok=True)
        with plain.firefox(directory) as tab:
            tab.goto(f"{shop.url}/?{who}")
            tab.send("browser.close")
            until(
                lambda: inspect(directory, deep=False, own_lock_held=True).condition != "in_use",
                "Firefox to save and end",
            )

    (directory := tmp_path / "firefox").mkdir()
    own = 'user_pref("media.peerconnection.enabled", false);'
    (directory / "prefs.js").write_text(f"{own}\n")
    add("shop-1", "--dir", directory, browser="firefox-esr")
    with profilelease.acquire("shop-1") as lease:
        open_shop("leased")
        assert f'socks_port", {urlsplit(lease.proxy_url).port})' in (directory / "prefs.js").read_text()
    assert own in (directory / "prefs.js").read_text()
    open_shop("by-hand")
    assert len([request for request in shop.requests if request.path == "/"]) == 2


def test_a_proxy_of_its_own_is_not_dropped_in_silence(tmp_path):
    (directory := tmp_path / "firefox").mkdir()
    own = 'user_pref("network.proxy.type", 1);\nuser_pref("network.proxy.ssl", "proxy.test");\n'
    (directory / "prefs.js").write_text(own)
    add("shop-1", "--dir", directory, browser="firefox-esr")
    with pytest.raises(profilelease.BrowserUnavailable, match="--proxy URL"), profilelease.acquire("shop-1"):
        pass
    assert (directory / "prefs.js").read_text() == own
    assert not (directory / "user.js").exists()


def test_an_orphan_is_stopped_when_the_guard_is_killed_too(shop):
    add(browser="firefox-esr")
    kill_while_paying(shop, shop.url, guard_too=True)
    assert len(shop.orders()) == 1
