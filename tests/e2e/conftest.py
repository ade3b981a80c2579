import pytest

from examples.shop import Response
from tests.support.needs import need
from tests.support.product import stores
from tests.support.product.workers import Crew


@pytest.fixture(scope="session")
def _shared_crew():
    with Crew() as crew:
        yield crew


@pytest.fixture
def crew(_shared_crew):
    yield _shared_crew
    _shared_crew.reset()


@pytest.fixture
def worker(crew):
    return crew.worker().start_playwright()


@pytest.fixture
def quick_browser(monkeypatch):
    """The headless shell starts five times faster. It makes no native locks, and never calls its vendor."""
    monkeypatch.setenv("PROFILELEASE_BROWSER", need("chromium-headless-shell"))


@pytest.fixture
def begin(worker, shop, quick_browser):
    """Returns a function that leases a new profile for a task, and opens a page of the shop."""

    def begin(path="/checkout", **terms):
        stores.add("shop-1")
        worker.acquire("shop-1", task="order-1", **terms).launch(shop)
        worker.do("page.goto(path)", path=path)

    return begin


@pytest.fixture
def blog(shop, quick_browser):
    """The shop with one URL for all that its pages send, and the profile "blog"."""
    shop.routes["POST", "/ajax"] = lambda request: Response("ok")
    stores.add("blog")
    return shop
