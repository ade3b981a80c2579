"""The gate, judged by what a real socket at the far end receives."""

import asyncio
import contextlib
import gc
import select
import socket
import struct
import threading

import pytest
import socks as pysocks
from hypothesis import given
from hypothesis import strategies as st

from profilelease.guard.gate import server as gate_module
from profilelease.guard.gate import socks, tunnel
from tests.support.network.proxies import http_proxy
from tests.support.product.gates import TIMEOUT_S, RunningGate, read_all, tunnel_to
from tests.support.systems.other_user import connect_as_stranger
from tests.support.waiting import until

GREETING = b"\x05\x01\x00"
all_ports = pytest.mark.parametrize("via", ["watched", "unwatched", "websockets"])


@pytest.fixture
def site():
    with socket.create_server(("127.0.0.1", 0)) as site:
        site.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        site.settimeout(TIMEOUT_S)
        yield site


@pytest.fixture
def running():
    with RunningGate() as running:
        yield running


def dial(port, data=b""):
    sock = socket.create_connection(("127.0.0.1", port), TIMEOUT_S)
    sock.sendall(data)
    return sock


def is_quiet(sock, running):
    running.turn()
    return not select.select([sock], [], [], 0)[0]


def fill(sock, running):
    """Send until every buffer on the way is full. Returns how much that took."""
    sock.setblocking(False)
    total, before = 0, -1
    while total > before:
        before = total
        with contextlib.suppress(BlockingIOError):
            while total < 1 << 27:
                total += sock.send(bytes(1 << 16))
        running.turn()
    return total


@all_ports
@pytest.mark.parametrize("host", ["127.0.0.1", "::1", "localhost", "shop.localhost"])
def test_names_and_addresses_are_served(running, host, via):
    address, family = ("::1", socket.AF_INET6) if host == "::1" else ("127.0.0.1", socket.AF_INET)
    assert not running.gate.used
    with (
        socket.create_server((address, 0), family=family) as site,
        tunnel_to(site, running, via=via, host=host) as (client, served),
    ):
        client.sendall(b"ping")
        client.shutdown(socket.SHUT_WR)
        assert read_all(served) == b"ping"
        assert not running.traffic.is_set()
        served.sendall(b"pong")
        served.close()
        assert read_all(client) == b"pong"
    assert running.gate.used
    assert running.traffic.is_set()


def test_downloads_side_by_side_do_not_mix(running, site):
    payloads = [bytes([number]) * 8_000_000 for number in range(3)]
    with contextlib.ExitStack() as stack:
        tunnels = [stack.enter_context(tunnel_to(site, running)) for _ in payloads]
        for (_, served), payload in zip(tunnels, payloads, strict=True):
            threading.Thread(target=served.sendall, args=[payload], daemon=True).start()
        for (client, _), payload in zip(tunnels, payloads, strict=True):
            assert stack.enter_context(client.makefile("rb")).read(len(payload)) == payload


def test_a_reader_that_stalls_slows_the_site_down(running, site):
    with tunnel_to(site, running) as (_, served):
        assert fill(served, running) < 1 << 26


def test_a_reset_is_not_passed_on_as_a_complete_answer(running, site):
    with tunnel_to(site, running) as (client, served):
        served.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        served.close()
        with pytest.raises(ConnectionResetError):
            client.recv(1)


def test_a_request_that_crosses_the_sites_close_is_not_sent(running, site):
    with tunnel_to(site, running) as (client, served):
        served.shutdown(socket.SHUT_WR)
        assert client.recv(1) == b""
        client.sendall(b"POST")
        client.close()
        assert read_all(served) == b""


@all_ports
def test_past_the_deadline_bytes_wait_but_answers_still_arrive(running, site, via):
    with tunnel_to(site, running, via=via) as (client, served):
        running.permit(False)
        client.sendall(b"order")
        served.sendall(b"cookie")
        assert client.recv(99) == b"cookie"
        assert is_quiet(served, running)
        running.permit(True)
        assert served.recv(99) == b"order"


def test_past_the_deadline_no_connection_is_made(running, site):
    running.permit(False)
    with dial(running.watched, GREETING + socks.request(*site.getsockname()) + b"early"):
        until(lambda: running.refusals, "the gate to ask")
        assert is_quiet(site, running)
        running.permit(True)
        with site.accept()[0] as served:
            assert served.recv(99) == b"early"


