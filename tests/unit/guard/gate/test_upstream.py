import socket
import threading

import pytest
import socks as pysocks
import uvloop

from profilelease.core.parsers.proxy import parse_proxy
from profilelease.guard.gate import upstream
from profilelease.protocol.errors import BrowserUnavailable
from tests.support.network.proxies import https_proxy, running_proxy
from tests.support.product.gates import TIMEOUT_S, RunningGate

PASSWORD = "hunter2 @:/ü"


@pytest.fixture(params=["http", "https", "socks5"])
def proxy(request, monkeypatch):
    upstream._tls_context.cache_clear()
    with running_proxy(request.param, "ann", PASSWORD) as proxy:
        if proxy.ca_file:
            monkeypatch.setenv("SSL_CERT_FILE", str(proxy.ca_file))
        yield proxy


@pytest.fixture
def site():
    with socket.create_server(("127.0.0.1", 0)) as site:
        site.settimeout(TIMEOUT_S)
        yield site


def check(url, **options):
    uvloop.run(upstream.check_proxy(parse_proxy(url), **options))


def test_the_proxy_resolves_the_name_and_carries_both_ways(proxy, site):
    port, payload = site.getsockname()[1], bytes(range(256)) * 8192
    with (
        RunningGate(proxy.url) as gate,
        gate.connect("shop.test", port) as client,
        site.accept()[0] as served,
    ):
        for sender, receiver in [(served, client), (client, served)]:
            threading.Thread(target=sender.sendall, args=[payload], daemon=True).start()
            with receiver.makefile("rb") as stream:
                assert stream.read(len(payload)) == payload
    assert proxy.targets == [("shop.test", port)]


def test_an_ipv6_address_passes_through(proxy):
    with socket.create_server(("::1", 0), family=socket.AF_INET6) as site, RunningGate(proxy.url) as gate:
        gate.connect("::1", site.getsockname()[1]).close()
        assert proxy.targets == [site.getsockname()[:2]]


def test_a_check_reaches_no_site(proxy):
    check(proxy.url)
    assert proxy.targets == []
    assert all(host.endswith(".invalid") for host, _ in proxy.refused)


@pytest.mark.parametrize(
    ("fault", "cause"), [("down", "Connection refused"), ("password", "refused the user")]
)
def test_a_failing_proxy_is_named_and_never_bypassed(proxy, site, fault, cause):
    url = proxy.url
    if fault == "down":
        proxy.stop()
    else:
        proxy.password = "changed"
    with pytest.raises(BrowserUnavailable, match=cause) as error:
        check(url)
    with RunningGate(url) as gate, pytest.raises(pysocks.ProxyError):
        gate.connect(*site.getsockname())
    assert gate.failures.latest == str(error.value)
    assert f"ann@127.0.0.1:{proxy.port}" in gate.failures.latest
    assert "hunter2" not in gate.failures.latest
    site.setblocking(False)
    with pytest.raises(BlockingIOError):
        site.accept()


def test_a_missing_password_is_named(proxy):
    with pytest.raises(BrowserUnavailable, match="wants a user name"):
        check(f"{proxy.scheme}://127.0.0.1:{proxy.port}")


def test_a_site_that_is_down_is_not_blamed_on_the_proxy(proxy):
    with socket.socket() as unused, RunningGate(proxy.url) as gate:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(pysocks.ProxyError, match="unreachable"):
            gate.connect(*unused.getsockname())
    said = (
        "says that the host is unreachable"
        if proxy.scheme == "socks5"
        else "answered CONNECT with 502 Bad Gateway"
    )
    assert gate.failures.latest.endswith(
        f"could not be reached: the proxy {parse_proxy(proxy.url).id} {said}."
    )


def test_an_untrusted_https_proxy_is_refused():
    with https_proxy("ann", PASSWORD) as proxy, pytest.raises(BrowserUnavailable, match="certificate verify"):
        check(proxy.url)


@pytest.mark.parametrize("scheme", ["http", "https", "socks5"])
def test_a_silent_proxy_times_out(site, scheme):
    with pytest.raises(BrowserUnavailable, match="did not answer in time"):
        check(f"{scheme}://127.0.0.1:{site.getsockname()[1]}", timeout_s=0.05)


@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_another_kind_of_server_is_not_taken_for_a_proxy(site, scheme):
    def greet():
        with site.accept()[0] as sock:
            sock.recv(4096)
            sock.sendall(b"SSH-2.0\r\n")

    threading.Thread(target=greet, daemon=True).start()
    with pytest.raises(BrowserUnavailable, match="does not speak"):
        check(f"{scheme}://127.0.0.1:{site.getsockname()[1]}")
