"""Workers are in network namespaces of their own, and reach the server only through Caddy, by HTTPS."""

import os

import pytest

from tests.support import stores
from tests.support.https_servers import HttpsServer
from tests.support.needs import need_root
from tests.support.shared_homes import serving_own_home
from tests.support.workers import NOBODY


@pytest.fixture(scope="package")
def _shared(tmp_path_factory):
    need_root()
    folder = tmp_path_factory.mktemp("caddy")
    with serving_own_home(tmp_path_factory.mktemp("served"), lambda: HttpsServer(folder)) as shared:
        yield shared


@pytest.fixture
def server(_shared, monkeypatch, quick_browser):
    monkeypatch.setenv("PROFILELEASE_HOME", str(_shared[0]))
    return _shared[1]


@pytest.fixture
def name(server):
    """A new profile. Tests use the name as their task's id, too."""
    stores.add(name := f"shop-{os.urandom(3).hex()}", user_agent=NOBODY)
    return name