def test_a_deadline_that_passes_while_reaching_the_proxy_stops_the_request(site):
    with RunningGate(f"socks5://127.0.0.1:{site.getsockname()[1]}") as running:
        client = dial(running.watched, GREETING + socks.request("shop.test", 443))
        with client, site.accept()[0] as proxy:
            assert proxy.recv(99) == GREETING
            running.permit(False)
            proxy.sendall(b"\x05\x00")
            until(lambda: running.refusals, "the gate to ask")
            assert is_quiet(proxy, running)


def test_bytes_queued_for_a_slow_site_wait_too(running, site):
    with tunnel_to(site, running) as (client, served):
        queued = fill(client, running)
        running.permit(False)
        received = 0
        while select.select([served], [], [], 0.5)[0]:
            received += len(served.recv(1 << 20))
        assert running.refusals
        assert received < 128 * 1024 < queued  # only the little that the kernel already had
        running.permit(True)
        while received < queued:
            received += len(served.recv(1 << 20))


@all_ports
def test_shut_discards_what_the_kernel_holds_and_refuses_newcomers(running, site, via):
    with tunnel_to(site, running, via=via) as (client, served):
        fill(client, running)
        running.call(running.gate.shut)
        arrived = len(served.recv(1 << 20, socket.MSG_PEEK))
        assert len(served.recv(1 << 20)) == arrived
        with pytest.raises(ConnectionResetError):
            served.recv(1)
    running.permit(True)
    with pytest.raises(pysocks.ProxyError):
        running.connect(*site.getsockname(), via=via)
    assert is_quiet(site, running)


@pytest.mark.parametrize("via", ["watched", "websockets"])
def test_the_browsers_ports_are_open_only_while_watching(site, via):
    with RunningGate(watching=False) as running, tunnel_to(site, running, via="unwatched") as (other, far):
        for _browser in range(2):
            with dial(
                getattr(running, via), GREETING + socks.request(*site.getsockname()) + b"sync"
            ) as client:
                assert client.recv(2) == b"\x05\x00"
                assert is_quiet(site, running)
                running.gate.watching = True
                running.call(running.gate.wake)
                with site.accept()[0] as served:
                    assert served.recv(99) == b"sync"
                    running.call(running.gate.drop_watched)
                    with pytest.raises(ConnectionResetError):
                        served.recv(1)
        other.sendall(b"still open")
        assert far.recv(99) == b"still open"


def test_unwatched_bytes_wait_for_their_record_and_again_after_a_checkpoint(site):
    asked, recorded = [], asyncio.Semaphore(0)

    async def record(host, port, websocket):
        asked.append((host, port))
        await recorded.acquire()

    with (
        RunningGate(on_unwatched=record) as running,
        tunnel_to(site, running, via="unwatched") as first,
        tunnel_to(site, running, via="unwatched") as second,
    ):
        for checkpoints in range(2):
            for client, served in (first, second):
                client.sendall(b"a")
                assert is_quiet(served, running)
            running.call(recorded.release)
            for client, served in (first, second):
                assert served.recv(9) == b"a"
                client.sendall(b"b")
                assert served.recv(9) == b"b"
            assert asked == [site.getsockname()] * (checkpoints + 1)
            running.call(running.gate.forget_unwatched)


@pytest.mark.parametrize("meanwhile", ["checkpoint", "deadline"])
def test_what_happens_during_the_record_still_counts(site, meanwhile):
    recorded = asyncio.Semaphore(0)
    with (
        RunningGate(on_unwatched=lambda *_: recorded.acquire()) as running,
        tunnel_to(site, running, via="unwatched") as (client, served),
    ):
        client.sendall(b"a")
        running.turn()
        running.call(running.gate.forget_unwatched) if meanwhile == "checkpoint" else running.permit(False)
        running.call(recorded.release)
        assert is_quiet(served, running)
        running.call(recorded.release)
        running.permit(True)
        assert served.recv(9) == b"a"


@pytest.mark.parametrize("error", [RuntimeError, OSError])
def test_unwatched_bytes_that_cannot_be_recorded_never_pass(site, error):
    async def refuse(host, port, websocket):
        raise error

    with RunningGate(on_unwatched=refuse) as running:
        for _ in range(2):
            with tunnel_to(site, running, via="unwatched") as (client, served):
                client.sendall(b"order")
                assert read_all(served) == b""


