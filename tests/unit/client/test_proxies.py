"""Which proxy a worker takes to its server, and what it makes of one that answers in the server's place."""

import pytest

from profilelease.client import http
from profilelease.protocol.errors import InvalidInput


@pytest.mark.parametrize(
    ("given", "url", "taken"),
    [
        ("proxy.example:3128", "https://leases.example", "http://proxy.example:3128"),
        ("http://ann@proxy.example/", "wss://leases.example/cdp", "http://ann:@proxy.example"),
        ("proxy.example", "https://leases.inside.example:8443", None),
        ("proxy.example", "https://localhost:8443", None),
        ("proxy.example", "http://leases.example", None),
        ("", "https://leases.example", None),
    ],
)
def test_the_proxy_for_a_server(given, url, taken, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", given)
    monkeypatch.setenv("NO_PROXY", "other.example, .inside.example")
    assert ((proxy := http.proxy_for(url)) and proxy.geturl()) == taken


@pytest.mark.parametrize(
    "given", ["socks5://ann:secret@proxy.example", "http://ann:secret@proxy:x", "http://[secret"]
)
def test_one_that_cannot_be_used_is_refused_without_its_password(given, monkeypatch):
    monkeypatch.setenv("https_proxy", given)
    with pytest.raises(InvalidInput, match="NO_PROXY") as refusal:
        http.Requester().send_once("https://leases.test/api/v1/leases", {}, {})
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize("status", [429, 500, 502, 520, 524])
@pytest.mark.parametrize("body", [b"", b"<html>", b'{"error": "Slow down", "message": "", "status": "bad"}'])
def test_an_overloaded_proxys_answer_is_worth_another_try(status, body):
    with pytest.raises(http.Unreachable):
        http._reply("https://leases.example", status, body)
