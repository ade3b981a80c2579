"""A worker whose only way out is the proxy in HTTPS_PROXY."""

import socket

import pytest

import profilelease
from profilelease.client import http
from tests.support.network.forwarders import Forwarder
from tests.support.network.loopback import free_port
from tests.support.network.proxies import http_proxy, make_certificate
from tests.support.serving.servers import Server, Tool

NAME = "leases.test"  # only the proxy resolves it


def test_marks_and_cdp_go_through_it(new_profile, use, quick_browser, tmp_path, monkeypatch, request):
    name, (certificate, context) = new_profile(), make_certificate(tmp_path, NAME)
    listener = context.wrap_socket(
        socket.create_server(("127.0.0.1", 0)), True, do_handshake_on_connect=False
    )
    url = f"https://{NAME}:{listener.getsockname()[1]}"
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    http.tls.cache_clear()
    request.addfinalizer(http.tls.cache_clear)
    with (
        Server("--url", url, "--port", str(port := free_port())) as server,
        Forwarder(port, listener),
        http_proxy("ann", "p@ss") as proxy,
    ):
        use(url, server.worker_token(name))
        monkeypatch.setenv("HTTPS_PROXY", proxy.url.replace("ann", "bob"))
        with (
            pytest.raises(profilelease.InvalidInput, match="HTTPS_PROXY answered 407"),
            profilelease.acquire(name),
        ):
            pass
        monkeypatch.setenv("HTTPS_PROXY", proxy.url)
        with profilelease.acquire(name) as lease, Tool(lease.cdp_url, proxy=None) as tool:
            lease.checkpoint("through")
            assert "product" in tool.call("Browser.getVersion")
        assert {host for host, _ in proxy.targets} == {NAME}
