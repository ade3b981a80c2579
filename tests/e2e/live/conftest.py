"""One home, one server and one person's browser for each module. Each test has a profile of its own."""

import pytest

from profilelease.services.context import new_id
from tests.support.needs import need
from tests.support.network.forwarders import Forwarder
from tests.support.product import stores
from tests.support.serving import live_view
from tests.support.serving.servers import Server


@pytest.fixture(scope="module", autouse=True)
def home(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PROFILELEASE_HOME", str(path := tmp_path_factory.mktemp("home")))
        patch.setenv("PROFILELEASE_BROWSER", need("chromium-headless-shell"))
        yield path


@pytest.fixture(scope="module")
def console(home):
    with Server() as console:
        yield console


@pytest.fixture(scope="module")
def browser():
    with live_view.persons_browser() as browser:
        yield browser


@pytest.fixture
def network(console):
    """Between the person's browser and the console."""
    with Forwarder(console.port) as forwarder:
        yield forwarder


@pytest.fixture
def name():
    stores.add(name := f"shop-{new_id()}")
    return name
