import pytest

from tests.support.network.site import Site


@pytest.fixture
def other():
    """A site on another host, which also counts the connections that it gets."""
    with Site(host="127.0.0.2") as site:
        site.connections = []
        site._server.verify_request = lambda request, address: not site.connections.append(address)
        yield site
