import pytest

from tests.support.clients.tools import log_in
from tests.support.product import stores


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def account(shop, quick_browser):
    """The profile "shop-1", logged in as ann."""
    stores.add("shop-1")
    log_in(shop.url)
