import pytest

from tests.support.network.cookie_sites import CookieSites
from tests.support.product import stores


@pytest.fixture
def sites(tmp_path):
    """With the profile "p", which reaches them."""
    with CookieSites(tmp_path) as sites:
        stores.add("p", proxy=sites.proxy)
        yield sites
