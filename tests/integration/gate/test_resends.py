"""Chromium repeats a POST when a reused connection drops. Judged by the orders that the site counted."""

import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from profilelease.guard.gate import resends, tunnel
from profilelease.guard.gate.framing import HttpRequests, TlsRecords
from profilelease.guard.gate.resends import Carrier, Transit, WritesInFlight
from tests.integration.gate.dropping_site import gated_browser
from tests.support.needs import need
from tests.support.network.proxies import http_proxy, make_certificate
from tests.support.product.gates import TIMEOUT_S
from tests.support.waiting import until


@pytest.mark.parametrize("how", ["close", "reset", "goodbye"])
def test_a_dropped_payment_is_repeated_unless_it_is_protected(browser, site, how):
    browser.visit(site.url, protected=None)
    assert browser.pay(how) == "ok"
    assert (site.orders, browser.seen) == (2, ["sent", "answered"])
    site.orders = 0
    browser.visit(site.url)
    assert browser.pay(how) == "failed"
    assert browser.get("/") == ["ok"]
    assert (site.orders, browser.seen) == (1, ["sent", "failed"])
    assert browser.passage is Transit.CUT


@pytest.mark.parametrize("how", ["close", "reset", "goodbye"])
def test_an_ordinary_write_that_the_site_had_for_a_while_is_not_repeated(browser, site, how):
    browser.visit(site.url, protected=False)
    assert (browser.pay(f"late/{how}"), site.orders) == ("failed", 1)
    assert browser.passage is Transit.CUT
    assert browser.get("/") == ["ok"]


def test_an_ordinary_write_that_may_have_crossed_the_ending_is_retried(browser, site, monkeypatch):
    monkeypatch.setattr(resends, "CLOSING_MARGIN_S", TIMEOUT_S)
    browser.visit(site.url, protected=False)
    assert browser.pay("close") == "ok"


@pytest.mark.parametrize("how", ["close", "goodbye"])
def test_a_payment_whose_401_closes_its_connection_is_sent_with_the_password(browser, site, how, monkeypatch):
    for wait in ("CLOSE_WAIT_S", "ANSWER_WAIT_S"):  # for a browser on a busy machine
        monkeypatch.setattr(tunnel, wait, TIMEOUT_S)
    browser.visit(site.url)
    assert (browser.pay(f"private/{how}"), site.orders) == ("ok", 1)


@pytest.mark.parametrize(("how", "size"), [("continue", 1), ("half-head", 1), ("mid-upload", 2_000_000)])
def test_a_payment_cut_off_halfway_is_not_repeated(browser, site, how, size):
    browser.visit(site.url)
    browser.pay(how, size)
    assert (site.orders, browser.seen) == (1, ["sent", "failed"])


@pytest.mark.parametrize("site", ["http"], indirect=True)
@pytest.mark.parametrize(("protected", "orders"), [(None, 2), (True, 1)])
def test_a_plain_payment_that_is_answered_408_is_not_repeated(browser, site, protected, orders):
    browser.visit(site.url, protected=protected)
    browser.pay("408")
    assert site.orders == orders


def test_a_dropped_form_is_not_repeated(browser, site):
    browser.visit(site.url)
    browser.page.set_content('<form method="post" action="/pay/close"><button>Pay</button></form>')
    browser.page.click("button")
    until(lambda: browser.page.wait_for_timeout(1) or browser.page.url.startswith("chrome-error:"))
    assert (site.orders, browser.seen) == (1, ["sent", "failed"])


@pytest.mark.parametrize("how", ["close", "goodbye"])
def test_no_other_idle_connection_carries_the_payment_again(browser, site, how):
    site.failing_orders = 3
    for protected, orders in [(None, 4), (True, 1)]:
        site.orders = 0
        browser.visit(site.url, protected=protected)
        browser.get("/together1", "/together2", "/together3")
        browser.pay(how)
        assert site.orders == orders


@pytest.mark.parametrize("how", ["last", "endless"])
def test_an_answer_that_closes_its_connection_arrives_whole(browser, site, how):
    browser.visit(site.url)
    assert browser.pay(how) == "ok"
    assert (site.orders, browser.seen) == (1, ["sent", "answered"])


