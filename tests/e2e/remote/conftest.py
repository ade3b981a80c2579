"""One server and one home serve all these tests, so each has profiles and tasks of its own."""

import os

import pytest

from tests.support.product import stores
from tests.support.serving.servers import Server
from tests.support.serving.shared_homes import server, serving_own_home  # noqa: F401

CONNECT = """
context = playwright.chromium.connect_over_cdp(lease.cdp_url, timeout=90_000).contexts[0]
context.set_default_timeout(90_000)
page = context.new_page()
page.goto(url)
"""


@pytest.fixture(scope="package")
def _shared(tmp_path_factory):
    with serving_own_home(tmp_path_factory.mktemp("served"), Server) as shared:
        yield shared


@pytest.fixture
def new_profile():
    def new_profile(**options):
        stores.add(name := f"shop-{os.urandom(3).hex()}", **options)
        return name

    return new_profile


@pytest.fixture
def use(monkeypatch):
    """Gives workers the two settings."""

    def use(url, token):
        monkeypatch.setenv("PROFILELEASE_SERVER", url)
        monkeypatch.setenv("PROFILELEASE_ACCESS_TOKEN", token)
        return token

    return use


@pytest.fixture
def name(server, new_profile, use):  # noqa: F811
    """A new profile, which workers lease from the server. Tests use the name as their task's id, too."""
    name = new_profile()
    use(server.url, server.worker_token(name, name=name))
    return name


@pytest.fixture
def token(name):
    return os.environ["PROFILELEASE_ACCESS_TOKEN"]


@pytest.fixture
def open_page(shop):
    return lambda worker, path="/checkout": worker.do(CONNECT, url=shop.url + path)