def test_a_record_that_fails_after_its_tunnel_has_gone_logs_nothing(site, caplog):
    asked, may_fail = threading.Event(), asyncio.Event()

    async def fail_late(host, port, websocket):
        asked.set()
        await may_fail.wait()
        raise RuntimeError("the lease is lost")

    with (
        RunningGate(on_unwatched=fail_late) as running,
        tunnel_to(site, running, via="unwatched") as (client, _),
    ):
        client.sendall(b"a")
        assert asked.wait(30)
        for step in (running.gate.shut, may_fail.set, running.gate.forget_unwatched, gc.collect, gc.collect):
            running.call(step)
    assert "never retrieved" not in caplog.text


def test_each_unwatched_port_is_reported_by_itself_and_the_watched_one_never(running, site):
    for via in ["watched", "websockets", "unwatched"] * 2:
        with tunnel_to(site, running, via=via) as (client, served):
            client.sendall(b"a")
            assert served.recv(9) == b"a"
    assert running.reports == [(*site.getsockname(), True), (*site.getsockname(), False)]


@all_ports
def test_another_user_is_refused(running, via):
    port = getattr(running, via)
    with (
        contextlib.suppress(ConnectionError),
        connect_as_stranger(socket.AF_INET, ("127.0.0.1", port)) as sock,
    ):
        sock.sendall(GREETING)
        assert sock.recv(2) == b""


def test_connections_and_handshakes_are_bounded(running, site, monkeypatch):
    monkeypatch.setattr(gate_module, "MAX_CONNECTIONS", 1)
    with tunnel_to(site, running), pytest.raises(pysocks.ProxyError):
        running.connect(*site.getsockname())
    running.turn()
    monkeypatch.setattr(gate_module, "HANDSHAKE_TIMEOUT_S", 0.05)
    with dial(running.watched, b"\x05") as silent:
        assert read_all(silent) == b""
    monkeypatch.undo()
    with tunnel_to(site, running):
        pass


def test_a_half_closed_tunnel_does_not_stay_for_ever(running, site, monkeypatch):
    monkeypatch.setattr(tunnel, "HALF_CLOSED_IDLE_S", 0.05)
    with tunnel_to(site, running) as (client, _):
        client.shutdown(socket.SHUT_WR)
        with pytest.raises(ConnectionResetError):
            client.recv(1)


@pytest.mark.parametrize(
    ("sent", "answer"),
    [
        (b"GET / HTTP/1.1\r\n\r\n", b""),
        (b"\x05\x01\x02", b"\x05\xff"),
        (GREETING + b"\x05\x03\x00\x01\x7f\0\0\x01\0\x50", b"\x05\x00\x05\x07"),
        (GREETING + b"\x05\x01\x00\x09\0", b"\x05\x00\x05\x08"),
        (GREETING + socks.request("shop.test\r\nX: y", 80), b"\x05\x00\x05\x08"),
        (GREETING + socks.request("", 80), b"\x05\x00\x05\x08"),
    ],
)
def test_a_bad_request_is_refused(sent, answer):
    with http_proxy() as proxy, RunningGate(proxy.url) as running, dial(running.watched, sent) as client:
        assert read_all(client)[:4] == answer
        assert proxy.targets == proxy.refused == []


@given(st.sampled_from([b"", b"\x05", b"\x05\x01\x00", b"\x05\x01\x00\x03\x03"]), st.binary(max_size=300))
def test_the_parsers_take_any_bytes(prefix, rest):
    data = prefix + rest
    with contextlib.suppress(socks.SocksError):
        assert (socks.parse_greeting(data) or 0) <= len(data)
    with contextlib.suppress(socks.SocksError):
        if request := socks.parse_request(data):
            host, port, size = request
            assert size <= len(data)
            assert socks.parse_request(socks.request(host, port))[:2] == (host, port)


@given(st.ip_addresses().map(str) | st.just("shop.test"), st.integers(0, 65535))
def test_a_request_is_read_only_once_it_is_whole(host, port):
    data = socks.request(host, port)
    assert all(socks.parse_request(data[:size]) is None for size in range(len(data)))
    assert socks.parse_request(data + b"more") == (host, port, len(data))
