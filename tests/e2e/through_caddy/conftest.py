"""Workers are in network namespaces of their own, and reach the server only through Caddy, by HTTPS."""

import os

import pytest

from tests.support.needs import need_root
from tests.support.product import stores
from tests.support.product.workers import NOBODY
from tests.support.serving.https_servers import HttpsServer
from tests.support.serving.shared_homes import server, serving_own_home  # noqa: F401


@pytest.fixture(scope="package")
def _shared(tmp_path_factory):
    need_root()
    folder = tmp_path_factory.mktemp("caddy")
    with serving_own_home(tmp_path_factory.mktemp("served"), lambda: HttpsServer(folder)) as shared:
        yield shared


@pytest.fixture
def name(server):  # noqa: F811
    """A new profile. Tests use the name as their task's id, too."""
    stores.add(name := f"shop-{os.urandom(3).hex()}", user_agent=NOBODY)
    return name
