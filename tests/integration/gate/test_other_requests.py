"""While a payment is unanswered, the page's other requests work as they do without the gate."""

import pytest
from playwright.sync_api import Error

from profilelease.guard.gate import resends
from tests.support.product.gates import TIMEOUT_S
from tests.support.waiting import until

plain = pytest.mark.parametrize("site", ["http"], indirect=True)


def assert_paid_once(browser, site):
    site.may_answer.set()
    assert browser.page.evaluate("paid") == "ok"
    assert (site.orders, browser.seen) == (1, ["sent", "answered"])


@plain
@pytest.mark.usefixtures("caddy")
def test_beacons_on_the_payments_http2_connection_are_answered(browser, site):
    """One of these answers is a frame of 18 bytes, which encrypts to the size of Java's close_notify."""
    browser.start_slow_payment(site)
    assert browser.page.evaluate("performance.getEntries()[0].nextHopProtocol") == "h2"
    for count in range(10):
        assert [browser.post(f"/headers{count}") for _ in range(2)] == [204, 204]
    assert_paid_once(browser, site)


@pytest.mark.parametrize("size", [2, 18])
def test_an_answer_of_the_size_of_a_tls_ending_arrives(browser, site, size):
    browser.start_slow_payment(site)
    for _ in range(2):
        assert browser.get(f"/bytes{size}") == ["x" * size]
    assert_paid_once(browser, site)


@plain
def test_a_read_that_loses_its_plain_connection_is_retried(browser, site):
    browser.start_slow_payment(site)
    assert browser.get("/") == ["ok"]  # Chromium retries only on a connection that it has used
    assert (browser.get("/once"), site.drops) == (["ok"], 2)
    assert_paid_once(browser, site)


def test_a_connection_that_the_site_has_just_closed_is_not_offered_for_the_next_request(browser, site):
    browser.start_slow_payment(site)
    assert browser.get("/hasty") == ["ok"]
    site.may_hang_up.set()
    assert site.hung_up.wait(TIMEOUT_S)
    browser.running.turn()
    assert browser.get("/") == ["ok"]
    assert_paid_once(browser, site)


@plain
def test_a_plain_answer_that_is_cut_off_does_not_look_complete(browser, site):
    browser.start_slow_payment(site)
    with pytest.raises(Error, match="Failed to fetch"):
        browser.get("/torn")
    assert_paid_once(browser, site)


@plain
def test_nor_does_the_payments_own(browser, site):
    browser.visit(site.url)
    assert browser.pay("torn") == "failed"
    assert (site.orders, browser.seen[:2]) == (1, ["sent", "answered"])


def test_an_ordinary_write_that_stays_open_costs_no_other_answer_its_ending(browser, site, monkeypatch):
    monkeypatch.setattr(resends, "CLOSING_MARGIN_S", -1)
    browser.visit(site.url, protected=False)
    browser.start_paying("slow")
    until(lambda: browser.page.evaluate("true") and site.orders, "the order")
    assert browser.get("/endless", "/last", "/bytes2") == ["ok", "ok", "xx"]
    assert_paid_once(browser, site)
