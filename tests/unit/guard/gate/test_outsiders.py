"""The address check, against listeners of the test's own on loopback."""

import select
import socket

import pytest
import socks as pysocks

from profilelease.guard.gate import upstream
from tests.support.network.proxies import running_proxy
from tests.support.product.gates import TIMEOUT_S, RunningGate

SPELLINGS = ["127.0.0.1", "localhost", "shop.localhost", "0.0.0.0", "::ffff:127.0.0.1", "2130706433", "127.1"]


@pytest.fixture
def site():
    with socket.create_server(("127.0.0.1", 0)) as site:
        site.settimeout(TIMEOUT_S)
        yield site


def assert_refused(host, site):
    with RunningGate(outsider=True, public_only=True) as gate, pytest.raises(pysocks.ProxyError):
        gate.connect(host, site.getsockname()[1])
    assert select.select([site], [], [], 0)[0] == []


@pytest.mark.parametrize("host", SPELLINGS)
def test_loopback_is_refused_however_it_is_named(site, host):
    assert_refused(host, site)


def test_the_hosts_own_address_is_refused_even_if_it_is_public(site, monkeypatch):
    monkeypatch.setattr(upstream, "is_public", lambda address: True)
    assert_refused("127.0.0.1", site)

    monkeypatch.setattr(upstream, "is_own_address", lambda family, address: False)
    with RunningGate(outsider=True, public_only=True) as gate, gate.connect(*site.getsockname()):
        site.accept()[0].close()


def test_a_pinned_proxy_is_exempt(site):
    with (
        running_proxy("socks5", "ann", "password") as proxy,
        RunningGate(proxy.url, outsider=True, public_only=True) as gate,
        gate.connect("shop.test", site.getsockname()[1]),
    ):
        site.accept()[0].close()


@pytest.mark.parametrize("host", SPELLINGS)
@pytest.mark.parametrize(("outsider", "source"), [(True, "127.0.0.2"), (False, "127.0.0.1")])
def test_where_loopback_is_allowed_an_outsider_can_be_told_by_its_address(site, host, outsider, source):
    with RunningGate(outsider=outsider) as gate, gate.connect(host, site.getsockname()[1]):
        served, peer = site.accept()
        served.close()
    assert peer[0] == source
