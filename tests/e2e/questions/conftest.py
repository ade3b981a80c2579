"""One server and one home serve all these tests, so each has a profile of its own, which names its task too."""

import pytest

from profilelease.services.context import new_id
from tests.support.product import stores
from tests.support.serving.servers import Server
from tests.support.serving.shared_homes import server, serving_own_home  # noqa: F401

CONNECT = """
context = playwright.chromium.connect_over_cdp(lease.cdp_url, timeout=90_000).contexts[0]
context.set_default_timeout(90_000)
page = context.new_page()
"""


@pytest.fixture(scope="package")
def _shared(tmp_path_factory):
    with serving_own_home(tmp_path_factory.mktemp("served"), Server) as shared:
        yield shared


@pytest.fixture
def name(server):  # noqa: F811
    stores.add(name := f"shop-{new_id()}")
    return name


@pytest.fixture
def begin(worker, shop, server, name, monkeypatch):  # noqa: F811
    """Returns a function that leases the profile, logs in and opens a page of the shop.

    `remote` may be a server of the test's own.
    """

    def begin(path="/checkout", *, remote=False, **terms):
        if remote:
            monkeypatch.setenv("PROFILELEASE_SERVER", (server if remote is True else remote).url)
            monkeypatch.setenv("PROFILELEASE_ACCESS_TOKEN", server.worker_token(name))
        worker.acquire(name, task=name, **terms)
        worker.do(CONNECT) if remote else worker.launch(shop)
        worker.do("page.goto(url)", url=f"{shop.url}/login?account=ann")
        worker.do("page.goto(url)", url=shop.url + path)

    return begin