def test_connections_that_close_during_a_slow_payment_disturb_nothing(browser, site):
    browser.visit(site.url)
    browser.start_paying("slow")
    until(lambda: browser.page.evaluate("true") and site.orders, "the order")
    assert browser.get("/idle") == ["ok"]
    site.may_hang_up.set()
    assert site.hung_up.wait(TIMEOUT_S)
    assert browser.get("/last", "/other") == ["ok", "ok"]
    site.may_answer.set()
    assert browser.page.evaluate("paid") == "ok"
    assert (site.orders, browser.seen) == (1, ["sent", "answered"])


@pytest.mark.parametrize("site", ["tls1.3"], indirect=True)
def test_a_payment_through_a_pinned_proxy_is_not_repeated(playwright, site):
    with http_proxy() as proxy, gated_browser(playwright, proxy.url) as browser:
        browser.visit(site.url)
        assert (browser.pay("close"), site.orders) == ("failed", 1)


HTTP2_TILL = """
const fs = require("fs"), net = require("net"), sockets = new Map(), secure = new Map();
let orders = 0;
const server = require("http2").createSecureServer(
  {cert: fs.readFileSync("cert.pem"), key: fs.readFileSync("key.pem")},
  (request, response) => {
    const port = request.socket.remotePort;
    if (request.method == "POST" && ++orders == 1)
      return setTimeout(
        () => request.url.endsWith("/close") ? sockets.get(port).destroy() : secure.get(port).end(),
        request.url.includes("/late/") ? 600 : 0);
    response.setHeader("content-type", "text/html");
    response.end(String(orders));
  });
server.on("connection", socket => sockets.set(socket.remotePort, socket));
server.prependListener("secureConnection", socket => secure.set(socket.remotePort, socket));
// For a goodbye, its front passes the close_notify on and keeps the connection open.
const front = net.createServer(client => {
  const back = net.connect(server.address().port, "127.0.0.1");
  client.on("error", () => {}).pipe(back).on("error", () => {}).pipe(client, {end: process.argv[1] == "close"});
});
server.listen(0, "127.0.0.1", () => front.listen(0, "127.0.0.1", () => console.log(String(front.address().port))));
process.stdin.resume().on("end", process.exit);
"""


