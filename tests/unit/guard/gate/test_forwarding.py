"""Proxies that allow tunnels only to port 443, the machine's own proxy, and what is said of a failure."""

import socket

import pytest
import socks as pysocks
from hypothesis import given
from hypothesis import strategies as st

from profilelease.core.parsers.proxy import machine_proxies, parse_proxy
from profilelease.guard.gate import upstream
from profilelease.guard.gate.resends import Transit
from profilelease.guard.gate.upstream import Forwarding
from profilelease.protocol.errors import BrowserUnavailable
from tests.support.network.proxies import http_proxy
from tests.support.product.gates import RunningGate, read_all

LOOKALIKE = b"\r\n\r\nGET / HTTP/1.1\r\n\r\n"
REQUESTS = [
    b"GET /a?b HTTP/1.1\r\nHost: shop.test\r\n\r\n",
    b"POST / HTTP/1.1\r\nContent-Length: %d\r\n\r\n%s" % (len(LOOKALIKE), LOOKALIKE),
    b"PUT / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n"
    % (len(LOOKALIKE), LOOKALIKE),
]


def forwarding():
    return Forwarding(parse_proxy("http://a:b@proxy.test"), "shop.test", 80)


@given(st.lists(st.sampled_from(REQUESTS), max_size=4), st.integers(1, 200))
def test_only_heads_are_rewritten_wherever_the_stream_is_cut(requests, size):
    stream, rewrite = b"".join(requests), forwarding().rewrite
    assert b"".join(rewrite(stream[at : at + size]) for at in range(0, len(stream), size)) == b"".join(
        each.replace(b" /", b" http://shop.test/", 1).replace(
            b"\r\n", b"\r\nProxy-Authorization: Basic YTpi\r\n", 1
        )
        for each in requests
    )


@pytest.mark.parametrize(
    "head",
    [
        b"TRACE / HTTP/1.1",
        b"GET http://other.test/ HTTP/1.1",
        b"POST / HTTP/1.1\r\nContent-Length: 1\r\nContent-Length: 90",
        b"POST / HTTP/1.1\r\nContent-Length: 1\r\nTransfer-Encoding: chunked",
        b"GET /" + b"a" * 300_000 + b" HTTP/1.1",
    ],
    ids=range(5),
)
def test_a_request_that_could_misplace_the_proxys_password_is_not_forwarded(head):
    with pytest.raises(ConnectionError):
        forwarding().rewrite(head + b"\r\n\r\n")


def test_tls_to_a_forbidden_port_was_never_sent_and_the_proxys_answer_is_quoted():
    with http_proxy() as proxy, RunningGate(proxy.url) as running:
        proxy.tunnel_ports = [443]
        running.call(running.gate.open_write, "w", "shop.test", 8443, protect=True)
        with running.connect("shop.test", 8443) as client:
            client.sendall(b"\x16")
            assert read_all(client) == b""
        assert running.call(running.gate.close_write, "w") is Transit.NOT_SENT
    assert running.failures.latest.endswith("answered CONNECT with 403 Forbidden.")


def test_the_machines_proxy_is_no_way_to_a_private_address():
    with (
        http_proxy() as proxy,
        socket.create_server(("127.0.0.1", 0)) as site,
        RunningGate(environment={"http_proxy": proxy.url}, public_only=True) as running,
    ):
        for host in ("127.0.0.1", "::ffff:127.0.0.1"):  # the second is not exempt from the proxy
            with pytest.raises(pysocks.ProxyError):
                running.connect(host, site.getsockname()[1])
        assert (proxy.targets, proxy.refused) == ([], [])
    assert running.failures.latest.count("its address is private") == 2


@pytest.mark.parametrize(
    ("host", "port", "through"),
    [
        ("shop.test", 80, "plain"),
        ("shop.test", 8443, "secure"),
        ("app.localhost", 80, None),
        ("127.0.0.9", 80, None),
        ("::1", 80, None),
        ("corp.test", 443, None),
        ("wiki.corp.test.", 443, None),
        ("notcorp.test", 443, "secure"),
        ("one.test", 81, None),
        ("one.test", 80, "plain"),
        ("192.0.2.7", 80, None),
        ("198.51.100.7", 80, "plain"),
        ("2001:db8::1", 81, None),
    ],
)
def test_which_of_the_machines_proxies_a_site_gets(host, port, through):
    exempt = ".Corp.test, one.test:81,192.0.2.0/24 ,100.7,[2001:db8::1]:81,"
    found = machine_proxies({"http_proxy": "plain:1", "HTTPS_PROXY": "secure:1", "NO_PROXY": exempt})
    assert getattr(found.for_site(host, port), "host", None) == through


def test_one_variable_serves_every_port_and_an_empty_one_none():
    for name in ("http_proxy", "https_proxy", "ALL_PROXY"):
        assert {machine_proxies({name: "out:1"}).for_site("shop.test", port).host for port in (80, 443)} == {
            "out"
        }
    assert machine_proxies({"http_proxy": "", "HTTP_PROXY": "out:1"}) is None
    assert machine_proxies({"http_proxy": "out:1", "no_proxy": "*"}).for_site("shop.test", 80) is None


def test_an_unreadable_variable_is_named_and_not_quoted():
    with pytest.raises(BrowserUnavailable, match=r"HTTPS_PROXY is set.*set NAME --proxy") as error:
        machine_proxies({"HTTPS_PROXY": "socks4://ann:hunter2@out"})
    assert "hunter2" not in str(error.value)


def test_each_failure_is_told_once_up_to_a_bound():
    told = []
    noted = upstream.Failures(lambda site, why: told.append(why))
    noted.note(("update.googleapis.com", 443), "The browser's own.")
    for port in [*range(50), 0]:
        noted.note(("shop.test", port), f"{port}.")
    noted.reached(("shop.test", 49))
    assert (len(told), noted.latest) == (upstream.MAX_TOLD, "48. 0.")
    assert (told[0], told[-1]) == ("0.", "9. Further such failures are not listed.")
