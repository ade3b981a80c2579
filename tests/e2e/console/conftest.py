import contextlib

import pytest

from tests.support.serving import live_view
from tests.support.serving.console import Console


@pytest.fixture(scope="module")
def chromium():
    with live_view.persons_browser() as browser:
        yield browser


@pytest.fixture
def console():
    with Console() as console:
        yield console


@pytest.fixture
def new_page(chromium, console):
    """Each has its own cookies. A script's error, a breach of the content policy, a request to another host or a
    POST that does not redirect fails the test."""
    faults = []

    def check(response):
        if response.request.method == "POST" and response.status != 303:
            faults.append(f"POST {response.url} answered {response.status}")

    def new_page(**options):
        page = contexts.enter_context(live_view.new_page(chromium, base_url=console.url, **options))
        page.context.on("request", lambda sent: sent.url.startswith(console.url) or faults.append(sent.url))
        page.context.on("response", check)
        return page

    with contextlib.ExitStack() as contexts:
        yield new_page
    assert faults == []


@pytest.fixture
def page(new_page):
    return new_page()


@pytest.fixture(params=["with scripts", "without scripts"])
def any_page(request, new_page):
    return new_page(java_script_enabled=request.param == "with scripts")