@pytest.mark.parametrize("how", ["close", "goodbye"])
@pytest.mark.parametrize(("protected", "orders"), [(None, "2"), (True, "1"), (False, "1")])
def test_http2(browser, tmp_path, protected, orders, how):
    make_certificate(tmp_path)
    command = [need("node"), "-e", HTTP2_TILL, how]
    with subprocess.Popen(command, cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        browser.visit(f"https://localhost:{int(server.stdout.readline())}", protected=protected)
        browser.pay(f"late/{how}" if protected is False else how)
        assert browser.get("/") == [orders]
        assert browser.seen == ["sent", "failed" if orders == "1" else "answered"]


@pytest.mark.parametrize("size", [1, 3, 1000])
def test_plain_http_is_spoiled_until_a_final_head_is_whole(size):
    head = b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Hints\nLink: </a>\n\nHTTP/1.1 200 OK\r\nServer: site\r\n\r\n"
    stream, writes = head + b"body\n\nHTTP/1.1 1", WritesInFlight()
    writes.add("w", "shop.test", 80, protect=True)
    for length in range(len(stream) + 1):
        carrier = Carrier(writes, ("shop.test", 80))
        carrier.note_sent(b"POST")
        for at in range(0, length, size):
            carrier.screen(memoryview(stream[:length][at : at + size]))
        assert bool(carrier.spoiler()) == (length < len(head))


@given(
    st.lists(st.tuples(st.sampled_from(["GET", "POST", "PUT"]), st.integers(0, 40)), min_size=1, max_size=4),
    st.sets(st.integers(1, 400)),
)
def test_a_plain_requests_method_is_known_once_its_head_is_whole_whatever_its_body_says(sent, cuts):
    stream, methods = b"", []
    for method, size in sent:
        head = f"{method} / HTTP/1.1\r\nHost: a\r\nContent-Length: {size}\r\n\r\n".encode()
        stream += head + (b"HEAD / HTTP/1.1\r\n\r\n" * 3)[:size]
        methods += [None] * (len(head) - 1) + [method] * (size + 1)
    requests, start = HttpRequests(), 0
    for end in sorted({cut for cut in cuts if cut < len(stream)} | {len(stream)}):
        requests.follow(stream[start:end])
        assert requests.method == methods[end - 1]
        start = end


@pytest.mark.parametrize(
    ("method", "sent", "at_risk"),
    [
        ("POST", b"GET / HTTP/1.1\r\n\r\n", False),
        ("GET", b"GET / HTTP/1.1\r\n\r\n", True),
        (None, b"GET / HTTP/1.1\r\n\r\n", True),
        ("patch", b"patch / HTTP/1.1\r\n\r\n", True),
        ("POST", b"PUT / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nGET / HTTP/1.1\r\n\r\n", True),
    ],
)
def test_a_plain_tunnel_is_at_risk_unless_its_request_certainly_has_another_method(method, sent, at_risk):
    writes = WritesInFlight()
    writes.add("w", "shop.test", 80, protect=True, method=method)
    carrier = Carrier(writes, ("shop.test", 80))
    carrier.note_sent(sent)
    assert carrier.at_risk == at_risk


def record(kind, size):
    return bytes([kind, 3, 3]) + size.to_bytes(2) + bytes(size)


def tls_carrier(sent=b"\x16"):
    writes = WritesInFlight()
    writes.add("w", "Shop.test", 443, protect=True)
    carrier = Carrier(writes, ("shop.test", 443))
    carrier.note_sent(sent)
    return carrier


@given(st.lists(st.sampled_from([0, 18, 19, 35, 300]), min_size=1, max_size=6), st.sets(st.integers(1, 400)))
def test_an_alert_is_seen_wherever_the_stream_is_cut(sizes, cuts):
    stream, alert_ends = b"", set()
    for size in sizes:
        stream += record(23, size)
        alert_ends |= {len(stream)} if size in (19, 35) else set()
    records, start = TlsRecords(), 0
    for end in sorted({cut for cut in cuts if cut < len(stream)} | {len(stream)}):
        assert records.ends_with_alert(memoryview(stream[start:end])) == (end in alert_ends)
        start = end


@given(st.lists(st.binary(min_size=1) | st.just(record(23, 19))))
def test_screening_delays_bytes_and_never_changes_them(chunks):
    carrier = tls_carrier()
    passed = b"".join(bytes(carrier.screen(memoryview(chunk))) for chunk in chunks)
    assert passed + carrier.release() == b"".join(chunks)


TLS12_HANDSHAKE, TLS13_HANDSHAKE = (
    record(22, 600) + record(20, 1) + finished for finished in (record(22, 40), record(23, 53))
)


@pytest.mark.parametrize("handshake", [TLS12_HANDSHAKE, TLS13_HANDSHAKE], ids=["1.2", "1.3"])
@pytest.mark.parametrize(
    ("sent", "heard", "late", "at_risk"),
    [
        ([500], [200], 500, False),
        ([500], [], 500, True),  # the rest of an upload
        ([500], [200], 22, True),  # no request
        ([87, 500], [200], 500, True),  # HTTP/2, by its preface
        ([500, 26], [200], 500, True),  # and by its acknowledgement
    ],
)
def test_only_a_next_request_on_http1_shows_that_the_last_was_answered(handshake, sent, heard, late, at_risk):
    carrier = tls_carrier(handshake + b"".join(record(23, size) for size in sent))
    for size in heard:
        carrier.screen(memoryview(record(23, size)))
    carrier.note_too_late(record(23, late))
    assert carrier.at_risk == at_risk


def test_a_session_ticket_is_no_answer():
    carrier, stream = tls_carrier(), record(23, 250) + record(23, 19)
    assert carrier.screen(memoryview(stream)) == stream[:-1]
    assert carrier.spoiler().startswith(b"\xff\xff")


def test_only_a_tunnel_that_sent_since_a_write_to_its_site_is_at_risk():
    writes = WritesInFlight()
    earlier, later, elsewhere = (Carrier(writes, ("::1", port)) for port in (80, 80, 81))
    earlier.note_sent(b"GET")
    writes.add("w", "[::1]", 80, protect=True)
    later.note_sent(b"POST")
    elsewhere.note_sent(b"GET")
    assert [carrier.at_risk for carrier in (earlier, later, elsewhere)] == [False, True, False]
    writes.remove("w")
    assert not later.at_risk
