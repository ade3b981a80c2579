"""A token does not travel in the clear, unless the network is said to be trusted."""

import pytest

import profilelease
from profilelease.client.http import check_server


@pytest.mark.parametrize(
    "host", ["leases.example", "10.0.0.5:8470", "localhost.example", "127.0.0.1.5", "[fd00::1]"]
)
def test_plain_http_to_another_host_needs_the_setting(host, monkeypatch):
    with pytest.raises(profilelease.InvalidInput, match=r"no TLS.*PROFILELEASE_TRUSTED_NETWORK=on"):
        check_server(f"http://{host}")
    monkeypatch.setenv("PROFILELEASE_TRUSTED_NETWORK", "on")
    assert check_server(f"http://{host}/") == f"http://{host}"


@pytest.mark.parametrize(
    "url", ["https://leases.example", "http://localhost:8470", "http://127.0.0.2", "http://[::1]:1"]
)
def test_tls_and_loopback_need_none(url):
    assert check_server(url) == url


def test_a_mistyped_setting_trusts_nothing(monkeypatch):
    monkeypatch.setenv("PROFILELEASE_TRUSTED_NETWORK", "of")
    with pytest.raises(profilelease.InvalidInput, match="Set it to on or off"):
        check_server("http://leases.example")
