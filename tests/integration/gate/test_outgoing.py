"""The gate tells a real browser's first request from a connection that it has only opened ahead of need."""

import pytest

from tests.support.needs import need
from tests.support.product.gates import RunningGate
from tests.support.waiting import until


@pytest.fixture(scope="module")
def gated(playwright, tmp_path_factory):
    """With a profile, since a private context opens nothing ahead of need."""
    with RunningGate() as running:
        args = [f"--proxy-server=socks5://127.0.0.1:{running.watched}", "--proxy-bypass-list=<-loopback>"]
        with playwright.chromium.launch_persistent_context(
            tmp_path_factory.mktemp("profile"),
            executable_path=need("chromium"),
            args=[*args, "--ignore-certificate-errors"],
            user_agent="x",  # for the smallest of requests
        ) as context:
            yield running, context


def assert_only_the_request_is_noticed(running, context, site):
    noticed, held, page = [], [], context.new_page()
    running.has_escaped = lambda host, request: host == "localhost" and noticed.append(request)
    running.traffic.clear()
    page.route(f"{site.url}/x", lambda route: held.append(route))
    page.evaluate("url => { location = url }", f"{site.url}/x")
    until(lambda: context.cookies() == [] and held, "the navigation", timeout_s=20)
    encrypted = site.url.startswith("https")
    if encrypted:
        until(running.traffic.is_set, "the handshake", timeout_s=20)
        page.wait_for_timeout(1000)  # for whatever follows the handshake
    assert noticed == []

    held[0].continue_()
    page.wait_for_url(f"{site.url}/x")
    page.close()
    assert noticed[0][:2] == ((None, "") if encrypted else ("GET", "/x"))


def test_over_http_1(gated, site):
    assert_only_the_request_is_noticed(*gated, site)


@pytest.mark.parametrize("site", ["http"], indirect=True)
@pytest.mark.usefixtures("caddy")
def test_over_http_2(gated, site):
    assert_only_the_request_is_noticed(*gated, site)
